"""CONDOR's third experiment: the stars of a product review, from a frozen sentence encoder."""

import pandas as pd
import torch
from protocol import DEVICE, arguments, compare, cut
from torch import nn
from transformers import AutoModel, AutoTokenizer

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def embed(texts, name):
    """The encoder's sentence vectors: the mean of its last layer, at unit length."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    encoder = AutoModel.from_pretrained(name, use_safetensors=True).to(DEVICE, torch.float32)
    vectors = torch.empty(len(texts), encoder.config.hidden_size)
    for rows in torch.tensor([len(text) for text in texts]).argsort().split(32):
        batch = [texts[row] for row in rows]
        tokens = tokenizer(
            batch, padding=True, truncation=True, max_length=256, return_tensors="pt"
        ).to(DEVICE)
        states = encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        vectors[rows] = nn.functional.normalize(states.sum(1)).cpu()
    return vectors


if __name__ == "__main__":
    parser = arguments(__doc__, data="reviews.csv.gz, with the columns text and stars")
    parser.add_argument("--encoder", default=ENCODER, help="a Hugging Face name or a folder")
    options = parser.parse_args()
    reviews = pd.read_csv(options.data / "reviews.csv.gz", keep_default_na=False)
    reviews = reviews.drop_duplicates("text")
    vectors = embed(reviews["text"].tolist(), options.encoder)
    ranks = torch.tensor(reviews["stars"].to_numpy()) - 1
    test = len(ranks) // 10
    val = (len(ranks) - test) // 5

    def network():
        return nn.Sequential(nn.Linear(vectors.shape[1], 64), nn.ReLU(), nn.Dropout(0.1))

    def split(seed):
        return cut(vectors, ranks, [len(ranks) - val - test, val, test], seed)

    compare(network, 64, 5, split, options)
