"""Creating the manifest of a finished build."""

from collections.abc import Iterator

from converter.backends.compile import CompileResult
from converter.backends.toolkit import CompileRequest
from converter.pipeline.target_build import TargetBuild
from converter.quantization.params import QuantParams
from converter.schemas.manifest import (
    Artifact,
    File,
    InputTensor,
    Manifest,
    OutputTensor,
    Postprocess,
    Quantization,
    Source,
)
from converter.storage.digests import Hasher
from converter.storage.layout import RECIPE
from converter.targets.methods import METHODS


def describe_build(
    build: TargetBuild,
    request: CompileRequest,
    result: CompileResult,
    can_simulate: bool,
    tools: dict[str, str],
    hasher: Hasher,
) -> Manifest:
    detector, conversion, recipe = build.model.detector, build.model.record, result.recipe
    return Manifest(
        name=build.name,
        target=build.target.name,
        artifacts=[
            Artifact(
                file=path.name,
                sha256=hasher.hash_file(path),
                bytes=path.stat().st_size,
                precompiled=path == request.precompiled,
            )
            for path in (request.artifact, request.precompiled)
            if path
        ],
        can_simulate=can_simulate,
        key=build.key,
        source=Source(
            format=conversion.facts.format,
            files=build.model.source_files,
            rebuilt=conversion.facts.rebuilt,
            parity=conversion.parity,
            onnx_sha256=conversion.sha256,
            notes=conversion.facts.notes,
        ),
        tools=tools,
        head=detector.head_format,
        input=InputTensor.of(detector.input),
        outputs=list(_describe_outputs(build, result)),
        output_order=result.output_order,
        classes=detector.classes,
        members={name: members for name, members in build.class_members.items() if members != [name]},
        postprocess=Postprocess.of(detector, build.score_floor),
        quantization=Quantization(
            requested=build.recipe.method.name,
            method=recipe.method,
            dtype=recipe.precision,
            weights=recipe.weights,
            mixed_precision=recipe.mixed_precision,
            calibration=build.recipe.calibration,
            head_ranges_confirmed=result.head_ranges_confirmed,
            recipe=[
                File(file=f"{RECIPE}/{name}", sha256=digest)
                for name, digest in hasher.hash_directory(request.recipe_directory).items()
            ],
            notes=[*recipe.notes, *_generate_notes(build, request, result)],
        ),
        npu=result.npu,
    )


def _describe_outputs(build: TargetBuild, result: CompileResult) -> Iterator[OutputTensor]:
    shapes, recipe = build.model.detector.get_output_shapes(), result.recipe
    float16_layers = recipe.mixed_precision.layers if recipe.mixed_precision else []
    outputs = [(head, output) for head in build.model.detector.heads for output in head.outputs]
    for head, output in outputs:
        (channels, rows, columns), scale, zero_point = shapes[output.name], None, None
        dtype = "float16" if output.name in float16_layers else recipe.precision
        if dtype != "float16" and result.head_ranges_confirmed is not False:
            params = QuantParams(dtype, *recipe.ranges[output.name])
            scale, zero_point = float(params.scale), int(params.zero_point)
        yield OutputTensor(
            name=output.name,
            role=output.role,
            dtype=dtype,
            layout=build.target.output_layout,
            channels=channels,
            rows=rows,
            columns=columns,
            stride=head.stride,
            anchors=head.anchors_wh,
            scale_xy=head.scale_xy,
            scale=scale,
            zero_point=zero_point,
        )


def _generate_notes(build: TargetBuild, request: CompileRequest, result: CompileResult) -> Iterator[str]:
    if build.model.record.facts.rebuilt:
        yield "yolo2rknn rebuilt part of this network, so parity checks only its own reading of that part."
    if request.precompiled:
        yield (
            f"Only {request.artifact.name} can be simulated. {request.precompiled.name} is precompiled "
            "from the same recipe, so only a board can run it."
        )
    if build.target.npu.reports_all_ranges and not METHODS[result.recipe.method].reports_final_ranges:
        yield (
            "Rockchip's mmse does not show its final ranges. So verify repeats its search, which is slow, "
            "and the emulator and the errors by layer see only the ranges that it starts from."
        )
    elif result.head_ranges_confirmed is False:
        yield "The simulator's outputs show that the toolkit gave the heads other ranges than the recipe's."
    elif not build.target.npu.reports_all_ranges and METHODS[result.recipe.method].is_tuned:
        yield (
            "The simulator's outputs show that the toolkit kept the tuned ranges of the heads."
            if result.head_ranges_confirmed
            else "With no simulator, it is not known whether the toolkit kept the tuned ranges."
        )
