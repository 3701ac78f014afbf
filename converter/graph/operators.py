"""The properties of each canonical operator. Any other ONNX operator has the defaults of `OperatorSpec`."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class OperatorSpec:
    """The properties of an operator that do not depend on a node's attributes."""

    name_prefix: str | None = None
    """The prefix of generated node names, if it is not the operator in lower case."""
    has_weights: bool = False
    """Whether its inputs are a tensor, a weight and a bias."""
    has_window: bool = False
    """Whether `kernel_shape`, `strides` and `pads` give its output shape."""
    is_activation: bool = False
    is_fusable: bool = False
    """Whether the NPU computes it in one step with its producer, or as the gate of a SiLU or similar."""
    is_clamp: bool = False
    """Whether it only limits values. It takes no NPU time, and its input can use its output's range."""
    is_data_movement: bool = False
    """Whether each output value is one of the input values."""
    discards_values: bool = False
    """Whether it drops or attenuates part of its input's range, so that error is measured at its output."""
    is_scale_equivariant: bool = False
    """Whether f(s * x) == s * f(x) for a positive scale s per channel."""
    has_gradient: bool = False
    """Whether the tuner implements it. Other operators run on ONNX Runtime with an approximate gradient."""


_ACTIVATION = OperatorSpec(is_activation=True, is_fusable=True, has_gradient=True)
_DATA_MOVEMENT = OperatorSpec(is_data_movement=True, has_gradient=True)
_ARITHMETIC = OperatorSpec(has_gradient=True)
_DEFAULT = OperatorSpec()

OPERATORS = {
    "Conv": OperatorSpec(has_weights=True, has_window=True, has_gradient=True),
    "ConvTranspose": OperatorSpec(has_weights=True, has_gradient=True),
    "Relu": replace(_ACTIVATION, is_clamp=True, discards_values=True, is_scale_equivariant=True),
    "Clip": replace(_ACTIVATION, is_clamp=True, discards_values=True),
    "LeakyRelu": replace(_ACTIVATION, name_prefix="leaky", discards_values=True, is_scale_equivariant=True),
    "PRelu": OperatorSpec(is_activation=True, is_fusable=True),
    "Elu": OperatorSpec(is_activation=True),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Tanh", "Softplus"), _ACTIVATION),
    "MaxPool": replace(_DATA_MOVEMENT, has_window=True, discards_values=True, is_scale_equivariant=True),
    "AveragePool": OperatorSpec(name_prefix="avgpool", has_window=True, is_scale_equivariant=True),
    "GlobalAveragePool": OperatorSpec(name_prefix="mean", is_scale_equivariant=True, has_gradient=True),
    "Resize": OperatorSpec(is_scale_equivariant=True, has_gradient=True),
    **dict.fromkeys(("Concat", "Slice", "Reshape", "Transpose"), _DATA_MOVEMENT),
    **dict.fromkeys(("Add", "Mul", "MatMul", "Softmax"), _ARITHMETIC),
}
CLAMP_OPERATORS = tuple(op for op, spec in OPERATORS.items() if spec.is_clamp)
DISCARDING_OPERATORS = tuple(op for op, spec in OPERATORS.items() if spec.discards_values)
NPU_CHANNEL_BLOCK = 32
"""In one cycle, the NPU multiplies this many input channels by as many output channels."""


def get_operator_spec(op: str) -> OperatorSpec:
    return OPERATORS.get(op, _DEFAULT)
