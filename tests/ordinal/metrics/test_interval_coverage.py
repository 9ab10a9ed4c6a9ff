import runpy
from pathlib import Path

SIMULATION = Path(__file__).parents[3] / "benchmarks" / "interval_coverage.py"


def test_intervals_hold_the_true_kappa_only_if_patients_are_resampled():
    coverage = runpy.run_path(str(SIMULATION))["coverage"]
    size = {"patients": 400, "resamples": 300, "reference": 300_000}
    for share in coverage(studies=600, **size).values():
        assert 0.93 <= share <= 0.97
    assert max(coverage(studies=60, by_patient=False, **size).values()) < 0.85


def test_the_logit_interval_of_auroc_holds_the_truth_for_a_rare_level():
    risk_coverage = runpy.run_path(str(SIMULATION))["risk_coverage"]
    shares = risk_coverage(
        patients=100, prevalence=0.05, studies=150, resamples=200, reference=50_000
    )
    assert shares["auroc, percentile"] < 0.9 < shares["auroc, logit"]
