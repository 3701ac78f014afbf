"""The inputs of one target's `.rknn`, and whether the build on disk still matches them."""

from dataclasses import dataclass, field
from pathlib import Path

from converter.codegen.consumers import check_consumer
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.version import __version__
from converter.config.schema import Quantize, Weights
from converter.dataset.images import ImageFile
from converter.environments.toolkits import ToolkitInstallation
from converter.pipeline.context import BuildContext
from converter.pipeline.convert import FloatModel
from converter.runtime.spec import Detector
from converter.schemas.manifest import MANIFEST, InputTensor, Manifest, Photos
from converter.schemas.recipe import QuantizationRequest
from converter.storage.layout import RECIPE, SELFTEST
from converter.storage.output_directory import OutputDirectory
from converter.targets import Target
from converter.targets.methods import METHODS, QuantizationMethod

_QUANTIZE_REMEDY = "Run `yolo2rknn quantize` or `yolo2rknn build`. `verify` never replaces an .rknn."


@dataclass(frozen=True)
class RecipeInputs:
    """What the quantizer receives. It is equal for all chips with the same arithmetic."""

    onnx_path: Path
    detector: Detector
    """With default thresholds, so that new thresholds keep the `.rknn`."""
    method: QuantizationMethod
    request: QuantizationRequest | None
    """None in a float16 build. Its `max_drift` is 0: see `TargetBuild.max_drift`."""
    calibration: Photos
    images: list[ImageFile] = field(compare=False)
    """The images of `calibration`, whose names do not matter."""


@dataclass(frozen=True)
class TargetBuild:
    """One target's build. The manifest's `key` covers every field but those with `compare=False`."""

    name: str
    target: Target
    consumer: str
    source_digests: list[str]
    recipe: RecipeInputs
    weights: Weights
    precompile: bool
    score_floor: float
    max_drift: float = field(compare=False)
    """If a new limit changes the choice of float16 layers, `quantize` rebuilds, but `verify` still runs."""
    model: FloatModel = field(compare=False)
    """With the current thresholds, which go into the manifest and the consumer's files."""
    class_members: dict[str, list[str]] = field(compare=False)
    directory: OutputDirectory = field(compare=False)
    key: str = field(compare=False, default="")

    @property
    def recipe_directory(self) -> Path:
        return self.directory.path / RECIPE


def list_artifact_names(name: str, precompile: bool) -> list[str]:
    return [f"{name}.rknn", f"{name}.precompiled.rknn"][: 1 + precompile]


def check_target_options(settings: Quantize, target: Target) -> None:
    """Raise InputError if `settings` needs a feature that the chip lacks."""
    if METHODS[settings.method].is_float16 and not target.float16:
        feature, remedy = "float16", "Use quantize.method: tuned, the default."
    elif settings.weights == "per_channel" and not target.npu.supports_per_channel:
        feature, remedy = "per-channel weights", "Omit quantize.weights."
    elif settings.precompile and not target.npu.supports_precompile:
        feature = "precompile step; quantize.precompile is for the original RV1126 and RV1109"
        remedy = "Omit that key, or build for the two kinds of chip from two configs."
    else:
        return
    raise InputError(t"The {target.name} has no {feature}.", remedy, ErrorCode.TARGET_UNSUPPORTED)


def collect_build_inputs(context: BuildContext, model: FloatModel, target: Target) -> TargetBuild:
    """Return the build without its `key`, which `quantize.plan_build` adds."""
    config, hash_file = context.config, context.workspace.hasher.hash_file
    check_consumer(config.consumer, target, model.detector)
    settings, method, images = config.quantize, METHODS[config.quantize.method], context.images.calibration
    weights = settings.weights or ("per_channel" if target.npu.supports_per_channel else "per_tensor")
    max_slowdown = settings.max_slowdown if method.is_tuned and target.float16 else 0
    request = None
    if not method.is_float16:
        request = QuantizationRequest(
            calibration=method.name,
            number_format=target.npu.number_format,
            weights=weights,
            score_floor=config.verify.score_floor,
            max_slowdown=max_slowdown,
            max_drift=0,
        )
    calibration = Photos.of(hash_file(image.path) for image in images)
    return TargetBuild(
        name=config.name,
        target=target,
        consumer=config.consumer,
        source_digests=[file.sha256 for file in model.source_files],
        recipe=RecipeInputs(model.path, model.neutral_detector, method, request, calibration, images),
        weights=weights,
        precompile=settings.precompile,
        score_floor=config.verify.score_floor,
        max_drift=config.verify.max_drift if max_slowdown else 0,
        model=model,
        class_members=config.keep_classes or {},
        directory=context.workspace.get_directory(target.name),
    )


