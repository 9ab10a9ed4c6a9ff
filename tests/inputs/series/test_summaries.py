import numpy as np
import pandas as pd
import torch

from stairwise._inputs.series.summaries import summarise
from stairwise._inputs.table.scaling import squash


def test_summaries_are_those_of_pandas_in_the_variables_units():
    rng = np.random.default_rng(0)
    values = rng.normal(100, 5, (30, 8, 1)).astype(np.float32)
    values[rng.random(values.shape) < 0.7] = np.nan
    values[0] = np.nan
    # The spread is wide, so that squashing hardly bends the means.
    centre, spread = torch.tensor([100.0]), torch.tensor([40.0])
    summaries = summarise(squash(torch.tensor(values), centre, spread), centre, spread)

    grid = pd.DataFrame(values[..., 0])
    expected = [
        grid.bfill(axis=1)[0],
        grid.ffill(axis=1)[7],
        grid.min(axis=1),
        grid.max(axis=1),
        grid.mean(axis=1),
        grid[[6, 7]].mean(axis=1),
        grid.count(axis=1),
    ]
    np.testing.assert_allclose(summaries[:, 0], np.transpose(expected), atol=0.05)
