"""The default table study beside mord and gradient boosting, on exactly the same folds.

    python benchmarks/tables.py DATA OUT [--sets eucalyptus era] [--folds 3]

Each set is one study with `--test all --metric mae`. The peers read its splits.csv. As the
study does, a peer trains one model per inner fold, chooses among its settings by the
validation rows, and averages the folds' models on the outer test rows.

The peer AutoGluon is run only if --peers names it. It is large, and narrows the versions of pandas
and scikit-learn, so install "autogluon.tabular[lightgbm,catboost,xgboost]" in an environment of
its own. It has the same outer folds, but draws its own inner ones.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import mord
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler

import stairwise

SETS = {
    "eucalyptus": ("eucalyptus/eucalyptus.csv", ["none", "low", "average", "good", "best"]),
    "era": ("era/era.csv", range(1, 10)),
    "esl": ("esl/esl.csv", range(1, 10)),
    "red-wine": ("wine-quality/winequality-red.csv", range(3, 9)),
    "white-wine": ("wine-quality/winequality-white.csv", range(3, 10)),
}
SHOWN = ["condor", "proportional-odds", "boosting", "blend"]
AUTOGLUON_SECONDS = 45  # For each fit, of which an outer fold has two.


def encoded(model, *numeric_steps):
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (categories, make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(*numeric_steps) if numeric_steps else "passthrough",
    )
    return make_pipeline(columns, model)


def logistic(model):
    scalers = StandardScaler(), QuantileTransformer(n_quantiles=100, output_distribution="normal")
    return [
        encoded(model(alpha=alpha), SimpleImputer(strategy="median", add_indicator=True), scaler)
        for alpha in (0.1, 1, 10)
        for scaler in scalers
    ]


def boosted(model):
    shared = {"learning_rate": 0.05, "max_features": 0.5, "early_stopping": False}
    return [
        encoded(model(max_leaf_nodes=leaves, max_iter=rounds, random_state=0, **shared))
        for leaves, rounds in ((4, 200), (12, 100), (31, 60), (31, 200))
    ]


PEERS = {
    "mord LogisticAT": logistic(mord.LogisticAT),
    "boosted regressor": boosted(HistGradientBoostingRegressor),
    "boosted classifier": boosted(HistGradientBoostingClassifier),
}


def cumulative(model, inputs, ranks, train, levels):
    """Fit on `train`, and give every row's P(Y<=k), or for a regressor its score."""
    if isinstance(model[-1], HistGradientBoostingRegressor):
        return model.fit(inputs.iloc[train], ranks[train]).predict(inputs)[:, None]
    # mord needs labels without gaps, and a fold may lack a rare level.
    seen, labels = np.unique(ranks[train], return_inverse=True)
    probabilities = np.zeros((len(ranks), levels))
    probabilities[:, seen] = model.fit(inputs.iloc[train], labels).predict_proba(inputs)
    return probabilities.cumsum(axis=1)


def decode(values, levels):
    """The median, which is the best guess for the absolute error; or the nearest rank."""
    if values.shape[1] == 1:
        return values[:, 0].round().clip(0, levels - 1).astype(int)
    return (values[:, :-1] < 0.5).sum(axis=1)


def outer_predictions(candidates, inputs, ranks, splits, levels):
    predicted = np.full(len(ranks), -1)
    for _, outer in splits.groupby("outer"):
        test = outer.loc[outer["split"] == "test", "row"].unique()
        inner = outer[outer["split"] != "test"]
        vals = [rows.to_numpy() for _, rows in inner.groupby("fold")["row"]]
        trains = [np.setdiff1d(inner["row"], val) for val in vals]
        lowest = np.inf
        for model in candidates:
            values = [cumulative(model, inputs, ranks, train, levels) for train in trains]
            error = sum(
                np.abs(decode(own[val], levels) - ranks[val]).sum()
                for own, val in zip(values, vals, strict=True)
            )
            if error < lowest:
                lowest, predicted[test] = error, decode(np.mean(values, axis=0)[test], levels)
    return predicted


