import json

import numpy as np
import pandas as pd
import pytest
import torch

from stairwise._errors import StairwiseError
from stairwise._inputs.base import Reading
from stairwise._inputs.series.encoder import SeriesEncoder
from stairwise._inputs.series.input import SeriesInput
from stairwise._inputs.table.scaling import LIMIT
from stairwise._options import SheetOptions
from stairwise._sheets.sheet import read_sheet

STAYS = pd.DataFrame({"stay": range(20), "age": range(50, 70), "ward": ["a", "b"] * 10})


def records(times):
    return [(stay, time, "HR", 70 + stay) for stay in range(20) for time in times]


@pytest.fixture
def read(tmp_path):
    def read(events, **options):
        path = tmp_path / "events.csv"
        pd.DataFrame(events, columns=["stay", "time", "name", "value"]).to_csv(path, index=False)
        reading = Reading(read_sheet(STAYS, [], SheetOptions()))
        series = SeriesInput.of(events=path, id="stay", **options)
        return series.read(reading, np.arange(len(STAYS)), "finetune")

    return read


@pytest.mark.parametrize(
    ("times", "steps", "expected"),
    [
        ([0, 0.5, 48], 50, (0, 1, 48)),
        ([0, 0.5, 48], 10, (0, 5, 10)),
        ([1, 2, 3], 50, (0, 1, 3)),
        ([-24, -0.5], 50, (-24, 0.5, 47)),
        ([0], 50, (0, 1, 1)),
        ([0.5, 3650], 50, (0, 80, 46)),
    ],
)
def test_bins_are_round_and_cover_the_stays(read, times, steps, expected):
    encoder = SeriesEncoder.fit(read(records(times)), steps)
    assert tuple(encoder.config["bins"].values()) == expected


def test_a_bin_holds_the_mean_and_nothing_is_cut_silently(read):
    training = read([*records([0.5, 48]), (3, 4800, "HR", 79), (3, 1, "Roe's test", 1)])
    encoder = SeriesEncoder.fit(training, 50)
    assert encoder.config["bins"]["steps"] == 48
    (known,) = encoder.config["variables"]
    centre, spread = known["centre"], known["spread"]
    new = [
        (1, 0, "hr", centre + spread),
        (1, 1, "HR", centre - spread),
        (1, 1.01, "HR", 1e300),
        (1, 60, "HR", centre),
        (1, 5, "new", 1),
    ]
    source = encoder.prepare(read(new), None)
    values = source.take(np.array([1, 0]))[0][..., 0]
    assert values[0, [0, 1, 47]].tolist() == pytest.approx([0, LIMIT, 0], abs=1e-5)
    assert (~values.isnan()).sum() == 3
    assert "1 of 5 events are of variables" in source.notes[0]
    assert "1 events lie outside the times 0 to 48" in source.notes[1]


@pytest.mark.parametrize("features", [None, "age,ward"])
def test_config_and_weights_rebuild_it_and_rows_are_independent(read, features):
    inputs = read(records([0.5, 3])[2:], features=features)
    encoder = SeriesEncoder.fit(inputs, 50).eval()
    twin = SeriesEncoder(json.loads(json.dumps(encoder.config))).eval()
    twin.load_state_dict(encoder.state_dict())
    together = encoder(*encoder.prepare(inputs, None).take(np.arange(20)))
    assert together.shape == (20, encoder.width)
    for row in (0, 7):
        alone = twin.prepare(inputs.select(np.array([row])), None).take(np.array([0]))
        torch.testing.assert_close(twin(*alone)[0], together[row])


def test_swapped_columns_are_noticed(read):
    swapped = [(stay, time, value, 1) for stay, time, _, value in records([1])]
    with pytest.raises(StairwiseError, match="--event-columns"):
        SeriesEncoder.fit(read(swapped), 50)
