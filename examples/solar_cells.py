"""Study real images: 2,624 solar cells, each rated on four levels of defect.

The images and ratings come with the package elpv-dataset (Buerhop-Lutz, Deitsch and others, 2018;
CC BY-NC-SA 4.0). It does not say which of the 44 modules a cell is from. Cells of one module are
therefore on both sides of the split, and scores on new modules may be lower.
"""

import argparse
import logging
from importlib.resources import files

import pandas as pd

import stairwise

LEVELS = ["sound", "probably sound", "probably defective", "defective"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/solar")
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("stairwise").setLevel("INFO")

    folder = files("elpv_dataset") / "data"
    cells = pd.read_csv(folder / "labels.csv", sep=r"\s+", names=["image", "rating", "wafer"])
    cells["defect"] = [LEVELS[round(3 * rating)] for rating in cells["rating"]]
    study = stairwise.compare(
        cells,
        image="image",
        root=folder,
        target="defect",
        levels=LEVELS,
        backbone="resnet18",
        size=options.size,
        out=options.out,
    )
    best = study.results.query("recommended and target == 'defect'")
    print(best[["method", "decoder", "metric", "value", "low", "high"]].head(6).round(3))
    print(f"Now open {study.folder / 'report.html'}")


if __name__ == "__main__":
    main()
