import pytest
import torch
from torch.testing import assert_close

from stairwise import StairwiseError
from stairwise.torch import TrainerLoss

LOGITS = torch.randn(6, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
RANKS = torch.tensor([0, -100, 3, 1, 2, 2])


def test_condor_trains_the_softmax_of_the_logits():
    kept = RANKS >= 0
    exceedance = 1 - LOGITS[kept].softmax(1).cumsum(1)[:, :-1]
    above = (RANKS[kept, None] > torch.arange(3)).double()
    expected = 3 * torch.nn.functional.binary_cross_entropy(exceedance, above)
    assert_close(TrainerLoss(4)({"logits": LOGITS}, RANKS), expected)


def test_accumulated_batches_add_up_to_the_mean_of_the_step():
    loss = TrainerLoss(4, "sord")
    parts = [loss({"logits": LOGITS[rows]}, RANKS[rows], 5) for rows in (slice(2), slice(2, 6))]
    assert sum(parts).item() == pytest.approx(loss({"logits": LOGITS}, RANKS).item())
    assert loss({"logits": LOGITS[1:2]}, RANKS[1:2], torch.tensor(0)) == 0


def test_a_model_that_pipeline_would_misread_is_refused():
    with pytest.raises(StairwiseError, match="Choose from: condor"):
        TrainerLoss(4, "coral")
    with pytest.raises(StairwiseError, match="num_labels=5"):
        TrainerLoss(5)({"logits": LOGITS}, RANKS)
