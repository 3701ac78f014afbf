"""Fitting one convolution to its float output by least squares, and rounding its weights with GPTQ."""

import numpy as np
import torch
from torch import Tensor

from converter.quantization.scheme import QuantizationScheme
from converter.quantization.tuner.threads import map_on_threads

_BLOCK = 128
_GRAM_BLOCK = 256


def fit_weights(
    weight: Tensor,
    patches: Tensor,
    targets: Tensor,
    importance: Tensor,
    scheme: QuantizationScheme | None,
    noise: float = 0,
) -> tuple[Tensor, Tensor]:
    """Weights that 8 bits hold exactly, and a bias, that best give `targets` from `patches`.

    `weight` is groups x outputs x taps, `patches` groups x rows x taps (overwritten), `targets`
    groups x rows x outputs, and `importance` one number for each row. `noise` is the variance that
    rounding will add to each input. With no `scheme` the weights stay in float.
    """
    share = importance / importance.sum()
    mean_patch, mean_target = share @ patches, share @ targets
    root = share.sqrt()[:, None]
    patches = patches.sub_(mean_patch[:, None]).mul_(root)
    residual = (targets - mean_target[:, None]) * root - patches @ weight.mT
    covariance = _compute_gram_matrix(patches)

    # The fewer rows there are for each unknown, the more the fit holds on to the float weights.
    energy = covariance.diagonal(dim1=1, dim2=2)
    damping = 1e-4 + 0.05 * weight.shape[2] * float(share.square().sum())
    energy += noise
    energy += damping * (energy + energy.mean(1, keepdim=True)) / 2 + 1e-12
    order = energy.argsort(dim=1, stable=True)  # The strongest taps are rounded first.
    group = torch.arange(len(order))[:, None]
    factor = torch.linalg.cholesky(covariance[group, order].mT[group, order])
    del covariance
    fitted = weight.mT[group, order] + torch.cholesky_solve(
        (patches.mT @ residual - noise * weight.mT)[group, order], factor
    )

    rounded = torch.empty_like(fitted)
    rounded[group, order] = _round_with_feedback(fitted, factor, scheme) if scheme else fitted
    return rounded.mT, mean_target - (mean_patch[:, None] @ rounded)[:, 0]


def _compute_gram_matrix(patches: Tensor) -> Tensor:
    """Return `patches.mT @ patches`, computing only the blocks of the upper triangle."""
    taps = patches.shape[2]
    gram = patches.new_empty(len(patches), taps, taps)
    starts = range(0, taps, _GRAM_BLOCK)

    def compute_block(start: int) -> Tensor:
        return patches[..., start : start + _GRAM_BLOCK].mT @ patches[..., start:]

    for start, block in zip(starts, map_on_threads(compute_block, starts), strict=True):
        gram[:, start : start + _GRAM_BLOCK, start:] = block
        gram[:, start:, start : start + _GRAM_BLOCK] = block.mT
    return gram


def _round_with_feedback(weights: Tensor, factor: Tensor, scheme: QuantizationScheme) -> Tensor:
    """Round tap by tap, last first, compensating for the earlier errors (Babai's method, or GPTQ).

    The toolkit derives the scale from the extremes, so those are pinned to the first and last code.
    """
    groups, taps, outputs = weights.shape
    by_channel = weights.mT.reshape(groups * outputs, taps).numpy()
    params = scheme.compute_weight_params(by_channel)
    scale, zero = (
        np.broadcast_to(part, (groups * outputs, 1)).reshape(groups, 1, outputs)
        for part in (params.scale, params.steps_below_zero)
    )
    exact = weights.numpy() / scale + zero
    low, high = _compute_code_limits(exact, scheme)

    feedback = (factor / factor.diagonal(dim1=1, dim2=2)[:, None]).mT
    errors = np.zeros_like(exact)
    for end in range(taps, 0, -_BLOCK):
        start = max(0, end - _BLOCK)
        compensated = (
            exact[:, start:end] + (feedback[:, start:end, end:] @ torch.from_numpy(errors[:, end:])).numpy()
        )
        near = np.ascontiguousarray(feedback[:, start:end, start:end].numpy())
        for tap in range(end - 1, start - 1, -1):
            i = tap - start
            value = compensated[:, i] + np.einsum("gk,gko->go", near[:, i, i + 1 :], errors[:, tap + 1 : end])
            errors[:, tap] = exact[:, tap] - np.minimum(np.maximum(np.rint(value), low[:, tap]), high[:, tap])
    return torch.from_numpy((np.rint(exact - errors) - zero) * scale)


def _compute_code_limits(exact: np.ndarray, scheme: QuantizationScheme) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and highest allowed code of each weight. A range end at zero is not pinned."""
    axis, steps = 1 if scheme.per_channel else None, scheme.steps
    first = (exact == exact.min(axis, keepdims=True)) & (exact <= 0.5001)
    last = (exact == exact.max(axis, keepdims=True)) & (exact >= steps - 0.5001)
    return np.where(last, steps, 0).astype(np.float32), np.where(first, 0, steps).astype(np.float32)
