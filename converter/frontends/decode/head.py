"""Find the layout candidate and the constants that match the graph's decode of one head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import HeadFormatName
from converter.frontends.decode.boxes import RELATIVE_TOLERANCE, AxisDecode, AxisTerms, read_axis
from converter.frontends.decode.probe import DecodeProbe
from converter.frontends.decode.scores import UnexplainedScoreError, check_scores
from converter.frontends.head_layouts import HeadLayoutCandidate
from converter.runtime.heads import HEAD_FORMAT_NAMES
from converter.runtime.heads.base import Logits
from converter.runtime.logits import apply_sigmoid

_GAUSSIAN_SIZES = (4, 6)
"""The channels of width and height in Gaussian YOLO."""
_MAX_PIXEL_OFFSET = 1.01
"""Some decodes count pixels from 1."""


@dataclass(frozen=True)
class HeadDecode:
    """What the graph's decode shows about one head. None means undetermined."""

    candidate: HeadLayoutCandidate
    head_format: HeadFormatName | None = None
    class_count: int | None = None
    anchors_wh: list[tuple[float, float]] | None = None
    scale_xy: float | None = None
    is_complete: bool = False
    """The graph outputs final boxes, and they match the head format."""
    objectness_only: bool = False


def read_head(probe: DecodeProbe, candidates: Sequence[HeadLayoutCandidate]) -> HeadDecode:
    """Return the first candidate's decode that matches. Raise InputError if none does."""
    matchers = [_CandidateMatcher(probe, candidate) for candidate in candidates]
    for read in (_CandidateMatcher.match_decoded_sizes, _CandidateMatcher.match_undecoded_sizes):
        errors = []
        for matcher in matchers:
            try:
                if decode := read(matcher):
                    return replace(decode, objectness_only=matcher.ignores_class_channel)
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]
    channels = probe.logits[candidates[0].outputs[0]][0, :, :, 0]
    if len(channels) > 9 and all(
        probe.find_affine_fits(np.exp(channels[index])) for index in _GAUSSIAN_SIZES
    ):
        raise create_decode_error(
            candidates[0].stride, "it is a Gaussian head, with a variance after each number of a box"
        )
    raise create_decode_error(candidates[0].stride, "its box sizes follow no known formula")


def create_decode_error(stride: int, reason: str) -> InputError:
    head_formats = ", ".join(HEAD_FORMAT_NAMES)
    return InputError(
        t"The model's decode at stride {stride} matches no head format ({head_formats}): {reason}.",
        "Its boxes or scores would come out wrong. Train it with one of those heads; docs/models.md "
        "has their formulas.",
        ErrorCode.UNSUPPORTED_HEAD,
    )


