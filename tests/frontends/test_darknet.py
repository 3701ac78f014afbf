import numpy as np
import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.export import inspect_model
from tests.frontends.converting import assert_same_heads, convert, expect_input_error, generate_image


def format_conv(filters, size=1, activation="leaky", norm=1, more=""):
    window = f"filters={filters}\nsize={size}\npad=1\n{more}"
    return f"[convolutional]\nbatch_normalize={norm}\n{window}\nactivation={activation}\n"


def format_yolo(mask, scale):
    return (
        format_conv(21, 1, "linear", 0)
        + f"[yolo]\nmask={mask}\nanchors=1,2, 3,4,5,6,7,8,9,10,11,12\nclasses=2\nnum=6\nscale_x_y={scale}\n"
    )


CFG = "".join(
    [
        "[net]\nwidth=64\nheight=32\nchannels=3\n",
        format_conv(8, 5, "mish", more="stride=4"),
        "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n",
        format_conv(8, 3, "swish", more="groups=2"),
        "[dropout]\nprobability=.2\n",
        "[shortcut]\nfrom=-4\nactivation=linear\n",
        "[maxpool]\nsize=5\nstride=1\n",
        "[route]\nlayers=-1,-2\n",
        format_yolo("0,1,2", 1.2),
        "[route]\nlayers=4\n",
        "[maxpool]\nsize=2\nstride=2\n",
        "[avgpool]\n",
        format_conv(8, 1, "logistic", 0),
        "[scale_channels]\nfrom=-3\n",
        format_yolo("3,4,5", 1.1),
    ]
)
COUNT = (32 + 600) + (32 + 144) + (21 + 336) + (8 + 64) + (21 + 168)


def write(directory, cfg=CFG, count=COUNT, header=(0, 2, 0, 0, 0), name="model"):
    values = np.random.default_rng(0).normal(0, 0.3, count).astype("<f4")
    for variances in (slice(24, 32), slice(656, 664)):
        values[variances] = np.abs(values[variances]) + 0.5
    (directory / "model.cfg").write_bytes(cfg.encode())
    (directory / f"{name}.weights").write_bytes(np.array(header, "<i4").tobytes() + values.tobytes())
    return directory / f"{name}.weights"


def test_every_kind_of_layer_agrees_with_opencv(tmp_path):
    converted = convert(write(tmp_path), tmp_path, size=(96, 64), anchors=None, masks=None)
    facts = converted.facts
    assert (facts.strides, facts.masks, facts.scale_xy) == ([8, 4], [[3, 4, 5], [0, 1, 2]], [1.1, 1.2])
    assert (facts.size_wh, facts.class_count, facts.anchors[-1]) == ((64, 32), 2, (11, 12))
    assert {"Slice", "Softplus", "GlobalAveragePool"} < converted.ops.keys()


def test_old_header_windows_cfg_and_a_backups_name_change_nothing(tmp_path):
    clean = convert(write(tmp_path), tmp_path).path.read_bytes()
    untidy = "\ufeff# mine\n" + CFG.replace("=", " = ").replace("pad = 1", "pad=1 # same").replace(
        "\n", " \r\n"
    )
    path = write(tmp_path, untidy, header=(0, 1, 0, 0), name="model_final")
    assert convert(path, tmp_path).path.read_bytes() == clean


