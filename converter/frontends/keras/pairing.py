"""Match stored weights to the layers of a JSON that was saved separately.

Neither names nor order can simply be trusted. Default names shift with what the process built before, and
Keras stores layers by their distance from the outputs, so a training model may store them in another order.
Names are used if they fit, and order only if the topology allows one order. Anything else is an error.
"""

import re
from collections import Counter, defaultdict
from itertools import combinations, pairwise

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.keras.archive import Archive, Shapes, StoredLayer, Weights, strip_scope
from converter.frontends.keras.layers import compute_weight_shapes
from converter.frontends.keras.topology import LayerCall, to_snake_case, unwrap_value
from converter.frontends.keras.trace import KerasNetwork, trace_network
from converter.graph.topology import sort_topologically

Pairs = dict[LayerCall, StoredLayer]


def pair_weights(archive: Archive, network: KerasNetwork) -> Weights:
    shapes = _compute_expected_shapes(network)
    stored = [layer for layer in archive.layers if any(layer.shapes)]  # Metrics hold scalars.
    _require_same_shapes(shapes, stored)
    # The same number of layers: the weights come from this very model, and not from one made for training.
    same_model = len(archive.layer_names) == len({call.path[0] for call in network.calls})

    pairs = _pair_by_name(shapes, stored)
    if pairs is None:
        pairs = _pair_by_order(archive, shapes, stored)
        ambiguous_pair = _find_ambiguous_pair(archive, network, pairs, same_model)
    else:
        ambiguous_pair = _find_order_conflict(archive, pairs) if same_model else None
    if ambiguous_pair:
        first_layer, second_layer = (call.path[-1] for call in ambiguous_pair)
        raise InputError(
            t"The weights cannot be paired with the architecture for certain: {first_layer!r} and "
            t"{second_layer!r} have weights of one shape, and the file does not show which is which.",
            "Load the weights into the model that saved them, save that with model.save(), and give it.",
            ErrorCode.WEIGHTS_MISMATCH,
        )
    return {call.path: layer.arrays for call, layer in pairs.items()}


def _compute_expected_shapes(network: KerasNetwork) -> dict[LayerCall, Shapes]:
    """Return each layer's weight shapes in the JSON's order, by tracing the network with zeros."""
    shapes_by_path: dict[tuple[str, ...], Shapes] = {}

    def create_zero_weights(call: LayerCall, channels: int) -> list[np.ndarray]:
        shapes_by_path[call.path] = compute_weight_shapes(
            call.class_name, unwrap_value(call.config), channels
        )
        return [np.broadcast_to(np.float32(0), shape) for shape in shapes_by_path[call.path]]

    trace_network(network, create_zero_weights)
    return {call: shapes for call in network.calls if (shapes := shapes_by_path.pop(call.path, None))}


def _require_same_shapes(shapes: dict[LayerCall, Shapes], stored: list[StoredLayer]) -> None:
    missing_shapes = Counter(shapes.values()) - Counter(layer.shapes for layer in stored)
    if len(shapes) != len(stored):
        detail = f"the file has {len(stored)} layers with weights, and the JSON has {len(shapes)}"
    elif missing_shapes:
        call = next(call for call in shapes if shapes[call] in missing_shapes)
        detail = (
            f"the file lacks weights of shape {list(shapes[call][0])}, as the layer {call.path[-1]!r} has"
        )
    else:
        return
    raise _create_mismatch_error(detail)


def _create_mismatch_error(detail: str) -> InputError:
    return InputError(
        t"The weights do not fit the architecture: {detail}.",
        "Write the JSON with model.to_json() from the model that saved these weights.",
        ErrorCode.WEIGHTS_MISMATCH,
    )


def _split_name_suffix(name: str) -> tuple[str, int]:
    """Split conv2d_7 into ("conv2d", 7), and conv2d into ("conv2d", 0)."""
    match = re.fullmatch(r"(.*)_(\d+)", name)
    return (match[1], int(match[2])) if match else (name, 0)


