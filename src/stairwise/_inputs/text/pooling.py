"""How a sentence encoder turns the states of its tokens into one vector."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stairwise._errors import StairwiseError

log = logging.getLogger("stairwise")

POOLINGS = {
    "cls": "pooling_mode_cls_token",
    "lasttoken": "pooling_mode_lasttoken",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
}
_POOLING_FILE = "1_Pooling/config.json"


def pool(states: Tensor, mask: Tensor, how: str) -> Tensor:
    """(rows, tokens, width) to (rows, width), over the tokens where `mask` is 1."""
    if how == "cls":
        return states[:, 0]
    if how == "lasttoken":
        return states.take_along_dim((mask.sum(1) - 1)[:, None, None], dim=1)[:, 0]
    if how == "max":
        return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    weights = mask * mask.cumsum(1) if how == "weightedmean" else mask
    total = weights.sum(1, keepdim=True)
    if how == "mean_sqrt_len_tokens":
        total = total.sqrt()
    return (states * weights[..., None]).sum(1) / total


def configured_poolings(config: dict[str, Any]) -> list[str]:
    """Return an encoder's poolings. Format 1 took the mean for any `pooling` but these three."""
    single = config["pooling"] if config["pooling"] in ("cls", "lasttoken", "max") else "mean"
    return config.get("poolings", [single])


def read_poolings(name: str) -> list[str]:
    """Return the poolings whose results a pretrained encoder joins. A plain encoder has none."""
    settings = read_optional(name, _POOLING_FILE)
    if not settings and _may_have_pooling(name):
        log.warning(
            "The file %s of %s could not be read, so the mean of the tokens is used. If this is "
            "a sentence encoder, check the connection, or copy its whole folder.",
            _POOLING_FILE,
            name,
        )
    poolings = [how for how, key in POOLINGS.items() if settings.get(key)]
    poolings = poolings or settings.get("pooling_mode", [])
    poolings = [poolings] if isinstance(poolings, str) else poolings
    if unsupported := [how for how in poolings if how not in POOLINGS]:
        raise StairwiseError(
            f"--backbone {name}: its pooling {unsupported[0]!r} is not supported. Choose another."
        )
    return poolings


def read_optional(name: str, file: str) -> Any:
    """Read a JSON file of a model's folder or repository, or return {} if there is none."""
    from transformers.utils import cached_file

    path = cached_file(
        name,
        file,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return json.loads(Path(path).read_bytes()) if path else {}


def _may_have_pooling(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    if read_optional(name, "modules.json") or read_optional(name, "sentence_bert_config.json"):
        return True
    # The cache records a file that the repository lacks, so no record means no answer.
    return not Path(name).is_dir() and try_to_load_from_cache(name, _POOLING_FILE) is None
