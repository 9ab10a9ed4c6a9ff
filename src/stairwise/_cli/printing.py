"""What the commands print when they have finished."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stairwise._cli.terminal import figure, say, show

if TYPE_CHECKING:
    import pandas as pd

    from stairwise._api.check import Checked
    from stairwise._study.saved import Study


def print_ranking(study: Study) -> None:
    from stairwise._ordinal.metrics import KAPPAS
    from stairwise._report.findings import Findings
    from stairwise._report.headline import opening
    from stairwise._report.weaknesses import weaknesses

    findings = Findings(study._saved)
    metric = findings.metric
    metrics = list(dict.fromkeys([*KAPPAS, "mae", metric]))
    first = 0 if len(findings.backbones) > 1 else 1
    rows = [
        [
            "*" if row == findings.recommended else "",
            *row[first:],
            figure(findings.validation[row]),
            *(figure(findings.score(row, name).value) for name in metrics),
        ]
        for row in findings.leading
    ]
    names = ["", *("backbone", "method", "decoder")[first:]]
    say(f"Test scores of the averaged folds; the recommended, then by validation {metric} (val):\n")
    titles = [name.removeprefix("kappa-") for name in metrics]
    show([*names, "val", *titles], rows, words=len(names))
    say("\n" + "\n".join([*opening(findings), *weaknesses(findings)]))
    say(f"\nReport: {study.folder / 'report.html'}\nModel:  {study.folder / 'model'}")


def print_evaluation(evaluation: Study) -> None:
    from stairwise._report.findings import Findings
    from stairwise._report.headline import opening
    from stairwise._report.shift_text import shift_warnings
    from stairwise._report.weaknesses import weaknesses

    findings, folder = Findings(evaluation._saved), evaluation.folder
    say("\n".join([*opening(findings), *shift_warnings(findings), *weaknesses(findings)]))
    say(f"\nReport: {folder / 'report.html'}\nGrades: {folder / 'grades.csv'}")


def print_checked(checked: Checked) -> None:
    folded = not checked.levels["val"].any()
    levels = checked.levels.drop(columns=["val"] if folded else [])
    show(list(levels.columns), levels.to_numpy().tolist(), words=2)
    parts = checked.splits.astype({"fold": "string"}).fillna({"fold": ""})
    keys = ["split", "fold"]
    if parts["outer"].nunique() > 1:
        parts, keys = parts[parts["split"] == "test"], ["split", "outer"]
    sizes = parts.groupby(keys)["group"].agg(["size", "nunique"]).reset_index()
    say("")
    show([*keys, "rows", "groups"], sizes.to_numpy().tolist(), words=2)
    if "outer" in keys:
        say("Each outer fold is tested once, by a study of the others.")
    elif folded:
        say("Each fold validates once, while the others train.")
    count = len(checked.warnings)
    say(
        f"\nThe data can be studied{f', with {count} warning' if count else ''}{'s' * (count > 1)}."
    )


def print_methods(table: pd.DataFrame) -> None:
    suits = [decoders.split(", ") for decoders in table["decoders"]]
    common = [name for name in suits[0] if all(name in each for each in suits)]
    own = [", ".join(name for name in each if name not in common) for each in suits]
    rows = table.assign(decoders=own)[["method", "decoders", "settings", "summary"]]
    show(["method", "own decoders", "settings", "what it is"], rows.to_numpy().tolist(), words=4)
    say(f"\nThese decoders suit every method: {', '.join(common)}; with --costs, also cost.")
    say("Settings follow a method's name: --methods gaussian:variance=2,condor")
