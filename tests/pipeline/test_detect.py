import json
import shutil

import numpy as np
import pytest
from PIL import Image

import converter
from converter.dataset.images import find_images, load_image
from converter.dataset.video import decode_all_frames, scan_video
from tests.dataset.videos import truncate_file, write_video
from tests.projects import ROOT, assert_cli_error

pytestmark = pytest.mark.slow  # The project's model is converted from Keras.


def list_scenes(project, count):
    return [image.path for image in find_images(project.directory / "val")[:count]]


def has_same_boxes(first, second, pixels):
    """Each confident box of either is in the other."""
    pairs = [
        (box, others)
        for boxes, others in ((first, second), (second, first))
        for box in boxes
        if box.score > 0.7
    ]
    return bool(pairs) and all(
        any(
            other.class_id == box.class_id and other.xyxy == pytest.approx(box.xyxy, abs=pixels)
            for other in others
        )
        for box, others in pairs
    )


def test_detect_prints_and_draws(project):
    (image,) = list_scenes(project, 1)
    (project.directory / "other").mkdir()
    twin = shutil.copy(image, project.directory / "other")
    first, second = json.loads(project.run("detect", image, twin, "--json").stdout)
    assert list(first) == ["image", "drawing", "detections"]
    assert first["detections"] == second["detections"] and first["drawing"] != second["drawing"]
    assert Image.open(first["drawing"]).size == Image.open(image).size
    labels = json.loads((ROOT / "demo/assets/scenes.json").read_text())
    (image_id,) = (entry["id"] for entry in labels["images"] if entry["file_name"] == image.name)
    x, y, w, h = next(label["bbox"] for label in labels["annotations"] if label["image_id"] == image_id)
    assert any(box["xyxy"] == pytest.approx([x, y, x + w, y + h], abs=6) for box in first["detections"])
    assert first["detections"][0]["class_name"] in project.run("detect", image).stdout
    assert assert_cli_error(project.run("detect", "gone.jpg"), 2, "gone.jpg")


def test_a_drawing_replaces_only_an_earlier_drawing(project):
    (image,) = list_scenes(project, 1)
    drawing = converter.detect(project.config, image, project.out)[0].drawing
    assert converter.detect(project.config, image, project.out)[0].drawing == drawing
    assert converter.detect(project.config, drawing, project.out)[0].drawing != drawing
    drawing.write_bytes(b"mine")
    assert converter.detect(project.config, image, project.out)[0].drawing != drawing
    assert drawing.read_bytes() == b"mine"


def test_arrays_are_rgb_and_draw_nothing(project):
    (image,) = list_scenes(project, 1)
    rgb = load_image(image)
    (single,) = converter.detect(project.config, rgb, project.out)
    assert (single.image, single.drawing) == (None, None) and not (project.out / "detect").exists()
    results = converter.detect(project.config, [image, *np.stack([rgb] * 40), rgb[..., 0]], project.out)
    assert results[0].detections == results[1].detections == single.detections != []
    assert len(results) == 42 and len(repr(results)) < 250 and len(repr(single.detections[0])) < 50
    assert len(converter.detect(project.config, np.stack([rgb] * 2), project.out)) == 2
    for wrong in (rgb / 255, rgb.transpose(2, 0, 1), rgb[:0], Image.fromarray(rgb)):
        with pytest.raises(converter.InputError, match="uint8: height x width x 3"):
            converter.detect(project.config, wrong, project.out)


def test_a_video_gives_each_frame_and_a_drawn_video(project):
    frames = [np.asarray(Image.open(path).resize((320, 240))) for path in list_scenes(project, 12)]
    path = write_video(project.directory / "street.h264", frames, rate=5)
    video, *stills = converter.detect(project.config, [path, *frames], project.out)
    assert [(frame.frame, frame.seconds) for frame in video.frames] == [(n, n / 5) for n in range(12)]
    assert has_same_boxes(video.frames[7].detections, stills[7].detections, 5) and len(repr(video)) < 100
    drawn = scan_video(video.drawing)
    assert (video.drawing.name, len(drawn), drawn.rate, drawn.size_wh) == ("street.mp4", 12, 5, (320, 240))
    change = np.abs(list(decode_all_frames(drawn))[7].to_rgb().astype(int) - frames[7]).max(2)
    left, top, _, bottom = map(round, video.frames[7].detections[0].xyxy)
    assert change[top:bottom, max(0, left - 1) : left + 2].max(1).mean() > 4 * change.mean()

    result = project.run("detect", truncate_file(path, 0.6), "--json")
    (short,) = json.loads(result.stdout)
    assert short["cut_off"] and 3 < len(short["frames"]) < 12 and "cut off" in result.stderr
    assert f"in {len(short['frames'])} frames" in project.run("detect", path).stdout


def test_the_quantized_model_on_each_engine(built_project):
    detections = {
        engine: converter.detect(
            built_project.config, list_scenes(built_project, 1), built_project.out, engine, "rv1126b"
        )[0].detections
        for engine in ("float", "emulator", "simulator")
    }
    for engine in ("emulator", "simulator"):
        assert detections[engine] != detections["float"] and has_same_boxes(
            detections[engine], detections["float"], 5
        )
    result = built_project.run(
        "detect", *list_scenes(built_project, 1), "--engine", "simulator", "--target", "rk3588"
    )
    assert assert_cli_error(result, 2, "rk3588")
