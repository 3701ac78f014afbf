"""Exact rewrites that make a model faster on an NPU, one to a file.

The passes bring every source to one canonical form, which stays the float reference. These apply to the copy
that is deployed. Each is here because it lowers the compiler's cycles or bytes moved and raises neither.
"""

from converter.graph.graph import Graph
from converter.graph.rewrites.attention_weights_first import swap_attention_operands
from converter.graph.rewrites.chain_pools import decompose_pools
from converter.graph.rewrites.merge_pointwise import merge_pointwise
from converter.graph.rewrites.space_to_depth import decompose_stem

REWRITES = (decompose_stem, merge_pointwise, decompose_pools, swap_attention_operands)


def apply_speed_rewrites(graph: Graph) -> Graph:
    for rewrite in REWRITES:
        graph = rewrite(graph)
    return graph
