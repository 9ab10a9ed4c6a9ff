"""Time the patient bootstrap against a scikit-learn loop over the same resamples.

The synthetic test set has the size of the framework paper's: 38,000 images of 10,800 patients,
with seven findings on five levels. Both sides give the three kappas of every finding.
"""

from __future__ import annotations

import argparse
import time

import numpy as np
from sklearn.metrics import cohen_kappa_score

from stairwise._ordinal.metrics import KAPPAS
from stairwise._ordinal.metrics.grades import grade_metrics
from stairwise._ordinal.metrics.resampling import Resamples, percentile_interval

IMAGES, PATIENTS, TARGETS, LEVELS, RESAMPLES = 38_000, 10_800, 7, 5, 2000


def synthetic_grades() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    patient = np.concatenate([np.arange(PATIENTS), rng.integers(PATIENTS, size=IMAGES - PATIENTS)])
    severity = rng.normal(size=(TARGETS, PATIENTS))[:, patient]
    truth, given = (
        np.digitize(severity + rng.normal(0, 0.6, severity.shape), [-0.2, 0.4, 1.0, 1.7])
        for _ in range(2)
    )
    return patient, truth, given


def by_weights(patient, truth, given) -> tuple[Resamples, np.ndarray]:
    """Draw the resamples, and compute every metric of grades with its interval, as a study does."""
    resamples = Resamples.draw(patient, RESAMPLES, seed=0)
    kappas = []
    for true, predicted in zip(truth, given, strict=True):
        draws = grade_metrics(true, predicted[None], LEVELS, resamples)
        percentile_interval(np.concatenate(list(draws.values())))
        kappas.append([draws[name][0, 1:] for name in KAPPAS])
    return resamples, np.array(kappas)


def by_loop(resamples: Resamples, truth, given, count: int) -> np.ndarray:
    """The kappas alone, on the first `count` of the resamples that were already drawn."""
    kappas = []
    for weights in resamples.weights[1 : 1 + count]:
        rows = np.arange(IMAGES).repeat(weights[resamples.group])
        kappas.append(
            [
                [
                    cohen_kappa_score(true, predicted, labels=range(LEVELS), weights=weighting)
                    for weighting in KAPPAS.values()
                ]
                for true, predicted in zip(truth[:, rows], given[:, rows], strict=True)
            ]
        )
    return np.moveaxis(kappas, 0, -1)


def main(looped: int = 100) -> None:
    patient, truth, given = synthetic_grades()
    timings = []
    for _ in range(3):
        start = time.perf_counter()
        resamples, ours = by_weights(patient, truth, given)
        timings.append(time.perf_counter() - start)
    fast = float(np.median(timings))
    start = time.perf_counter()
    theirs = by_loop(resamples, truth, given, looped)
    slow = (time.perf_counter() - start) * RESAMPLES / looped
    gap = np.abs(ours[..., :looped] - theirs).max()
    if not gap < 1e-12:
        raise SystemExit(f"The kappas differ by up to {gap:.1e}.")

    scaled = f" (timed on {looped} resamples and scaled)" if looped < RESAMPLES else ""
    print(f"{RESAMPLES:,} resamples, {IMAGES:,} images, {PATIENTS:,} patients, {TARGETS} targets")
    print(f"stairwise          {fast:7.2f} s (median of 3)")
    print(f"scikit-learn loop  {slow:7.2f} s{scaled}")
    print(f"{slow / fast:.0f} times as fast; the kappas differ by at most {gap:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--looped", type=int, default=100, help="resamples to time the loop on")
    main(min(max(parser.parse_args().looped, 1), RESAMPLES))
