"""Errors that the readers of all formats raise."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError


def create_corrupt_model_error(path: Path, kind: str, detail: object) -> InputError:
    reason = " ".join(str(detail).split())[:200]
    return InputError(
        t"{path} is truncated, corrupt or not a valid {kind}: {reason}",
        "Copy or download the file again, and compare its size with the original's.",
        ErrorCode.MODEL_CORRUPT,
    )


@contextmanager
def translate_parse_errors(path: Path, kind: str, *error_types: type[Exception]) -> Iterator[None]:
    """Report `error_types` as a corrupt file. The block must hold only calls into a parser."""
    try:
        yield
    except error_types as error:
        raise create_corrupt_model_error(path, kind, error) from error


def create_quantized_model_error(evidence: str) -> InputError:
    return InputError(
        t"The model is already quantized: it has {evidence}.",
        "Give the float model that it was made from (FP32 or FP16); quantizing is done here, for the NPU.",
        ErrorCode.MODEL_QUANTIZED,
    )
