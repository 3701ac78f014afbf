"""The properties that all chips of one NPU generation share."""

from dataclasses import dataclass
from typing import Literal

IntegerFormat = Literal["int8", "uint8"]


@dataclass(frozen=True)
class NpuProfile:
    """One NPU generation and its toolkit."""

    toolkit_generation: Literal[1, 2]
    chip_description: str
    """Names the generation's chips in messages."""
    number_format: IntegerFormat
    supports_per_channel: bool
    supports_precompile: bool
    unsupported_operators: frozenset[str]
    """Operators, or operator variants, of a canonical graph that Rockchip lists as not supported."""
    fuses_convolutions: bool
    """Whether a dense convolution is quantized only after its activation or residual Add."""
    has_symmetric_matmul: bool
    """Whether the second operand of a MatMul of two tensors is requantized with a symmetric range."""
    requires_shared_ranges: bool
    """Whether the inputs and the output of a data movement operator, such as Concat, must have one range."""
    uses_speed_rewrites: bool
    """Whether `tuned` applies `converter.graph.rewrites`, whose gain was measured on toolkit2 only."""
    reports_all_ranges: bool
    """Whether the toolkit reports the ranges of all its methods. Otherwise it needs a prepared recipe."""


TOOLKIT1_NPU = NpuProfile(
    toolkit_generation=1,
    chip_description="the original RV1126 and RV1109",
    number_format="uint8",
    supports_per_channel=False,
    supports_precompile=True,
    # From RKNN_OP_Support_And_Limit of toolkit 1.7.5.
    unsupported_operators=frozenset(
        {"Softplus outside Mish", "Conv with two different dilations", "Pad with a value other than 0"}
    ),
    fuses_convolutions=False,
    has_symmetric_matmul=False,
    requires_shared_ranges=True,
    uses_speed_rewrites=False,
    reports_all_ranges=False,
)
TOOLKIT2_NPU = NpuProfile(
    toolkit_generation=2,
    chip_description="the RV1126B and the other current chips",
    number_format="int8",
    supports_per_channel=True,
    supports_precompile=False,
    # From RKNNToolKit2_OP_Support 2.3.0.
    unsupported_operators=frozenset({"Abs", "Reciprocal", "Selu", "Softsign"}),
    fuses_convolutions=True,
    has_symmetric_matmul=True,
    requires_shared_ranges=False,
    uses_speed_rewrites=True,
    reports_all_ranges=True,
)
NPU_PROFILES = {profile.number_format: profile for profile in (TOOLKIT2_NPU, TOOLKIT1_NPU)}
"""By number format, which is how a stored recipe identifies its generation."""
