"""The choice between the `tuned` and the `normal` model, as a pure function of holdout measurements.

The messages are stored in recipe.json, so rewording one changes the recipe's digest.
"""

from dataclasses import dataclass

from converter.common.diagnostics import Diagnostic


@dataclass(frozen=True)
class HoldoutScores:
    """One model's emulated errors on the holdout images."""

    drift: float
    box_error: float


@dataclass(frozen=True)
class CalibrationChoice:
    use_tuned: bool
    diagnostics: list[Diagnostic]


NO_HOLDOUT = CalibrationChoice(
    use_tuned=True,
    diagnostics=[
        Diagnostic(
            "no-holdout",
            "The calibration photos show too few objects to set some aside, so all went to tuning, "
            "and tuned was not compared with normal.",
        )
    ],
)


def choose_calibration(
    image_count: int, normal: HoldoutScores, tuned: HoldoutScores, mixed: HoldoutScores | None = None
) -> CalibrationChoice:
    """Choose the tuned model unless `normal` has both the lower drift and the lower box error.

    `mixed` are the scores of the tuned model with float16 layers, if it replaced the 8-bit one.
    """
    tuned_drift, normal_drift, candidate = tuned.drift, normal.drift, mixed or tuned
    comparison = Diagnostic(
        "holdout-drift",
        t"On {image_count} calibration photos set aside, emulated drift was "
        t"{tuned_drift:.1f} with tuned and {normal_drift:.1f} with normal.",
    )
    diagnostics = [comparison]
    if mixed:
        mixed_drift = mixed.drift
        message = t"That is too near the gate's limit. With some layers in float16 it was {mixed_drift:.1f}."
        diagnostics.append(Diagnostic("float16-layers-added", message))
    if normal.drift < candidate.drift:
        if normal.box_error < candidate.box_error:
            fallback = Diagnostic("normal-chosen", f"{comparison} So normal is used.", comparison.values)
            return CalibrationChoice(False, [fallback])
        message = t"On so few photos that may be chance. Box by box tuned was closer, so it is used."
        diagnostics.append(Diagnostic("tuned-chosen-by-box-error", message))
    return CalibrationChoice(True, diagnostics)
