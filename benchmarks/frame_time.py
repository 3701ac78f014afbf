"""Fit converter/targets/latency.py to Rockchip's published times, and print the fit with its errors.

    python -m benchmarks.frame_time

Each error is that on one model, of a fit to all the others. The five kinds of work were chosen on these same
models, so expect somewhat larger errors on others.
"""

import numpy as np
from scipy.optimize import nnls

from benchmarks.zoo import CHIPS, ZOO
from converter.graph.cost import compute_total_workload
from converter.targets.latency import LatencyFit, Workload


def fit_weights(shares: np.ndarray) -> np.ndarray:
    """The weights that bring each row nearest to 1. A row is one model's work divided by its time."""
    scale = shares.max(axis=0)
    return nnls(shares / scale, np.ones(len(shares)))[0] / scale


def fit_chips() -> dict[str, tuple[LatencyFit, np.ndarray]]:
    """Each chip's fit, and its leave-one-out error on each model."""
    work = np.array([compute_total_workload(model.build_graph()) for model in ZOO.values()])
    fits = {}
    for chip, fps in zip(CHIPS, np.transpose([model.fps for model in ZOO.values()]), strict=True):
        shares = work * fps[:, None] / 1e9
        errors = np.array(
            [row @ fit_weights(np.delete(shares, index, 0)) - 1 for index, row in enumerate(shares)]
        )
        nanoseconds = Workload(*(float(f"{weight:.4g}") for weight in fit_weights(shares)))
        fits[chip] = LatencyFit(nanoseconds, round(float(np.abs(errors).max()), 3)), errors
    return fits


def main() -> None:
    fits = fit_chips()
    print("| Leave-one-out error | " + " | ".join(fits) + " |\n" + "|---" * (len(fits) + 1) + "|")
    errors = np.transpose([errors for _, errors in fits.values()])
    for name, row in zip(ZOO, errors, strict=True):
        print(f"| {name} | " + " | ".join(f"{error:+.0%}" for error in row) + " |")
    for name, row in (("Mean", np.abs(errors).mean(axis=0)), ("Worst", np.abs(errors).max(axis=0))):
        print(f"| **{name}** | " + " | ".join(f"{error:.0%}" for error in row) + " |")
    print("\nLATENCY_FITS = {")
    for chip, (chip_fit, _) in fits.items():
        print(f'    "{chip}": LatencyFit(Workload{tuple(chip_fit.nanoseconds)}, {chip_fit.max_error}),')
    print("}")


if __name__ == "__main__":
    main()
