"""The figures that every form of the report gives in sentences. Imports no NumPy."""

from collections.abc import Iterator

from converter.common.text import format_names
from converter.reporting.formatting import format_map, format_map_loss
from converter.schemas.npu import Milliseconds, NpuLayer
from converter.schemas.report import MAX_NAMES, Report

_COSTLIEST = 3


def format_headlines(report: Report) -> list[str]:
    """Return a sentence for each figure that is not a check: accuracy, cost and board measurements."""
    return [*_format_accuracy(report), *_format_cost(report), *_format_board_results(report)]


def _format_accuracy(report: Report) -> Iterator[str]:
    if report.map:
        yield f"{format_map(report, report.map)}, {format_map_loss(report)}."
    if whole := report.emulator:
        ap = (
            f"; mAP50-95 {whole.map.float.map50_95:.2f} to {whole.map.int8.map50_95:.2f}" if whole.map else ""
        )
        yield (
            f"The emulator's estimate on all {whole.photos:,} images: drift {whole.drift:.2f}; "
            f"lost {whole.lost:.2f}%; new {whole.new:.2f}%{ap}."
        )
    if report.baseline and report.baseline.worse is False:
        yield f"Against the baseline: {report.baseline.reason}"


def _format_cost(report: Report) -> Iterator[str]:
    if npu := report.npu:
        if time := npu.milliseconds:
            yield f"NPU frame time, an estimate: {format_frame_time(time)}. {time.basis}"
        if npu.cycles is not None:
            yield (
                f"NPU: {npu.cycles:,} cycles; float or 16-bit layers: {npu.float_layers}; "
                f"CPU layers: {npu.cpu_layers}."
            )
        if total := sum(map(get_layer_cost, npu.layers)):
            shares = (
                f"{e.name[-60:]} {get_layer_cost(e) / total:.0%}" for e in npu.list_slowest_layers(_COSTLIEST)
            )
            yield f"Costliest layers: {', '.join(shares)}."
    if mixed := report.mixed_precision:
        yield (
            f"Layers that tuned put in 16 bits on purpose, for an estimated {mixed.slowdown:.0f}% more "
            f"frame time: {format_names(mixed.layers, MAX_NAMES)}."
        )


def _format_board_results(report: Report) -> Iterator[str]:
    if (board := report.board) is None:
        return
    time = f"{board.milliseconds:.1f} ms a frame" if board.milliseconds else "no frame time"
    memory = f"{board.memory_bytes / 2**20:.1f} MiB of memory" if board.memory_bytes else "no memory figure"
    yield f"Measured on the board {board.device}: {time}; {memory}. {' '.join(board.versions.split())}"
    if slowest := sorted(board.layers, key=lambda layer: -layer.milliseconds)[:_COSTLIEST]:
        times = (f"{layer.name[-60:]} {layer.milliseconds:.2f} ms" for layer in slowest)
        yield f"Slowest layers on the board: {', '.join(times)}."
    distances = [] if board.simulator_drift is None else [f"drift {board.simulator_drift:.2f}"]
    if raw := board.simulator_distance:
        distances.append(
            f"{raw.equal_percent:.1f}% of raw outputs equal, the others by up to {raw.max_error:.3g} apart"
        )
    if distances:
        yield f"The board against the simulator: {'; '.join(distances)}."


def get_layer_cost(layer: NpuLayer) -> float:
    """Return the estimated milliseconds of `layer`, or its cycles if there is no estimate."""
    return (layer.cycles or 0) if layer.milliseconds is None else layer.milliseconds


def format_frame_time(time: Milliseconds) -> str:
    rate = f", about {1000 / time.estimate:,.0f} FPS" if time.estimate > 0 else ""
    return f"{time.estimate:.1f} ms ({time.low:.1f} to {time.high:.1f}){rate}"
