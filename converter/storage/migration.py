"""Migrating an output directory of release 0.1.0 or 0.2.0.

0.1.0 stored no index of its generated files, and 0.2.0 none in passed/ and set-aside/. Each such directory
gets an index, once. A file is proven unmodified by a digest in the manifest or the old cache, or because it
follows from the manifest. Any other file that the release could have written is indexed as unproven.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from converter.schemas.manifest import MANIFEST, Manifest
from converter.storage.digests import Hasher
from converter.storage.layout import (
    BACKUPS,
    BOARD,
    CHECKSUMS,
    CONVERSION,
    DRAWINGS,
    FLOAT_MODEL,
    PASSED,
    REPORT,
    REPORT_FILES,
    WITHDRAWN_NAME,
)
from converter.storage.output_directory import (
    INDEX_FILE,
    GeneratedFileIndex,
    OutputDirectory,
    Provenance,
    read_index,
)
from converter.targets import TARGETS

_CACHE_PATTERNS_0_1 = (
    "digests.json findings.json detections.sqlite* recipe-* *.simulator.json *.emulator.json *.estimated"
)
_BOARD_TARGETS_0_1 = ("rv1126", "rv1109", "rv1126b")
_BOARD_DIGESTS_0_1 = {
    f"{BOARD}/yolo2rknn.c": "c7c784346215491233d00971085d94c145a3cb1b99a6a710134d62534c28fa27",
    f"{BOARD}/yolo2rknn.h": "a05723f38c9a8073df1f008a5863c5cded8792ac8bcdfae430c528833ee47d2d",
}
_DRAWING_PREFIX_0_1 = bytes.fromhex("ffd8ffe000104a46494600010100000100010000ffdb00430003020203020203")
"""The first bytes of a JPEG that Pillow saved at quality 90 with no metadata."""
_BOARD_MODULES_0_2 = (
    "yolo2rknn library/y2r_detector library/y2r_frame library/y2r_message library/y2r_runtime "
    "program/bench program/frame_file program/json program/options program/selftest"
)
SELFTEST_IMAGES_0_2 = (f"{BOARD}/selftest/photo1.ppm", f"{BOARD}/selftest/photo2.ppm")
"""These are real calibration images, which must not be published."""
_PASS_FILES_0_2 = (
    MANIFEST,
    CHECKSUMS,
    *(f"{prefix}{name}" for prefix in ("", "estimate/", "on-board/") for name in REPORT_FILES),
    *(f"{BOARD}/{module}{suffix}" for module in _BOARD_MODULES_0_2.split() for suffix in (".c", ".h")),
    *(f"{BOARD}/{name}" for name in ("Makefile", "yolo2rknn_model.h", "program/detect.c")),
    f"{BOARD}/selftest/expected.h",
    *SELFTEST_IMAGES_0_2,
)

type _DirectoryFactory = Callable[[str | Path], OutputDirectory]


def migrate_output_directory(get_directory: _DirectoryFactory, hasher: Hasher, cache_path: Path) -> None:
    """Index each directory that holds outputs and has no index, then delete the cache files of 0.1.0."""

    def ensure_index(name: str, infer_index: Callable[[Path, Hasher], GeneratedFileIndex]) -> None:
        (directory := get_directory(name)).recover_publication()
        is_unindexed = directory.path.is_dir() and not (directory.path / INDEX_FILE).exists()
        if is_unindexed and (index := infer_index(directory.path, hasher)).files:
            directory.save_index(index)

    for target in TARGETS:
        ensure_index(target, partial(_index_build, cache_path / f"{target}.simulator.json"))
        ensure_index(f"{target}/estimate", partial(_index_reports, cache_path / f"{target}.emulator.json"))
    root = get_directory(".")
    if not root.list_generated_files() and (index := _index_conversion(root.path, hasher)).files:
        ensure_index(DRAWINGS, _index_drawings)
        root.save_index(index)
    for path in (path for pattern in _CACHE_PATTERNS_0_1.split() for path in cache_path.glob(pattern)):
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    _recover_swaps(root.path / PASSED)
    for path in (path for parent in (PASSED, BACKUPS) for path in (root.path / parent).glob("[!.]*/")):
        with suppress(PermissionError):  # Without an index, a write-protected copy counts as the user's.
            _migrate_pass(get_directory(path), get_directory, hasher)


def _recover_swaps(passed_path: Path) -> None:
    """0.2.0 replaced a pass NAME by way of .NAME.new and .NAME.old, which a killed run left behind."""
    for target in TARGETS:
        for path in passed_path.glob(f".*-{target}.*/"):
            if path.suffix == ".old" and not (original := path.with_name(path.stem[1:])).exists():
                path.rename(original)
            elif path.suffix in (".old", ".new"):
                shutil.rmtree(path)


def _migrate_pass(directory: OutputDirectory, get_directory: _DirectoryFactory, hasher: Hasher) -> None:
    directory.recover_publication()
    path = directory.path
    if read_index(path) or not (path / CHECKSUMS).is_file() or not (manifest := Manifest.load_if_valid(path)):
        return
    names = {*_PASS_FILES_0_2, *(Path(artifact.file).name for artifact in manifest.artifacts)}
    names |= get_directory(manifest.target).list_generated_files().keys()
    provenance = Provenance(is_withdrawn=bool(WITHDRAWN_NAME.fullmatch(path.name)))
    directory.save_index(_index_unproven(path, names, hasher).model_copy(update={"provenance": provenance}))


def _index_conversion(directory: Path, hasher: Hasher) -> GeneratedFileIndex:
    record = _read_json_object(directory / CONVERSION)
    if {"facts", "parity", "key"} <= record.keys() and isinstance(record.get("sha256"), str):
        files = {CONVERSION: hasher.hash_file(directory / CONVERSION), FLOAT_MODEL: record["sha256"]}
        return GeneratedFileIndex(files=files)
    return GeneratedFileIndex()


def _index_build(stamp_path: Path, directory: Path, hasher: Hasher) -> GeneratedFileIndex:
    manifest = Manifest.load_if_valid(directory)
    if manifest is None or manifest.tools.get("yolo2rknn") != "0.1.0":
        return GeneratedFileIndex()
    reports = _index_reports(stamp_path, directory, hasher)
    files = reports.files | {MANIFEST: hasher.hash_file(directory / MANIFEST)}
    files |= {file.file: file.sha256 for file in (*manifest.artifacts, *manifest.quantization.recipe)}
    if manifest.target in _BOARD_TARGETS_0_1:
        header_digest = hashlib.sha256(_render_model_header(manifest).encode()).hexdigest()
        files |= _BOARD_DIGESTS_0_1 | {f"{BOARD}/yolo2rknn_model.h": header_digest}
    return GeneratedFileIndex(files=files, unproven=reports.unproven)


def _index_reports(stamp_path: Path, directory: Path, hasher: Hasher) -> GeneratedFileIndex:
    """`stamp_path` is the cache file in which 0.1.0 stored the reports' digests."""
    digests = _read_json_object(stamp_path).get("files")
    with suppress(ValidationError):
        return GeneratedFileIndex.model_validate({"files": digests})
    if {"passed", "drift", "checks", "score_floor"} <= _read_json_object(directory / REPORT).keys():
        return _index_unproven(directory, REPORT_FILES, hasher)
    return GeneratedFileIndex()


