"""Identify what a Lambda, a custom layer or a named activation computes, without executing it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.keras.activations import identify_activation
from converter.frontends.keras.code_object import CodeObject, parse_code_object
from converter.frontends.keras.decompiler import INPUT_NAME, decompile_expression
from converter.frontends.keras.errors import MalformedModelError
from converter.frontends.keras.schema import validate_value
from converter.frontends.keras.topology import LayerCall, unwrap_value
from converter.graph.layers import ACTIVATIONS


class LayerFunction(NamedTuple):
    """What a layer without weights computes: a key of ACTIVATIONS, or a case of `apply_function`."""

    name: str
    parameters: tuple[Any, ...] = ()


class StoredFunction(NamedTuple):
    """The `function` of a Lambda. `code` is None if the file has only a name, or unreadable bytecode."""

    name: str
    code: CodeObject | None
    defaults: dict[str, Any]
    closure: dict[str, Any]


_UNREADABLE_NAME = "<unreadable>"
_ACTIVATION_ALIASES = {name.replace("_", ""): name for name in ACTIVATIONS if name != "leaky"} | {
    "identity": "linear",
    "silu": "swish",
    "swishf32": "swish",
    "hswish": "hard_swish",
    "hardsilu": "hard_swish",
    "hsigmoid": "hard_sigmoid",
    "fixeddropout": "linear",
    "dropblock2d": "linear",
}
_MODULE_PREFIX = re.compile(
    r"(?<![\w.])(?:(?:tf|tensorflow|tfa|K|keras|backend|nn|math|ops|activations|layers)\.)+"
)
_NAME_ARGUMENT = re.compile(r", name='[\w/]*'")
_CHOICES = ", ".join([*ACTIVATIONS, "leaky_0.2 (any slope)"])


class FunctionRecognizer:
    """Identifies layer functions. The config's `activations` take precedence."""

    def __init__(self, declared: Mapping[str, str], keras3: bool, calls: list[LayerCall]) -> None:
        self.declared = {key: _parse_declared_activation(key, value) for key, value in declared.items()}
        self.keras3 = keras3
        used = {_lookup_activation(_get_stored_name(call.config.get("activation"))) for call in calls}
        self.mobilenet_v3 = "hard_swish" in used

    def identify_activation(self, call: LayerCall) -> LayerFunction:
        """Identify the `activation` of a convolution, Dense or Activation layer."""
        stored = call.config.get("activation") or "linear"
        if isinstance(stored, dict) and stored.get("class_name") == "LeakyReLU":
            config = validate_value(stored.get("config"), dict, "the config of a LeakyReLU")
            return LayerFunction("slope", (get_leaky_slope(config),))
        name = _get_stored_name(stored)
        if declared := self.declared.get(name) or (name != "linear" and self.declared.get(call.path[-1])):
            return declared
        if name == "hard_sigmoid" and not self.keras3:
            return self._resolve_keras2_hard_sigmoid(call)
        if name == "leaky_relu":
            return LayerFunction("slope", (0.2,))
        if known := _lookup_activation(name):
            return LayerFunction(known)
        raise _create_unknown_function_error(call, f"the activation {name!r}", name)

    def identify_layer(self, call: LayerCall) -> LayerFunction:
        """Identify a Lambda or a custom layer."""
        name, code, defaults, closure = parse_stored_function(
            call.config["function"] if call.class_name == "Lambda" else call.class_name
        )
        if declared := self.declared.get(call.path[-1]) or self.declared.get(name):
            return declared
        settings = {
            key: unwrap_value(value) for key, value in (call.config.get("arguments") or {}).items()
        } | closure
        variables = defaults | settings
        expression = decompile_expression(code, variables) if code else None
        if expression and (function := _match_expression(expression, name)):
            return function
        # A function is identified by its name only if it has no expression that shows otherwise.
        uses_defaults = not settings and (call.config | defaults).get("beta", 1) == 1
        if not expression and uses_defaults and (known := _lookup_activation(name)):
            return LayerFunction(known)
        group_count, group_index = variables.get("groups", 2), variables.get("group_id")
        if type(group_count) is int and group_count > 0:
            may_shuffle = not expression or re.search("shuffle|transpose|permute", expression)
            if name == "channel_shuffle" and may_shuffle and settings.keys() <= {"groups"}:
                return LayerFunction("shuffle", (group_count,))
            may_split = (not expression and "split" in code.names) if code else name != _UNREADABLE_NAME
            is_valid_index = type(group_index) is int and 0 <= group_index < group_count
            if may_split and settings.keys() == {"groups", "group_id"} and is_valid_index:
                return LayerFunction("group", (group_count, group_index))
        if call.class_name != "Lambda":
            raise _create_unknown_function_error(call, f"of the unknown class {name}", name)
        description = f"a Lambda of the unknown function {name}"
        if expression:
            description += f", which returns {expression.replace(INPUT_NAME, 'x')[:100]}"
        raise _create_unknown_function_error(call, description, call.path[-1] if "<" in name else name)

    def _resolve_keras2_hard_sigmoid(self, call: LayerCall) -> LayerFunction:
        """Choose between Keras 2's hard_sigmoid and MobileNetV3's, which are stored under one name."""
        if call.class_name != "Activation":
            return LayerFunction("keras2_hard_sigmoid")
        if self.mobilenet_v3:
            return LayerFunction("hard_sigmoid")
        raise InputError(
            t"The layer {call.path[-1]!r} uses hard_sigmoid, and a Keras 2 file does not say which one.",
            "Add activations: {hard_sigmoid: hard_sigmoid} for relu6(x + 3) / 6, as in GhostNet, "
            "or activations: {hard_sigmoid: keras2_hard_sigmoid} for Keras's own, 0.2 x + 0.5.",
            ErrorCode.CONFIG_MISMATCH,
        )


