"""No image, label, image name or absolute path is published or cached by default."""

import json
import sqlite3
from contextlib import closing

import numpy as np
from PIL import Image

import converter
from converter.api.ci import run_ci_job
from converter.pipeline.context import open_build_context
from converter.pipeline.thumbnails import ensure_thumbnails
from tests.dataset.videos import generate_traffic_frames, truncate_file, write_video
from tests.leaks import IMAGE_SIGNATURES, find_marks
from tests.projects import ROOT, verify_checksums

PASSED = "passed/demo-rv1126"
MARK_RGB = (201, 17, 233)
MARKS = IMAGE_SIGNATURES | {
    "pixels": bytes(MARK_RGB) * 6,
    "image name": b"NAMEMARK",
    "video name": b"VIDEOMARK",
    "directory": b"DIRMARK",
    "label class": b"CLASSMARK",
    "label coordinate": b"11.015625",
    "label image id": b"987654",
}


def mark_project(project):
    """Replace the images by marked copies, and add marked labels and a truncated video."""
    labels = json.loads((ROOT / "demo/assets/scenes.json").read_text())
    for subset in ("calibration", "val"):
        directory = project.directory / f"DIRMARK {subset}"
        directory.mkdir()
        for path in (project.directory / subset).iterdir():
            pixels = np.array(Image.open(path))
            pixels[:8, :8] = MARK_RGB
            Image.fromarray(pixels).save(directory / f"NAMEMARK {path.stem}.png", compress_level=0)
    truncate_file(
        write_video(
            project.directory / "DIRMARK calibration/VIDEOMARK 1.mkv", generate_traffic_frames(8), keyframes=2
        ),
        0.9,
    )
    for image in labels["images"]:
        image.update(id=987654000 + image["id"], file_name=f"NAMEMARK {image['file_name'][-30:-4]}.png")
    for box in labels["annotations"]:
        box["image_id"] += 987654000
    labels["categories"].append({"id": 99, "name": "CLASSMARK"})
    crowd = labels["annotations"][0] | {"id": 10**6, "iscrowd": 1, "bbox": [11.015625, 2, 5, 5]}
    labels["annotations"] += [crowd, crowd | {"id": 10**6 + 1, "category_id": 99}]
    (project.directory / "DIRMARK.json").write_text(json.dumps(labels))
    return project.update_config(
        calibration={"images": "DIRMARK calibration"},
        verify={"images": "DIRMARK val", "labels": "DIRMARK.json", "max_map_drop": 10},
    )


def test_no_mark_is_shipped_or_cached(fake_toolkit1_project, tmp_path, caplog):
    def run_ci(name):
        (outcome,) = run_ci_job(project.config, [], project.out, tmp_path / name)
        assert find_marks(tmp_path / name, marks) == find_marks(project.out, marks) == set()
        return outcome

    project, marks = (
        mark_project(fake_toolkit1_project),
        MARKS | {"absolute path": str(tmp_path.parent).encode()},
    )
    assert converter.build(project.config, project.out)["rv1126"].passed
    assert find_marks(project.out / "passed", marks) == set()
    image_path = next(project.directory.glob("DIRMARK val/*"))
    converter.detect(project.config, image_path, project.out)
    # Positive controls: the search finds every mark in the local outputs or in the inputs.
    assert {mark for mark, _ in find_marks(project.out, marks)} >= marks.keys() - {"pixels", "PNG"}
    np.savez_compressed(project.directory / "control.npz", Image.open(image_path))
    assert {"pixels", "PNG"} <= {mark for mark, _ in find_marks(project.directory, marks)}
    assert run_ci("passed").status == 0 and "demo.rknn" in verify_checksums(
        tmp_path / "passed/ship/demo-rv1126"
    )

    # The shipped build is the baseline, and the restored cache needs no quantization or simulation.
    caplog.clear()
    caplog.set_level("INFO")
    project.update_config(verify={"baseline": str(tmp_path / "passed/ship/demo-rv1126"), "max_drift": 0})
    outcome = run_ci("failed")
    assert outcome.status == 1 and outcome.report.baseline.paired and outcome.report.baseline.worse is False
    assert "demo.rknn is up to date" in caplog.text and "24 images are already done" in caplog.text

    (project.directory / "DIRMARK val/NAMEMARK broken.png").write_text("not an image")
    assert run_ci("error").status == 2 and "withheld" in (tmp_path / "error/summary.md").read_text()
    assert "NAMEMARK broken.png" in caplog.text


def test_include_images_publishes_the_full_reports_but_does_not_cache_them(fake_toolkit1_project, tmp_path):
    marks = IMAGE_SIGNATURES | {"image name": b"synthetic-verification"}
    assert fake_toolkit1_project.update_config(publish={"include_images": True}).run("build").exit_code == 0
    assert (
        fake_toolkit1_project.read_outputs(PASSED)["report.html"]
        == fake_toolkit1_project.read_outputs("rv1126")["report.html"]
    )
    list(run_ci_job(fake_toolkit1_project.config, [], fake_toolkit1_project.out, tmp_path / "results"))
    for directory in ("ship", "reports"):
        assert {mark for mark, _ in find_marks(tmp_path / "results" / directory, marks)} == {
            "JPEG",
            "image name",
        }
    assert find_marks(
        fake_toolkit1_project.out, marks
    ) == set() and "detections/int8.json" in verify_checksums(fake_toolkit1_project.out / PASSED)


def test_cache_entries_of_removed_images_and_videos_are_deleted(fake_toolkit1_project):
    video = write_video(
        fake_toolkit1_project.directory / "calibration/VIDEOMARK.mp4", generate_traffic_frames(8)
    )
    with open_build_context(fake_toolkit1_project.config, fake_toolkit1_project.out) as context:
        images = [context.images.verification[0], context.images.calibration[-1]]
        marks = {
            image.name: data[-64:]
            for image, data in zip(images, ensure_thumbnails(context.runner, images), strict=True)
        }
        marks["video name"], removed_digest = b"VIDEOMARK", context.workspace.hasher.hash_file(images[0].path)
    assert {mark for mark, _ in find_marks(fake_toolkit1_project.out / ".yolo2rknn", marks)} == marks.keys()
    for path in (video, images[0].path):
        path.unlink()
    assert fake_toolkit1_project.run("verify").exit_code == 0
    marks["path"] = str(images[0].path).encode()
    assert (
        find_marks(fake_toolkit1_project.out / ".yolo2rknn", marks) == set() and not images[1].path.exists()
    )
    with closing(sqlite3.connect(fake_toolkit1_project.out / ".yolo2rknn/cache.sqlite")) as database:
        assert not database.execute("SELECT slot FROM results WHERE item = ?", [removed_digest]).fetchall()
