"""The tests `std` and `color`, of `input.mean`, `input.std` and `input.color`."""

from string.templatelib import Template
from typing import NamedTuple

import numpy as np

from converter.common.templates import render_message
from converter.config.yaml_values import format_yaml_value
from converter.diagnosis.ab_test import MIN_IMAGE_COUNT, ABTest, Margin
from converter.diagnosis.sampler import SAMPLE_SIZE, Sampler, replace_input
from converter.runtime.spec import Detector, Preprocessing
from converter.schemas.finding import Finding


class Normalization(NamedTuple):
    """(pixel - mean) / std, with one number for all channels or one for each in RGB order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def adapt_to(self, spec: Preprocessing) -> dict[str, tuple[float, ...]]:
        """Return `mean` and `std` with the channel count and order of `spec`."""
        if spec.color == "gray":
            return {key: (round(sum(values) / len(values), 1),) for key, values in self._asdict().items()}
        step = -1 if spec.color == "bgr" else 1
        return {key: (values * 3)[:3][::step] for key, values in self._asdict().items()}

    def matches_spec(self, spec: Preprocessing) -> bool:
        """Values that no test can distinguish, such as 255 and 256, match."""
        mean, std = self.adapt_to(spec).values()
        return np.allclose(spec.mean, mean, atol=8) and np.allclose(spec.std, std, rtol=0.1)


_UNIT_RANGE = Normalization((0,), (255,))
_COMMON = [_UNIT_RANGE, Normalization((0,), (1,)), Normalization((127.5,), (127.5,))]
_RARE = [
    Normalization((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),  # ImageNet's
    Normalization((123.68, 116.78, 103.94), (1,)),  # Caffe's
]
_CUSTOM_MARGIN = Margin(z_score=2.25, gain=0.05)
"""A model trained with a custom normalization does far worse with 0..1, so a small win of 0..1 suffices."""
_MIN_RED_BLUE_DIFFERENCE = 4
"""Below this mean difference, swapping the channels changes little but compression noise."""


def check_std(sampler: Sampler, detector: Detector) -> tuple[list[Finding], Detector]:
    """Return the finding `std`, and the detector with its fix."""
    spec, best, has_objects = detector.input, detector, False
    is_custom = not any(normalization.matches_spec(spec) for normalization in _COMMON)
    wins: list[tuple[str, Template]] = []
    ties, losses = wins.copy(), wins.copy()
    for normalization in _COMMON + _RARE:
        # Each rare normalization is close to a common one, which has just lost or found no object.
        is_confirmed = not (wins or ties) and _UNIT_RANGE.matches_spec(spec)
        if normalization in _RARE and (is_confirmed or not has_objects):
            break
        if normalization.matches_spec(spec):
            continue
        alternative = replace_input(detector, **normalization.adapt_to(spec))
        is_unit = normalization == _UNIT_RANGE
        margin = _CUSTOM_MARGIN if is_unit and is_custom else Margin()
        test = ABTest(sampler, best, alternative, SAMPLE_SIZE if is_unit else SAMPLE_SIZE // 3, margin=margin)
        result = test.collect_result()
        has_objects |= result.image_count >= MIN_IMAGE_COUNT
        names = (_format_normalization(side.input).replace(":", "") for side in (best, alternative))
        evidence = result.describe_evidence(*names)
        if result.is_alternative_better(margin) and test.is_better_with_autocontrast():
            best = alternative
            wins.append(evidence)
        else:
            (losses if result.is_alternative_worse() else ties).append(evidence)
    if wins:
        code, message = wins[0]
        message += Template(*(f" {render_message(later)}" for _, later in wins[1:]))
        fix = f"input: {{{_format_normalization(best.input)}}}"
        return [Finding.from_evidence("std", "wrong", code, message, fix)], best
    if ties:
        return [Finding.from_evidence("std", "undecided", *ties[0])], detector
    return [Finding.from_evidence("std", "right", *losses[-1])], detector


def check_color(sampler: Sampler, detector: Detector) -> tuple[list[Finding], Detector]:
    """Return the finding `color`, and the detector with its fix."""
    color = "bgr" if detector.input.color == "rgb" else "rgb"
    test = ABTest(sampler, detector, replace_input(detector, color=color), SAMPLE_SIZE, _has_color)
    result = test.collect_result()
    code, message = result.describe_evidence(detector.input.color.upper(), color.upper())
    if result.is_alternative_worse():
        return [Finding.from_evidence("color", "right", code, message)], detector
    if result.is_alternative_better(test.margin):
        if test.is_better_with_autocontrast():
            fix = f"input: {{color: {color}}}"
            return [Finding.from_evidence("color", "wrong", code, message, fix)], test.alternative
        code, message = "poor-light", message + t" That is not clear once the color cast is removed."
    elif not any(_has_color(sampler, index) for index in range(len(sampler.images))):
        code, message = "gray-images", t"The images are gray, so RGB and BGR give the model the same input."
    return [Finding.from_evidence("color", "undecided", code, message)], detector


def simplify_channel_values(values: tuple[float, ...]) -> float | tuple[float, ...]:
    """Return one number if all channels have the same value."""
    return values[0] if len(set(values)) == 1 else values


def _format_normalization(spec: Preprocessing) -> str:
    mean, std = (format_yaml_value(simplify_channel_values(values)) for values in (spec.mean, spec.std))
    return f"mean: {mean}, std: {std}"


def _has_color(sampler: Sampler, image_index: int) -> bool:
    pixels, letterbox = sampler.get_pixels(image_index)
    difference = np.abs(pixels[..., 0].astype(np.int16) - pixels[..., 2]).sum()
    return bool(difference >= _MIN_RED_BLUE_DIFFERENCE * np.prod(letterbox.scaled_wh))
