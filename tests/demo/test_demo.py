"""The synthetic scenes, and the model that ships with them."""

import json
from dataclasses import replace

import numpy as np
import pytest

from converter.config import load_config
from converter.dataset.images import find_images, load_image
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.predictions import gather_predictions
from converter.runtime.preprocessing import preprocess_image
from demo.scenes import CLASSES, HEIGHT, ROOT, WIDTH, Split, make_coco_labels, make_scene

CONFIG = load_config(ROOT / "configs/demo.yaml")


def test_scenes_are_seeded_and_the_splits_share_none():
    first, again = make_scene(Split.FRESH, 7), make_scene(Split.FRESH, 7)
    assert first.jpeg == again.jpeg
    np.testing.assert_array_equal(first.labels.to_rows(), again.labels.to_rows())
    assert len({make_scene(split, index).jpeg for split in Split for index in range(3)}) == 3 * len(Split)


@pytest.mark.slow
def test_the_committed_scenes_and_labels_are_the_generated_ones():
    for directory, split in [
        (CONFIG.calibration.images, Split.CALIBRATION),
        (CONFIG.verify.images, Split.VERIFICATION),
    ]:
        images = find_images(directory)
        scenes = {image.name: make_scene(split, index) for index, image in enumerate(images)}
        for image in images:  # Another JPEG library may round differently.
            assert np.abs(load_image(image.path).astype(int) - scenes[image.name].decode_rgb()).mean() < 2
    assert json.loads(CONFIG.verify.labels.read_text()) == make_coco_labels(scenes)
    assert CONFIG.classes == list(CLASSES)
    boxes = np.concatenate([scene.labels.xyxy for scene in scenes.values()])
    assert ((boxes >= 0) & (boxes <= [WIDTH, HEIGHT] * 2)).all()


def test_the_files_are_small():
    images = find_images(CONFIG.calibration.images) + find_images(CONFIG.verify.images)
    assert CONFIG.model.stat().st_size <= 2_000_000
    assert sum(image.path.stat().st_size for image in images) <= 3_000_000


@pytest.fixture(scope="module")
def scenes():
    return {str(index): make_scene(Split.FRESH, index) for index in range(100)}


@pytest.fixture(scope="module")
def run_model(scenes):
    """A function that runs the committed model. It returns the detector, and transforms with heads."""
    import keras

    from demo.train import load_demo_detector

    detector, model = load_demo_detector(), keras.models.load_model(CONFIG.model)

    def run_inference(color):
        spec = replace(detector.input, color=color)
        pixels, transforms = zip(
            *(preprocess_image(scene.decode_rgb(), spec) for scene in scenes.values()), strict=True
        )
        heads = [head.numpy().transpose(0, 3, 1, 2) for head in model(np.stack(pixels) / np.float32(255))]
        return detector, list(zip(transforms, zip(*heads, strict=True), strict=True))

    return run_inference


def compute_map50(scenes, detector, outputs):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    rows = [
        {"image_id": i, "category_id": int(c) + 1, "bbox": [x, y, right - x, bottom - y], "score": score}
        for i, (transform, heads) in enumerate(outputs, 1)
        for x, y, right, bottom, score, c in postprocess_outputs(heads, detector, transform, 0.005)
        .to_rows()
        .tolist()
    ]
    truth = COCO()
    truth.dataset = make_coco_labels(scenes)
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats[1]


@pytest.mark.slow
def test_the_model_detects_in_fresh_scenes_with_every_head(scenes, run_model):
    detector, outputs = run_model("rgb")
    assert compute_map50(scenes, detector, outputs) >= 85
    counts = [
        [(head.scores > 0.5).sum() for head in gather_predictions(heads, detector, 0)] for _, heads in outputs
    ]
    assert (np.sum(counts, axis=0) >= 50).all()


@pytest.mark.slow
def test_swapped_colors_reduce_its_map(scenes, run_model):
    assert compute_map50(scenes, *run_model("bgr")) < compute_map50(scenes, *run_model("rgb")) - 15


@pytest.mark.slow
def test_training_reduces_the_loss_of_the_committed_architecture(caplog):
    import keras

    from demo.train import train_model

    with caplog.at_level("INFO", "demo.train"):
        trained = train_model(steps=20, scenes=16)
    losses = [record.args[-1] for record in caplog.records if record.name == "demo.train"]
    assert losses[-1] < 0.9 * losses[0]
    committed = keras.models.load_model(CONFIG.model)
    assert [weight.shape for weight in trained.weights] == [weight.shape for weight in committed.weights]