class _CandidateMatcher:
    """Compares one candidate with the probe. Its logits are anchors x channels x runs x 2 cells."""

    def __init__(self, probe: DecodeProbe, candidate: HeadLayoutCandidate) -> None:
        self.probe, self.candidate, self.head_format = probe, candidate, candidate.head_format
        self.cells_xy = probe.cells_xy[candidate.outputs[0]]
        anchors = [(1.0, 1.0)] * candidate.anchor_count
        self.head = self.head_format.make_head(0, candidate.stride, candidate.class_count, anchors, 1.0)

    @cached_property
    def logits(self) -> Logits:
        return self.head_format.split_outputs(
            [self.probe.logits[i] for i in self.candidate.outputs], self.head
        )

    def match_decoded_sizes(self) -> HeadDecode | None:
        """Return None unless the graph computes every anchor's size by the head format's formula."""
        axes = []
        for anchor in range(len(self.logits.box)):
            axes += self._read_axes(anchor)
            if not all(
                axis.has_size or (axis.constants and not self.head_format.uses_anchors) for axis in axes
            ):
                return None
        self._check_scores()
        self._check_centers(axes)
        known = (self.candidate, self.head_format.name, self.candidate.class_count)
        constants = [axis.constants for axis in axes if axis.constants]
        if len(constants) < len(axes) or np.array_equal(*self.cells_xy):
            return HeadDecode(*known)

        scales, anchors = np.array([[axis.scale_xy, axis.anchor] for axis in constants]).T
        if scales.min() <= 0 or np.ptp(scales) > RELATIVE_TOLERANCE * scales.max():
            raise self._create_error("its centers are on another grid")
        # A letterbox that is undone in the graph shifts the boxes too, but along one axis only.
        if (shift := min(abs(axis.shift) for axis in constants)) > _MAX_PIXEL_OFFSET:
            raise self._create_error(
                f"its boxes lie {shift:.3g} pixels from those of {self.head_format.name}"
            )
        if (growth := max(abs(axis.growth) for axis in constants)) > _MAX_PIXEL_OFFSET:
            raise self._create_error(
                f"its sizes are {growth:.3g} pixels off those of {self.head_format.name}"
            )
        if not self.head_format.uses_anchors:
            if not np.allclose([scales, anchors], 1, rtol=RELATIVE_TOLERANCE):
                raise self._create_error(
                    f"it scales its centers or sizes otherwise than {self.head_format.name}"
                )
            return HeadDecode(*known, is_complete=True)
        scale = _round_constant(scales.mean())
        if anchors.max() <= 1 + RELATIVE_TOLERANCE or (
            np.ptp(anchors) < RELATIVE_TOLERANCE and len(anchors) > 2
        ):
            return HeadDecode(*known, scale_xy=scale)  # The anchors are left to the program that reads it.
        pairs = [
            (_round_constant(width), _round_constant(height)) for width, height in anchors.reshape(-1, 2)
        ]
        return HeadDecode(*known, pairs, scale, is_complete=True)

    def match_undecoded_sizes(self) -> HeadDecode | None:
        """Return None unless the graph outputs every size logit, raw or after a sigmoid."""
        box = self.logits.box[..., 0]
        if not self.head_format.uses_anchors:
            if not all(map(self.probe.has_output, box[0])):
                return None
            self._check_scores()
            return HeadDecode(self.candidate, self.head_format.name, self.candidate.class_count)

        centers, sizes = (part.reshape(-1, box.shape[-1]) for part in (box[:, :2], box[:, 2:]))
        raw, after_sigmoid = (all(map(self.probe.has_output, form)) for form in (sizes, apply_sigmoid(sizes)))
        if not (raw or after_sigmoid):
            return None
        self._check_scores()
        raw_centers = all(map(self.probe.has_output, centers))
        if not raw_centers:
            self._check_centers([axis for anchor in range(len(box)) for axis in self._read_axes(anchor)])
        # Only YOLOv5 takes the sigmoid of a size, and only YOLOv3 that of a center alone.
        head_format: HeadFormatName | None = (
            "yolov5" if not raw else None if after_sigmoid or raw_centers else "yolov3"
        )
        return HeadDecode(self.candidate, head_format)

    def _read_axes(self, anchor: int) -> list[AxisDecode]:
        channels, runs, _ = self.logits.box[anchor].shape
        rows = np.vstack([self.logits.box[anchor].T.reshape(-1, channels), np.zeros(channels)])
        xyxy = self.head_format.decode_boxes(
            rows, np.zeros((len(rows), 2)), np.zeros(len(rows), int), self.head
        )
        centers, sizes = (xyxy[:, :2] + xyxy[:, 2:]).T / 2, (xyxy[:, 2:] - xyxy[:, :2]).T
        return [
            read_axis(
                self.probe,
                AxisTerms(center[:-1].reshape(2, runs), size[:-1].reshape(2, runs), center[-1], origins),
            )
            for center, size, origins in zip(centers, sizes, self.cells_xy.T * self.head.stride, strict=True)
        ]

    def _check_centers(self, axes: Sequence[AxisDecode]) -> None:
        raw = self.logits.box[:, :2, :, 0].reshape(len(axes), -1)
        if not all(axis.has_center or self.probe.has_output(t) for axis, t in zip(axes, raw, strict=True)):
            raise self._create_error("its box centers follow no known formula")

    @cached_property
    def ignores_class_channel(self) -> bool:
        """Whether the head has objectness and one class, and no output depends on the class channel."""
        if self.candidate.class_count > 1 or not self.head_format.has_objectness:
            return False
        offsets = {
            index: np.zeros((1, self.probe.logits[index].shape[1], 1, 1), np.float32)
            for index in self.candidate.outputs
        }
        self.head_format.split_outputs(list(offsets.values()), self.head).classes[:] = 1
        return not self.probe.has_effect_on_outputs(offsets)

    def _check_scores(self) -> None:
        try:
            check_scores(self.probe, self.logits, self.ignores_class_channel)
        except UnexplainedScoreError as error:
            raise self._create_error(str(error)) from None

    def _create_error(self, reason: str) -> InputError:
        return create_decode_error(self.head.stride, reason)


def _round_constant(value: float) -> float:
    """Round to four significant digits, which removes the noise of the fit."""
    return float(f"{value:.4g}")
