"""The float model's accuracy at several input sizes."""

from collections.abc import Sequence

from converter.common.concurrency import map_in_threads
from converter.common.error_codes import ErrorCode
from converter.common.errors import CheckError
from converter.common.progress import track_progress
from converter.dataset.images import ImageFile
from converter.dataset.inputs import load_pixels
from converter.dataset.labels import GroundTruthBoxes, Labels
from converter.diagnosis.sampler import replace_input
from converter.diagnosis.sizes import format_size
from converter.graph.graph import Graph
from converter.graph.onnx_io import to_onnx
from converter.graph.runtime import OnnxRunner
from converter.metrics.agreement import to_pseudo_labels
from converter.metrics.matching import AREAS, Matches
from converter.metrics.score import summarize_rankings
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.spec import Detector
from converter.schemas.sweep import SizeAccuracy


def measure_accuracy_by_size(
    graphs: Sequence[Graph],
    detector: Detector,
    images: Sequence[ImageFile],
    labels: Labels | None,
    score_floor: float,
) -> list[SizeAccuracy]:
    """Score one network at ascending sizes. Without `labels`, the largest size's boxes are the labels."""
    ground_truth: Sequence[GroundTruthBoxes | None] | None = labels.get_boxes(images) if labels else None
    results = []
    for graph in reversed(graphs):
        detections = _detect_objects(graph, detector, images, score_floor)
        ground_truth = ground_truth or [to_pseudo_labels(boxes, detector.thresholds) for boxes in detections]
        matches = Matches(ground_truth, detections, list(AREAS))
        scores = {size: summarize_rankings(matches.compute_rankings(size)) for size in AREAS}
        if (overall := scores.pop("all")) is None:
            reason = "the labels have no box" if labels else "the model finds no object"
            image_count = len(images)
            raise CheckError(
                t"There is too little evidence: {reason} in the {image_count} images.",
                "Set verify.images to images that show objects. `yolo2rknn diagnose` tests the config.",
                ErrorCode.INSUFFICIENT_EVIDENCE,
            )
        by_size = {size: round(score.map50_95, 2) if score else None for size, score in scores.items()}
        results.append(
            SizeAccuracy(map50_95=round(overall.map50_95, 2), map50=round(overall.map50, 2), **by_size)
        )
    return results[::-1]


def _detect_objects(
    graph: Graph, detector: Detector, images: Sequence[ImageFile], score_floor: float
) -> list[Detections]:
    size_wh = graph.image.shape[3], graph.image.shape[2]
    resized = replace_input(detector, size_wh=size_wh)
    runner = OnnxRunner(to_onnx(graph).SerializeToString(), resized.input)

    def detect_image(image: ImageFile) -> Detections:
        pixels, letterbox = load_pixels(image.path, resized.input)
        return postprocess_outputs(runner(pixels), resized, letterbox, score_floor)

    return list(
        track_progress(map_in_threads(detect_image, images), f"Images at {format_size(size_wh)}", len(images))
    )
