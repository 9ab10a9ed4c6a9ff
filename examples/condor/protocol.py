"""What the CONDOR paper's experiments share: three methods, three seeds, Adam, early stopping."""

import argparse
import copy
import sys
from pathlib import Path

import pandas as pd
import torch

from stairwise.torch import OrdinalHead

METHODS = ("condor", "coral", "softmax")
PATIENCE = 10
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def arguments(description, *, data=None):
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help=f"the folder that holds {data}")
    parser.add_argument("--epochs", type=int, default=100, help="at most")
    parser.add_argument("--seeds", type=int, default=3)
    return parser


def compare(network, width, levels, split, options, *, batch_size=32):
    """Print each method's test scores, as mean and standard deviation over the seeds.

    `network()` makes the layers below the head, which give `width` features. `split(seed)` gives
    the training, validation and test parts, each a pair of inputs and ranks.
    """
    rows = []
    for seed in range(options.seeds):
        train, val, test = ([tensor.to(DEVICE) for tensor in part] for part in split(seed))
        for method in METHODS:
            torch.manual_seed(seed)
            model = torch.nn.Sequential(
                network(), OrdinalHead(width, levels, method, check_ranks=False)
            ).to(DEVICE)
            epochs = fit(model, train, val, options.epochs, batch_size, seed)
            rows.append({"method": method, **score(model, *test), "epochs": epochs})
            print(f"seed {seed}: {rows[-1]}", file=sys.stderr)
    print(pd.DataFrame(rows).groupby("method").agg(["mean", "std"]).round(4).to_string())


def fit(model, train, val, epochs, batch_size, seed):
    """Leave the model at its best epoch, and return that epoch's number."""
    head, (inputs, ranks) = model[-1], train
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    order = torch.Generator().manual_seed(seed)
    lowest, best_epoch, best = torch.inf, 0, None
    for epoch in range(1, epochs + 1):
        model.train()
        for rows in torch.randperm(len(ranks), generator=order).to(DEVICE).split(batch_size):
            optimizer.zero_grad()
            head.loss(model(inputs[rows]), ranks[rows]).backward()
            optimizer.step()
        loss = head.loss(outputs_of(model, val[0]), val[1]).item()
        if loss < lowest:
            lowest, best_epoch, best = loss, epoch, copy.deepcopy(model.state_dict())
        if epoch - best_epoch >= PATIENCE:
            break
    model.load_state_dict(best)
    return best_epoch


@torch.no_grad()
def outputs_of(model, inputs):
    model.eval()
    return torch.cat([model(part) for part in inputs.split(1000)])


def score(model, inputs, ranks):
    head, outputs = model[-1], outputs_of(model, inputs).double()
    probabilities = head.probabilities(outputs)
    errors = head.predict(outputs, decoder="median") - ranks
    levels = torch.arange(probabilities.shape[1], device=DEVICE)
    # For each threshold, the probability of the side on which the truth lies.
    above = probabilities.flip(1).cumsum(1).flip(1)[:, 1:]
    right_side = torch.where(ranks[:, None] > levels[:-1], above, probabilities.cumsum(1)[:, :-1])
    return {
        "bce": -right_side.log().sum(1).mean().item(),
        "mae": errors.abs().double().mean().item(),
        "emd": (probabilities * (levels - ranks[:, None]).abs()).sum(1).mean().item(),
        "accuracy": (errors == 0).double().mean().item(),
    }


def cut(inputs, ranks, sizes, seed):
    """Shuffle the rows and cut them into parts of these sizes."""
    order = torch.randperm(len(ranks), generator=torch.Generator().manual_seed(seed))
    return [(inputs[rows], ranks[rows]) for rows in order.split(sizes)]
