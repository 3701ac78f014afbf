"""Translate OpenVINO layers to source nodes with ONNX operator names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from converter.frontends.source_node import SourceNode

TYPES = {"f16": "<f2", "f32": "<f4", "f64": "<f8", "i32": "<i4", "i64": "<i8", "u64": "<u8", "boolean": "?"}


@dataclass(frozen=True)
class OpenVinoLayer:
    kind: str
    version: str
    name: str
    data: dict[str, str]
    inputs: list[str]
    outputs: list[str]
    input_shapes: list[list[int]]
    output_shapes: list[list[int]]

    def get_numbers(self, key: str, kind: type = int) -> list[Any]:
        return [kind(word) for word in self.data.get(key, "").split(",") if word.strip()]

    def get_flag(self, key: str) -> bool:
        return self.data.get(key, "").lower() in ("true", "1")

    def create_node(
        self, op: str, compute: Any = None, inputs: list[str] | None = None, **attrs: Any
    ) -> SourceNode:
        return SourceNode(
            op, self.name, self.inputs if inputs is None else inputs, self.outputs, attrs, compute
        )

    def create_constant_node(self, inputs: list[str], compute: Callable[..., Any]) -> SourceNode:
        """Create a node that reshapes this layer's constant inputs."""
        return SourceNode("Constant", self.name, inputs, [f"{self.outputs[0]}/constant"], {}, compute)