def autogluon_predictions(inputs, ranks, splits, levels):
    """Fit it as a regressor and as a classifier, and keep the better one out of fold."""
    from autogluon.tabular import TabularPredictor

    def grades(values):
        if values.ndim == 1:
            return decode(values.to_numpy()[:, None], levels)
        probabilities = values.reindex(columns=range(levels), fill_value=0).to_numpy()
        return decode(probabilities.cumsum(axis=1), levels)

    predicted = np.full(len(ranks), -1)
    for _, outer in splits.groupby("outer"):
        test = outer.loc[outer["split"] == "test", "row"].unique()
        train = inputs.assign(rank=ranks).iloc[np.setdiff1d(outer["row"], test)]
        lowest = np.inf
        for problem, metric in (("regression", "mean_absolute_error"), ("multiclass", "log_loss")):
            with tempfile.TemporaryDirectory() as scratch:
                model = TabularPredictor("rank", problem, metric, path=scratch, verbosity=0).fit(
                    train,
                    time_limit=AUTOGLUON_SECONDS,
                    num_bag_folds=outer["fold"].nunique(),
                    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
                )
                if problem == "regression":
                    held_out, tested = model.predict_oof(), model.predict(inputs.iloc[test])
                else:
                    held_out = model.predict_proba_oof()
                    tested = model.predict_proba(inputs.iloc[test])
            # The classifier leaves out the rows of rare levels. They count as given the median.
            given = pd.Series(grades(held_out), held_out.index)
            given = given.reindex(train.index, fill_value=int(train["rank"].median()))
            if (error := (given - train["rank"]).abs().sum()) < lowest:
                lowest, predicted[test] = error, grades(tested)
    return predicted


def measure(name, data, out, peers, **options):
    file, levels = SETS[name]
    frame = pd.read_csv(data / file, sep=";" if "wine" in name else ",")
    if "wine" in name:
        # Repeated rows on both sides of a split reward memory, not grading.
        frame = frame.drop_duplicates(ignore_index=True)
    target, levels = frame.columns[-1], list(levels)
    study = stairwise.compare(
        frame,
        features="rest",
        target=target,
        levels=levels,
        test="all",
        metric="mae",
        out=out,
        **options,
    )
    rows = study.results.query("recommended and scope == 'ensemble' and target == @target")
    ours = rows.set_index("metric")
    yield {
        "model": "stairwise",
        **ours.loc[["mae", "kappa-quadratic"], "value"],
        "mae interval": "{low:.3f} to {high:.3f}".format(**ours.loc["mae"]),
    }
    alone = study.results.query(
        "method in @SHOWN and decoder == 'median' and scope == 'ensemble' and target == @target"
    )
    for method, own in alone.groupby("method"):
        yield {"model": method, **own.set_index("metric").loc[["mae", "kappa-quadratic"], "value"]}
    inputs, ranks = frame.drop(columns=target), frame[target].map(levels.index).to_numpy()
    splits = pd.read_csv(out / "splits.csv")
    for peer in peers:
        if peer == "AutoGluon":
            predicted = autogluon_predictions(inputs, ranks, splits, len(levels))
        else:
            predicted = outer_predictions(PEERS[peer], inputs, ranks, splits, len(levels))
        kappa = stairwise.kappa(ranks, predicted, levels=range(len(levels)), weights="quadratic")
        yield {"model": peer, "mae": np.abs(predicted - ranks).mean(), "kappa-quadratic": kappa}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("out", type=Path, help="a folder for the studies")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--peers", nargs="+", choices=[*PEERS, "AutoGluon"], default=list(PEERS))
    parser.add_argument("--folds", type=int, default=5, help="the outer and the inner folds")
    parser.add_argument("--methods", help="the study's methods, if not the default ones")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="mord")
    for name in options.sets:
        table = pd.DataFrame(
            measure(
                name,
                options.data,
                options.out / name,
                options.peers,
                folds=options.folds,
                methods=options.methods,
            )
        )
        print(f"{name}\n{table.round(3).to_string(index=False, na_rep='')}\n", flush=True)
