"""A study of ICU stays beside plain gradient boosting for death, on the same three splits.

    python benchmarks/icu.py DATA OUT [--methods boosting,proportional-odds,blend]

Each seed is one study with default settings. The peer reads its splits.csv. As the study does,
it trains one model per fold, stops by that fold's validation rows, and averages the models.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score

import stairwise

STATIC = ["age", "gender", "icu_type"]


def summaries(stays, events):
    values = events.groupby(["stay", "variable"])["value"]
    wide = values.agg(["first", "last", "min", "max", "mean", "count"]).unstack()
    static = pd.get_dummies(stays[STATIC], dtype=float)
    return np.hstack([wide.reindex(stays["stay"]), static])


def boosted_auroc(inputs, died, splits):
    test = splits.loc[splits["split"] == "test", "row"]
    inner = splits[splits["split"] != "test"]
    chances = []
    for _, val in inner.groupby("fold")["row"]:
        train = np.setdiff1d(inner["row"], val)
        model = HistGradientBoostingClassifier(
            learning_rate=0.03,
            max_iter=400,
            max_leaf_nodes=8,
            max_features=0.3,
            early_stopping=False,
            random_state=0,
        ).fit(inputs[train], died[train])
        losses = [log_loss(died[val], p) for p in model.staged_predict_proba(inputs[val])]
        chances.append(list(model.staged_predict_proba(inputs[test]))[np.argmin(losses)][:, 1])
    return roc_auc_score(died[test], np.mean(chances, axis=0))


def measure(folder, out, seed, methods):
    study = stairwise.compare(
        folder / "labels.csv",
        events=folder / "events.csv.gz",
        id="stay",
        features=STATIC,
        target="outcome",
        levels=["home within 14 days", "long stay", "died"],
        methods=methods,
        seed=seed,
        out=out,
    )
    aurocs = study.results.query("scope == 'ensemble' and metric == 'auroc:died'")
    ours, by_method = aurocs.query("recommended").iloc[0], aurocs.groupby("method")["value"].first()
    stays = pd.read_csv(folder / "labels.csv")
    inputs = summaries(stays, pd.read_csv(folder / "events.csv.gz"))
    died = (stays["outcome"] == "died").to_numpy()
    boosting = boosted_auroc(inputs, died, pd.read_csv(out / "splits.csv"))
    return {"seed": seed, **ours[["method", "value", "low", "high"]], **by_method, "peer": boosting}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="a folder for the studies")
    parser.add_argument("--methods", help="the study's methods, if not the default ones")
    options = parser.parse_args()
    folder = options.data / "icu-physionet2012"
    table = pd.DataFrame(
        measure(folder, options.out / f"icu{seed}", seed, options.methods) for seed in range(3)
    )
    print(table.round(3).to_string(index=False))
    print("Mean:", table.drop(columns=["seed", "method", "low", "high"]).mean().round(3).to_dict())
