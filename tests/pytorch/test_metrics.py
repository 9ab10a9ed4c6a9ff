import doctest
import importlib

import pytest
import torch
from sklearn.metrics import cohen_kappa_score

pytestmark = pytest.mark.slow


@pytest.fixture
def metrics():
    pytest.importorskip("torchmetrics")
    return importlib.import_module("stairwise.torch.metrics")


def test_a_collection_pools_its_batches_and_skips_missing_labels(metrics):
    from torchmetrics import MetricCollection

    torch.manual_seed(0)
    ranks = torch.randint(5, (90,))
    predicted = (ranks + torch.randint(-2, 1, (90,))).clamp(min=0)
    ranks[:5], ranks[5:10] = -1, -100
    collection = MetricCollection(
        metrics.Kappa(5, weights="quadratic", ignore_index=-100),
        metrics.MeanAbsoluteError(5, ignore_index=-100),
        metrics.Accuracy(5, tolerance=1, ignore_index=-100),
    ).clone(prefix="val_")
    collection(predicted[:10], ranks[:10])
    collection.update(predicted[10:40], ranks[10:40])
    collection(predicted[40:], ranks[40:])
    errors = (predicted - ranks)[10:].abs().float()
    assert {name: value.item() for name, value in collection.compute().items()} == pytest.approx(
        {
            "val_Kappa": cohen_kappa_score(ranks[10:], predicted[10:], weights="quadratic"),
            "val_MeanAbsoluteError": errors.mean().item(),
            "val_Accuracy": (errors <= 1).float().mean().item(),
        }
    )


def test_the_examples_in_the_docstrings_run(metrics):
    results = doctest.testmod(metrics)
    assert results.attempted > results.failed == 0
