"""The error for a Keras file whose content is invalid."""

from collections.abc import Iterator
from contextlib import contextmanager


class MalformedModelError(ValueError):
    """A parser or a validation rejected the file's content. The caller, which has the path, reports it."""


@contextmanager
def translate_parser_errors(*error_types: type[Exception]) -> Iterator[None]:
    """Raise MalformedModelError for `error_types`. The block must hold only calls into a library."""
    try:
        yield
    except error_types as error:
        raise MalformedModelError(str(error) or type(error).__name__) from error