def get_leaky_slope(config: Mapping[str, Any]) -> float:
    slope = unwrap_value(config.get("negative_slope", config.get("alpha", 0.3)))
    return float(validate_value(slope, float, "the slope of a LeakyReLU"))


def _parse_declared_activation(key: str, value: str) -> LayerFunction:
    if match := re.fullmatch(r"leaky_(0\.\d+)", value):
        return LayerFunction("slope", (float(match[1]),))
    if name := value if value in ACTIVATIONS else _lookup_activation(value):
        return LayerFunction(name)
    raise InputError(
        t"activations gives {key!r} the unknown activation {value!r}.",
        f"Use one of: {_CHOICES}.",
        ErrorCode.CONFIG_INVALID,
    )


def _lookup_activation(name: str) -> str | None:
    return _ACTIVATION_ALIASES.get(re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("activation"))


def _get_stored_name(stored: Any) -> str:
    match stored:
        case {"class_name": "function", "config": name} | {"class_name": name}:
            stored = name
    return str(stored).rpartition(">")[2] or str(stored)


def parse_stored_function(stored: Any) -> StoredFunction:
    """Parse a function name, or a (code, defaults, closure) triple in any Keras version's encoding."""
    match stored:
        case {"class_name": "__lambda__", "config": {"code": encoded} as config}:
            stored = [encoded, config.get("defaults"), config.get("closure")]
        case {"class_name": "__tuple__", "items": triple} | {
            "class_name": "__lambda__" | "__tuple__",
            "config": {"value": triple},
        }:
            stored = triple
    if not isinstance(stored, list):
        return StoredFunction(_get_stored_name(stored), None, {}, {})
    if len(stored) != 3 or not isinstance(stored[0], str):
        raise MalformedModelError("a Lambda's function is not a list of code, defaults and closure")
    if (code := parse_code_object(stored[0])) is None:
        return StoredFunction(_UNREADABLE_NAME, None, {}, {})
    defaults, closure = (unwrap_value(values) or [] for values in stored[1:])
    if not (isinstance(defaults, list | tuple) and isinstance(closure, list | tuple)):
        raise MalformedModelError(f"the defaults or the closure of the function {code.name!r} is not a list")
    parameters = code.local_names[: code.argument_count]
    return StoredFunction(
        code.name,
        code,
        dict(zip(reversed(parameters), reversed(defaults), strict=False)),
        dict(zip(code.free_names, closure, strict=True)) if len(closure) == len(code.free_names) else {},
    )


def _match_expression(expression: str, function_name: str) -> LayerFunction | None:
    """Return the function that a decompiled expression computes, if the whole expression is a known one."""
    if _lookup_activation(function_name) == "hard_swish":  # Its module's own hard_sigmoid is MobileNetV3's.
        expression = re.sub(r"(?<![\w.])hard_sigmoid\(", "hsigmoid(", expression)
    expression, x = _NAME_ARGUMENT.sub("", _MODULE_PREFIX.sub("", expression)), INPUT_NAME
    if match := re.fullmatch(rf"(\w+)(?:\(\))?\({x}\)", expression):
        name = _lookup_activation(match[1])
        return LayerFunction(name) if name and name != "hard_sigmoid" else None
    if match := re.fullmatch(rf"leaky_relu\({x}, (?:alpha=)?(0\.\d+)\)", expression):
        return LayerFunction("slope", (float(match[1]),))
    if match := re.fullmatch(rf"{x} ([*/]) ([1-9]\d*(?:\.\d+)?|0\.\d+)", expression):
        return LayerFunction("scale", (float(match[2]) if match[1] == "*" else 1 / float(match[2]),))
    if match := re.fullmatch(rf"{x}\[(?:\.\.\.|:, :, :), (?:0?:(-?\d+)|(-?\d+):)\]", expression):
        return LayerFunction("channels", (0, int(match[1])) if match[1] else (int(match[2]), None))
    # One of the four slices of a Focus stem, such as x[:, 1::2, ::2, :].
    if match := re.fullmatch(rf"{x}\[(?:\.\.\.|:), ([01]?)::2, ([01]?)::2, :\]", expression):
        return LayerFunction("cells", tuple(int(start == "1") for start in match.groups()))
    # The decompiler sorts keyword arguments by name.
    axis, count = "(?:-1|3)", "(?:num_or_size_splits|indices_or_sections)"
    for arguments in (
        rf"{x}, (\d+), (?:axis=)?{axis}",
        rf"{x}, axis={axis}, {count}=(\d+)",
        rf"axis={axis}, num_or_size_splits=(\d+), value={x}",
    ):
        match = re.fullmatch(rf"split\({arguments}\)\[(\d+)\]", expression)
        if match and int(match[2]) < int(match[1]):
            return LayerFunction("group", (int(match[1]), int(match[2])))
    return LayerFunction(name) if (name := identify_activation(expression)) else None


def _create_unknown_function_error(call: LayerCall, description: str, key: str) -> InputError:
    return InputError(
        t"The layer {call.path[-1]!r}, before the heads, is {description}. Stored code is never run.",
        f"If it is an activation, say which in the config: activations: {{{key}: mish}} (one of {_CHOICES}). "
        "Otherwise export the model as a SavedModel or ONNX, and give that.",
        ErrorCode.UNSUPPORTED_OPERATOR,
    )
