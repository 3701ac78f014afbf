"""Reading a model and writing its config. What cannot be known is left to fill in, never guessed silently."""

import logging
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import read_class_names
from converter.config import FILL_IN, Config
from converter.config.yaml_values import format_yaml_value
from converter.dataset.images import find_media
from converter.diagnosis.sizes import Size, get_model_size, parse_size
from converter.frontends.describe import describe_detector
from converter.frontends.files import locate_model
from converter.scaffold import entries
from converter.scaffold.draft import Draft, DraftEntry, render_draft
from converter.scaffold.layout import AnchorSizes, HeadLayout, infer_head_layout
from converter.scaffold.options import KeepOption, parse_keep, read_anchor_option
from converter.targets import TARGETS, find_target

log = logging.getLogger(__name__)


def init(
    model: Path | str,
    output: Path | str | None = None,
    targets: Sequence[str] = (),
    images: Path | str | None = None,
    anchors: Path | str | None = None,
    classes: Path | str | None = None,
    architecture: Path | None = None,
    size: Size | str | None = None,
    keep: KeepOption = (),
) -> Path:
    """Write a config for `model`, by default NAME.yaml in the working directory, and return its path.

    With `images`, a directory or a video, the model is run to measure what its file does not state.
    `architecture` is the Keras JSON or Darknet cfg, where the model needs one. `size` is a width and a
    height. `keep` is as the config's `keep_classes`, or texts as `--keep` takes them.
    """
    if re.match(r"https?:/", str(model)):
        raise InputError(
            "init reads a local model, and this is a URL.",
            "Download it for init. The config can then name the URL, with sha256.",
            ErrorCode.INVALID_OPTION,
        )
    path = locate_model(Path(model))[1]
    name = _derive_name(path)
    output = Path(output or f"{name}.yaml")
    if os.path.lexists(output):
        remedy = "Name a new file with -o, or remove that one."
        raise InputError(t"{output} already exists.", remedy, ErrorCode.OUTPUT_CONFLICT)
    chips = list(dict.fromkeys(find_target(target).name for target in targets))
    if images:
        find_media(Path(images), "--images")  # A wrong path is reported before the slow work.
    option_wh = parse_size(size) if size else None
    option_anchors = read_anchor_option(Path(anchors)) if anchors else None
    option_names = read_class_names(Path(classes)) if classes else None

    from converter.frontends.export import inspect_model

    facts = inspect_model(path, architecture)
    sizes_wh, names = option_anchors or facts.anchors, option_names or facts.classes
    layout, keep_classes = infer_head_layout(facts, sizes_wh, option_names), parse_keep(keep, names or ())
    model_wh = get_model_size(facts)
    origin = "From --anchors" if option_anchors else "From the model file"
    are_fractions, in_pixels = bool(sizes_wh and max(map(max, sizes_wh)) <= 1), None
    if sizes_wh and are_fractions:
        sizes_wh = [(round(w * model_wh[0], 2), round(h * model_wh[1], 2)) for w, h in sizes_wh]
        origin += ": its fractions times the model's input size"
    elif option_anchors and (in_pixels := layout.convert_cell_anchors(option_anchors, facts.strides)):
        origin += ", which look like grid cells, so each is multiplied by its head's stride"
    is_yolov3_tf2 = are_fractions or facts.format == "TensorFlow checkpoint"

    def to_relative_path(file: Path | str | None) -> str | None:
        if file is None:
            return None
        absolute = Path(file).absolute()
        return os.path.relpath(absolute.parent.resolve() / absolute.name, output.parent.resolve())

    draft = {
        "name": DraftEntry(name),
        "model": DraftEntry(to_relative_path(path)),
        "architecture": DraftEntry(to_relative_path(architecture)),
        "targets": entries.create_target_entry(chips),
        "head": entries.create_head_entry(facts, layout.head_format),
        **entries.create_size_entries(facts, model_wh, option_wh, None),
        **entries.create_preprocessing_entries(facts, layout.head_format, is_yolov3_tf2),
        **entries.create_anchor_entries(facts, layout, in_pixels or sizes_wh, f"{origin}."),
        "classes": entries.create_class_entry(facts, layout, to_relative_path(classes)),
        "keep_classes": entries.create_keep_entry(keep_classes),
        "calibration.images": entries.create_calibration_entry(to_relative_path(images)),
        **entries.create_postprocess_entries(facts, layout, is_yolov3_tf2),
    }
    settings = {"name": name, "model": path, "architecture": architecture, "classes": names}
    to_config = partial(_to_config, layout=layout, anchors=sizes_wh, settings=settings)
    # Reject a wrong size or class name.
    describe_detector(to_config(draft, keep_classes=keep_classes if names else {}), facts)
    if images:
        from converter.scaffold.measured import measure_draft

        can_resize = not option_wh and draft["input.resize"].value != "stretch"
        draft = measure_draft(draft, to_config, facts, Path(images), sizes_wh is not None, can_resize)
    if in_pixels and draft["anchors"].value == in_pixels:
        log.warning(
            "The anchors look like grid cells, so they are written in pixels: %s",
            format_yaml_value(in_pixels),
        )

    heading = f"{facts.format} model, {layout.class_count} classes, heads at strides {facts.strides}."
    _write_new_file(output, render_draft([heading, *facts.notes, "docs/config.md lists every key."], draft))
    if unfilled_keys := [key for key, entry in draft.items() if entry.value == FILL_IN]:
        log.warning("Replace %s in %s for: %s", FILL_IN, output, ", ".join(unfilled_keys))
    return output


def _to_config(
    draft: Draft,
    layout: HeadLayout,
    anchors: AnchorSizes | None,
    settings: dict[str, Any],
    keep_classes: dict[str, list[str]] | None = None,
) -> Config:
    """Return a runnable config, in which each FILL_IN has its default or a placeholder."""
    values = {key: entry.value for key, entry in draft.items() if entry.value not in (None, FILL_IN)}
    keys = settings | {
        "targets": list(TARGETS)[:1],
        "input": {key.removeprefix("input."): values[key] for key in values if key.startswith("input.")},
        "postprocess": {"objectness_only": values.get("postprocess.objectness_only")},
        "classes": settings["classes"] or [str(index) for index in range(layout.class_count)],
        "keep_classes": keep_classes or None,
    }
    if layout.head_format.uses_anchors:
        keys |= {"anchors": anchors or [(64, 64)] * layout.anchor_count, "masks": layout.masks}
    return Config.model_validate(keys)


def _derive_name(path: Path) -> str:
    stem = path.resolve().name if path.is_dir() else re.sub(r"\.(tf|ckpt)$", "", path.stem)
    return re.sub(r"[^\w .+-]", "_", stem)[:48].strip(". ") or "model"


def _write_new_file(output: Path, text: str) -> None:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        file = output.open("x", encoding="utf-8")
        try:
            with file:
                file.write(text)
        except BaseException:
            output.unlink()
            raise
    except OSError as error:
        cause = t"Cannot write {output}: {error.strerror}."
        raise InputError(cause, "Name another file with -o.", ErrorCode.INVALID_OPTION) from error
