"""An ordinal head and its metrics in Lightning. The data is synthetic."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection

from stairwise.torch import OrdinalHead
from stairwise.torch.metrics import Kappa, MeanAbsoluteError


class Grader(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 32), nn.ReLU())
        self.head = OrdinalHead(32, num_levels=5, method="condor")
        self.metrics = MetricCollection(
            {"val_kappa": Kappa(5, weights="quadratic"), "val_mae": MeanAbsoluteError(5)}
        )

    def forward(self, features):
        return self.head(self.body(features))

    def training_step(self, batch):
        features, ranks = batch
        return self.head.loss(self(features), ranks)

    def validation_step(self, batch):
        features, ranks = batch
        self.metrics.update(self.head.predict(self(features)), ranks)
        self.log_dict(self.metrics)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


lightning.seed_everything(0)
features = torch.randn(2000, 8)
severity = features[:, 0] + 0.7 * torch.randn(2000)
ranks = torch.bucketize(severity, torch.tensor([0.0, 0.8, 1.4, 2.0]))
train = DataLoader(TensorDataset(features[:1000], ranks[:1000]), batch_size=100, shuffle=True)
validation = DataLoader(TensorDataset(features[1000:], ranks[1000:]), batch_size=100)

trainer = lightning.Trainer(max_epochs=5, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(Grader(), train, validation)
print(f"quadratic kappa {trainer.callback_metrics['val_kappa']:.2f}")
