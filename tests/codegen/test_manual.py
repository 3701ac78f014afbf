"""The commands and the code of docs/board.md, as a user would copy them."""

import shutil
import subprocess
import sys

import pytest

from benchmarks.c_harness import TOOLCHAINS
from tests.projects import ROOT
from tests.test_docs import blocks

PAGE = ROOT / "docs/board.md"
WALK_THROUGH = blocks(PAGE, "sh")[0]
MAIN = """
static int next_frame(y2r_frame *frame)
{
    static frame_file file;
    if (!file.stream && frame_file_open(&file, "selftest/input1.ppm", NULL, NULL)) return 0;
    const int read = frame_file_next(&file, NULL) > 0;
    *frame = file.frame;
    return read;
}

int main(int argc, char **argv) { return argc != 2 || watch(argv[1], next_frame); }
"""


@pytest.mark.slow
def test_the_manual_builds_the_selftest_and_a_user_program(built_project, tmp_path):
    TOOLCHAINS["aarch64"].skip_if_missing("make")
    first, *commands = WALK_THROUGH.splitlines()
    assert first == "make demo"  # The fixture has built the same model.
    checkout = tmp_path / "my checkout"
    shutil.copytree(built_project.out, checkout / "artifacts/demo")
    (checkout / ".venv").symlink_to(sys.prefix)
    for package in ("tests", "benchmarks"):
        (checkout / package).symlink_to(ROOT / package)
    output = subprocess.check_output(["sh", "-ec", "\n".join(commands)], cwd=checkout, text=True)
    assert output.endswith("Self-test PASSED\n")
    assert "and 0 others" in output and "overlap by 1.00" in output

    board = checkout / "artifacts/demo/rv1126b/board"
    (board / "main.c").write_text('#include "program/frame_file.h"\n' + blocks(PAGE, "c")[0] + MAIN)
    make = f"{commands[1]} PROGRAM=camera SOURCES='main.c program/frame_file.c' CFLAGS='-Wall -Werror'"
    subprocess.run(make, shell=True, cwd=checkout, check=True)
    (model,) = board.parent.glob("*.rknn")
    command = [*commands[2].split()[:3], "./camera", model]
    names = subprocess.check_output(command, cwd=board, text=True).split()
    assert {"person", "bike", "vehicle"} >= set(names) != set()
