"""Selecting the quantized model that an engine runs, and creating its backend."""

from dataclasses import dataclass
from pathlib import Path

from converter.backends.registry import EngineArguments, EngineSpec
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import Quantize
from converter.environments.toolkits import ToolkitInstallation
from converter.pipeline.recipe import declare_recipe
from converter.pipeline.stage import StageRunner
from converter.pipeline.target_build import TargetBuild, check_target_options
from converter.runtime.spec import Detector
from converter.schemas.manifest import Manifest
from converter.targets import Target
from converter.targets.methods import METHODS


@dataclass(frozen=True)
class QuantizedModel:
    target: Target
    recipe_directory: Path
    artifacts: list[Path]
    """The `.rknn`, then any precompiled one. Empty if no file has been built from the recipe."""

    def get_engine_arguments(
        self, onnx_path: Path, detector: Detector, toolkit: ToolkitInstallation | None
    ) -> EngineArguments:
        return EngineArguments(
            target=self.target,
            detector=detector,
            float_model=onnx_path,
            recipe_directory=self.recipe_directory,
            artifact=self.artifacts[0] if self.artifacts else Path(),
            precompiled=self.artifacts[1] if len(self.artifacts) > 1 else None,
            toolkit=toolkit,
        )


def check_engine_options(settings: Quantize, target: Target, engine: EngineSpec) -> None:
    """Raise InputError if `target` or `engine` cannot run a model built with `settings`."""
    check_target_options(settings, target)
    if engine.is_estimate and METHODS[settings.method].is_float16:
        raise InputError(
            t"The {engine.name} models 8-bit arithmetic only.",
            "Run a float16 build on the simulator.",
            ErrorCode.TARGET_UNSUPPORTED,
        )


def ensure_quantized_model(
    runner: StageRunner, build: TargetBuild, manifest: Manifest | None
) -> QuantizedModel:
    """Return the stored build of `manifest`. Without a manifest, return a recipe from the cache."""
    if manifest is None:
        return QuantizedModel(build.target, runner.ensure_directory(declare_recipe(build)), [])
    artifacts = [build.directory.path / artifact.file for artifact in manifest.artifacts]
    return QuantizedModel(build.target, build.recipe_directory, artifacts)
