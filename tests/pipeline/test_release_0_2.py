"""What release 0.2.0 (commit 634d228) stored still opens, and nothing of it is lost.

release_0_2.tar.xz is the output directory of that release's `build` for the model of release_0_1.tar.xz and
the project of tests/projects.py, without the cache.
"""

from pathlib import Path

import pytest

import converter
from converter.common.errors import SimulatorMismatchError
from tests.projects import assert_cli_error, unpack_stored_project

pytestmark = pytest.mark.slow
PASSED = "passed/demo-rv1126b"


@pytest.fixture
def stored_project(tmp_path):
    return unpack_stored_project(Path(__file__).with_name("release_0_2.tar.xz"), tmp_path)


def test_inspect_and_compare_read_it(stored_project):
    assert converter.inspect(stored_project.out / PASSED / "demo.rknn").target == "rv1126b"
    assert not converter.compare(stored_project.out / PASSED, stored_project.out / "rv1126b").worse


def test_verify_runs_its_file_unless_the_config_has_changed(stored_project):
    artifact = stored_project.read_outputs(PASSED)["demo.rknn"]
    assert assert_cli_error(
        stored_project.update_config(input={"pad": 0}).run("verify"), 2, "release 0.2.0", "input settings"
    )
    stored_project.update_config(input={"pad": 128})
    try:
        assert converter.verify(stored_project.config, stored_project.out)["rv1126b"].passed
    except SimulatorMismatchError as error:
        assert "processor" in error.cause  # This processor rounds differently from the one that built it.
    assert stored_project.read_outputs(PASSED)["demo.rknn"] == artifact


def test_a_new_build_replaces_its_pass_and_keeps_the_users_files(stored_project):
    (stored_project.out / PASSED / "main.c").write_text("user file")
    assert converter.build(stored_project.config, stored_project.out)["rv1126b"].passed
    assert stored_project.read_json(f"{PASSED}/manifest.json")["tools"]["yolo2rknn"] == converter.__version__
    files = stored_project.read_outputs(PASSED)
    assert files["main.c"] == b"user file" and not [name for name in files if "photo1" in name]
