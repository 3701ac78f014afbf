"""Fixtures that put a fake in a toolkit's place, and connect made-up boards to it."""

import sys

import pytest

from converter.environments.toolkits import TOOLKIT1_VARIABLE, TOOLKIT2_VARIABLE, find_toolkit2
from tests.projects import write_distribution, write_fake_toolkit1, write_fake_toolkit2


@pytest.fixture
def use_double(tmp_path, monkeypatch):
    """A function that installs the double of toolkit 1.x."""

    def install_toolkit(version="1.7.3", fault="", python=sys.executable):
        monkeypatch.setenv(TOOLKIT1_VARIABLE, write_fake_toolkit1(tmp_path, version, fault, python))

    return install_toolkit


@pytest.fixture
def connect_boards(tmp_path, monkeypatch):
    """A function that connects boards such as "A:rv1126b:ok"; doubles/double_board.py lists the states.

    It returns a file that gets a byte for each frame that they run. From then on toolkit2 is a fake too,
    which can neither build nor simulate. It reports the real one's libraries, which cache keys hold.
    """
    toolkit = find_toolkit2()
    for name, version in toolkit.get_tool_versions().items():
        write_distribution(tmp_path / toolkit.version, name.rpartition("/")[2], version)

    def set_boards(*boards):
        frames = tmp_path / "frames"
        frames.write_text("")
        monkeypatch.setenv("DOUBLE_BOARDS", " ".join(boards))
        monkeypatch.setenv("DOUBLE_FRAMES", str(frames))
        monkeypatch.setenv(TOOLKIT2_VARIABLE, write_fake_toolkit2(tmp_path, toolkit.version))
        return frames

    return set_boards
