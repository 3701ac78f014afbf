"""Small generated detectors of each head format as ONNX, with strides 8 and 4, in each export form.

The decodes are written out here as the original exporters write them, apart from `runtime.heads`.
"""

import numpy as np
import onnx

from tests.frontends.networks import OnnxBuilder

WIDTH, HEIGHT = 64, 32
STRIDES = (4, 8)
ANCHORS = [(10.0, 12.0), (16.0, 9.5), (20.0, 31.0), (33.0, 23.0), (40.0, 61.0), (116.0, 90.0)]
MASKS = [[3, 4, 5], [0, 1, 2]]


def with_metadata(path, **entries):
    model = onnx.load(path)
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, path)
    return path


def build_features(b, middle=lambda b, x: x):
    fine = middle(b, b.conv("x", 3, 8, 5, 4))
    return [fine, b.op("Relu", b.conv(fine, 8, 8, 3, 2))]


def make_grid(stride, width=WIDTH, height=HEIGHT):
    """Rows x columns x (column, row)."""
    return np.stack(np.meshgrid(np.arange(width // stride), np.arange(height // stride)), -1).astype(float)


def apply_exp(b, t):
    return b.op("Exp", t)


def apply_bounded_size(b, t):
    return b.op("Pow", b.op("Mul", b.op("Sigmoid", t), 2.0), 2.0)


def apply_sigmoid(b, t):
    return b.op("Sigmoid", t)


def write_anchored_model(
    path,
    form="whole",
    classes=2,
    size=apply_bounded_size,
    scale_xy=2.0,
    score=apply_sigmoid,
    cells=make_grid,
    after=lambda b, boxes, scores: [b.op("Concat", boxes, scores, axis=2)],
    **settings,
):
    """YOLOv5 by default. `after` takes xywh boxes in pixels and the scores, each 1 x N x values."""
    b = OnnxBuilder(**settings)
    heads = [b.conv(x, 8, 3 * (5 + classes)) for x in build_features(b)]
    if form in ("bare", "rockchip"):
        return b.save(path, heads if form == "bare" else [apply_sigmoid(b, head) for head in heads])
    boxes, scores = [], []
    for head, stride, anchors in zip(heads, STRIDES, np.reshape(ANCHORS, (2, 1, 3, 1, 1, 2)), strict=True):
        blocks = b.op("Reshape", head, [1, 3, 5 + classes, HEIGHT // stride, WIDTH // stride])
        blocks = b.op("Transpose", blocks, perm=[0, 1, 3, 4, 2])
        xy, wh, objectness, class_logits = b.op("Split", blocks, [2, 2, 1, classes], axis=4, outputs=4)
        xy = apply_sigmoid(b, xy)
        if form == "between":
            wh = apply_sigmoid(b, wh) if size is apply_bounded_size else wh
        else:
            xy = b.op("Add", b.op("Mul", xy, scale_xy), cells(stride) - (scale_xy - 1) / 2)
            xy, wh = b.op("Mul", xy, float(stride)), b.op("Mul", size(b, wh), anchors)
        boxes.append(b.op("Reshape", b.op("Concat", xy, wh, axis=4), [1, -1, 4]))
        both = b.op("Concat", apply_sigmoid(b, objectness), score(b, class_logits), axis=4)
        scores.append(b.op("Reshape", both, [1, -1, 1 + classes]))
    return b.save(path, after(b, b.op("Concat", *boxes, axis=1), b.op("Concat", *scores, axis=1)))


def write_yolox(path, form="whole", classes=2, order=(0, 1, 2), offset=0.0):
    """`order` is that of a bare file's box, objectness and classes."""
    b = OnnxBuilder()
    heads = []
    for x in build_features(b):
        boxes, class_logits = (b.op("Relu", b.conv(x, 8, 8)) for _ in range(2))
        heads.append([b.conv(boxes, 8, 4), b.conv(boxes, 8, 1), b.conv(class_logits, 8, classes)])
    if form == "bare":
        return b.save(path, [head[index] for head in heads for index in order])
    joined = [
        b.op("Concat", box, apply_sigmoid(b, objectness), apply_sigmoid(b, class_logits), axis=1)
        for box, objectness, class_logits in heads
    ]
    if form == "rockchip":
        return b.save(path, joined)
    rows = b.op("Concat", *(b.op("Reshape", head, [1, 5 + classes, -1]) for head in joined), axis=2)
    rows = b.op("Transpose", rows, perm=[0, 2, 1])
    if form == "between":
        return b.save(path, [rows])
    cells, strides = _make_flat_grid()
    xy = b.op("Mul", b.op("Add", b.op("Slice", rows, [0], [2], [2]), cells + offset), strides)
    wh = b.op("Mul", b.op("Exp", b.op("Slice", rows, [2], [4], [2])), strides)
    for first, values in ((0, xy), (2, wh)):  # As PyTorch exports `rows[..., :2] = xy`.
        indices = np.moveaxis(np.indices((1, len(cells), 2)), 0, -1) + np.array([0, 0, first])
        rows = b.op("ScatterND", rows, indices, values)
    return b.save(path, [rows])


def write_yolov8(
    path,
    form="whole",
    classes=2,
    extra=0,
    middle=lambda b, x: x,
    after=lambda b, rows: [rows],
    bins=range(16),
):
    """`extra` channels make a third output at each stride. `after` takes the 1 x (4 + classes) x N result."""
    b = OnnxBuilder()
    counts = [64, classes, extra] if extra else [64, classes]
    heads = [[b.conv(b.op("Relu", b.conv(x, 8, 8)), 8, n) for n in counts] for x in build_features(b, middle)]
    if form == "bare":
        return b.save(path, [output for head in heads for output in head])
    if form == "rockchip":
        outputs = []
        for box, class_logits in heads:
            scores = apply_sigmoid(b, class_logits)
            outputs += [scores, box, b.op("Clip", b.op("ReduceSum", scores, [1]), 0.0, 1.0)]
        return b.save(path, outputs)
    box, class_logits, *rest = (
        b.op("Concat", *(b.op("Reshape", output, [1, count, -1]) for output in outputs), axis=2)
        for count, *outputs in zip(counts, *heads, strict=True)
    )
    edges = b.op("Transpose", b.op("Reshape", box, [1, 4, 16, -1]), perm=[0, 2, 1, 3])
    box = b.op("Conv", b.op("Softmax", edges, axis=1), np.reshape(bins, (1, 16, 1, 1)).astype(float))
    box = b.op("Reshape", box, [1, 4, -1])
    if form == "whole":
        cells, strides = (values.T for values in _make_flat_grid())
        near, far = b.op("Split", box, [2, 2], axis=1, outputs=2)
        near, far = b.op("Sub", cells + 0.5, near), b.op("Add", cells + 0.5, far)
        box = b.op("Concat", b.op("Div", b.op("Add", near, far), 2.0), b.op("Sub", far, near), axis=1)
        box = b.op("Mul", box, strides)
    return b.save(path, after(b, b.op("Concat", box, apply_sigmoid(b, class_logits), *rest, axis=1)))


def _make_flat_grid():
    grids = [make_grid(stride).reshape(-1, 2) for stride in STRIDES]
    strides = np.repeat(STRIDES, [len(cells) for cells in grids])[:, None].astype(float)
    return np.concatenate(grids), strides


def add_attention(b, x, scale_first=True):
    """YOLO11's block, with two heads, on the 8 channels at stride 4."""
    rows, columns = HEIGHT // 4, WIDTH // 4
    tokens = b.op("Reshape", b.conv(x, 8, 16), [1, 2, 8, rows * columns])
    queries, keys, values = b.op("Split", tokens, [2, 2, 4], axis=2, outputs=3)
    queries = b.op("Mul", queries, 0.7) if scale_first else queries
    products = b.op("MatMul", b.op("Transpose", queries, perm=[0, 1, 3, 2]), keys)
    weights = b.op("Softmax", products if scale_first else b.op("Mul", products, 0.7), axis=-1)
    mixed = b.op("MatMul", values, b.op("Transpose", weights, perm=[0, 1, 3, 2]))
    mixed, values = (b.op("Reshape", y, [1, 8, rows, columns]) for y in (mixed, values))
    return b.op("Add", x, b.conv(b.op("Add", mixed, b.conv(values, 8, 8, 3)), 8, 8))