def _evaluate_reshape(special_zero: bool, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return x.reshape([x.shape[i] if special_zero and side == 0 else side for i, side in enumerate(shape)])


def _evaluate_strided_slice(
    layer: OpenVinoLayer, x: np.ndarray, begin: Any, end: Any, strides: Any = None
) -> np.ndarray:
    def is_masked(mask: str, axis: int) -> bool:
        return any(layer.get_numbers(f"{mask}_mask")[axis : axis + 1])

    key: list[Any] = []
    for axis, (start, stop) in enumerate(zip(begin, end, strict=True)):
        step = None if strides is None else strides[axis]
        part = slice(
            None if is_masked("begin", axis) else start, None if is_masked("end", axis) else stop, step
        )
        special = {"ellipsis": ..., "new_axis": None, "shrink_axis": int(start)}
        key.append(next((value for mask, value in special.items() if is_masked(mask, axis)), part))
    return x[tuple(key)]


def _evaluate_slice(x: np.ndarray, starts: Any, stops: Any, steps: Any, axes: Any = None) -> np.ndarray:
    key = [slice(None)] * x.ndim
    for axis, *part in zip(range(len(starts)) if axes is None else axes, starts, stops, steps, strict=True):
        key[axis] = slice(*part)
    return x[tuple(key)]


def _evaluate_variadic_split(x: np.ndarray, axis: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    lengths = np.where(lengths < 0, x.shape[axis.item()] - lengths.sum() - 1, lengths)
    return np.split(x, np.cumsum(lengths)[:-1], axis.item())


_DIRECT_TRANSLATIONS: dict[str, tuple[str, Any]] = {
    "Add": ("Add", np.add),
    "Subtract": ("Sub", np.subtract),
    "Multiply": ("Mul", np.multiply),
    "Divide": ("Div", lambda a, b: a // b if a.dtype.kind in "iu" else a / b),
    "Power": ("Pow", np.power),
    "Maximum": ("Max", np.maximum),
    "Minimum": ("Min", np.minimum),
    "Negative": ("Neg", np.negative),
    "Floor": ("Floor", np.floor),
    "Sqrt": ("Sqrt", np.sqrt),
    "ReLU": ("Relu", None),
    "SoftPlus": ("Softplus", None),
    "HSwish": ("HardSwish", None),
    "Result": ("Identity", None),
    "ShapeOf": ("Shape", np.shape),
    "Transpose": ("Transpose", np.transpose),
    "Range": ("Range", np.arange),
    "Equal": ("Equal", np.equal),
    "Select": ("Where", np.where),
    "ScatterNDUpdate": ("ScatterND", None),
    "Tile": ("Tile", np.tile),
    "Slice": ("Slice", _evaluate_slice),
    "VariadicSplit": ("Split", _evaluate_variadic_split),
    "Gather": ("Gather", lambda x, indices, axis: np.take(x, indices, axis.item())),
    "Squeeze": ("Squeeze", lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes.flat))),
    "Unsqueeze": ("Unsqueeze", lambda x, axes: np.expand_dims(x, tuple(axes.flat))),
    "Broadcast": (
        "Expand",
        lambda x, shape, *_: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    ),
}


def translate_layer(layer: OpenVinoLayer) -> Iterator[SourceNode]:
    """Yield the nodes for `layer`. An unlisted type keeps its name, as most activations have ONNX's."""
    data, inputs = layer.data, layer.inputs
    match layer.kind:
        case "Convolution":
            yield layer.create_node("Conv", **_get_window_attributes(layer))
        case "GroupConvolution":
            yield (kernel := layer.create_constant_node(inputs[1:], lambda w: w.reshape(-1, *w.shape[2:])))
            attrs = _get_window_attributes(layer) | {"group": layer.input_shapes[1][0]}
            yield layer.create_node("Conv", None, [inputs[0], *kernel.outputs], **attrs)
        case "ConvolutionBackpropData" | "GroupConvolutionBackpropData":
            yield (kernel := layer.create_constant_node(inputs[1:2], lambda w: w.reshape(-1, *w.shape[-3:])))
            yield layer.create_node(
                "ConvTranspose",
                None,
                [inputs[0], *kernel.outputs],
                group=layer.input_shapes[1][0] if layer.kind.startswith("Group") else 1,
                output_padding=layer.get_numbers("output_padding") or [0, 0],
                **_get_window_attributes(layer),
                **({"output_shape": layer.output_shapes[0]} if len(inputs) > 2 else {}),
            )
        case "MaxPool" | "AvgPool":
            yield layer.create_node(
                layer.kind.replace("Avg", "Average"),
                kernel_shape=layer.get_numbers("kernel"),
                ceil_mode=data.get("rounding_type", "floor") != "floor",
                count_include_pad=layer.kind == "AvgPool" and not layer.get_flag("exclude-pad"),
                **_get_window_attributes(layer),
            )
        case "PReLU":
            unit_axes = (1,) * (len(layer.input_shapes[0]) - 2)
            yield (
                slopes := layer.create_constant_node(
                    inputs[1:], lambda s: s.reshape(-1, *unit_axes) if s.ndim == 1 else s
                )
            )
            yield layer.create_node("PRelu", None, [inputs[0], *slopes.outputs])
        case "Pad":
            yield (pads := layer.create_constant_node(inputs[1:3], lambda *ends: np.concatenate(ends)))
            yield layer.create_node(
                "Pad", None, [inputs[0], *pads.outputs, *inputs[3:]], mode=data["pad_mode"]
            )
        case "BatchNormInference":
            yield layer.create_node("BatchNormalization", epsilon=float(data["epsilon"]))
        case "Interpolate":
            yield _translate_interpolate(layer)
        case "Convert":
            target = np.dtype(TYPES.get(data["destination_type"], "<i8"))
            yield layer.create_node(
                "Cast", lambda x: x.astype(target), to=helper.np_dtype_to_tensor_dtype(target)
            )
        case "Concat":
            yield layer.create_node(
                "Concat", lambda *x: np.concatenate(x, int(data["axis"])), axis=int(data["axis"])
            )
        case "Split":
            yield layer.create_node(
                "Split", lambda x, axis: np.split(x, int(data["num_splits"]), axis.item())
            )
        case "Reshape":
            yield layer.create_node("Reshape", partial(_evaluate_reshape, layer.get_flag("special_zero")))
        case "StridedSlice":
            yield layer.create_node("Slice", partial(_evaluate_strided_slice, layer))
        case "ReduceMean" | "ReduceMax" | "ReduceSum":
            yield layer.create_node(layer.kind, keepdims=layer.get_flag("keep_dims"))
        case "MatMul":
            yield layer.create_node(
                "MatMul", transA=layer.get_flag("transpose_a"), transB=layer.get_flag("transpose_b")
            )
        case "SoftMax":
            yield layer.create_node("Softmax", axis=int(data["axis"]))
        case "Clamp":
            yield layer.create_node("Clip", min=float(data["min"]), max=float(data["max"]))
        case "Elu":
            yield layer.create_node("Elu", alpha=float(data["alpha"]))
        case "HSigmoid":
            yield layer.create_node("HardSigmoid", alpha=1 / 6)
        case kind:
            yield layer.create_node(*_DIRECT_TRANSLATIONS.get(kind, (kind, None)))


def _get_window_attributes(layer: OpenVinoLayer) -> dict[str, Any]:
    return {
        "strides": layer.get_numbers("strides"),
        "dilations": layer.get_numbers("dilations") or [1, 1],
        "pads": layer.get_numbers("pads_begin") + layer.get_numbers("pads_end") or [0] * 4,
        "auto_pad": layer.data.get("auto_pad", "").upper(),
    }


def _translate_interpolate(layer: OpenVinoLayer) -> SourceNode:
    data, (x, *rest) = layer.data, layer.inputs
    is_opset1 = layer.version == "opset1"
    corners = (
        "align_corners" if layer.get_flag("align_corners") and data["mode"] != "nearest" else "asymmetric"
    )
    attrs: dict[str, Any] = {
        "mode": data["mode"].removesuffix("_onnx"),
        "coordinate_transformation_mode": data.get(
            "coordinate_transformation_mode", corners if is_opset1 else "half_pixel"
        ),
        "nearest_mode": data.get("nearest_mode", "floor" if is_opset1 else "round_prefer_floor").replace(
            "simple", "floor"
        ),
    }
    before, after = layer.input_shapes[0][1:], layer.output_shapes[0][1:]
    if min(*before, *after) > 0:
        return layer.create_node("Resize", None, [x], scales=[1, *np.divide(after, before)], **attrs)
    if is_opset1:
        return layer.create_node(
            "Resize", None, [x, "", "", rest[0]], axes=layer.get_numbers("axes"), **attrs
        )
    sizes, scales, *axes = rest if layer.version == "opset4" else [rest[0], *rest]
    chosen = [scales, ""] if data["shape_calculation_mode"] == "scales" else ["", sizes]
    return layer.create_node("Resize", None, [x, "", *chosen, *axes], **attrs)
