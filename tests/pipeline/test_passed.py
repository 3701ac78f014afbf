"""OUT/passed holds only a file whose latest verification passed, and no file of the user's is deleted."""

import shutil

import pytest

import converter
from converter.api.ci import run_ci_job
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.storage.output_directory import INDEX_FILE
from converter.storage.passed import redact_passed_build
from converter.storage.workspace import open_workspace
from tests.leaks import IMAGE_SIGNATURES, find_marks
from tests.pipeline.test_inspect import run_inspect
from tests.projects import assert_cli_error, compute_sha256, verify_checksums

PASSED = "passed/demo-rv1126"
WITHDRAWN = "set-aside/demo-rv1126-withdrawn"
MARKS = IMAGE_SIGNATURES | {"image name": b"synthetic-verification", "pixels": b"calibration pixels"}


def refresh_sums(directory):
    """As `sha256sum` over every visible file."""
    paths = [
        path for path in sorted(directory.rglob("[!.]*")) if path.is_file() and path.name != "SHA256SUMS"
    ]
    lines = (f"{compute_sha256(path)}  {path.relative_to(directory)}\n" for path in paths)
    (directory / "SHA256SUMS").write_text("".join(lines))


def convert_to_release_0_2(project):
    """Give the pass the layout of release 0.2.0: full reports, a real self-test image and no ledger."""
    directory = project.out / PASSED
    ignore = shutil.ignore_patterns(".*", "recipe", "selftest.npz", "board")
    shutil.copytree(project.out / "rv1126", directory, ignore=ignore, dirs_exist_ok=True)
    (directory / "board/selftest/photo1.ppm").write_bytes(MARKS["pixels"])
    (directory / INDEX_FILE).unlink()
    refresh_sums(directory)


@pytest.mark.parametrize("engine", ["simulator", "emulator"])
def test_a_failure_of_the_same_file_withdraws_its_pass(fake_toolkit1_project, engine):
    (fake_toolkit1_project.out / PASSED / "main.c").write_text("mine")
    expected = fake_toolkit1_project.read_outputs(PASSED)
    assert (
        fake_toolkit1_project.update_config(verify={"max_drift": 0})
        .run("verify", "--engine", engine)
        .exit_code
        == 1
    )
    assert fake_toolkit1_project.run("quantize").exit_code == 0
    assert (
        not (fake_toolkit1_project.out / PASSED).exists()
        and fake_toolkit1_project.read_outputs(WITHDRAWN) == expected
    )
    for directory in (WITHDRAWN, "rv1126"):
        inspection = converter.inspect(fake_toolkit1_project.out / directory / "demo.rknn")
        assert (inspection.passed, inspection.withdrawn) == (False, True)
    assert "FAILED, pass withdrawn" in run_inspect(fake_toolkit1_project.out / WITHDRAWN / "demo.rknn").stdout

    assert fake_toolkit1_project.update_config(verify={"max_drift": 25}).run("verify").exit_code == 0
    inspection = converter.inspect(fake_toolkit1_project.out / PASSED / "demo.rknn")
    assert (inspection.passed, inspection.withdrawn) == (True, False)


def test_a_withdrawn_pass_stays_the_baseline(fake_toolkit1_project):
    fake_toolkit1_project.update_config(verify={"baseline": f"out put/{PASSED}", "max_drift": 0})
    assert (
        fake_toolkit1_project.run("verify").exit_code == 1
        and not (fake_toolkit1_project.out / PASSED).exists()
    )
    report = converter.verify(
        fake_toolkit1_project.update_config(verify={"max_drift": 25}).config, fake_toolkit1_project.out
    )["rv1126"]
    assert report.baseline is not None


def test_sha256sums_does_not_decide_what_is_replaced(fake_toolkit1_project, tmp_path):
    directory = fake_toolkit1_project.out / PASSED
    (directory / "main.c").write_text("mine")
    refresh_sums(directory)
    edited_sums = (directory / "SHA256SUMS").read_text()
    assert fake_toolkit1_project.update_config(postprocess={"score": 0.3}).run("build").exit_code == 0
    assert (directory / "main.c").read_text() == "mine" and "main.c" not in verify_checksums(directory)
    assert (fake_toolkit1_project.out / "set-aside/demo-rv1126-SHA256SUMS").read_text() == edited_sums

    refresh_sums(directory)
    list(run_ci_job(fake_toolkit1_project.config, [], fake_toolkit1_project.out, tmp_path / "results"))
    assert (
        "main.c" not in verify_checksums(tmp_path / "results/ship/demo-rv1126")
        and (directory / "main.c").exists()
    )

    (directory / "board/Makefile").write_text("edited")
    refresh_sums(directory)
    assert assert_cli_error(fake_toolkit1_project.run("build"), 2, str(directory / "board/Makefile"))


def test_a_pass_of_release_0_2_is_a_baseline_and_is_backed_up_completely(fake_toolkit1_project):
    (fake_toolkit1_project.out / PASSED / "main.c").write_text("mine")
    convert_to_release_0_2(fake_toolkit1_project)
    expected = fake_toolkit1_project.read_outputs(PASSED)
    report = converter.verify(
        fake_toolkit1_project.update_config(verify={"baseline": f"out put/{PASSED}"}).config,
        fake_toolkit1_project.out,
    )
    assert report["rv1126"].baseline is not None
    assert fake_toolkit1_project.read_outputs("set-aside/demo-rv1126-replaced") == expected
    assert (
        find_marks(fake_toolkit1_project.out / PASSED, MARKS) == set()
        and fake_toolkit1_project.read_outputs(PASSED)["main.c"] == b"mine"
    )


@pytest.mark.parametrize(("changes", "status"), [({}, 0), ({"model": "missing.h5"}, 2)])
def test_ci_neither_ships_nor_caches_the_images_of_a_pass_of_release_0_2(
    fake_toolkit1_project, tmp_path, changes, status
):
    convert_to_release_0_2(fake_toolkit1_project)
    (outcome,) = run_ci_job(
        fake_toolkit1_project.update_config(**changes).config,
        [],
        fake_toolkit1_project.out,
        tmp_path / "results",
    )
    assert outcome.status == status and "demo.rknn" in verify_checksums(fake_toolkit1_project.out / PASSED)
    assert find_marks(tmp_path / "results", MARKS) == find_marks(fake_toolkit1_project.out, MARKS) == set()


def test_an_estimate_withdraws_the_pass_of_a_file_whose_verdict_was_reset(fake_toolkit1_project):
    project = fake_toolkit1_project.update_config(postprocess={"score": 0.3}, verify={"max_drift": 0})
    assert converter.quantize(project.config, project.out)["rv1126"].verdict is None
    assert project.run("verify", "--engine", "emulator").exit_code == 1
    assert not (project.out / PASSED).exists() and (project.out / WITHDRAWN / "demo.rknn").exists()


@pytest.mark.parametrize("name", ["report.json", "detections/int8.json", "detections/photos.json"])
def test_redaction_names_a_corrupt_report_file(fake_toolkit1_project, name):
    convert_to_release_0_2(fake_toolkit1_project)
    path = fake_toolkit1_project.out / PASSED
    (path / name).write_text("{")
    with open_workspace(fake_toolkit1_project.out) as workspace, pytest.raises(InputError) as raised:
        redact_passed_build(workspace, path)
    assert raised.value.code is ErrorCode.BUILD_CORRUPT and str(path / name) in raised.value.cause
