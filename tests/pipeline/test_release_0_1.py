"""What release 0.1.0 (commit 1374432) stored still opens, and nothing of it is lost.

release_0_1.tar.xz is what that release's `build`, `verify --engine emulator` and `detect` wrote for the
project of tests/projects.py, without the cache's digests and detections. The demo's weights were first
rounded to three bits of mantissa, so that it packs small.
"""

import shutil
from pathlib import Path

import pytest

import converter
from converter.common.errors import SimulatorMismatchError
from converter.config import load_config
from converter.schemas.conversion import ConversionRecord
from converter.schemas.manifest import Manifest
from converter.schemas.recipe import CompiledRecipe
from converter.schemas.report import Report
from converter.storage.workspace import open_workspace
from tests.projects import assert_cli_error, unpack_stored_project, verify_checksums

PASSED = "passed/demo-rv1126b"


@pytest.fixture
def old(tmp_path):
    return unpack_stored_project(Path(__file__).with_name("release_0_1.tar.xz"), tmp_path)


def list_shippable_files(project):
    files = project.read_outputs("rv1126b")
    return {name: files[name] for name in files if not name.startswith(("recipe/", "estimate/"))}


def select_model_files(files):
    return {name: files[name] for name in files if name.startswith(("demo.rknn", "manifest.json", "board/"))}


def test_its_config_and_records_open(old):
    assert load_config(old.config).classes == ["person", "bike", "vehicle"]
    assert ConversionRecord.model_validate(old.read_json("conversion.json")).facts.strides == [32, 16, 8]
    assert CompiledRecipe.load(old.out / "rv1126b/recipe").method == "normal"
    manifest = Manifest.load(old.out / "rv1126b")
    assert manifest.passed and manifest.verdicts == {"simulator": manifest.verdict}
    assert (manifest.head, manifest.outputs[0].role, manifest.npu.milliseconds) == ("yolov3", "anchors", None)
    for subdirectory, engine in (("rv1126b", "simulator"), ("rv1126b/estimate", "emulator")):
        report = Report.model_validate(old.read_json(f"{subdirectory}/report.json"))
        assert (report.passed, report.engine, report.photos) == (True, engine, 24)


def test_every_file_of_it_is_indexed_and_no_other(old):
    generated_files = set(old.read_outputs())
    (old.out / "rv1126b/board/main.c").write_text("mine")
    shutil.copy(max((old.directory / "val").iterdir()), old.out / "detect")
    with open_workspace(old.out) as workspace:
        places = (".", "rv1126b", "rv1126b/estimate", "detect")
        assert {
            str(Path(subdirectory, name))
            for subdirectory in places
            for name in workspace.get_directory(subdirectory).list_intact_files()
        } == generated_files
    assert {path.name for path in (old.out / ".yolo2rknn").iterdir()} == {"lock", "scratch", "cache.sqlite"}


@pytest.mark.parametrize(
    "name", ["board/yolo2rknn_model.h", "board/yolo2rknn.c", "report.md", "estimate/junit.xml"]
)
def test_an_edited_file_of_it_is_in_conflict(old, name):
    path = old.out / "rv1126b" / name
    path.write_text(path.read_text() + "\n")
    engine = "emulator" if name.startswith("estimate") else "simulator"
    assert assert_cli_error(old.run("build", "--engine", engine), 2, str(path))


@pytest.mark.slow
def test_its_pass_outlives_a_failing_build_even_with_the_cache_gone(old):
    before = list_shippable_files(old)
    shutil.rmtree(old.out / ".yolo2rknn")
    (old.out / "rv1126b/board/main.c").write_text("mine")
    result = old.update_config(input={"color": "bgr"}).run("build")
    assert result.exit_code == 1 and "quantizing" in result.stderr, result.output
    assert verify_checksums(old.out / PASSED) == {
        name for name in before if not name.startswith("detections/")
    }
    assert select_model_files(before).items() <= old.read_outputs(PASSED).items()
    assert old.read_outputs("set-aside/release-0.1.0/rv1126b")["report.md"] == before["report.md"]
    assert (old.out / "rv1126b/board/main.c").read_text() == "mine"


@pytest.mark.slow
def test_verify_judges_its_file_or_says_why_not(old):
    before = select_model_files(list_shippable_files(old))
    assert assert_cli_error(
        old.update_config(input={"pad": 0}).run("verify"), 2, "release 0.1.0", "input settings"
    )
    assert before.items() <= old.read_outputs(PASSED).items()
    old.update_config(input={"pad": 128}, postprocess={"score": 0.3})
    try:
        report = converter.verify(old.config, old.out)["rv1126b"]
    except SimulatorMismatchError:  # This processor rounds otherwise than the one that built it.
        assert before.items() <= old.read_outputs(PASSED).items()
    else:
        assert report.passed and old.read_json(f"{PASSED}/manifest.json")["postprocess"]["score"] == 0.3
    assert (
        old.read_outputs("rv1126b")["demo.rknn"]
        == old.read_outputs(PASSED)["demo.rknn"]
        == before["demo.rknn"]
    )
