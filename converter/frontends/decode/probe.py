"""Measure how every value after the heads depends on the logits of two cells of each head.

The graph runs a few times, with random logits in those cells and zeros elsewhere. A value computes a formula
if a least-squares fit over the runs leaves no residual. That finds it in any layout and any unit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from converter.frontends.decode.postprocessing import PostprocessingEvaluator

_LEVELS = np.linspace(-2.5, 1.5, 7)
"""Each logit takes each of these in one run. Over this range no two formulas are near to proportional."""
_RESIDUAL = 1e-3
"""Relative to a value's spread. With 4 degrees of freedom, one unrelated value in 10^12 fits this well."""
_SCORE_TOLERANCE = 2e-3
"""The absolute difference within which an output equals an expected score or logit."""


@dataclass(frozen=True)
class AffineFit:
    """A value in the graph that equals `offset + factors . terms`."""

    tensor: int
    """The index of its tensor in topological order."""
    is_output: bool
    """Whether that tensor is an output of the evaluated subgraph."""
    offset: float
    factors: tuple[float, ...]
    """Exactly 0 for a term that has no effect."""


class DecodeProbe:
    def __init__(self, evaluator: PostprocessingEvaluator) -> None:
        self._evaluator = evaluator
        random = np.random.default_rng(0)
        self.cells_xy = [_select_probe_cells(shape) for shape in evaluator.shapes]
        """For each last convolution, the column and row of its two cells."""
        self.logits = [_generate_logits(random, shape[1]) for shape in evaluator.shapes]
        """For each last convolution, 1 x channels x runs x its two cells."""
        for logits, cells in zip(self.logits, self.cells_xy, strict=True):
            if np.array_equal(*cells):
                logits[..., 1] = logits[..., 0]

        first, second = (evaluator.compute_tensors(self._build_inputs(run)) for run in (0, 1))
        changed_indices = {name: np.nonzero(np.atleast_1d(first[name] != second[name])) for name in first}

        def gather_values(tensors: dict[str, np.ndarray]) -> np.ndarray:
            return np.concatenate([np.atleast_1d(tensors[name])[at] for name, at in changed_indices.items()])

        columns = [gather_values(first), gather_values(second)]
        del first, second
        columns += [
            gather_values(evaluator.compute_tensors(self._build_inputs(run)))
            for run in range(2, len(_LEVELS))
        ]
        values = np.nan_to_num(np.array(columns, np.float64), posinf=0, neginf=0)
        counts = [len(at[0]) for at in changed_indices.values()]
        self._tensor = np.arange(len(changed_indices)).repeat(counts)
        self._is_output = np.repeat([name in evaluator.output_names for name in changed_indices], counts)
        self._output_index = KDTree(values[:, self._is_output].T)
        self._means = values.mean(axis=0)
        self._centered = values - self._means
        self._spreads = np.linalg.norm(self._centered, axis=0)

    def find_affine_fits(self, *terms: np.ndarray) -> list[AffineFit]:
        """Return the values, in topological order, that are affine in `terms` (one number per run)."""
        design = np.column_stack(terms).astype(np.float64)
        centered = design - design.mean(axis=0)
        factors = np.linalg.pinv(centered) @ self._centered
        residuals = np.linalg.norm(self._centered - centered @ factors, axis=0)
        fits = []
        for index in np.flatnonzero(residuals < _RESIDUAL * self._spreads):
            value_factors = factors[:, index]
            value_factors[
                np.abs(value_factors) * np.linalg.norm(centered, axis=0) < _RESIDUAL * self._spreads[index]
            ] = 0
            offset = self._means[index] - design.mean(axis=0) @ value_factors
            tensor, is_output = int(self._tensor[index]), bool(self._is_output[index])
            fits.append(AffineFit(tensor, is_output, offset, tuple(value_factors)))
        return fits

    def has_output(self, term: np.ndarray) -> bool:
        """Return whether an output equals `term` up to a positive factor and an offset."""
        return any(fit.is_output and fit.factors[0] > 0 for fit in self.find_affine_fits(term))

    def find_in_outputs(self, terms: np.ndarray) -> np.ndarray:
        """Return, for each row of `terms` (N x runs), whether an output value equals it in every run."""
        distances, _ = self._output_index.query(terms, p=np.inf, distance_upper_bound=_SCORE_TOLERANCE)
        return np.isfinite(distances)

    def has_effect_on_outputs(self, offsets: Mapping[int, np.ndarray]) -> bool:
        """Return whether an output changes when `offsets` are added to the convolutions that they index."""
        inputs = self._build_inputs(0)
        before = self._evaluator.compute_tensors(inputs)
        after = self._evaluator.compute_tensors(
            [values + offsets.get(index, 0) for index, values in enumerate(inputs)]
        )
        return any(
            not np.array_equal(before[name], after[name], equal_nan=True)
            for name in self._evaluator.output_names & before.keys()
        )

    def _build_inputs(self, run: int) -> list[np.ndarray]:
        inputs = [np.zeros(shape, np.float32) for shape in self._evaluator.shapes]
        for values, logits, cells in zip(inputs, self.logits, self.cells_xy, strict=True):
            values[:, :, cells[:, 1], cells[:, 0]] = logits[:, :, run]
        return inputs


def _select_probe_cells(shape: Sequence[int]) -> np.ndarray:
    """Return an upper right and a lower left cell, so that a transposed grid is detected."""
    rows, columns = shape[2:]
    return np.array([[columns - 1 - columns // 4, rows // 4], [columns // 4, rows - 1 - rows // 4]])


def _generate_logits(random: np.random.Generator, channels: int) -> np.ndarray:
    levels = random.permuted(np.broadcast_to(_LEVELS[:, None], (1, channels, len(_LEVELS), 2)), axis=2)
    return (levels + random.uniform(-0.25, 0.25, levels.shape)).astype(np.float32)