@pytest.mark.parametrize(
    ("cfg", "count", "cause"),
    [
        (CFG, COUNT - 100, "1,326 weights and the cfg needs 1,426, so it is truncated"),
        (CFG, COUNT + 9, "does not fit model.cfg"),
        (CFG.replace("[yolo]", "[softmax]"), COUNT, "classifier"),
        (CFG.replace("[dropout]", "[lstm]"), COUNT, r"line \d+: \[lstm\]"),
        (CFG.replace("stride=4", "stride=four"), COUNT, "stride=four"),
        (CFG.replace("num=6", "new_coords=1"), COUNT, "activation=logistic"),
        (CFG.replace("stride=4", "stride=4\ncoordconv=1"), COUNT, r"line 5: .*coordconv=1 \(line 11\)"),
        (CFG.replace("stride=4", "stride=4\ndontloadscales=1"), COUNT, "dontloadscales=1"),
        (CFG.replace("from=-4", "from=-4\nalpha=0.5"), COUNT, "alpha=0.5"),
        (CFG.replace("=mish", "=gelu"), COUNT, "activation=gelu"),
        (CFG.replace("[yolo]", "[Gaussian_yolo]"), COUNT, "Gaussian YOLO"),
        (CFG.replace("activation=linear", "activation=leaky"), COUNT, "activation=linear"),
        (CFG.replace("filters=8", "filters=8000000000"), COUNT, "needs filters"),
        (CFG.replace("from=-4", "from=-40"), COUNT, "earlier layers"),
        (CFG.replace("channels=3", "channels=4"), COUNT, "channel"),
        (CFG.replace("mask=3,4,5", "mask=4,5,6"), COUNT, "mask"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_errors_name_the_cause(cfg, count, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        inspect_model(write(tmp_path, cfg, count))


def test_a_config_that_does_not_fit_is_rejected_before_anything_is_written(tmp_path):
    path = write(tmp_path)
    with expect_input_error(ErrorCode.CONFIG_MISMATCH, stride=8):
        convert(path, tmp_path, size=(60, 32))
    assert not list(tmp_path.glob("*/*"))


def write_small_model(directory, body, values, net="", head="linear", more="", channels=3):
    """`body` takes the image to one channel, which the head copies into each of its own."""
    cfg = f"[net]\nwidth=64\nheight=32\nchannels={channels}\n{net}\n{body}" + format_conv(7, 1, head, 0)
    (directory / "small.cfg").write_text(cfg + f"[yolo]\nmask=0\nanchors=8,8\nclasses=2\nnum=1\n{more}\n")
    numbers = np.array([*values, *[0] * 7, *[1] * 7], "<f4")
    (directory / "small.weights").write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + numbers.tobytes())
    return convert(directory / "small.weights", directory, anchors=None, masks=None)


def assert_computes(converted, function, channels=3):
    images = generate_image()[..., :channels]
    assert_same_heads(converted.run_model(images), [function(images[:, ::2, ::2, :1]).repeat(7, axis=3)])


RED = format_conv(1, 1, "linear", 0, "stride=2")
"""With the weights 0, 1, 0, 0 it picks the first channel."""


@pytest.mark.parametrize("option", ["batch_normalize=1", "cbn=1"])
def test_batch_norm_has_darknets_epsilon(option, tmp_path):
    body = RED.replace("batch_normalize=0", option)
    converted = write_small_model(tmp_path, body, [0.5, 0.01, 0.2, 2e-6, 1, 0, 0])
    assert_computes(converted, lambda x: 0.01 * (x - 0.2) / np.sqrt(2e-6 + 1e-5) + 0.5)


@pytest.mark.parametrize(
    ("activation", "function"), [("relu6", lambda x: x.clip(0, 6)), ("silu", lambda x: x / (1 + np.exp(-x)))]
)
def test_activations_that_opencv_lacks(activation, function, tmp_path):
    body = RED.replace("linear", activation) + format_conv(1, 1, "linear", 0) + "[route]\nlayers=-2\n"
    converted = write_small_model(tmp_path, body, [-4, 14, 0, 0, 1, 1])
    assert_computes(converted, lambda x: function(14 * x - 4))


def test_a_shortcut_adds_all_its_sources(tmp_path):
    body = RED + format_conv(1, 1, "linear", 0) * 2 + "[shortcut]\nfrom=-2,0\nactivation=relu6\n"
    converted = write_small_model(tmp_path, body, [0, 1, 0, 0, 0, 2, -1, 3])
    assert_computes(converted, lambda x: (6 * x - 1 + 2 * x + x).clip(0, 6))


def test_new_coords_is_the_yolov5_head_format_with_raw_heads(tmp_path):
    converted = write_small_model(
        tmp_path, RED, [0, 1, 0, 0], head="logistic", more="new_coords=1\nscale_x_y=2"
    )
    assert (converted.facts.head, converted.facts.scale_xy) == ("yolov5", [2])
    assert_computes(converted, lambda x: x)


def test_one_channel(tmp_path):
    converted = write_small_model(tmp_path, RED, [0, 3], channels=1)
    assert converted.facts.input_channels == 1
    assert_computes(converted, lambda x: 3 * x, channels=1)


@pytest.mark.parametrize(
    ("net", "more", "resize", "nms_kind"),
    [
        ("", "", None, None),
        ("letter_box=1", "nms_kind=diounms", "letterbox", "diounms"),
        ("letter_box=0", "nms_kind=default", "stretch", None),
        ("", "iou_loss=ciou", "stretch", None),
    ],
)
def test_the_cfg_tells_how_it_resizes_and_suppresses(net, more, resize, nms_kind, tmp_path):
    facts = write_small_model(tmp_path, RED, [0, 1, 0, 0], net=net, more=more).facts
    assert (facts.head, facts.resize, facts.nms_kind) == ("yolov3", resize, nms_kind)
