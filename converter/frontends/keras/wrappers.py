"""Remove training wrappers from a Keras model: pruning layers and multi-GPU replicas."""

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.errors import create_quantized_model_error
from converter.frontends.keras.errors import MalformedModelError
from converter.frontends.keras.functions import parse_stored_function
from converter.frontends.keras.topology import (
    Json,
    TensorReference,
    get_layer_entries,
    get_layer_name,
    is_sequential,
    iter_leaves,
    list_references,
    parse_inbound_node,
)

_QKERAS = ("QConv2D", "QDepthwiseConv2D", "QSeparableConv2D", "QConv2DBatchnorm", "QActivation")


def unwrap_model(model: Json, uses_counted_paths: bool) -> None:
    """Rewrite the JSON in place as the plain model. `uses_counted_paths` is as in `Archive`."""
    for entry in get_layer_entries(model) or []:
        kind, config = entry["class_name"].rpartition(">")[2], entry["config"]
        if get_layer_entries(entry):
            unwrap_model(entry, uses_counted_paths)
        elif kind.startswith(("QuantizeLayer", "QuantizeWrapper")) or kind in _QKERAS:
            raise create_quantized_model_error(
                f"quantization-aware training's {kind} at the layer {get_layer_name(entry)!r}"
            )
        elif kind == "PruneLowMagnitude" and not uses_counted_paths:
            inner = config["layer"]
            entry.update(
                class_name=inner["class_name"], config={**inner["config"], "name": get_layer_name(entry)}
            )
            if "batch_input_shape" in config:
                entry["config"]["batch_input_shape"] = config["batch_input_shape"]
        elif kind in ("PruneLowMagnitude", "ClusterWeights"):
            raise InputError(
                t"The layer {get_layer_name(entry)!r} is still in its {kind} wrapper, which is unsupported.",
                "Save the model again after strip_pruning or strip_clustering.",
                ErrorCode.UNSUPPORTED_OPERATOR,
            )
    _keep_one_replica(model)


def _keep_one_replica(model: Json) -> None:
    """Undo `multi_gpu_model`, which calls the model on slices of the batch and joins the results."""
    entries = get_layer_entries(model) or []
    slicers = {get_layer_name(entry): entry for entry in entries if _is_batch_slicer(entry)}
    nested = [entry for entry in entries if get_layer_entries(entry)]
    if not slicers or len(nested) != 1:
        return
    (inner,) = nested

    def get_first_inputs(entry: Json) -> list[TensorReference]:
        nodes = entry.get("inbound_nodes")
        if not (nodes and (links := list(iter_leaves(parse_inbound_node(nodes[0])[0], TensorReference)))):
            raise MalformedModelError(f"the layer {get_layer_name(entry)!r} has no input")
        return links

    by_name = {get_layer_name(entry): entry for entry in entries}
    config = model["config"]
    outputs = [] if is_sequential(model) else list_references(config["output_layers"])
    if not outputs or any(link.layer not in by_name for link in outputs):
        raise MalformedModelError("output_layers of the multi-GPU model does not name its layers")
    if any(link.layer not in slicers for link in get_first_inputs(inner)):
        raise MalformedModelError("an input of the multi-GPU model's replica is not a batch slice")
    joins = [by_name[link.layer] for link in outputs]
    inner["inbound_nodes"] = [
        [[*get_first_inputs(slicers[link.layer])[0], {}] for link in get_first_inputs(inner)]
    ]
    config["output_layers"] = [list(get_first_inputs(join)[0]) for join in joins]
    config["layers"] = [entry for entry in entries if entry["class_name"] == "InputLayer"] + [inner]


def _is_batch_slicer(entry: Json) -> bool:
    config = entry["config"]
    return (
        entry["class_name"] == "Lambda"
        and isinstance(config, dict)
        and "i" in (config.get("arguments") or {})
        and parse_stored_function(config["function"]).name == "get_slice"
    )
