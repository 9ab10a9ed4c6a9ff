"""An ordinal loss in Hugging Face's Trainer, and the saved model in pipeline().

The texts are synthetic, and the model is tiny and starts from random weights, so that nothing is
downloaded. For real work, take the tokenizer and the model from `from_pretrained`.
"""

import random

import transformers

import stairwise
from stairwise.torch import TrainerLoss

LEVELS = ["none", "doubtful", "mild", "moderate", "severe"]
FINDINGS = ["no", "possible", "slight", "definite", "marked"]

transformers.set_seed(0)
words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "narrowing", *FINDINGS]
tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
config = transformers.BertConfig(
    vocab_size=len(words),
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    id2label=dict(enumerate(LEVELS)),
)
model = transformers.AutoModelForSequenceClassification.from_config(config)

ranks = random.choices(range(5), k=400)
texts = [f"{FINDINGS[rank]} narrowing" for rank in ranks]
cases = [{**tokenizer(text), "label": rank} for text, rank in zip(texts, ranks, strict=True)]

trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(
        "runs/trainer", learning_rate=0.005, save_strategy="no", report_to="none"
    ),
    train_dataset=cases[:300],
    processing_class=tokenizer,
    compute_loss_func=TrainerLoss(5, "condor"),
)
trainer.train()
trainer.save_model("runs/trainer/model")

classify = transformers.pipeline("text-classification", "runs/trainer/model", top_k=None)
answers = classify(texts[300:])
print(texts[300], {each["label"]: round(each["score"], 2) for each in answers[0]})
predicted = [LEVELS.index(answer[0]["label"]) for answer in answers]
kappa = stairwise.kappa(ranks[300:], predicted, levels=range(5), weights="quadratic")
print(f"quadratic kappa {kappa:.2f}")
