"""Text, read by a pretrained encoder from Hugging Face or from a folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from stairwise._inputs import pretrained
from stairwise._inputs.base import Values
from stairwise._inputs.encoder import Batch, Encoder, Source
from stairwise._inputs.text.pooling import configured_poolings, pool, read_optional, read_poolings
from stairwise._inputs.text.values import TextValues

MOST_TOKENS = 512


class TextEncoder(Encoder):
    """Called with token ids and their mask, each rows by tokens, padded on the right."""

    export_obstacle = "its tokenizer is no part of the network, and ONNX has no operator for one"

    def __init__(self, config: dict[str, Any], encoder: nn.Module) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.config, self.encoder = config, encoder
        self.tokenizer = Tokenizer.from_str(config["tokenizer"])
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.eval()
        with torch.no_grad():
            self.width = self(*self._pad(self._tokenize(["A trial."])[0])).shape[1]

    @classmethod
    def load(cls, name: str, *, frozen: bool) -> Self:
        with pretrained.loading(name):
            encoder, tokenizer, sentences = _load(name)
            poolings = read_poolings(name) or ["mean"]
        length = sentences.get("max_seq_length") or min(
            tokenizer.model_max_length,
            getattr(encoder.config, "max_position_embeddings", MOST_TOKENS),
        )
        length = min(length, MOST_TOKENS)
        # The last layer of a sentence encoder keeps the topic and drops much of the tone.
        depth = encoder.config.num_hidden_layers
        layers = sorted({0, depth // 3, 2 * depth // 3}) if frozen else []
        # The config keys the cache of embeddings, so it must not depend on the data.
        config = {
            "layers": layers,
            "pooling": poolings[0],
            "length": length,
            "lower_case": bool(sentences.get("do_lower_case")),
            "padding": tokenizer.pad_token_id or 0,
            "encoder": pretrained.describe(encoder),
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
        }
        if configured_poolings(config) != poolings:
            config["poolings"] = poolings
        return cls(config, encoder)

    @classmethod
    def restore(cls, config: dict[str, Any]) -> Self:
        return cls(config, pretrained.rebuild(config["encoder"], extra="text"))

    def prepare(self, values: Values, cache: Path | None) -> Source:
        texts = cast(TextValues, values)
        tokens: list[np.ndarray] = []
        truncated = 0
        for start in range(0, len(texts), 2048):
            part, too_long = self._tokenize(list(texts.texts[start : start + 2048]))
            tokens += part
            truncated += too_long
        note = (
            f"{truncated:,} of {len(texts):,} texts are longer than the encoder's "
            f"{self.config['length']} tokens, and only their beginnings are read."
        )
        return Source(
            len(texts),
            lambda rows: self._pad([tokens[row] for row in rows]),
            keys=texts.keys,
            notes=(note,) if truncated else (),
            order=np.argsort([-len(ids) for ids in tokens], kind="stable"),
        )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        layers = self.config["layers"]
        output = self.encoder(
            input_ids=tokens, attention_mask=mask, output_hidden_states=bool(layers)
        )
        pooled = [pool(output.hidden_states[layer], mask, "mean") for layer in layers]
        for how in configured_poolings(self.config):
            pooled.append(pool(output.last_hidden_state, mask, how))
        return torch.cat(pooled, 1)

    def _tokenize(self, texts: list[str]) -> tuple[list[np.ndarray], int]:
        """Return each text's token ids, and how many texts were truncated."""
        if self.config["lower_case"]:
            texts = [text.lower() for text in texts]
        room = self.config["length"] - self.tokenizer.num_special_tokens_to_add(False)
        tokens, truncated = [], 0
        for encoding in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False):
            truncated += len(encoding) > room
            encoding.truncate(room)
            ids = self.tokenizer.post_process(encoding).ids or [self.config["padding"]]
            tokens.append(np.array(ids, np.int32))
        return tokens, truncated

    def _pad(self, tokens: list[np.ndarray]) -> Batch:
        lengths = np.array([len(ids) for ids in tokens])
        mask = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(mask.shape, self.config["padding"], np.int64)
        padded[mask] = np.concatenate(tokens)
        return torch.from_numpy(padded), torch.from_numpy(mask.astype(np.int64))


def _load(name: str) -> tuple[Any, Any, dict[str, Any]]:
    """The encoder, its tokenizer, and a sentence encoder's own settings."""
    encoder = pretrained.load(name, extra="text")
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if encoder.config.is_encoder_decoder:
        raise ValueError("it is an encoder with a decoder; choose an encoder alone")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("its tokenizer cannot be saved as tokenizer.json")
    # transformers makes up an empty vocabulary for a folder that lacks one.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise ValueError("its tokenizer's files are missing")
    return encoder, tokenizer, read_optional(name, "sentence_bert_config.json")
