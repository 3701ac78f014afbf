"""One node of a source graph, with ONNX's operator and attribute names in every format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from converter.graph.tensors import TracedTensor
from converter.graph.topology import create_unsupported_operator_error


@dataclass(frozen=True, eq=False)
class SourceNode:
    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)
    compute: Callable[..., Any] | None = None
    """Evaluates the operator on arrays, and returns an array or a list of arrays."""

    def get_argument(self, values: list[Any], name: str, input_index: int, default: Any = None) -> Any:
        """Return an argument that is the attribute `name` in some opsets and an input in others."""
        value = self.attrs.get(name, values[input_index] if input_index < len(values) else None)
        if isinstance(value, TracedTensor):
            raise create_unsupported_operator_error(f"{self.op} with a computed {name} ({self.name!r})")
        return default if value is None or not np.size(value) else value

    def evaluate_outputs(self, values: list[Any]) -> list[np.ndarray]:
        """Return the output arrays for the input arrays `values`."""
        if self.compute is None:
            raise create_unsupported_operator_error(f"the operator {self.op}")
        result = self.compute(*values)
        return [np.asarray(part) for part in (result if isinstance(result, list) else [result])]
