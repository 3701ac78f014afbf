"""Match stored arrays to layers, in a file that holds both the architecture and the weights."""

from collections import defaultdict
from collections.abc import Sequence

from converter.frontends.keras.archive import PRUNED_PREFIX, Archive, StoredLayer, Weights
from converter.frontends.keras.topology import LayerCall


def match_weights_by_name(archive: Archive, calls: Sequence[LayerCall]) -> Weights:
    if archive.uses_counted_paths:
        stored = {layer.path: layer.arrays for layer in archive.layers}
        return {call.path: stored[call.counted_path] for call in calls if call.counted_path in stored}
    groups = defaultdict(list)
    for layer in archive.layers:
        groups[layer.path[0]].append(layer)
    names = {call.path[-1].removeprefix(PRUNED_PREFIX) for call in calls}
    weights = {}
    for call in calls:
        stored_layers = groups[call.path[0]]
        if len(call.path) > 1:
            stored_layers = _filter_by_scope(stored_layers, call.path[-1].removeprefix(PRUNED_PREFIX), names)
        if stored_layers:
            weights[call.path] = [array for layer in stored_layers for array in layer.arrays]
    return weights


def _filter_by_scope(layers: list[StoredLayer], name: str, names: set[str]) -> list[StoredLayer]:
    exact = [layer for layer in layers if f"/{layer.path[1]}".endswith(f"/{name}")]
    # TensorFlow 1 numbers a scope that is opened a second time, as when a model is loaded and saved again.
    return exact or [
        layer for layer in layers if layer.path[1] not in names and layer.path[1].rpartition("_")[0] == name
    ]
