"""The original RV1126, against the strict double; and against the real toolkit where there is one."""

import json
import os
import shutil
import sys

import pytest

from converter.environments.toolkits import TOOLKIT1_VARIABLE
from tests.projects import ROOT, assert_cli_error

pytestmark = pytest.mark.slow
REAL = os.environ.get(TOOLKIT1_VARIABLE)


@pytest.fixture
def project(project):
    return project.update_config(targets=["rv1126"])


def read_header(path):
    return json.loads(path.read_bytes().split(b"\n")[0])


@pytest.mark.parametrize("release", ["3.6", "3.8"])
def test_a_tuned_build_on_a_real_old_python(project, use_double, release):
    python = ROOT / f".venv/programs/python{release}/bin/python"
    if not python.exists():
        pytest.skip(f"needs Python {release}, which .ci/run installs")
    use_double(python=python)
    result = project.update_config(quantize={"method": "tuned", "precompile": True}).run("build")
    assert result.exit_code == 0, result.output

    plain, precompiled = (
        read_header(project.out / "rv1126" / name) for name in ("demo.rknn", "demo.precompiled.rknn")
    )
    assert (plain["target"], plain["swap"], plain["precompiled"]) == (["rv1126"], False, False)
    assert precompiled == plain | {"precompiled": True}
    assert plain["ranges"] == project.read_json("rv1126/recipe/recipe.json")["ranges"]
    manifest, report = project.read_json("rv1126/manifest.json"), project.read_json("rv1126/report.json")
    assert manifest["quantization"]["method"] == "tuned" and manifest["quantization"]["head_ranges_confirmed"]
    assert manifest["tools"]["rknn-toolkit"] == "1.7.3"
    assert [output["dtype"] for output in manifest["outputs"]] == ["uint8"] * 3
    assert manifest["verdict"]["passed"] and not manifest["verdict"]["estimate"]
    assert report["engine"] == "simulator"
    npu = report["npu"]
    assert npu["cycles"] is None and 0 < npu["milliseconds"]["estimate"] < npu["milliseconds"]["high"]
    assert [(layer["name"], layer["milliseconds"]) for layer in npu["layers"]] == [
        ("layer 3", 0.238),
        ("layer 4", 0.24),
    ]
    assert plain["loadable"], "a bias's scale is not its input's times its weight's"
    assert manifest["output_order"] == ["head_2", "head_1", "head_0"]
    assert any("Only demo.rknn can be simulated" in note for note in report["notes"])
    assert (project.out / "rv1126/board/Makefile").exists()

    assert project.run("verify", "--engine", "emulator").exit_code == 0
    assert project.read_json("rv1126/estimate/report.json")["drift"] == pytest.approx(report["drift"], abs=1)


@pytest.mark.parametrize(("target", "method"), [("rv1109", "normal"), ("rv1126", "mmse")])
def test_rockchips_methods(project, use_double, target, method):
    use_double()
    result = project.update_config(quantize={"method": method}).run("build", "--target", target)
    assert result.exit_code == 0, result.output
    built = read_header(project.out / target / "demo.rknn")
    assert (built["target"], built["algorithm"]) == ([target], method)
    assert project.read_json(f"{target}/recipe/recipe.json")["ranges"]["head_0"] == pytest.approx(
        built["ranges"]["head_0"], abs=1e-3
    )


def test_ranges_that_the_toolkit_dropped_are_reported(project, use_double):
    use_double(fault="recalculates")
    result = project.update_config(quantize={"method": "tuned"}).run("quantize")
    manifest = project.read_json("rv1126/manifest.json")
    assert manifest["quantization"]["head_ranges_confirmed"] is False
    assert manifest["outputs"][0]["scale"] is None
    assert "other ranges than the recipe's" in result.stdout


def test_a_tuned_range_that_finds_no_layer_is_reported_and_the_file_still_loads(project, use_double):
    use_double(fault="one_name")
    assert project.update_config(quantize={"method": "tuned"}).run("quantize").exit_code == 0
    notes = " ".join(project.read_json("rv1126/manifest.json")["quantization"]["notes"])
    assert "no layer for the tuned ranges of leaky1." in notes and "keep its own ranges: @layer-" in notes
    assert read_header(project.out / "rv1126/demo.rknn")["loadable"]