def load_stored_manifest(directory: OutputDirectory, name: str) -> Manifest:
    """Raise InputError, with BUILD_MISSING, BUILD_CORRUPT or BUILD_NEWER, unless there is a valid one."""
    if manifest := directory.load_manifest():
        return manifest
    if (path := directory.path / MANIFEST).exists():
        raise InputError(t"{path} is corrupt.", f"Delete it. {_QUANTIZE_REMEDY}", ErrorCode.BUILD_CORRUPT)
    if not (artifact_path := directory.path / f"{name}.rknn").exists():
        path = artifact_path
    raise InputError(t"{path} is missing.", _QUANTIZE_REMEDY, ErrorCode.BUILD_MISSING)


def load_current_manifest(build: TargetBuild, toolkit: ToolkitInstallation | None) -> Manifest:
    """Raise InputError if the stored build is missing, modified or stale, or another `toolkit` built it."""
    directory = build.directory
    manifest = load_stored_manifest(directory, build.name)
    names = [MANIFEST, *(file.file for file in (*manifest.artifacts, *manifest.quantization.recipe))]
    intact_files = directory.list_intact_files()
    for name in (*names, *directory.list_generated_files().keys() & {SELFTEST}):
        if not (path := directory.path / name).exists():
            raise InputError(t"{path} is missing.", _QUANTIZE_REMEDY, ErrorCode.BUILD_MISSING)
        if name not in intact_files:
            raise InputError(
                t"{path} is not the file that was built.", _QUANTIZE_REMEDY, ErrorCode.BUILD_CORRUPT
            )
    if reason := _explain_staleness(build, manifest, toolkit):
        path = directory.path / manifest.artifacts[0].file
        raise InputError(t"{path} is stale: {reason}.", _QUANTIZE_REMEDY, ErrorCode.BUILD_STALE)
    return manifest


def find_current_manifest(build: TargetBuild, toolkit: ToolkitInstallation | None = None) -> Manifest | None:
    """Return None where `load_current_manifest` raises, except for the build of a later release."""
    try:
        return load_current_manifest(build, toolkit)
    except InputError as error:
        if error.code is ErrorCode.BUILD_NEWER:
            raise
        return None


def _explain_staleness(
    build: TargetBuild, manifest: Manifest, toolkit: ToolkitInstallation | None
) -> str | None:
    if (release := manifest.tools.get("yolo2rknn")) != __version__:
        if changes := _list_changed_inputs(build, manifest):
            return f"release {release} built it with other {' and '.join(changes)}"
    elif manifest.key != build.key:
        return "the model, the calibration images, the config or yolo2rknn has changed"
    if toolkit and (version := manifest.tools.get(toolkit.distribution)) != toolkit.version:
        return f"toolkit {version} built it, and this is {toolkit.version}"
    return None


def _list_changed_inputs(build: TargetBuild, manifest: Manifest) -> list[str]:
    """Compare the manifest's fields, since the key of another release is not comparable."""
    detector, quantization = build.model.detector, manifest.quantization
    heads = [(head.stride, head.anchors_wh, head.scale_xy) for head in detector.heads for _ in head.outputs]
    stored_heads = [(output.stride, output.anchors, output.scale_xy) for output in manifest.outputs]
    pairs = {
        "names": ((manifest.name, manifest.target), (build.name, build.target.name)),
        "model files": ([file.sha256 for file in manifest.source.files], build.source_digests),
        "input settings": (manifest.input, InputTensor.of(detector.input)),
        "heads": ((manifest.head, stored_heads), (detector.head_format, heads)),
        "classes": (
            [manifest.members.get(name, [name]) for name in manifest.classes],
            [build.class_members.get(name, [name]) for name in detector.classes],
        ),
        "class names": (manifest.classes, detector.classes),
        "calibration images": (quantization.calibration, build.recipe.calibration),
        "quantize settings": (
            (quantization.requested, quantization.weights or build.weights, len(manifest.artifacts) > 1),
            (build.recipe.method.name, build.weights, build.precompile),
        ),
        "settings for score_floor or objectness_only": (
            (manifest.postprocess.score_floor, manifest.postprocess.objectness_only),
            (build.score_floor, detector.objectness_only),
        ),
    }
    return [description for description, (stored, current) in pairs.items() if stored != current]
