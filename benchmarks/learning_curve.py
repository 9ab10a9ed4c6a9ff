"""What --learning-curve adds to a frozen study's CPU time, and how far off its forecast is.

The forecast is made from half of the training patients, and is set against the score of them all.
The ratio is highest once the embeddings are in the cache, as they are from the second run on.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

from harness import hardware, ratio

import stairwise
from stairwise._analyses import study as analyses
from stairwise._analyses.learning_curve import learning_curve_tables
from stairwise._report.drawing import report_style
from stairwise._report.findings import Findings
from stairwise._report.sections.learning_curve import LEARNING_CURVE
from stairwise._study.saved import Saved

SHARED = {"image": "image", "group": "patient", "split": "split", "device": "cpu"}
STUDIES = {
    "knee-kl": {"target": "kl", "backbone": "resnet18", "size": 128},
    "cxr-ralo": {
        "target": "r1_extent_right,r1_extent_left,r1_opacity_right,r1_opacity_left",
        "backbone": "resnet50",
        "flip": True,
    },
}


def measure(sheet, out, options):
    """Run a study with a curve. Give it, its CPU seconds without the curve, and the curve's."""
    seconds = []

    def timed(finished):
        began = time.process_time()
        tables = learning_curve_tables(finished)
        seconds.append(time.process_time() - began)
        return tables

    with_timer = [timed if each is learning_curve_tables else each for each in analyses.ANALYSES]
    with mock.patch.object(analyses, "ANALYSES", with_timer):
        began = time.process_time()
        study = stairwise.compare(sheet, out=out, learning_curve=True, **options)
        whole = time.process_time() - began
    began = time.process_time()
    with report_style():
        list(LEARNING_CURVE.build(Findings(Saved.open(out))))
    curve = sum(seconds) + time.process_time() - began
    return study, whole - curve, curve


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds knee-kl and cxr-ralo")
    parser.add_argument("--only", choices=STUDIES, help="one of the data sets")
    parser.add_argument("--methods", help="in place of the default methods")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="each draws other shares")
    parser.add_argument("--out", type=Path, help="a new folder, in which the studies are kept")
    arguments = parser.parse_args()
    print(hardware())
    for name in [arguments.only] if arguments.only else STUDIES:
        if not (sheet := arguments.data / name / "labels.csv").is_file():
            print(f"Skipped: {sheet} is absent.")
            continue
        for seed in arguments.seeds:
            options = SHARED | STUDIES[name] | {"methods": arguments.methods, "seed": seed}
            with tempfile.TemporaryDirectory() as scratch:
                out = Path(arguments.out or scratch) / f"{name}-{seed}"
                report(f"{name}, seed {seed}", *measure(sheet, out, options))


def report(name, study, own, curve):
    ratio(f"{name}: the curve", curve, "the study", own, "CPU s", "at most 0.5")
    points = study.table("learning_curve")
    print("  " + ", ".join(f"{each.labels}: {each.value:.3f}" for each in points.itertuples()))
    for line in study.table("forecast").itertuples():
        foretold = f"{line.value:.3f} ({line.low:.3f} to {line.high:.3f})"
        check = "" if line.labels > points["labels"].max() else f"; error {line.error:+.3f}"
        print(f"  From {line.from_labels} labels, for {line.labels}: {foretold}{check}")
    size = study.table("test_size").iloc[0]
    test = study.results.query("recommended and metric == 'kappa-quadratic'").iloc[-1]
    print(f"  Width of the test interval: {test.high - test.low:.3f}; foretold {size.width:.3f}")


if __name__ == "__main__":
    main()
