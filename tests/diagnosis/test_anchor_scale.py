"""The test `anchor_scale`, on the demo, whose boxes complete an object that is partly hidden."""

import json

import numpy as np
import pytest

from benchmarks.diagnosis import LIGHTS, transform_images
from converter.dataset.images import find_images
from tests.diagnosis.subjects import get_fixes

pytestmark = pytest.mark.slow


def diagnose_scaled(demo, factors, **options):
    anchors = [tuple(pair) for pair in (np.array(demo.config.anchors) * factors).tolist()]
    return demo.diagnose(demo.make_detector(anchors=anchors), anchors=anchors, **options)


def parse_anchors(fix):
    return np.array(json.loads(fix.removeprefix("anchors: ")))


@pytest.mark.parametrize(
    ("factors", "labeled", "tolerance"),
    [(1.4, True, 0.03), (0.7, True, 0.03), ([1, 0.6], True, 0.03), (2, False, 0.15), (0.5, False, 0.15)],
    ids=str,
)
def test_scaled_anchors_are_named_alone_with_the_factor(demo, factors, labeled, tolerance):
    findings = diagnose_scaled(demo, factors, labeled=labeled)
    assert list(get_fixes(findings)) == ["anchor_scale"]
    finding = findings["anchor_scale"]
    scale_xy = [finding.values["scale_x"], finding.values["scale_y"]]
    assert finding.code == ("label-scale" if labeled else "occlusion-scale")
    assert scale_xy == pytest.approx(np.broadcast_to(factors, 2), rel=tolerance)
    assert parse_anchors(finding.fix) == pytest.approx(np.array(demo.config.anchors), rel=tolerance)


@pytest.mark.parametrize("labeled", [False, True])
@pytest.mark.parametrize(
    "strides", [[8] * 3 + [16] * 3 + [32] * 3, [32] * 9], ids=["each head's", "coarsest"]
)
def test_anchors_in_grid_cells_are_named_with_their_pixels(demo, strides, labeled):
    findings = diagnose_scaled(demo, 1 / np.array(strides)[:, None], labeled=labeled)
    assert list(get_fixes(findings)) == ["anchor_scale"]
    assert findings["anchor_scale"].code == "anchors-in-cells"
    assert parse_anchors(findings["anchor_scale"].fix).tolist() == [list(wh) for wh in demo.config.anchors]


def test_grid_cells_are_mentioned_where_the_images_cannot_tell(demo):
    finding = diagnose_scaled(demo, 1 / 32, images=demo.images[:1])["anchor_scale"]
    assert finding.verdict == "undecided"
    assert "anchors_in_pixels" in finding.values


def test_colored_light_is_not_blamed_on_the_anchors(demo, tmp_path):
    images = find_images(demo.config.calibration.images)[:50]
    assert not get_fixes(demo.diagnose(images=transform_images(images, LIGHTS["blue light"], tmp_path)))


def test_overruled_scale_is_kept_for_the_later_tests(demo):
    findings = diagnose_scaled(demo, 2, labeled=True, overrule=["anchor_scale"])
    assert findings["anchor_scale"].overruled
    assert findings["class_ids"].verdict == "undecided"  # Boxes of twice the size overlap no label enough.
