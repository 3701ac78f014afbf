import os
import shutil
from functools import partial

import pytest
from filelock import FileLock
from hypothesis import settings

import converter
from benchmarks.models import SHARED, write_config
from converter.config import load_config
from converter.dataset.images import find_images
from converter.dataset.inputs import load_pixels
from converter.environments.toolkits import TOOLKIT1_VARIABLE
from converter.frontends.describe import describe_detector
from converter.schemas.conversion import Conversion
from converter.schemas.manifest import Manifest
from tests.backends.fixtures import connect_boards, use_double  # noqa: F401
from tests.projects import ROOT, Project, write_fake_toolkit1

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is slow if it needs real data or a finished build."""
    for item in items:
        if {"shared", "_built_project", "_fake_toolkit1_project"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if "shared" in item.fixturenames:
            item.add_marker(pytest.mark.real_data)


@pytest.fixture(scope="session")
def shared():
    """The directory of real models and images beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("real data: there is no ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def create_once(tmp_path_factory):
    """A function that runs `populate(directory)` once for all xdist workers, and returns a private copy."""
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def create_directory(name, populate):
        directory, marker = root / f"shared-{name}", root / f"shared-{name}.complete"
        with FileLock(root / f"shared-{name}.lock"):
            if not marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                populate(directory)
                marker.touch()
        return shutil.copytree(directory, tmp_path_factory.mktemp(name), dirs_exist_ok=True)

    return create_directory


@pytest.fixture(scope="session")
def tiny_build(shared, create_once):
    """The config, output directory and report of the real YOLOv3-tiny's default build for the RV1126B."""

    def build_tiny(directory):
        return converter.build(write_config(directory, "tiny", shared), directory / "out")["rv1126b"]

    directory = create_once("tiny", build_tiny)
    return directory / "tiny.yaml", directory / "out", build_tiny(directory)  # Up to date: loads the report.


@pytest.fixture(scope="session")
def tiny_simulator_heads(shared, tiny_build):
    """The detector, real images' transforms and simulator outputs, and the outputs' quantization."""
    config, out, _ = tiny_build
    detector = describe_detector(
        load_config(config), Conversion.model_validate_json((out / "conversion.json").read_bytes()).facts
    )
    inputs = [load_pixels(image.path, detector.input) for image in find_images(shared / "coco/val")[::10]]
    with converter.open_simulator(config, out, "rv1126b") as simulator:
        image_outputs = [(transform, simulator(pixels)) for pixels, transform in inputs]
    return (
        detector,
        image_outputs,
        [(head.scale, head.zero_point) for head in Manifest.load(out / "rv1126b").outputs],
    )


@pytest.fixture(scope="session")
def demo_onnx(create_once):
    return create_once("demo", partial(converter.convert, ROOT / "configs/demo.yaml")) / "model.onnx"


@pytest.fixture(scope="session")
def _converted_project(demo_onnx, tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("converted"), demo_onnx)
    converter.convert(project.config, project.out)
    return project


@pytest.fixture(scope="session")
def _built_project(_converted_project, create_once):
    def build_project(directory):
        project = _converted_project.copy(directory)
        assert converter.build(project.config, project.out)["rv1126b"].passed

    return Project(create_once("built", build_project))


@pytest.fixture(scope="session")
def _fake_toolkit1_project(_converted_project, create_once, tmp_path_factory):
    def build_project(directory):
        project = _converted_project.copy(directory).update_config(targets=["rv1126"])
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(TOOLKIT1_VARIABLE, write_fake_toolkit1(tmp_path_factory.mktemp("toolkit1")))
            assert converter.build(project.config, project.out)["rv1126"].passed

    return Project(create_once("fake-toolkit1", build_project))


@pytest.fixture
def project(_converted_project, tmp_path):
    """A small project whose model is converted."""
    return _converted_project.copy(tmp_path / "my project")


@pytest.fixture
def built_project(_built_project, tmp_path):
    """A project that is built and verified for the RV1126B with Rockchip's `normal`."""
    return _built_project.copy(tmp_path / "my project")


@pytest.fixture
def fake_toolkit1_project(_fake_toolkit1_project, _no_toolkit1, tmp_path, monkeypatch):
    """A project that is built and verified for the RV1126 with the fake toolkit, which is fast."""
    monkeypatch.setenv(TOOLKIT1_VARIABLE, write_fake_toolkit1(tmp_path))
    return _fake_toolkit1_project.copy(tmp_path / "my project")


@pytest.fixture(autouse=True)
def _no_toolkit1(monkeypatch):
    monkeypatch.delenv(TOOLKIT1_VARIABLE, raising=False)
