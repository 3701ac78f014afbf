"""The files in board/, checked by compiling them."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.c_harness import TOOLCHAINS, OutputTensor, Toolchain, write_project
from converter.runtime.spec import Preprocessing
from converter.targets import find_target
from tests.codegen.standin import RECORDING, build_runtime
from tests.codegen.standin.recording import Recording
from tests.runtime.detectors import make_detector, make_empty_outputs

SPECIAL_NAMES = [
    'a"b',
    "back\\",
    "*/ int x; /*",
    "// c",
    "what??/",
    "??=",
    "two\nlines\r",
    "行人",
    "é1",
    "\x017",
    "%s{0}",
    "",
]
PRINT_MODEL = """
#include <stdio.h>
#include "yolo2rknn_model.h"
#include "yolo2rknn_model.h"

int main(void)
{
    const y2r_model *m = &Y2R_MODEL;
    printf("%s %d %d %d %d%c", m->chip, m->color == Y2R_BGR, m->pad, m->width, y2r_place(m, 1, 1).height, 0);
    printf("%s%c", m->name, 0);
    for (int i = 0; i < m->class_count; i++) printf("%s%c", m->class_names[i], 0);
    printf("%s", y2r_error(Y2R_BAD_TYPE));
    return 0;
}
"""


@pytest.fixture
def decoder_directory(tmp_path):
    """The compiled decoder of a model with special characters in its names."""
    TOOLCHAINS["native"].skip_if_missing()
    spec = Preprocessing(size_wh=(64, 32), color="bgr", pad=7)
    detector = replace(make_detector(classes=SPECIAL_NAMES), input=spec)
    project = write_project(tmp_path / "new" / "board", detector, "rv1126", "".join(SPECIAL_NAMES))
    decoder_directory = tmp_path / "decoder alone"
    shutil.copytree(
        project, decoder_directory, ignore=shutil.ignore_patterns("library", "program", "selftest")
    )
    assert [path.name for path in decoder_directory.glob("*.c")] == ["yolo2rknn.c"]
    TOOLCHAINS["native"].run_compiler(decoder_directory, "-c", "yolo2rknn.c", "-O0")
    return decoder_directory


@pytest.mark.parametrize(
    ("compiler", "sources"),
    [
        ("gcc -std=c99", ["main.c", "yolo2rknn.o"]),
        ("g++ -std=c++11", ["main.c", "yolo2rknn.o"]),
        ("g++ -std=c++20", ["main.c", "yolo2rknn.c"]),
    ],
)
def test_the_header_describes_the_model_and_names_stay_text(decoder_directory, compiler, sources):
    Toolchain(compiler).skip_if_missing()
    (decoder_directory / "main.c").write_text(PRINT_MODEL)
    output = subprocess.check_output(Toolchain(compiler).build_program(decoder_directory, *sources))
    facts, name, *classes, error = output.decode().split("\0")
    assert (facts, name, classes) == ("rv1126 1 7 64 32", "".join(SPECIAL_NAMES), SPECIAL_NAMES)
    assert "want_float" in error


def test_the_decoder_calls_no_allocator_and_keeps_no_state(decoder_directory):
    symbols = [
        line.split()[-2:]
        for line in subprocess.check_output(["nm", decoder_directory / "yolo2rknn.o"], text=True).splitlines()
    ]
    assert {name for kind, name in symbols if kind == "U"} <= {
        "exp",
        "expf",
        "log",
        "memcpy",
        "memset",
        "__stack_chk_fail",
    }
    assert not [name for kind, name in symbols if kind in "bBdDC"]


@pytest.mark.parametrize(
    ("target", "dtype"), [("rv1126", "uint8"), ("rv1126b", "int8"), ("rv1126b", "float32")]
)
def test_a_program_written_for_release_0_1_0_finds_its_box(tmp_path, target, dtype):
    tools = Toolchain("gcc -std=c99")
    tools.skip_if_missing()
    detector = make_detector(heads=[(32, [(9, 9)]), (16, [(16, 8)])])
    coarse, fine = make_empty_outputs(detector)
    fine[0, [4, 6], 1, 2] = 12
    fine[0, [4, 6], 0, 0] = 0.3  # Between the config's threshold and the program's.
    tensors = [OutputTensor.quantize_values(head, 0.125, -20, dtype) for head in (fine, coarse)]
    Recording(["", ""], [(np.zeros((32, 64, 3), np.uint8), tensors)]).save(tmp_path / RECORDING)
    build_runtime(
        tools.compiler, find_target(target).toolkit_generation, write_project(tmp_path, detector, target)
    )
    sources = Path(__file__).with_name("user_program.c"), "yolo2rknn.c", "runtime.o"
    output = subprocess.check_output(
        tools.build_program(tmp_path, "-Wno-double-promotion", *sources), text=True
    )
    assert output == "class 1 1.00: 320 200 480 280\n"
