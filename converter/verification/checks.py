"""Constructors of checks, and the advice that several checks share."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from converter.common.diagnostics import Diagnostic
from converter.schemas.report import Check, Unit
from converter.targets.methods import METHODS
from converter.verification.inputs import VerificationInputs

_MAX_LISTED_FAILURES = 6


def _check_bound(
    bound: Literal["at most", "at least"],
    name: str,
    title: str,
    value: float,
    limit: float,
    unit: Unit,
    advice: Diagnostic,
) -> Check:
    value, limit = round(value, 4), round(limit, 4)
    check = Check(name=name, title=title, value=value, limit=limit, bound=bound, unit=unit, passed=True)
    if unit in ("points", "percent") and (limit >= 100 if bound == "at most" else limit <= 0):
        return skip_check(check, Diagnostic("cannot-fail", "No result can fail at this limit."))
    is_within_limit = value <= limit if bound == "at most" else value >= limit
    return check if is_within_limit else fail_check(check, advice)


check_at_most = partial(_check_bound, "at most")
check_at_least = partial(_check_bound, "at least")


def check_failure_count(
    name: str, title: str, failures: Sequence[str], advice: Diagnostic, skip_reason: Diagnostic | None = None
) -> Check:
    """Return a check that fails on any of `failures`. Without one, it is skipped if `skip_reason` is set."""
    details = "; ".join(failures[:_MAX_LISTED_FAILURES])
    if len(failures) > _MAX_LISTED_FAILURES:
        details += f"; and {len(failures) - _MAX_LISTED_FAILURES} more"
    advice = join_advice(Diagnostic(advice.code, f"{details}.", {"failures": list(failures)}), advice)
    check = check_at_most(name, title, len(failures), 0, "count", advice)
    return skip_check(check, skip_reason) if skip_reason and not failures else check


def skip_check(check: Check, reason: Diagnostic) -> Check:
    """Return `check` with its value, but neither passed nor failed."""
    return fail_check(check, reason).model_copy(update={"passed": None})


def fail_check(check: Check, advice: Diagnostic) -> Check:
    fields = {"passed": False, "advice": str(advice), "code": advice.code, "values": advice.values}
    return check.model_copy(update=fields)


def join_advice(*parts: Diagnostic) -> Diagnostic:
    """Concatenate the messages and merge the values of `parts`. The code is that of the first."""
    values: dict[str, Any] = {name: value for part in parts for name, value in part.values.items()}
    return Diagnostic(parts[0].code, " ".join(map(str, parts)), values)


def get_quantization_advice(evidence: VerificationInputs) -> Diagnostic:
    """Return how to reduce the quantization error."""
    if METHODS[evidence.method].is_float16:
        message = "Float16 should be nearly exact, so look for overflow: check input.mean and input.std."
        return Diagnostic("float16-overflow", message)
    images = "100 or more varied images from the real camera"
    if not METHODS[evidence.method].is_tuned:
        line = "quantize.method: tuned"
        return Diagnostic("use-tuned", f"Set `{line}`, and calibrate on {images}.", {"config_lines": [line]})
    layer = max(evidence.layer_errors, key=lambda error: error.share, default=None)
    message = f"Calibrate on {images}." + (f" The largest error arises in {layer.name}." if layer else "")
    return Diagnostic("improve-calibration", message, {"layer_name": layer and layer.name})