def _pair_by_name(shapes: dict[LayerCall, Shapes], stored: list[StoredLayer]) -> Pairs | None:
    """Pair names of one stem in the order of their numbers, which is their order of creation."""
    for qualified in (False, True):  # Nested models may repeat each other's names.
        calls_by_key = {
            (_split_name_suffix(strip_scope(c.path[-1])), c.path[0] * qualified): c for c in shapes
        }
        stored_by_key = {
            (_split_name_suffix(layer.name), layer.path[0] * qualified): layer for layer in stored
        }
        if not len(calls_by_key) == len(stored_by_key) == len(shapes):
            continue
        keys = list(zip(sorted(calls_by_key), sorted(stored_by_key), strict=True))
        pairs = {calls_by_key[call_key]: stored_by_key[stored_key] for call_key, stored_key in keys}
        if all((a[0][0], a[1]) == (b[0][0], b[1]) for a, b in keys) and _has_matching_shapes(pairs, shapes):
            return {call: pairs[call] for call in shapes}
    return None


def _has_matching_shapes(pairs: Pairs, shapes: dict[LayerCall, Shapes]) -> bool:
    return all(
        call in pairs and pairs[call].shapes == expected_shapes for call, expected_shapes in shapes.items()
    )


def _pair_by_order(archive: Archive, shapes: dict[LayerCall, Shapes], stored: list[StoredLayer]) -> Pairs:
    if archive.uses_counted_paths:
        by_path = {layer.path: layer for layer in stored}
        pairs = {call: by_path[call.counted_path] for call in shapes if call.counted_path in by_path}
        if not _has_matching_shapes(pairs, shapes):
            raise _create_mismatch_error(
                "the file has no names, and its layers are nested or ordered otherwise"
            )
        return pairs
    queues = defaultdict(list)
    for layer in stored:
        queues[layer.shapes].append(layer)
    return {call: queues[expected_shapes].pop(0) for call, expected_shapes in shapes.items()}


def _group_by_shapes(pairs: Pairs) -> list[list[LayerCall]]:
    """Group the layers whose weights have the same shapes."""
    groups = defaultdict(list)
    for call, layer in pairs.items():
        groups[layer.shapes].append(call)
    return list(groups.values())


def _find_order_conflict(archive: Archive, pairs: Pairs) -> tuple[LayerCall, LayerCall] | None:
    """Find two layers whose default names contradict their stored order."""
    stored_indices: dict[str, int] = {}
    for layer in archive.layers:
        stored_indices.setdefault(layer.path[0], len(stored_indices))
    for group in _group_by_shapes(pairs):
        default = [
            call for call in group if _split_name_suffix(call.path[-1])[0] == to_snake_case(call.class_name)
        ]
        for first, second in pairwise(default):
            comparable = (
                not archive.uses_counted_paths
                or first.entries[0]["class_name"] == second.entries[0]["class_name"]
            )
            if comparable and stored_indices[pairs[first].path[0]] > stored_indices[pairs[second].path[0]]:
                return first, second
    return None


def _find_ambiguous_pair(
    archive: Archive, network: KerasNetwork, pairs: Pairs, same_model: bool
) -> tuple[LayerCall, LayerCall] | None:
    """Find two layers whose stored order could change with the output order or with freezing."""
    feeds = {
        call: set(sort_topologically([call], lambda node: node.parents)) for call in [*pairs, *network.heads]
    }
    depth = dict.fromkeys(network.calls, 0)
    for call in reversed(sort_topologically(network.calls, lambda node: node.parents)):
        for parent in call.parents:
            depth[parent] = max(depth[parent], depth[call] + 1)
    depth_counts = same_model and all(len(call.path) == 1 for call in network.calls)
    for group in _group_by_shapes(pairs):
        for first, second in combinations(group, 2):
            if archive.frozen_last and pairs[first].path[0] == pairs[second].path[0]:
                return first, second
            is_on_one_path = first in feeds[second] or second in feeds[first]
            same_heads = all((first in feeds[head]) == (second in feeds[head]) for head in network.heads)
            if not (is_on_one_path or same_heads or (depth_counts and depth[first] != depth[second])):
                return first, second
    return None
