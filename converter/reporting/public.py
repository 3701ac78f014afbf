"""The published form of one engine's reports: no image, annotation, image name or absolute path."""

from collections.abc import Collection
from pathlib import Path

from converter.reporting.detections import read_detections, write_detections
from converter.reporting.redaction import contains_private_text, redact_record
from converter.reporting.stored import INDEX, QUANTIZED, REPORT
from converter.reporting.write import write_report_documents
from converter.schemas.photo_index import IndexedPhoto, PhotoIndex
from converter.schemas.report import Report
from converter.verification.pairing import select_detections

_PUBLIC_NOTE = (
    "This copy has no images, labels or file names, and omits the notes about them. "
    "The full report is in the local output directory."
)


def write_public_reports(source: Path, destination: Path, public_notes: Collection[str] = ()) -> None:
    """Derive the published reports from the full ones in `source`, of this or an earlier release.

    Of the report's notes, only those in `public_notes` are kept. Detections are published only if `source`
    has an image index, which maps their image ids to digests; release 0.1.0 wrote none.
    """
    report = Report.model_validate_json((source / REPORT).read_bytes())
    has_index = (source / INDEX).is_file()
    index = PhotoIndex.model_validate_json((source / INDEX).read_bytes()) if has_index else None
    image_names = [image.name for image in index.photos] if index else []
    notes = [n for n in report.notes if n in public_notes and not contains_private_text(n, image_names)]
    public_report = redact_record(report, image_names).model_copy(update={"notes": [*notes, _PUBLIC_NOTE]})
    write_report_documents(public_report, None, destination)
    if index and (source / QUANTIZED).is_file():
        detections = select_detections(
            *read_detections(source / QUANTIZED), index, index.photos, index.classes
        )
        public_index = _anonymize_index(index)
        (destination / INDEX).parent.mkdir(exist_ok=True)
        (destination / INDEX).write_text(public_index.model_dump_json() + "\n", encoding="utf-8")
        write_detections(destination / QUANTIZED, detections, public_index)


def _anonymize_index(index: PhotoIndex) -> PhotoIndex:
    """Identify each image by its digest and each class by its index. An id of None stays None."""
    first_copies = {image.sha256: image for image in reversed(index.photos) if image.image_id is not None}
    return PhotoIndex(
        anonymous=True,
        classes=index.classes,
        category_ids=[None if id_ is None else number for number, id_ in enumerate(index.category_ids)],
        photos=[
            IndexedPhoto(
                name=image.sha256,
                sha256=image.sha256,
                image_id=image.sha256 if first_copies.get(image.sha256) is image else None,
                labels=None,
            )
            for image in index.photos
        ],
    )
