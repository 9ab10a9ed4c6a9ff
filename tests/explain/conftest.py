from pathlib import Path

import pandas as pd
import pytest

import stairwise

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def kinds():
    """For each kind of input: a saved model, a few cases, and the options that they need."""
    cases = pd.read_csv(FIXTURES / "labels.csv", keep_default_na=False)[:4]
    notes = pd.DataFrame({"note": ["Upper left lung hazy", f"=1+1 {MARKUP}", "", "lung " * 900]})
    return {
        "image": (FIXTURES / "image-model", cases, {"root": FIXTURES}),
        "tuned": (FIXTURES / "tuned-model", cases, {"root": FIXTURES}),
        "table": (FIXTURES / "study/model", cases.assign(ward=["west", MARKUP, "", "=1+1"]), {}),
        "series": (FIXTURES / "series-model", cases, {"events": FIXTURES / "events.csv"}),
        "text": (FIXTURES / "text-model", notes, {}),
    }


@pytest.fixture(scope="session")
def explained(kinds, tmp_path_factory):
    """Return the folder that `explain` wrote for a kind."""
    root = tmp_path_factory.mktemp("explained")

    def folder(kind):
        if kind == "text":
            pytest.importorskip("transformers")
        model, cases, options = kinds[kind]
        if not (root / kind).exists():
            stairwise.explain(model, cases, out=root / kind, device="cpu", **options)
        return root / kind

    return folder