def _read_json_object(path: Path) -> dict[str, Any]:
    """Return an empty dict if `path` is missing or is not a JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def _index_drawings(directory: Path, hasher: Hasher) -> GeneratedFileIndex:
    def is_drawing(path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            return file.read(len(_DRAWING_PREFIX_0_1)) == _DRAWING_PREFIX_0_1
        return False

    return _index_unproven(
        directory, [path.name for path in directory.glob("*.jpg") if is_drawing(path)], hasher
    )


def _index_unproven(directory: Path, names: Iterable[str], hasher: Hasher) -> GeneratedFileIndex:
    files = {
        name: hasher.hash_file(directory / name) for name in sorted(names) if (directory / name).is_file()
    }
    return GeneratedFileIndex(files=files, unproven=list(files))


def _render_model_header(manifest: Manifest) -> str:
    """Return the header that 0.1.0 wrote for `manifest`. This must never change."""

    def quote_c_string(text: str) -> str:
        escaped = (
            chr(byte) if 0x20 <= byte < 0x7F and byte not in b'"\\?' else f"\\{byte:03o}"
            for byte in text.encode()
        )
        return f'"{"".join(escaped)}"'

    spec, post, anchors, heads = manifest.input, manifest.postprocess, "", ""
    for number, output in enumerate(manifest.outputs):
        array = f"y2r_model_anchors_{number}"
        sides = ", ".join(repr(side) for anchor in output.anchors for side in anchor)
        anchors += f"static const double {array}[] = {{{sides}}};\n"
        heads += f"    {{{output.stride}, {output.scale_xy!r}, {len(output.anchors)}, {array}}},"
        heads += f" /* {output.channels} x {output.rows} x {output.columns} */\n"
    classes = "".join(f"    {quote_c_string(name)},\n" for name in manifest.classes)
    return f"""\
/* Written by `yolo2rknn quantize` for the .rknn beside this folder. To change it, change the config. */
#ifndef YOLO2RKNN_MODEL_H
#define YOLO2RKNN_MODEL_H

#include "yolo2rknn.h"

#define Y2R_INPUT_WIDTH {spec.width}
#define Y2R_INPUT_HEIGHT {spec.height}
#define Y2R_HEAD_COUNT {len(manifest.outputs)}
#define Y2R_CLASS_COUNT {len(manifest.classes)}
#define Y2R_MAX_BOXES {post.max_boxes}
#define Y2R_CAPACITY (Y2R_MAX_BOXES + 512) /* A good length for the buffer of y2r_detect. */

{anchors}
/* Stride, scale_xy and anchors; then channels x rows x columns. */
static const y2r_head y2r_model_heads[Y2R_HEAD_COUNT] = {{
{heads}}};

static const char *const y2r_model_classes[Y2R_CLASS_COUNT] = {{
{classes}}};

static const y2r_model Y2R_MODEL = {{
    {quote_c_string(manifest.name)},
    {quote_c_string(manifest.target)},
    Y2R_INPUT_WIDTH, Y2R_INPUT_HEIGHT,
    Y2R_{spec.color.upper()},
    Y2R_{spec.resize.upper()},
    {spec.pad}, /* pad */
    Y2R_HEAD_COUNT, y2r_model_heads,
    Y2R_CLASS_COUNT, y2r_model_classes,
    {post.score!r}, /* score */
    {post.iou!r}, /* iou */
    Y2R_MAX_BOXES,
    {int(post.objectness_only)}, /* objectness_only */
}};

#endif
"""
