"""CONDOR's fourth experiment: the outcome of a hospital stay, from its records, by a GRU-D.

stairwise's defaults for series are the paper's network and training, so this is one study.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from protocol import METHODS, arguments

import stairwise

METRICS = ["bce", "mae", "emd", "accuracy", "auroc:died"]

if __name__ == "__main__":
    parser = arguments(__doc__, data="labels.csv and events.csv.gz")
    parser.add_argument("--out", type=Path, default="runs/condor-icu", help="the study's folder")
    options = parser.parse_args()
    stays = pd.read_csv(options.data / "labels.csv")
    # A fifth is tested, and a tenth of the rest decides when to stop.
    place = np.random.default_rng(0).permutation(len(stays)) / len(stays)
    stays["split"] = np.select([place < 0.2, place < 0.28], ["test", "val"], "train")
    study = stairwise.compare(
        stays,
        events=options.data / "events.csv.gz",
        id="stay",
        features=["age", "gender", "icu_type"],
        target="outcome",
        levels=["home within 14 days", "long stay", "died"],
        split="split",
        methods=METHODS,
        repeats=options.seeds,
        epochs=options.epochs,
        out=options.out,
    )
    rows = study.results.query("scope == 'single' and decoder == 'median' and target == 'outcome'")
    table = rows.pivot(index="method", columns="metric", values=["value", "sd"])
    print(table.swaplevel(axis=1)[METRICS].round(4).to_string())
