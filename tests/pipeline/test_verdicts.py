"""Whose verdict stands: the simulator's, an estimate's or a board's; and the gate against a baseline."""

import shutil

import pytest

from tests.projects import assert_cli_error, verify_checksums

PASSED = "passed/demo-rv1126"


def read_verdicts(project, subdirectory="rv1126"):
    manifest = project.read_json(f"{subdirectory}/manifest.json")
    return manifest["verdict"]["engine"], {
        name: each["passed"] for name, each in manifest["verdicts"].items()
    }


def test_a_failure_on_the_board_withdraws_the_pass_until_the_board_passes_it(
    fake_toolkit1_project, connect_boards
):
    before = fake_toolkit1_project.read_outputs(PASSED)
    connect_boards("cam:rv1126:noisy")
    assert fake_toolkit1_project.run("verify", "--engine", "board").exit_code == 1
    assert (
        not (fake_toolkit1_project.out / PASSED).exists()
        and fake_toolkit1_project.read_outputs("set-aside/demo-rv1126-withdrawn") == before
    )
    assert fake_toolkit1_project.read_json("rv1126/on-board/report.json")["engine"] == "board"

    for score in (0.25, 0.3):
        result = fake_toolkit1_project.update_config(postprocess={"score": score}).run("build")
        assert result.exit_code == 1 and "on-board/report.html" in result.stdout
        assert read_verdicts(fake_toolkit1_project) == ("board", {"simulator": True, "board": False})
        assert not (fake_toolkit1_project.out / PASSED).exists()

    # A rebuild of identical bytes, as after a library upgrade, is not a new file.
    artifact_path = fake_toolkit1_project.out / "rv1126/demo.rknn"
    artifact_path.unlink()
    assert fake_toolkit1_project.run("build").exit_code == 1
    assert artifact_path.read_bytes() == before["demo.rknn"]
    assert not fake_toolkit1_project.read_json("rv1126/on-board/report.json")["passed"]
    assert not (fake_toolkit1_project.out / PASSED).exists()

    connect_boards("cam:rv1126:ok")
    assert fake_toolkit1_project.run("verify", "--engine", "board", "--device", "cam").exit_code == 0
    assert fake_toolkit1_project.run("build").exit_code == 0
    assert read_verdicts(fake_toolkit1_project, PASSED) == ("board", {"simulator": True, "board": True})
    assert {"report.json", "on-board/report.json"} <= verify_checksums(fake_toolkit1_project.out / PASSED)
    assert fake_toolkit1_project.read_json(f"{PASSED}/report.json")["passed"]


def test_a_file_that_no_simulator_can_run(fake_toolkit1_project, connect_boards, use_double):
    use_double("1.7.5")
    shutil.rmtree(fake_toolkit1_project.out)
    assert assert_cli_error(fake_toolkit1_project.run("build"), 3, "--engine board")
    assert (
        fake_toolkit1_project.run("verify", "--engine", "emulator").exit_code == 0
        and not (fake_toolkit1_project.out / PASSED).exists()
    )
    assert fake_toolkit1_project.update_config(verify={"accept_estimate": True}).run("build").exit_code == 0
    assert read_verdicts(fake_toolkit1_project, PASSED) == ("emulator", {"emulator": True})
    assert "estimate/report.json" in verify_checksums(fake_toolkit1_project.out / PASSED)

    connect_boards("cam:rv1126:ok")
    assert (
        fake_toolkit1_project.update_config(verify={"accept_estimate": False})
        .run("build", "--engine", "board")
        .exit_code
        == 0
    )
    assert read_verdicts(fake_toolkit1_project, PASSED)[
        0
    ] == "board" and "on-board/report.json" in verify_checksums(fake_toolkit1_project.out / PASSED)


def test_a_missing_board_is_reported_before_quantizing(fake_toolkit1_project):
    result = fake_toolkit1_project.update_config(name="other").run("build", "--engine", "board")
    assert assert_cli_error(result, 3, "No board") and "quantizing" not in result.stderr
    assert assert_cli_error(fake_toolkit1_project.run("build", "--device", "cam"), 2, "--engine board")


def test_the_last_pass_as_the_baseline(fake_toolkit1_project):
    fake_toolkit1_project.update_config(verify={"baseline": f"out put/{PASSED}"}, postprocess={"score": 0.3})
    assert fake_toolkit1_project.run("verify", "--engine", "emulator").exit_code == 0
    assert fake_toolkit1_project.read_json("rv1126/estimate/report.json")["baseline"]
    fake_toolkit1_project.run("quantize")
    shutil.rmtree(fake_toolkit1_project.out / "passed")
    first = fake_toolkit1_project.run("build")
    assert first.exit_code == 0 and any(
        "there is none yet" in str(note)
        for note in fake_toolkit1_project.read_json("rv1126/report.json")["notes"]
    )
    assert "the report is up to date" in fake_toolkit1_project.run("build").stderr


def test_a_changed_baseline_is_evaluated_again(fake_toolkit1_project):
    baseline = shutil.copytree(
        fake_toolkit1_project.out / PASSED, fake_toolkit1_project.directory / "release"
    )
    assert fake_toolkit1_project.update_config(verify={"baseline": "release"}).run("verify").exit_code == 0
    (baseline / "report.json").write_text((baseline / "report.json").read_text() + "\n")
    assert "the report is up to date" not in fake_toolkit1_project.run("verify").stderr


@pytest.mark.parametrize("baseline", ["gone", "val", "out put/rv1126", "out put/passed/typo-rv1126"])
def test_a_bad_baseline_is_rejected_before_quantizing(fake_toolkit1_project, baseline):
    result = fake_toolkit1_project.update_config(verify={"baseline": baseline}, keep_classes=["bike"]).run(
        "build"
    )
    assert assert_cli_error(result, 2, "verify.baseline") and "quantizing" not in result.stderr


def test_an_unknown_required_class_is_rejected_in_an_up_to_date_build(fake_toolkit1_project):
    result = fake_toolkit1_project.update_config(verify={"required_classes": ["typo"]}).run("build")
    assert assert_cli_error(result, 2, "verify.required_classes")
