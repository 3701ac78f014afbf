"""The inputs of the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from converter.common.diagnostics import Diagnostic
from converter.dataset.images import ImageFile
from converter.runtime.detections import Detections
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding
from converter.schemas.manifest import EngineName, File
from converter.schemas.npu import BoardMeasurements, Npu
from converter.schemas.quantization_error import HeadError, LayerError
from converter.schemas.recipe import MixedPrecision
from converter.verification.stored_build import StoredBuild


@dataclass(frozen=True)
class VerificationInputs:
    """Both models' detections down to the score floor, in image pixels, and what is known about the build."""

    name: str
    target: str
    engine: EngineName
    method: str
    detector: Detector
    photos: list[ImageFile]
    sizes_wh: list[tuple[int, int]]
    reference: list[Detections]
    """The float model's, one for each image."""
    quantized: list[Detections]
    digests: list[str] = field(default_factory=list)
    """Each image's, by which a later build is paired with this one."""
    thumbnails: Sequence[bytes] = ()
    """Each image's, from `create_thumbnail`. Without them, every box counts as an object of its own."""
    calibration_thumbnails: Sequence[bytes] = ()
    head_errors: list[HeadError] = field(default_factory=list)
    layer_errors: list[LayerError] = field(default_factory=list)
    npu: Npu | None = None
    mixed_precision: MixedPrecision | None = None
    board: BoardMeasurements | None = None
    findings: list[Finding] = field(default_factory=list)
    calibration_overlap: int = 0
    """Verification images left out because they were also calibration images."""
    model_files: list[File] = field(default_factory=list)
    artifact_sha256: str | None = None
    emulated: VerificationInputs | None = None
    """The emulator's run on all the images, where a slow simulator ran only some."""
    baseline: StoredBuild | None = None
    """The build that `verify.baseline` names."""
    notes: Sequence[Diagnostic | str] = ()
    """Sentences that every form of the report shows."""
