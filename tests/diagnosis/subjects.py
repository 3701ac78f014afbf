"""Models to diagnose: the demo, and the demo with its weights edited or its boxes put in another format."""

import copy
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.diagnosis import cache_forward_passes
from converter.config import Input
from converter.dataset.images import find_images
from converter.dataset.labels import load_labels
from converter.diagnosis.run import diagnose
from converter.frontends.describe import describe_detector
from converter.frontends.export import export_onnx
from converter.graph.runtime import OnnxRunner
from converter.runtime.heads import get_head_format
from converter.runtime.heads.yolov8 import BINS
from converter.runtime.predictions import gather_predictions
from tests.runtime.detectors import make_detector, make_empty_outputs, split_heads


class Subject:
    """A converted model. All diagnoses of one instance share their forward passes."""

    def __init__(self, config, directory):
        self.config, self.model = config, directory / "model.onnx"
        self.facts = export_onnx(config, config.model, self.model, directory).facts
        self.detector = describe_detector(config, self.facts)
        self.images = find_images(config.verify.images)[:32]
        self.runner_class, self.cache, self.pass_count = OnnxRunner, {}, 0

    def copy_with(self, **attributes):
        """Return a copy with `attributes` and an empty cache."""
        other = copy.copy(self)
        vars(other).update(attributes, cache={})
        return other

    def make_detector(self, input=None, **keys):
        """Return the detector of the config with other values for some keys."""
        spec = Input.model_validate(self.config.input.model_dump() | (input or {}))
        return describe_detector(self.config.model_copy(update={"input": spec, **keys}), self.facts)

    def diagnose(self, detector=None, images=None, labeled=False, **options):
        """Return the findings by name."""
        detector, images = detector or self.detector, images or self.images
        labels = load_labels(self.config.verify.labels, images, detector) if labeled else None
        options.setdefault("anchors", self.config.anchors if detector.heads[0].anchors_wh else None)
        with (
            mock.patch("converter.diagnosis.sampler.OnnxRunner", self.runner_class),
            cache_forward_passes(self.cache) as requests,
        ):
            findings = diagnose(self.model, detector, images, labels, **options).findings
        self.pass_count = len(requests)
        return {finding.name: finding for finding in findings}

    def with_weights(self, directory, edit, heads=False):
        """Return a copy with the weights of the first convolution, or of the heads, passed through `edit`."""
        model = onnx.load(self.model)
        outputs = {output.name for output in model.graph.output}
        nodes = [n for n in model.graph.node if n.output[0] in outputs] if heads else model.graph.node[:1]
        names = [name for node in nodes for name in node.input[1 : 3 if heads else 2]]
        for tensor in model.graph.initializer:
            if tensor.name in names:
                array = edit(numpy_helper.to_array(tensor)).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        del model.graph.value_info[:]
        onnx.save(model, directory / "edited.onnx")
        return self.copy_with(model=directory / "edited.onnx")

    def with_head_format(self, name, scale_xy=None, convert_outputs=None):
        """Return a copy that outputs the same boxes in the head format `name`, or else `convert_outputs`."""
        source, uses_anchors = self.detector, get_head_format(name).uses_anchors
        heads = [(h.stride, h.anchors_wh, scale_xy) if uses_anchors else (h.stride,) for h in source.heads]
        detector = make_detector(source.input.size_wh, heads, source.classes, "letterbox", name)

        def encode_outputs(source_outputs, detector):
            outputs = make_empty_outputs(detector)
            source_heads = gather_predictions(source_outputs, source, -5)
            for rows, logits, head in zip(
                source_heads, split_heads(detector, outputs), detector.heads, strict=True
            ):
                order = np.argsort(
                    rows.confidence_logits
                )  # The most confident anchor of a cell is written last.
                index = (rows.anchor[order] * uses_anchors, slice(None), rows.row[order], rows.column[order])
                logits.box[index] = _encode_boxes(rows, name, head)[order]
                if logits.objectness is None:
                    logits.classes[index] = _to_logits(rows.channel_scores[order], 1e-6)
                else:
                    logits.objectness[index] = rows.objectness_logits[order]
                    logits.classes[index] = rows.class_logits[order]
            return outputs

        class Runner(OnnxRunner):
            def run(self, normalized):
                return (convert_outputs or encode_outputs)(super().run(normalized), detector)

        return self.copy_with(detector=detector, runner_class=Runner)


def _to_logits(probabilities, epsilon=1e-4):
    clipped = probabilities.clip(epsilon, 1 - epsilon)
    return np.log(clipped / (1 - clipped))


def _encode_boxes(predictions, head_format, head):
    """Invert the decode of `head_format`."""
    cell_xy = np.column_stack([predictions.column, predictions.row])
    corners = (predictions.xyxy / head.stride - np.tile(cell_xy, 2)).reshape(-1, 2, 2)
    center, size = corners.mean(axis=1), corners[:, 1] - corners[:, 0]
    if head_format == "yolox":
        return np.hstack([center, np.log(size)])
    if head_format == "yolov8":
        distances = np.hstack([0.5 - corners[:, 0], corners[:, 1] - 0.5]).clip(0, BINS - 1)
        return np.log((1 - np.abs(distances[..., None] - np.arange(BINS))).clip(1e-9)).reshape(-1, 4 * BINS)
    factor = size * head.stride / np.array(head.anchors_wh)[predictions.anchor]
    sizes = _to_logits(np.sqrt(factor) / 2) if head_format == "yolov5" else np.log(factor)
    return np.hstack([_to_logits((center - 0.5) / head.scale_xy + 0.5), sizes])


def get_fixes(findings):
    return {name: finding.fix for name, finding in findings.items() if finding.fails}


def get_verdicts(findings):
    return {name: finding.verdict for name, finding in findings.items()}
