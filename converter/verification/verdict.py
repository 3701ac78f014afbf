"""Which engine's verdict is effective for a `.rknn`, and what follows for its pass. Imports no NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from converter.backends.registry import ENGINES
from converter.schemas.manifest import Verdict


class PassAction(Enum):
    """What happens to the file's copy in OUT/passed."""

    NONE = auto()
    PUBLISH = auto()
    WITHDRAW = auto()


@dataclass(frozen=True)
class VerdictResolution:
    verdicts: dict[str, Verdict]
    effective: Verdict | None
    action: PassAction


def resolve_verdict(
    result: Verdict,
    verdicts: Mapping[str, Verdict],
    effective: Verdict | None,
    can_simulate: bool,
    accept_estimate: bool,
) -> VerdictResolution:
    """Combine one engine's new `result` with a manifest's `verdicts` and its `effective` verdict.

    The latest verdict is effective, but a device's outranks it unless the device passed and `result` fails.
    An estimate that is not authoritative cannot pass a file, but its failure withdraws the file's pass.
    """
    is_binding = is_authoritative(result.engine, can_simulate, accept_estimate)
    verdicts = dict(verdicts)
    if is_binding or (effective and not result.passed):
        verdicts[result.engine] = result
        effective = (
            find_device_failure(verdicts) or (result.passed and _find_device_verdict(verdicts)) or result
        )
    elif not can_simulate:  # An estimate that was accepted earlier no longer is.
        verdicts.pop(result.engine, None)
        effective = _find_device_verdict(verdicts)
    if not result.passed or (effective and not effective.passed):
        return VerdictResolution(verdicts, effective, PassAction.WITHDRAW)
    return VerdictResolution(verdicts, effective, PassAction.PUBLISH if is_binding else PassAction.NONE)


def is_authoritative(engine: str, can_simulate: bool, accept_estimate: bool) -> bool:
    """Return whether `engine` can pass a file. An estimate can only if accepted for lack of a simulator."""
    return not ENGINES[engine].is_estimate or (accept_estimate and not can_simulate)


def is_overruled(engine: str, verdicts: Mapping[str, Verdict]) -> bool:
    """Return whether the file has failed on a device, which only the same engine can clear."""
    return find_device_failure({name: verdicts[name] for name in verdicts if name != engine}) is not None


def find_device_failure(verdicts: Mapping[str, Verdict]) -> Verdict | None:
    return _find_device_verdict({name: verdict for name, verdict in verdicts.items() if not verdict.passed})


def _find_device_verdict(verdicts: Mapping[str, Verdict]) -> Verdict | None:
    return next((verdicts[name] for name in verdicts if name in ENGINES and ENGINES[name].needs_device), None)
