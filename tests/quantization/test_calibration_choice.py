import pytest

from converter.quantization.calibration_choice import HoldoutScores, choose_calibration

NORMAL = HoldoutScores(drift=5, box_error=0.2)


@pytest.mark.parametrize(
    ("tuned", "mixed", "use_tuned", "codes"),
    [
        (HoldoutScores(4, 0.3), None, True, ["holdout-drift"]),
        (NORMAL, None, True, ["holdout-drift"]),
        (HoldoutScores(6, 0.1), None, True, ["holdout-drift", "tuned-chosen-by-box-error"]),
        (HoldoutScores(6, 0.3), None, False, ["normal-chosen"]),
        (HoldoutScores(9, 0.3), HoldoutScores(2, 0.3), True, ["holdout-drift", "float16-layers-added"]),
        (HoldoutScores(9, 0.1), HoldoutScores(6, 0.3), False, ["normal-chosen"]),
    ],
)
def test_normal_is_chosen_only_if_both_errors_are_lower(tuned, mixed, use_tuned, codes):
    choice = choose_calibration(12, NORMAL, tuned, mixed)
    assert (choice.use_tuned, [diagnostic.code for diagnostic in choice.diagnostics]) == (use_tuned, codes)
    assert choice.diagnostics[0].values == {"image_count": 12, "tuned_drift": tuned.drift, "normal_drift": 5}
