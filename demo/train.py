"""Train the demo's model on synthetic scenes: `python -m demo.train [FILE]`, minutes on one core."""

import logging
import sys

import keras
import numpy as np
import tensorflow as tf

from converter.config.load import load_config
from converter.frontends.describe import describe_detector
from converter.runtime.detections import compute_box_iou
from converter.runtime.preprocessing import preprocess_image
from converter.runtime.spec import Detector
from converter.schemas.conversion import ModelFacts
from demo.network import build_network
from demo.scenes import ROOT, Split, make_scene

CONFIG = ROOT / "configs/demo.yaml"
SEED = 0
SCENES = 8000
STEPS = 3500
BATCH = 16
MAX_OBJECTS = 8
ANCHOR_IOU = 0.55
"""Besides its best anchor, an object is assigned to every anchor whose shape has at least this IoU."""
IGNORE_IOU = 0.6
"""An unassigned prediction with at least this IoU with an object has no loss as a negative."""
SATURATION_LOGIT = 2.7
"""The score loss is zero beyond this logit."""
MAX_LOGIT = 3.2
"""Larger logits are penalized. Otherwise they exceed 40, and a box gets few of a head's 256 levels."""

log = logging.getLogger(__name__)


def load_demo_detector() -> Detector:
    facts = ModelFacts(format="keras", strides=[32, 16, 8], channels=[24] * 3)
    return describe_detector(load_config(CONFIG), facts)


def _list_cells(detector: Detector) -> np.ndarray:
    """Return the column, row, stride and anchor size of each prediction in the flattened NHWC heads."""
    return np.array(
        [
            (column, row, head.stride, *anchor)
            for head, (_, rows, columns) in zip(
                detector.heads, detector.get_output_shapes().values(), strict=True
            )
            for row, column in np.ndindex(rows, columns)
            for anchor in head.anchors_wh
        ],
        np.float32,
    )


def _make_example(index: int, detector: Detector, cells: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the pixels, each object's corners and class, and each prediction's object index or -1."""
    scene = make_scene(Split.TRAINING, index)
    rgb, rng = scene.decode_rgb(), np.random.default_rng([SEED, index, 1])
    margins = np.zeros((2, 2), int)
    if index % 5 == 0:  # A gray border shrinks the scene, to as little as half its size.
        border = np.array(rgb.shape[:2]) * rng.random()
        before = border * rng.random(2)
        margins = np.column_stack([before, border - before]).astype(int)
        rgb = np.pad(rgb, [*margins, (0, 0)], constant_values=detector.input.pad)
    pixels, transform = preprocess_image(rgb, detector.input)
    scale = np.divide(transform.scaled_wh, transform.image_wh)
    objects, assignments = np.zeros((MAX_OBJECTS, 5), np.float32), np.full(len(cells), -1, np.int32)
    for number, (corners, class_id) in enumerate(zip(scene.labels.xyxy, scene.labels.class_ids, strict=True)):
        low, high = (corners.reshape(2, 2) + margins[::-1, 0]) * scale + transform.offset_xy
        objects[number] = *low, *high, class_id
        (cell_indices,) = np.nonzero(((low + high) / 2 // cells[:, 2:3] == cells[:, :2]).all(axis=1))
        shapes = np.pad(np.vstack([high - low, cells[cell_indices, 3:]]), ((0, 0), (2, 0)))
        anchor_ious = compute_box_iou(shapes[:1], shapes[1:])[0]
        assignments[cell_indices[anchor_ious >= min(anchor_ious.max(), ANCHOR_IOU)]] = number
    return pixels, objects, assignments


def _compute_iou(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    sides = tf.nn.relu(tf.minimum(a[..., 2:4], b[..., 2:4]) - tf.maximum(a[..., :2], b[..., :2]))
    overlap = sides[..., 0] * sides[..., 1]
    area_a, area_b = ((box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (a, b))
    return overlap / (area_a + area_b - overlap + 1e-6)


def _compute_loss(raw: tf.Tensor, objects: tf.Tensor, assignments: tf.Tensor, cells: np.ndarray) -> tf.Tensor:
    center = (cells[:, :2] + tf.sigmoid(raw[..., :2])) * cells[:, 2:3]
    half = tf.exp(tf.minimum(raw[..., 2:4], 4)) * cells[:, 3:] / 2
    boxes = tf.concat([center - half, center + half], -1)
    is_positive = assignments >= 0
    truth = tf.gather(objects, tf.maximum(assignments, 0), batch_dims=1)
    nearest = tf.reduce_max(_compute_iou(tf.stop_gradient(boxes)[:, :, None], objects[:, None]), -1)
    targets = tf.one_hot(tf.where(is_positive, tf.cast(truth[..., 4], tf.int32), -1), raw.shape[-1] - 5)
    targets = tf.concat([tf.cast(is_positive, tf.float32)[..., None], targets], -1)
    score_loss = tf.nn.softplus(
        -tf.minimum((2 * targets - 1) * raw[..., 4:], SATURATION_LOGIT)
    ) - tf.nn.softplus(-SATURATION_LOGIT)
    box_loss = 5 * (1 - _compute_iou(boxes[is_positive], truth[is_positive]))
    logit_penalty = 0.05 * tf.square(tf.nn.relu(tf.abs(raw) - MAX_LOGIT))
    return (
        sum(map(tf.reduce_sum, (score_loss[is_positive | (nearest < IGNORE_IOU)], box_loss, logit_penalty)))
        / BATCH
    )


def train_model(steps: int = STEPS, scenes: int = SCENES) -> keras.Model:
    keras.utils.set_random_seed(SEED)
    detector = load_demo_detector()
    cells, model = _list_cells(detector), build_network(detector)
    examples = [
        np.stack(part)
        for part in zip(*(_make_example(i, detector, cells) for i in range(scenes)), strict=True)
    ]
    rate = keras.optimizers.schedules.CosineDecay(
        1e-4, steps - steps // 20, 0.005, warmup_target=6e-3, warmup_steps=steps // 20
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05, beta_2=0.99)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])

    @tf.function  # type: ignore[untyped-decorator]
    def run_step(pixels: tf.Tensor, objects: tf.Tensor, assignments: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            heads = model(tf.cast(pixels, tf.float32) / 255, training=True)
            raw = tf.concat([tf.reshape(head, (BATCH, -1, 5 + len(detector.classes))) for head in heads], 1)
            loss = _compute_loss(raw, objects, assignments, cells)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    rng = np.random.default_rng(SEED)
    for number in range(steps):
        batch = rng.choice(scenes, BATCH, replace=False)
        loss = run_step(*(part[batch] for part in examples))
        if number % 100 == 0 or number == steps - 1:
            log.info("Step %d of %d: loss %.2f", number, steps, loss)
    return model


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    tf.config.threading.set_intra_op_parallelism_threads(1)  # The same sums in the same order on each run.
    tf.config.threading.set_inter_op_parallelism_threads(1)
    train_model().save(sys.argv[1] if sys.argv[1:] else load_config(CONFIG).model)


if __name__ == "__main__":
    main()