def test_the_slow_simulator_runs_only_the_images_that_the_evidence_needs(project, use_double):
    use_double()
    images = len(list(shutil.copytree(ROOT / "demo/assets/scenes", project.directory / "all").glob("*.jpg")))
    result = project.update_config(verify={"images": "all"}).run("build")
    report = project.read_json("rv1126/report.json")
    assert result.exit_code == 0, result.output
    assert report["photos"] < report["emulator"]["photos"] == images
    assert f"{report['photos']} images may take 1 min" in result.output
    assert project.update_config(verify={"simulate_all": True}).run("verify").exit_code == 0
    assert project.read_json("rv1126/report.json")["photos"] == images


def test_release_175_builds_but_verifies_only_with_accept_estimate(project, use_double):
    use_double("1.7.5")
    assert assert_cli_error(project.run("build"), 3, "1.7.3", "accept_estimate")
    assert (project.out / "rv1126/demo.rknn").exists()
    assert assert_cli_error(project.run("verify"), 3, "1.7.3", "accept_estimate")
    assert project.run("verify", "--engine", "emulator").exit_code == 0
    assert project.read_json("rv1126/manifest.json")["verdict"] is None

    assert project.update_config(verify={"accept_estimate": True}).run("verify").exit_code == 0
    verdict = project.read_json("rv1126/manifest.json")["verdict"]
    assert (verdict["passed"], verdict["engine"], verdict["estimate"]) == (True, "emulator", True)
    assert not (project.out / "rv1126/report.json").exists()

    assert (
        project.update_config(verify={"max_map_drop": 1, "accept_estimate": False})
        .run("verify", "--engine", "emulator")
        .exit_code
        == 0
    )
    assert project.read_json("rv1126/manifest.json")["verdict"] is None
    assert assert_cli_error(
        project.update_config(quantize={"precompile": True}).run("quantize"), 2, "cannot precompile"
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("status", "load_onnx returned -1"),
        ("segfault", "Segmentation fault"),
        ("none", "returned nothing"),
        ("names", "unforeseen"),
    ],
)
def test_a_failing_toolkit_is_status_3_with_its_log(project, use_double, fault, words):
    use_double(fault=fault)
    result = project.update_config(quantize={"method": "mmse"}).run("quantize")
    (log,) = (project.out / "logs").iterdir()
    assert assert_cli_error(result, 3, words, str(log))
    assert not (project.out / "rv1126").exists()


def test_without_the_toolkit_nothing_is_built_for_the_other_chip(project):
    assert assert_cli_error(project.run("quantize"), 3, "RV1126B, another chip", TOOLKIT1_VARIABLE, "1.7.3")
    assert not list(project.out.rglob("*.rknn"))


def test_the_other_targets_still_finish(built_project):
    result = built_project.run("build", "--target", "rv1126", "--target", "rv1126b")
    assert assert_cli_error(result, 3, "rv1126")
    assert "PASSED" in result.stdout and not (built_project.out / "rv1126").exists()


@pytest.mark.parametrize(
    ("python", "words"),
    [(sys.executable, "has no rknn-toolkit"), ("nowhere", "no program"), ("false", "cannot run")],
)
def test_a_python_without_toolkit_1_is_rejected(project, monkeypatch, python, words):
    monkeypatch.setenv(TOOLKIT1_VARIABLE, python)
    assert assert_cli_error(project.run("quantize"), 3, words)


def test_an_unsupported_release_is_rejected(project, use_double):
    use_double("1.6.0")
    assert assert_cli_error(project.run("quantize"), 3, "1.6.0")


if REAL:  # Not a skip: no registry has this toolkit, so no CI machine could install it.

    @pytest.mark.parametrize("method", ["normal", "tuned"])
    def test_the_real_toolkit(project, monkeypatch, method):
        monkeypatch.setenv(TOOLKIT1_VARIABLE, REAL)
        result = project.update_config(quantize={"method": method}, verify={"accept_estimate": True}).run(
            "build"
        )
        assert result.exit_code == 0, result.output
        assert project.read_json("rv1126/manifest.json")["quantization"]["head_ranges_confirmed"] is not False
