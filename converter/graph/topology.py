"""Topological sorting of any directed graph, without recursion."""

from collections.abc import Callable, Hashable, Iterable

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError


def sort_topologically[Key: Hashable](
    roots: Iterable[Key], parents: Callable[[Key], Iterable[Key]]
) -> list[Key]:
    """Return `roots` and their ancestors, producers first, in an order that depends only on the topology."""
    order: list[Key] = []
    visited: set[Key] = set()
    pending = [(root, False) for root in roots][::-1]
    while pending:
        key, finished = pending.pop()
        if finished:
            order.append(key)
        elif key not in visited:
            visited.add(key)
            pending.append((key, True))
            pending += [(producer, False) for producer in parents(key)][::-1]
    return order


def create_unsupported_operator_error(what: str) -> InputError:
    """Return the error for an operation before the heads that has no canonical form."""
    return InputError(
        t"The model has {what} before its heads, which cannot be converted.",
        "docs/models.md lists the layers that can. Replace it, or export the model without it.",
        ErrorCode.UNSUPPORTED_OPERATOR,
    )
