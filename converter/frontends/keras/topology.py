"""A Keras model's JSON, of any version and however nested, as one flat graph of layer calls."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.keras.errors import MalformedModelError

Json = dict[str, Any]


class TensorReference(NamedTuple):
    """A tensor as the JSON names it."""

    layer: str
    call: int
    output: int


class CallOutput(NamedTuple):
    call: LayerCall
    output: int


@dataclass(eq=False)
class LayerCall:
    """One use of a layer."""

    entries: tuple[Json, ...]
    """The JSON of the models that it is nested in, then its own."""
    counted_path: tuple[str, ...]
    """Its path in the .keras format, which consists of the class and a counter."""
    args: list[Any] = field(default_factory=list)
    kwargs: Json = field(default_factory=dict)

    @property
    def config(self) -> Json:
        return self.entries[-1]["config"]

    @property
    def class_name(self) -> str:
        return self.entries[-1]["class_name"].rpartition(">")[2]

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(map(get_layer_name, self.entries))

    @property
    def parents(self) -> list[LayerCall]:
        return [port.call for port in iter_leaves([self.args, self.kwargs], CallOutput)]


def get_layer_name(entry: Json) -> str:
    return entry.get("name") or entry["config"]["name"]


def get_layer_entries(model: Json) -> list[Json] | None:
    """Return the layer entries of `model`, or None if the entry is not a model."""
    config = model["config"]
    return config if isinstance(config, list) else config.get("layers")


def is_sequential(model: Json) -> bool:
    return "output_layers" not in model["config"]


def iter_leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(item, kind)


def replace_leaves(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: replace_leaves(item, kind, function) for key, item in value.items()}
    return [replace_leaves(item, kind, function) for item in value] if isinstance(value, list) else value


def unwrap_value(value: Any) -> Any:
    """Remove the wrappers that Keras versions put around tuples, arrays, slices and tensors."""
    if isinstance(value, list):
        if len(value) in (3, 4) and isinstance(value[0], str) and type(value[1]) is int:
            return unwrap_value(value[2]) if value[0] == "_CONSTANT_VALUE" else TensorReference(*value[:3])
        return [unwrap_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = value.get("config", value)
    match value.get("class_name", value.get("type")):
        case "__keras_tensor__":
            match inner:
                case {"keras_history": [str(layer), int(call), int(output)]}:
                    return TensorReference(layer, call, output)
            raise MalformedModelError("a tensor's keras_history is not [layer, node index, tensor index]")
        case "__tuple__" | "__numpy__" | "__tensor__" | "ndarray":
            return unwrap_value(inner.get("value", inner.get("items")) if isinstance(inner, dict) else inner)
        case "__ellipsis__":
            return ...
        case None | "__slice__" if isinstance(inner, dict) and inner.keys() == {"start", "stop", "step"}:
            return slice(inner["start"], inner["stop"], inner["step"])
    return {key: unwrap_value(item) for key, item in value.items()}


def list_references(value: Any) -> list[TensorReference]:
    """Return the tensors that a JSON value names, in any nesting."""
    return list(iter_leaves(unwrap_value(value), TensorReference))


def parse_inbound_node(node: Any) -> tuple[list[Any], Json]:
    """Return the positional arguments of an inbound node, with tensor lists flattened, and its keywords."""
    if isinstance(node, dict) and "args" in node:
        args, kwargs = unwrap_value(node["args"]), unwrap_value(node.get("kwargs"))
        if isinstance(args, list) and args and isinstance(args[0], list):
            args = args[0] + args[1:]
    else:
        items = list(_iter_references(node))
        args, kwargs = (
            unwrap_value(items),
            (unwrap_value(items[0][3]) if items and len(items[0]) > 3 else {}) or {},
        )
    if not (isinstance(args, list) and isinstance(kwargs, dict)):
        raise MalformedModelError("an inbound node's args are not a list, or its kwargs are not an object")
    return args, kwargs


def _iter_references(node: Any) -> Iterator[list[Any]]:
    """Yield Keras 2's [layer, call, output, keywords] lists from any nesting."""
    if isinstance(node, list) and node and isinstance(node[0], str):
        yield node
    elif isinstance(node, list | dict):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _iter_references(item)


