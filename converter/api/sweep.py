"""Float accuracy against estimated frame time, over input sizes."""

import logging
import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from converter.api.sweep_sizes import extend_sizes_to_budget
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config import Input
from converter.config.yaml_values import format_yaml_value
from converter.dataset.images import ImageFile
from converter.diagnosis.sizes import Size, format_size, list_sweep_sizes, parse_size, round_up_to_stride
from converter.frontends.describe import describe_detector
from converter.pipeline.context import BuildContext, ConfigLike, LabelSource, open_build_context
from converter.pipeline.convert import find_current_conversion
from converter.pipeline.stage import Stage
from converter.runtime.spec import Detector
from converter.schemas.conversion import ModelFacts
from converter.schemas.npu import Milliseconds
from converter.schemas.sweep import SizeAccuracy, Sweep, SweptSize
from converter.storage.layout import FLOAT_MODEL
from converter.targets import Target, find_target
from converter.targets.methods import METHODS

if TYPE_CHECKING:
    from converter.graph.graph import Graph

log = logging.getLogger(__name__)

SWEEP_DIRECTORY, SWEEP_PAGE, _SWEEP_RECORD = "sweep", "sweep.html", "sweep.json"
_MAX_IMAGES = 500
_MAX_SIZES = 32


def sweep(
    config: ConfigLike,
    out: Path | str | None = None,
    sizes: Sequence[Size | str] = (),
    fps: float | None = None,
    target: str | None = None,
) -> Sweep:
    """Try input sizes, by default some that suit the images, and write the plot to OUT/sweep/.

    Frame times are for `target`, by default the config's first. With `fps`, the default sizes extend to
    the largest that reaches it, and the result names the most accurate size that does.
    """
    requested_sizes = {parse_size(size) for size in ([sizes] if isinstance(sizes, str) else sizes)}
    if (size_count := len(requested_sizes)) > _MAX_SIZES:
        raise InputError(
            t"There are {size_count} sizes to try.", f"Give at most {_MAX_SIZES}.", ErrorCode.LIMIT_EXCEEDED
        )
    if fps is not None and not 0 < fps < math.inf:
        raise InputError(
            t"--fps is {fps:g}.",
            "Give the frames per second that you need, such as 25.",
            ErrorCode.INVALID_OPTION,
        )
    with open_build_context(config, out) as context:
        chip = find_target(target or context.config.targets[0])
        directory = context.workspace.get_directory(SWEEP_DIRECTORY)
        directory.check_conflicts([SWEEP_PAGE, _SWEEP_RECORD])
        images = context.images.all_verification
        images = images[:: math.ceil(len(images) / _MAX_IMAGES)]
        context.images.check_readable(images)
        result = _run_sweep(context, images, requested_sizes, fps, chip)

        from converter.reporting.sweep import render_sweep

        with context.workspace.create_staging_directory() as staged:
            (staged / SWEEP_PAGE).write_text(render_sweep(result), encoding="utf-8")
            result.write_json(staged / _SWEEP_RECORD)
            directory.publish_files(staged)
        return result


