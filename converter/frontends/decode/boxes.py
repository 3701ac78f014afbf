"""Compare a head format's box formula with what the graph computes along one axis of one anchor.

The format's decode with anchors and `scale_xy` of 1 gives a center and a size. If the graph matches,
each coordinate is `unit * (cell * stride + scale_xy * center + share * anchor * size)` plus a constant.
The share is 0 for a center and a half for a corner. The two cells give the unit, and the factors the rest.
"""

from dataclasses import dataclass

import numpy as np

from converter.frontends.decode.probe import AffineFit, DecodeProbe

RELATIVE_TOLERANCE = 0.01
"""Half-precision constants and anchors typed with few digits stay within this relative tolerance."""


@dataclass(frozen=True)
class AxisTerms:
    """The head format's decode along one axis, in cell 0. The arrays are 2 cells x runs, in pixels."""

    centers: np.ndarray
    sizes: np.ndarray
    neutral_center: float
    """For logits of 0, where `scale_xy` has no effect."""
    origins: np.ndarray
    """The coordinate of each cell's origin, in pixels."""


@dataclass(frozen=True)
class BoxConstants:
    """The constants of a decode that outputs image coordinates."""

    scale_xy: float
    anchor: float
    shift: float
    """In pixels, from the head format's box to the graph's."""
    growth: float
    """In pixels, from the head format's size to the graph's."""


@dataclass(frozen=True)
class AxisDecode:
    """The parts of the box formula that the graph computes."""

    has_size: bool
    """The graph outputs the formula's size, or multiplies it by an anchor."""
    has_center: bool
    """The graph outputs the formula's center, or adds the grid to it."""
    constants: BoxConstants | None


def read_axis(probe: DecodeProbe, terms: AxisTerms) -> AxisDecode:
    first_fits, second_fits = (
        probe.find_affine_fits(*cell_terms) for cell_terms in zip(terms.centers, terms.sizes, strict=True)
    )
    pairs = [
        (fit, second_fit)
        for fit in first_fits
        for second_fit in second_fits
        if _is_same_formula(fit, second_fit)
    ]
    gridded = [
        (fit, unit)
        for fit, second_fit in pairs
        if fit.factors[0] and (unit := _compute_pixel_unit(fit, second_fit, terms))
    ]
    corners = [fit for fit, _ in gridded if fit.factors[1]]
    sizes = [fit for fit, _ in pairs if not fit.factors[0]] + corners
    size = max(sizes, key=lambda fit: fit.tensor, default=None)
    # YOLOv5's (2 s)^2 may be written as s^2, with the 4 in the anchor.
    scaled = size is not None and not np.isclose(size.factors[1], (1, 0.25), rtol=RELATIVE_TOLERANCE).any()
    has_size = scaled or any(fit.is_output and fit.factors[1] for fit, _ in pairs)
    has_center = bool(gridded) or any(fit.is_output and fit.factors[0] for fit, _ in pairs)
    if size is None or not gridded:
        return AxisDecode(has_size, has_center, None)

    center, unit = gridded[-1]
    scale = center.factors[0] / unit
    shift = center.offset / unit - terms.origins[0] - terms.neutral_center * (1 - scale)
    if size in corners:
        constants = BoxConstants(scale, 2 * abs(size.factors[1]) / unit, shift, 0)
    else:
        constants = BoxConstants(scale, size.factors[1] / unit, shift, size.offset / unit)
    return AxisDecode(has_size, has_center, constants)


def _is_same_formula(fit: AffineFit, second_fit: AffineFit) -> bool:
    return fit.tensor == second_fit.tensor and np.allclose(
        fit.factors, second_fit.factors, rtol=RELATIVE_TOLERANCE, atol=0
    )


def _compute_pixel_unit(fit: AffineFit, second_fit: AffineFit, terms: AxisTerms) -> float:
    """Return the change of the fitted value per pixel, or 0 if it does not depend on the cell."""
    distance = terms.origins[1] - terms.origins[0]
    if not distance:  # The head has one row or column, so a shift of 0 is assumed.
        neutral = terms.neutral_center
        return fit.offset / neutral + fit.factors[0] if neutral else fit.factors[0]
    unit = (second_fit.offset - fit.offset) / distance
    return unit if abs(unit) > RELATIVE_TOLERANCE * abs(fit.factors[0]) else 0
