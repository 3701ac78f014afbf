"""How far each quantized head is from the float one."""

import numpy as np

from converter.quantization.importance import mask_deciding_logits
from converter.runtime.spec import Detector
from converter.schemas.quantization_error import HeadError


def compute_head_sums(
    reference: list[np.ndarray], quantized: list[np.ndarray], detector: Detector, score_floor: float
) -> np.ndarray:
    """Return one image's partial sums for `compute_head_errors`, as heads x 6."""
    sums = []
    deciding = mask_deciding_logits(reference, detector, score_floor)
    for _, outputs in detector.group_by_head(list(zip(reference, quantized, deciding, strict=True))):
        a, b, used = (
            np.concatenate(side, axis=None, dtype=np.float64) for side in zip(*outputs, strict=True)
        )
        errors = np.abs(a - b)[used > 0]
        sums.append(
            [(a * b).sum(), (a * a).sum(), (b * b).sum(), errors.sum(), errors.size, errors.max(initial=0)]
        )
    return np.array(sums)


def compute_head_errors(sums: list[np.ndarray], detector: Detector) -> list[HeadError]:
    totals, worst = np.sum(sums, axis=0)[:, :5].tolist(), np.max(sums, axis=0)[:, 5].tolist()
    return [
        HeadError(
            stride=head.stride,
            cosine=ab / max((aa * bb) ** 0.5, 1e-30),
            mean_error=error / count if count else None,
            max_error=largest if count else None,
        )
        for head, (ab, aa, bb, error, count), largest in zip(detector.heads, totals, worst, strict=True)
    ]
