"""Opening an engine by name: for `detect`, and for the user's own program."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from converter.backends.registry import ENGINES, EngineSpec
from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.pipeline.context import BuildContext, ConfigLike, open_build_context
from converter.pipeline.convert import ensure_converted
from converter.pipeline.engines import QuantizedModel, check_engine_options, ensure_quantized_model
from converter.pipeline.quantize import plan_build
from converter.pipeline.target_build import find_current_manifest, load_current_manifest
from converter.targets import find_target

if TYPE_CHECKING:
    from converter.backends.interface import Engine


@contextmanager
def open_simulator(config: ConfigLike, out: Path | str | None, target: str) -> Iterator[Engine]:
    """Yield Rockchip's simulator for a finished build, as a function.

    The function takes preprocessed pixels, height x width x channels uint8, and returns the dequantized
    outputs in the manifest's order.
    """
    with (
        open_build_context(config, out) as context,
        open_engine(context, ENGINES["simulator"], target) as engine,
    ):
        yield engine


@contextmanager
def open_engine(
    context: BuildContext, engine: EngineSpec, target_name: str | None, thread_count: int = 1
) -> Iterator[Engine]:
    """Yield the model as a thread-safe function. The default target is the config's first."""
    from converter.backends.process import ToolkitProcesses
    from converter.verification.pair import EnginePool

    target = find_target(target_name or context.config.targets[0])
    model, quantized = ensure_converted(context), QuantizedModel(target, Path(), [])
    if engine.is_quantized:
        check_engine_options(context.config.quantize, target, engine)
        build = plan_build(context, model, target)
        if engine.needs_artifact or build.recipe.method.needs_toolkit:
            load_current_manifest(build, context.get_toolkit(target))
        manifest = find_current_manifest(build)
        if engine.fallback and manifest and not manifest.can_simulate:
            raise ToolError(
                t"The toolkit that built the {target.name} file has no simulator.",
                f"Use --engine {engine.fallback}, or build with rknn-toolkit 1.7.3.",
                ErrorCode.TARGET_UNSUPPORTED,
            )
        quantized = ensure_quantized_model(context.runner, build, manifest)
    toolkit = context.get_toolkit(target) if engine.needs_toolkit else None
    arguments = quantized.get_engine_arguments(model.path, model.detector, toolkit)
    backend = engine.create_backend(replace(arguments, thread_count=thread_count))
    with ToolkitProcesses(context.workspace.scratch, context.workspace.logs) as processes:
        yield EnginePool(backend, processes).open_first_engine()