def flatten_model(model: Json) -> tuple[list[LayerCall], list[LayerCall]]:
    """Return all calls in the JSON's order, and the calls that produce the model's outputs."""
    if not get_layer_entries(model):
        raise InputError(
            t"The model is a subclassed Keras model ({model['class_name']}), whose file holds no layers.",
            "Export it as a SavedModel, with model.export(DIRECTORY), and give that directory.",
            ErrorCode.MODEL_FORMAT,
        )
    calls: list[LayerCall] = []
    _, outputs = _expand_model(model, (), (), calls)
    return calls, [port.call for port in outputs]


def _expand_model(
    model: Json, enclosing_entries: tuple[Json, ...], counted: tuple[str, ...], calls: list[LayerCall]
) -> tuple[list[LayerCall], list[CallOutput]]:
    """Append the calls of one use of `model` to `calls`, and return its inputs and outputs."""
    entries = get_layer_entries(model) or []
    sequential = is_sequential(model)
    if sequential and entries[0]["class_name"] != "InputLayer":
        config = entries[0]["config"]
        shape = (config if isinstance(config, dict) else {}).get("batch_input_shape", [None, None, None, 3])
        entries = [{"class_name": "InputLayer", "config": {"name": "", "batch_input_shape": shape}}, *entries]
    uses: dict[str, list[LayerCall | list[CallOutput]]] = {}
    pending: list[tuple[list[LayerCall], bool, list[Any], Json]] = []
    counts: Counter[str] = Counter()
    for entry_index, entry in enumerate(entries):
        stem = to_snake_case(entry["class_name"].rpartition(">")[2])
        paths = (*enclosing_entries, entry), (*counted, f"{stem}_{counts[stem]}" if counts[stem] else stem)
        counts[stem] += 1
        nodes = [parse_inbound_node(node) for node in entry.get("inbound_nodes", [])]
        if sequential and entry_index:
            nodes = [([TensorReference(get_layer_name(entries[entry_index - 1]), 0, 0)], {})]
        for args, kwargs in nodes or [([], {})]:
            use: LayerCall | list[CallOutput]
            if get_layer_entries(entry):
                receivers, use = _expand_model(entry, *paths, calls)
            else:
                use = LayerCall(*paths)
                receivers = [use]
                calls.append(use)
            uses.setdefault(get_layer_name(entry), []).append(use)
            pending.append((receivers, isinstance(use, list), args, kwargs))

    if sequential:
        inputs, outputs = ([TensorReference(get_layer_name(entries[end]), 0, 0)] for end in (0, -1))
    else:
        inputs, outputs = (list_references(model["config"][k]) for k in ("input_layers", "output_layers"))
    links = [*iter_leaves([[args, kwargs] for _, _, args, kwargs in pending], TensorReference), *outputs]
    for link in [*links, *inputs]:
        if link.layer not in uses:
            raise MalformedModelError(f"a connection refers to the undefined layer {link.layer!r}")
        if type(link.output) is not int or min(link.call, link.output) < 0:
            raise MalformedModelError(f"a connection has invalid indices: {list(link)}")
    if not outputs:
        raise MalformedModelError("output_layers names no layer")
    from_zero = {link.layer for link in links if link.call == 0}

    def resolve_reference(link: TensorReference) -> CallOutput:
        # Most versions count a nested model's own construction as its call 0.
        layer_uses = uses[link.layer]
        skipped = isinstance(layer_uses[0], list) and link.layer not in from_zero
        index = link.call - skipped if len(layer_uses) > 1 else 0
        if index >= len(layer_uses):
            raise MalformedModelError(f"the layer {link.layer!r} has no inbound node {link.call}")
        use = layer_uses[index]
        if isinstance(use, list) and link.output >= len(use):
            raise MalformedModelError(f"the model {link.layer!r} has no output {link.output}")
        return use[link.output] if isinstance(use, list) else CallOutput(use, link.output)

    for receivers, nested, args, kwargs in pending:
        if nested:
            for receiver, link in zip(receivers, iter_leaves(args, TensorReference), strict=False):
                receiver.args = [resolve_reference(link)]
        elif args or kwargs:
            receivers[0].args, receivers[0].kwargs = replace_leaves(
                [args, kwargs], TensorReference, resolve_reference
            )
    return [resolve_reference(link).call for link in inputs], [resolve_reference(link) for link in outputs]


def to_snake_case(name: str) -> str:
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()
