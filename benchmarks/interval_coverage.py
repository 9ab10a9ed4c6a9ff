"""How often the 95% interval of kappa holds the truth, when patients have several images.

In this synthetic population, a patient's images share most of their severity and most of the
model's error. The true kappas come from two million patients. Intervals that resample images
are shown beside those that resample patients.
"""

from __future__ import annotations

import argparse

import numpy as np

from stairwise._ordinal.metrics import KAPPAS, disagreement, kappa_of_counts
from stairwise._ordinal.metrics.grades import grade_metrics
from stairwise._ordinal.metrics.resampling import Resamples, percentile_interval
from stairwise._ordinal.metrics.weights import confusion

CUTS = (-0.4, 0.3, 0.9, 1.6)
LEVELS = len(CUTS) + 1


def population(patients: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each image's patient, true level and predicted level; 3.5 images a patient on average."""
    patient = np.arange(patients).repeat(rng.geometric(1 / 3.5, patients))
    severity = rng.normal(0, 0.95, patients)[patient] + rng.normal(0, 0.3, len(patient))
    error = rng.normal(0, 0.55, patients)[patient] + rng.normal(0, 0.25, len(patient))
    return patient, np.digitize(severity, CUTS), np.digitize(severity + error, CUTS)


def coverage(
    *,
    patients: int,
    studies: int,
    resamples: int,
    by_patient: bool = True,
    reference: int = 2_000_000,
) -> dict[str, float]:
    """The share of simulated test sets whose interval holds the population's kappa."""
    rng = np.random.default_rng(0)
    counts = confusion(*population(reference, rng)[1:], LEVELS)
    true = np.array([kappa_of_counts(counts, disagreement(LEVELS, w)) for w in KAPPAS.values()])
    held = []
    for study in range(studies):
        patient, truth, given = population(patients, rng)
        groups = patient if by_patient else np.arange(len(patient))
        draws = grade_metrics(truth, given[None], LEVELS, Resamples.draw(groups, resamples, study))
        low, high = percentile_interval(np.concatenate([draws[name] for name in KAPPAS]))
        held.append((low <= true) & (true <= high))
    return dict(zip(KAPPAS, np.mean(held, axis=0).tolist(), strict=True))


def main(studies: int = 1000) -> None:
    error = np.sqrt(0.95 * 0.05 / studies)
    print(f"{studies:,} simulated test sets a line (standard error {error:.1%}), 2,000 resamples")
    print(f"{'patients':>8}  {'resampled':<9}", *(f"{name:>16}" for name in KAPPAS))
    for patients, unit in ((30, "patients"), (100, "patients"), (500, "patients"), (100, "images")):
        shares = coverage(
            patients=patients, studies=studies, resamples=2000, by_patient=unit == "patients"
        )
        print(f"{patients:>8}  {unit:<9}", *(f"{share:>16.1%}" for share in shares.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="simulated test sets a line")
    main(parser.parse_args().studies)
