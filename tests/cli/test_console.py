import json
import logging

import pytest
import typer

from converter.cli.console import handle_errors, run_verification
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.schemas.report import Report
from tests.verification.scenes import NO_DETECTIONS
from tests.verification.test_gate import run_gate

STALE_ERROR = InputError("The build is stale.", "Run `build`.", ErrorCode.BUILD_STALE, {"target": "rv1126b"})


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("error", "exit_status", "code"),
    [
        (STALE_ERROR, 2, "build-stale"),
        (KeyError(), 3, "internal-error"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_every_failure_prints_its_code(capsys, error, exit_status, code, as_json):
    with pytest.raises(typer.Exit) as raised, handle_errors(as_json):
        raise error
    stdout, stderr = capsys.readouterr()
    assert raised.value.exit_code == exit_status
    assert stderr.splitlines()[-3].startswith("Error: ") and stderr.endswith(f"Code: {code}\n")
    assert json.loads(stdout)["error"]["code"] == code if as_json else not stdout


def test_the_logged_error_of_another_target_has_its_code(capsys):
    with handle_errors():
        logging.getLogger("converter").error("%s", STALE_ERROR)
    assert capsys.readouterr().err == f"Error: {STALE_ERROR}\nCode: build-stale\n"


def test_json_output_has_each_targets_report_also_if_a_check_fails(capsys):
    report = run_gate(quantized=[NO_DETECTIONS] * 40)
    with pytest.raises(typer.Exit) as raised:
        run_verification(lambda: {"rv1126b": report}, None, verbose=False, as_json=True)
    assert raised.value.exit_code == 1
    assert Report.model_validate(json.loads(capsys.readouterr().out)["rv1126b"]) == report
