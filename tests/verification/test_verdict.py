"""`resolve_verdict` as a table. "simulator+" is a pass on that engine, and "board-" a failure."""

import pytest

from converter.schemas.manifest import Photos, Verdict
from converter.verification.verdict import PassAction, is_overruled, resolve_verdict

NONE, PUBLISH, WITHDRAW = PassAction


def parse_verdict(text):
    engine = text[:-1]
    return Verdict(passed=text[-1] == "+", engine=engine, estimate=engine == "emulator", photos=Photos.of([]))


def parse_verdicts(text):
    return {verdict.engine: verdict for verdict in map(parse_verdict, text.split())}


@pytest.mark.parametrize(
    ("stored", "result", "can_simulate", "accept_estimate", "expected", "action"),
    [
        # In `stored` and `expected`, the first verdict is the effective one.
        ("", "simulator+", True, False, "simulator+", PUBLISH),
        ("simulator+", "simulator-", True, False, "simulator-", WITHDRAW),
        ("simulator-", "simulator+", True, False, "simulator+", PUBLISH),
        ("", "emulator+", True, True, "", NONE),
        ("", "emulator-", True, False, "", WITHDRAW),
        ("simulator+", "emulator+", True, False, "simulator+", NONE),
        ("simulator-", "emulator+", True, True, "simulator-", WITHDRAW),
        ("simulator+", "emulator-", True, False, "emulator- simulator+", WITHDRAW),
        ("emulator- simulator+", "simulator+", True, False, "simulator+ emulator-", PUBLISH),
        ("", "emulator+", False, False, "", NONE),
        ("", "emulator+", False, True, "emulator+", PUBLISH),
        ("emulator+", "emulator+", False, False, "", NONE),
        ("emulator+", "emulator-", False, False, "emulator-", WITHDRAW),
        ("emulator+", "board+", False, False, "board+ emulator+", PUBLISH),
        ("board+ emulator+", "emulator+", False, False, "board+", NONE),
        ("board-", "emulator+", False, True, "board- emulator+", WITHDRAW),
        ("simulator+", "board-", True, False, "board- simulator+", WITHDRAW),
        ("board-", "simulator+", True, False, "board- simulator+", WITHDRAW),
        ("board-", "simulator-", True, False, "board- simulator-", WITHDRAW),
        ("board- simulator+", "board+", True, False, "board+ simulator+", PUBLISH),
        ("board+", "simulator+", True, False, "board+ simulator+", PUBLISH),
        ("board+", "simulator-", True, False, "simulator- board+", WITHDRAW),
    ],
)
def test_resolve_verdict(stored, result, can_simulate, accept_estimate, expected, action):
    verdicts, expected_verdicts = parse_verdicts(stored), parse_verdicts(expected)
    effective = next(iter(verdicts.values()), None)
    resolution = resolve_verdict(parse_verdict(result), verdicts, effective, can_simulate, accept_estimate)
    assert (resolution.verdicts, resolution.action) == (expected_verdicts, action)
    assert resolution.effective == next(iter(expected_verdicts.values()), None)


@pytest.mark.parametrize(
    ("engine", "stored", "expected"),
    [("simulator", "board-", True), ("simulator", "board+ emulator-", False), ("board", "board-", False)],
)
def test_only_a_failure_on_a_device_overrules_another_engine(engine, stored, expected):
    assert is_overruled(engine, parse_verdicts(stored)) is expected
