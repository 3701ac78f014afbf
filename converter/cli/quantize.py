from collections.abc import Iterator
from typing import TYPE_CHECKING

import converter
from converter.cli import options
from converter.cli.console import print_lines, run_for_targets

if TYPE_CHECKING:
    from converter.schemas.manifest import Manifest


def quantize(
    config: options.Config,
    out: options.Out = None,
    target: options.Targets = None,
    as_json: options.Json = False,
) -> None:
    """Build one .rknn for each target, from the calibration images."""

    def print_manifest(manifest: Manifest) -> None:
        directory = f"{out or f'artifacts/{manifest.name}'}/{manifest.target}"
        files = [f"{directory}/{artifact.file}" for artifact in manifest.artifacts]
        print_lines(*files, *(f"  {line}" for line in _format_summary(manifest)))

    run_for_targets(lambda: converter.quantize(config, out, target or ()), print_manifest, as_json)


def _format_summary(manifest: Manifest) -> Iterator[str]:
    quantization, npu, mixed = manifest.quantization, manifest.npu, manifest.quantization.mixed_precision
    yield f"{quantization.dtype}, {quantization.method}" + (
        f", {npu.cycles:,} NPU cycles" if npu and npu.cycles else ""
    )
    if npu and (time := npu.milliseconds):
        yield f"Estimated NPU time: {time.estimate:.1f} ms a frame ({time.low:.1f} to {time.high:.1f})"
    if mixed:
        yield f"Layers in 16 bits on purpose: {len(mixed.layers)}, for {mixed.slowdown:.0f}% more time."
    elif npu and npu.float_layers and quantization.dtype != "float16":
        yield f"Warning: this 8-bit build has {npu.float_layers} float or 16-bit layers, which are slower."
    if npu and npu.cpu_layers:
        yield f"Warning: {npu.cpu_layers} layers run on the CPU, which is slower."
    yield from map(str, quantization.notes)
