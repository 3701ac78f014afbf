import functools

import pytest

from benchmarks.c_harness import DRIVER, TOOLCHAINS, write_project


@pytest.fixture(scope="session")
def board_program(tmp_path_factory):
    """A function that builds the decoder's driver for a detector and returns its command."""

    @functools.cache
    def get_object_path(toolchain):
        directory = tmp_path_factory.mktemp("decoder")
        return directory / "yolo2rknn.o"

    def build(detector, toolchain="sanitized", **options):
        tools = TOOLCHAINS[toolchain]
        tools.skip_if_missing()
        directory = write_project(tmp_path_factory.mktemp("board"), detector, **options)
        if not get_object_path(toolchain).exists():
            tools.run_compiler(directory, "-c", "yolo2rknn.c", "-o", get_object_path(toolchain))
        return tools.build_program(directory, DRIVER, get_object_path(toolchain))

    return build
