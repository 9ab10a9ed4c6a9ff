"""GRU-D: Che, Purushotham, Cho, Sontag and Liu, Scientific Reports 8:6085, 2018."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


class GRUD(nn.Module):
    """A GRU that knows which values are missing, and for how long they have been.

    With m the mask of what is observed, d the time since each variable was last observed and x'
    its value then, each step computes::

        x <- m x + (1 - m) exp(-relu(w d + b)) x'     towards 0, the centre of scaled values
        h <- exp(-relu(W d + B)) h
        z, r = sigmoid(A [x, m] + U h + a)
        h <- (1 - z) h + z tanh(C [x, m] + V (r h) + c)

    Steps are evenly spaced and d is a share of the whole span. The result is the state at a
    row's last observation, so that empty steps after a short stay do not wash it out.
    """

    def __init__(self, variables: int, hidden: int, *, dropout: float) -> None:
        super().__init__()
        self.hidden, self.dropout = hidden, dropout
        self.input_decay_weight = nn.Parameter(torch.ones(variables))
        self.input_decay_bias = nn.Parameter(torch.zeros(variables))
        self.hidden_decay = nn.Linear(variables, hidden)
        self.from_inputs = nn.Linear(2 * variables, 3 * hidden)
        self.gates_from_state = nn.Parameter(torch.empty(hidden, 2 * hidden))
        self.candidate_from_state = nn.Parameter(torch.empty(hidden, hidden))
        nn.init.orthogonal_(self.gates_from_state)
        nn.init.orthogonal_(self.candidate_from_state)
        nn.init.xavier_uniform_(self.from_inputs.weight)
        # Decay starts slight but not at zero, where the relu would pass no gradient.
        nn.init.uniform_(self.hidden_decay.weight, 0, 0.1 / variables)
        nn.init.zeros_(self.hidden_decay.bias)
        with torch.no_grad():
            # Update gates start at many speeds, so that early events reach the end of a stay.
            self.from_inputs.bias.zero_()[:hidden] = torch.linspace(-4, 0, hidden)

    def forward(self, values: Tensor) -> Tensor:
        """(rows, steps, variables), NaN where nothing was observed, to (rows, hidden)."""
        rows, steps, _ = values.shape
        values = values.transpose(0, 1).contiguous()
        observed = ~values.isnan()
        latest, waited = _history(values, observed)
        mask = observed.to(values.dtype)
        decay = torch.exp(-torch.relu(waited * self.input_decay_weight + self.input_decay_bias))
        inputs = torch.cat([latest * (mask + (1 - mask) * decay), mask], dim=2)
        # One dropout mask serves all of a row's steps.
        inputs = inputs * functional.dropout(
            torch.ones_like(inputs[0]), self.dropout, self.training
        )
        state = values.new_zeros(rows, self.hidden)
        kept = functional.dropout(torch.ones_like(state), self.dropout, self.training)

        # All that does not depend on the state is computed for all steps at once.
        decays = torch.exp(-torch.relu(self.hidden_decay(waited)))
        states = []
        for driven, fading in zip(self.from_inputs(inputs), decays, strict=True):
            to_gates, to_candidate = driven.split([2 * self.hidden, self.hidden], dim=1)
            state = state * fading
            seen = state * kept
            update, reset = torch.addmm(to_gates, seen, self.gates_from_state).sigmoid().chunk(2, 1)
            candidate = torch.addmm(to_candidate, reset * seen, self.candidate_from_state).tanh()
            state = state + update * (candidate - state)
            states.append(state)
        clock = torch.arange(steps, device=values.device)[:, None]
        last = (observed.any(dim=2) * clock).amax(dim=0)
        return torch.stack(states).gather(0, last[None, :, None].expand(1, rows, self.hidden))[0]


def _history(values: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
    """Per step: each variable's latest value, and the time since it was observed before then."""
    value = wait = torch.zeros_like(values[0])
    latest, waited = [], []
    for now, seen in zip(values, observed, strict=True):
        value = torch.where(seen, now, value)
        latest.append(value)
        waited.append(wait)
        wait = wait.masked_fill(seen, 0) + 1 / len(values)
    return torch.stack(latest), torch.stack(waited)
