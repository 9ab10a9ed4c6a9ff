"""`predict` keeps the input's columns as they are, and never gives two columns one name."""

import datetime as dt
import re
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import stairwise
from stairwise import StairwiseError

# It grades `grade` as None, + or ++ from the columns `age` and `ward`.
MODEL = Path(__file__).parents[1] / "fixtures" / "format-1" / "study" / "model"
NEW_COLUMNS = [
    "grade_predicted",
    "grade_p_None",
    "grade_p_+",
    "grade_p_++",
    "grade_low",
    "grade_high",
]


@pytest.fixture
def cases():
    return pd.DataFrame(
        {
            "record": ["007", "008", "010"],
            "age": [61.5, 70.0, 48.25],
            "ward": ["west", "east", "west"],
            "visit": [1, 2, 2**53 + 1],
            "children": pd.array([2, None, 0], dtype="Int16"),
            "dose": [0.1 + 0.2, float("nan"), 1e-12],
            "smoker": [True, False, True],
            "born": [dt.date(1962, 1, 2), dt.date(1954, 3, 4), None],
            "admitted": pd.to_datetime(["2024-01-02 08:30", None, "2024-03-04 23:59"]),
            "sampled": pd.date_range("2024-01-02", periods=3, tz="UTC"),
        }
    )


@pytest.mark.parametrize("column", [*NEW_COLUMNS, "stairwise_error"])
def test_a_column_that_predict_would_add_is_refused_by_name(cases, column):
    with pytest.raises(StairwiseError, match=re.escape(column)):
        stairwise.predict(MODEL, cases.assign(**{column: "mine"}))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_the_command_names_a_clash_and_writes_nothing(cases, suffix, tmp_path, cli):
    cases.assign(grade_high="mine").to_csv(tmp_path / "cases.csv", index=False)
    out = tmp_path / f"graded{suffix}"
    status, _, errors = cli("predict", MODEL, tmp_path / "cases.csv", out=out)
    assert status != 0
    assert "grade_high" in errors
    assert "Traceback" not in errors
    assert not out.exists()


def test_a_column_that_only_resembles_a_new_one_is_kept(cases):
    cases = cases.assign(grade_p_value=0.05, grade_highest="++")
    graded = stairwise.predict(MODEL, cases)
    added = [*NEW_COLUMNS, "grade_expected", "stairwise_unfamiliar"]
    assert list(graded.columns) == [*cases.columns, *added]
    pd.testing.assert_frame_equal(graded[cases.columns], cases)


def test_parquet_in_and_parquet_out_keeps_types_and_values(cases, tmp_path, cli):
    source, out = tmp_path / "cases.parquet", tmp_path / "graded.parquet"
    cases.to_parquet(source, index=False)
    assert cli("predict", MODEL, source, out=out)[0] == 0
    typed = list(cases.columns.drop(["record", "ward"]))
    before, after = pq.read_table(source), pq.read_table(out)
    assert after.select(typed).schema.types == before.select(typed).schema.types
    assert after.select(before.column_names).to_pydict() == before.to_pydict()


def test_types_are_kept_beside_a_row_that_cannot_be_graded(cases, tmp_path):
    cases.assign(age=["61.5", "old", "48"]).to_parquet(tmp_path / "cases.parquet", index=False)
    graded = stairwise.predict(MODEL, tmp_path / "cases.parquet")
    assert graded["stairwise_error"].notna().tolist() == [False, True, False]
    assert graded["visit"].tolist() == cases["visit"].tolist()
    assert graded.loc[0, "admitted"] == cases.loc[0, "admitted"]


def test_the_cells_of_a_csv_file_stay_as_they_were_typed(cases, tmp_path):
    cases[["record", "age", "ward"]].to_csv(tmp_path / "cases.csv", index=False)
    stairwise.predict(MODEL, tmp_path / "cases.csv", out=tmp_path / "graded.parquet")
    assert pd.read_parquet(tmp_path / "graded.parquet")["record"].tolist() == ["007", "008", "010"]
