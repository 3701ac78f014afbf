"""The entries of toolkit 1.x's hybrid config: which tensor each stands for, and how to give it our range.

A key is `@LAYER_ID:out0`, `:weight` or `:bias`. A layer is named after the nodes that it was made from, as in
`Conv_conv3_41`, `attach_Conv_head_0/out0_0` or, for a fused SiLU, `Sigmoid_sigmoid3_17_Mul_mul3_11`.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from converter.graph.graph import INPUT, Graph
from converter.graph.node import Node
from converter.quantization.params import QuantParams
from converter.quantization.scheme import find_gated_activations
from converter.schemas.recipe import Ranges

Entries = dict[str, dict[str, float]]
"""By key, the fields `scale`, and but for a bias `min_value`, `max_value` and `zero_point`."""

_SCALE_TOLERANCE = 1e-4
_INSERTED_CONCAT = re.compile(r"_\d+_concat_\d+:")
"""The toolkit may turn the sum of two convolutions into a Concat and one convolution, both named after it."""
_PERMUTED_INPUT = re.compile(rf"^@(?!attach_|{INPUT}_).*_acuity_mark_perm_\d+:")
"""A change of layout that the toolkit puts in front of a layer, and names after that layer."""


class UnknownLayerError(Exception):
    """A config entry must be edited, but cannot be matched to a tensor."""


@dataclass(frozen=True)
class HybridConfig:
    """The entries that the first hybrid step wrote for a graph."""

    graph: Graph
    entries: Entries

    @cached_property
    def tensors(self) -> dict[str, str]:
        """The graph tensor of each output entry that has one."""
        outputs = [key for key in self.get_ranges() if not _INSERTED_CONCAT.search(key)]
        permuted = [key for key in outputs if _PERMUTED_INPUT.search(key)]
        tensor_names = {
            key: name for key in outputs if key not in permuted and (name := self._find_last_node(key))
        }
        for *inner, product in find_gated_activations(self.graph).values():
            if product.name not in tensor_names.values():  # Fused, but named after its first nodes alone.
                names = {node.name for node in inner}
                tensor_names |= {key: product.name for key, name in tensor_names.items() if name in names}
        return tensor_names | {
            key: name for key in permuted if (name := self._find_permuted_input(key, tensor_names))
        }

    def get_ranges(self) -> Ranges:
        """Return the toolkit's range of each output entry, by key."""
        return {
            key: (entry["min_value"], entry["max_value"])
            for key, entry in self.entries.items()
            if ":out" in key
        }

    def compute_edits(self, ranges: Ranges) -> Entries:
        """The fields to change so that our tensors get these ranges.

        The manual does not say which field wins, so all four agree. The runtime rejects a file in which a
        bias's scale is not its input's scale times its weight's, so those are changed too.
        """
        edits = {}
        for key, name in self.tensors.items():
            low, high = ranges[name]
            params = QuantParams("uint8", low, high)
            edits[key] = {
                "min_value": min(low, 0.0),
                "max_value": max(high, 0.0),
                "scale": float(params.scale),
                "zero_point": int(params.zero_point),
            }
        for key in self.entries:
            if key.endswith(":bias"):
                weight = self.entries[f"{key.removesuffix(':bias')}:weight"]["scale"]
                source = self._find_input_key(key, self.entries[key]["scale"] / weight)
                edits[key] = {"scale": (edits.get(source) or self.entries[source])["scale"] * weight}
        return edits

    def _find_permuted_input(self, key: str, tensors: dict[str, str]) -> str | None:
        """Return the input of the layer in `key` to which the toolkit gave the same range."""
        inputs = {
            producer.name for name in self._node_names.findall(key) for producer in self.graph[name].producers
        }
        ranges = self.get_ranges()
        alike = (name for other, name in tensors.items() if name in inputs and ranges[other] == ranges[key])
        return next(alike, None)

    def _find_input_key(self, bias: str, scale: float) -> str:
        """Return the key of the input of the layer of `bias`, confirmed by its `scale`."""
        name = self._find_last_node(bias)
        layer = self.graph[name] if name else None
        source: Node | None = layer.producers[0] if layer and layer.spec.has_weights else None
        while source and source.name not in self.tensors.values():  # The toolkit may have removed it.
            source = next(iter(source.producers), None)
        source_keys = [key for key, tensor in self.tensors.items() if source and tensor == source.name]
        unknown = [key for key in self.get_ranges() if key not in self.tensors]
        for key in (*source_keys, *unknown):
            if math.isclose(self.entries[key]["scale"], scale, rel_tol=_SCALE_TOLERANCE):
                return key
        raise UnknownLayerError(f"the input of {bias}")

    def _find_last_node(self, key: str) -> str | None:
        """Return the topologically last node that `key` names."""
        named = self._node_names.findall(key)
        return max(named, key=list(self.graph.nodes).index, default=None)

    @cached_property
    def _node_names(self) -> re.Pattern[str]:
        longest_first = sorted(self.graph.nodes, key=len, reverse=True)
        return re.compile(rf"(?<=[@_])(?:{'|'.join(longest_first)})(?=_\d|/out)")
