"""Every form of the report, into one directory."""

from pathlib import Path

from converter.dataset.labels import Labels
from converter.reporting.detections import write_detections
from converter.reporting.junit import render_junit
from converter.reporting.markdown import render_markdown
from converter.reporting.page import render_page
from converter.reporting.stored import INDEX, QUANTIZED, REPORT
from converter.schemas.report import Report
from converter.verification.index import index_images
from converter.verification.inputs import VerificationInputs


def write_reports(
    report: Report, evidence: VerificationInputs, labels: Labels | None, directory: Path
) -> None:
    """Write report.json, report.html, report.md, junit.xml and detections/{float,int8,photos}.json."""
    index = index_images(evidence, labels)
    (directory / "detections").mkdir(parents=True, exist_ok=True)
    write_report_documents(report, evidence, directory)
    (directory / INDEX).write_text(index.model_dump_json() + "\n", encoding="utf-8")
    write_detections(directory / "detections/float.json", evidence.reference, index)
    write_detections(directory / QUANTIZED, evidence.quantized, index)


def write_report_documents(report: Report, evidence: VerificationInputs | None, directory: Path) -> None:
    """Write report.json, report.html, report.md and junit.xml. Without `evidence`, the page has no images."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in (
        (REPORT, report.model_dump_json(indent=1) + "\n"),
        ("report.html", render_page(report, evidence)),
        ("report.md", render_markdown(report)),
        ("junit.xml", render_junit(report)),
    ):
        (directory / name).write_text(text, encoding="utf-8")