def _run_sweep(
    context: BuildContext,
    images: list[ImageFile],
    requested_sizes: set[Size],
    fps: float | None,
    chip: Target,
) -> Sweep:
    from converter.graph.canonical import resize_graph_input
    from converter.graph.cost import estimate_npu_time
    from converter.graph.graph import Graph
    from converter.graph.rewrites import apply_speed_rewrites

    graph, facts, digest = _load_float_model(context)
    method = METHODS[context.config.quantize.method]
    is_float16 = method.is_float16 and chip.float16

    def resize_graph(size: Size) -> Graph:
        return Graph.from_outputs(resize_graph_input(graph.outputs, size), graph.output_names)

    @cache
    def estimate_frame_time(size: Size) -> Milliseconds | None:
        resized = resize_graph(size)
        if method.is_tuned and chip.npu.uses_speed_rewrites:
            resized = apply_speed_rewrites(resized)
        return estimate_npu_time(resized, chip.name, resized.nodes if is_float16 else ())

    def is_within_budget(size: Size) -> bool:
        milliseconds = estimate_frame_time(size)
        return bool(
            fps and milliseconds and milliseconds.estimate <= min(1000 / fps, max_frame_time_ms or math.inf)
        )

    max_frame_time_ms = context.config.verify.max_frame_time_ms
    detector = describe_detector(context.config, facts)
    if fps and estimate_npu_time(graph, chip.name) is None:
        raise InputError(
            t"There is no estimate of frame time for the {chip.name}, so --fps cannot be answered.",
            "Leave --fps out, and time the sizes that are accurate enough on a board.",
            ErrorCode.TARGET_UNSUPPORTED,
        )
    sizes = _select_sizes(detector, images, requested_sizes)
    settings, size_limit = context.config.verify, None
    if fps and not requested_sizes:
        sizes, size_limit = extend_sizes_to_budget(
            sizes, detector, images, bool(settings.labels), is_within_budget
        )
    function = partial(
        _measure_accuracies, digest, sizes, detector, images, context.labels, settings.score_floor
    )
    accuracies = context.runner.ensure_value(
        Stage("sweep", function), list[SizeAccuracy], graphs=list(map(resize_graph, sizes))
    )
    rows = [
        SweptSize(
            width=width,
            height=height,
            milliseconds=estimate_frame_time((width, height)),
            accuracy=accuracy,
        )
        for (width, height), accuracy in zip(sizes, accuracies, strict=True)
    ]
    rows_within_budget = [row for row in rows if is_within_budget((row.width, row.height))]
    choice = max(rows_within_budget, key=lambda row: row.accuracy.map50_95, default=None)
    return Sweep(
        name=context.config.name,
        target=chip.name,
        reference="labels" if settings.labels else "largest",
        photos=len(images),
        sizes=rows,
        fps=fps,
        choice=choice,
        config_line=format_input_line(context.config.input, (choice.width, choice.height))
        if choice
        else None,
        max_frame_time_ms=max_frame_time_ms,
        size_limit=size_limit,
        float16=is_float16,
    )


def _measure_accuracies(
    onnx_sha256: str,
    sizes: list[Size],
    detector: Detector,
    images: list[ImageFile],
    labels: LabelSource,
    score_floor: float,
    graphs: list[Graph],
) -> list[SizeAccuracy]:
    """`graphs` holds the model with the digest `onnx_sha256` at each of `sizes`."""
    from converter.diagnosis.size_accuracy import measure_accuracy_by_size

    return measure_accuracy_by_size(graphs, detector, images, labels.load_labels(detector), score_floor)


def format_input_line(settings: Input, size_wh: Size) -> str:
    """Return the whole `input` section as one YAML line: `size_wh` and the other keys in `settings`."""
    other_keys = settings.model_dump(exclude={"width", "height"}, exclude_unset=True, exclude_none=True)
    values = {"width": size_wh[0], "height": size_wh[1]} | other_keys
    return f"input: {format_yaml_value(values)}"


def _load_float_model(context: BuildContext) -> tuple[Graph, ModelFacts, str]:
    """Return its graph, facts and digest. OUT/model.onnx is read if current, but never written."""
    from converter.frontends.export import export_onnx
    from converter.graph.onnx_io import read_onnx

    if record := find_current_conversion(context):
        return read_onnx(context.workspace.root / FLOAT_MODEL), record.facts, record.sha256
    log.info("Converting %s", context.source_path.name)
    with context.workspace.create_staging_directory() as scratch:
        onnx_path = scratch / FLOAT_MODEL
        facts = export_onnx(context.config, context.source_path, onnx_path, scratch / "work").facts
        return read_onnx(onnx_path), facts, context.workspace.hasher.hash_file(onnx_path)


def _select_sizes(detector: Detector, images: list[ImageFile], requested_sizes: set[Size]) -> list[Size]:
    """Return the sizes to try, smallest first."""
    stride = detector.heads[0].stride
    if not requested_sizes:
        # Stretching keeps the proportions of training only at the input's own shape.
        return list_sweep_sizes(
            detector.input.size_wh, stride, () if detector.input.resize == "stretch" else images
        )
    for size in requested_sizes:
        if (
            aligned_size := (round_up_to_stride(size[0], stride), round_up_to_stride(size[1], stride))
        ) != size:
            raise InputError(
                f"--size {format_size(size)} is not in multiples of the model's stride, {stride}.",
                f"Use one such as {format_size(aligned_size)}.",
                ErrorCode.INVALID_OPTION,
                {"size_wh": size, "stride": stride},
            )
    return sorted(requested_sizes, key=lambda size: (math.prod(size), size))
