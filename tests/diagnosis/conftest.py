import pytest

from benchmarks.diagnosis import load_right_config
from tests.diagnosis.subjects import Subject


@pytest.fixture(scope="session")
def demo(demo_onnx, tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    return Subject(load_right_config("demo", directory).model_copy(update={"model": demo_onnx}), directory)
