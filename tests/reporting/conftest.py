import pytest

from converter.config import Verify
from converter.reporting.write import write_reports
from converter.schemas.finding import Finding
from converter.schemas.npu import Npu, NpuLayer
from converter.schemas.quantization_error import HeadError, LayerError
from converter.verification.evaluation import evaluate_checks
from tests.dataset.labels.writers import write_images
from tests.reporting.names import SPECIAL_NAME
from tests.verification.scenes import (
    create_detector,
    create_inputs,
    create_labels,
    generate_scenes,
    perturb_boxes,
)


@pytest.fixture
def written(tmp_path):
    """Evaluate the checks, and write the reports into `tmp_path`."""

    def write(evidence, labels=None):
        report = evaluate_checks(evidence, labels, Verify())
        write_reports(report, evidence, labels, tmp_path)
        return report

    return write


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """A failed report with every section, in which every name is `SPECIAL_NAME`, and its directory."""
    directory = tmp_path_factory.mktemp("odd")
    truth, detections = generate_scenes(20)
    images = write_images(directory / "photos", [f'{n:02}<i>"&\udcff.jpg' for n in range(20)])
    layer = NpuLayer(name=SPECIAL_NAME, op=SPECIAL_NAME, dtype="FLOAT16", device="CPU", cycles=5)
    evidence = create_inputs(
        detections,
        perturb_boxes([boxes[boxes.class_ids != 0] for boxes in detections], 0.1),
        name=SPECIAL_NAME,
        detector=create_detector([SPECIAL_NAME, "行人", "vehicle"]),
        photos=images,
        head_errors=[HeadError(stride=32, cosine=0.9, mean_error=None, max_error=None)],
        layer_errors=[LayerError(name=SPECIAL_NAME, op=SPECIAL_NAME, snr_db=20, share=100)],
        npu=Npu(cycles=5, float_layers=1, cpu_layers=1, layers=[layer]),
        findings=[Finding(name="masks", verdict="wrong", evidence=SPECIAL_NAME, fix=SPECIAL_NAME)],
        notes=[SPECIAL_NAME],
    )
    labels = create_labels(evidence, truth)
    report = evaluate_checks(evidence, labels, Verify())
    write_reports(report, evidence, labels, directory)
    return report, directory
