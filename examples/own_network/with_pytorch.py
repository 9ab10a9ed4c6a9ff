"""An ordinal head in a plain PyTorch loop, then calibration and grading. The data is synthetic."""

import torch
from torch import nn

import stairwise
from stairwise.torch import OrdinalHead

torch.manual_seed(0)
features = torch.randn(3000, 8)
severity = features[:, 0] + 0.7 * torch.randn(3000)
ranks = torch.bucketize(severity, torch.tensor([0.0, 0.8, 1.4, 2.0]))
train, validation, test = torch.arange(3000).split(1000)

head = OrdinalHead(32, num_levels=5, method="condor")
network = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), head)
optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
for _ in range(50):
    loss = head.loss(network(features[train]), ranks[train])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with torch.no_grad():
    probabilities = head.probabilities(network(features))
decision = stairwise.Decision.fit(probabilities[validation], ranks[validation])
predicted = decision.predict(probabilities[test])
kappa = stairwise.kappa(ranks[test].numpy(), predicted, levels=range(5), weights="quadratic")
print(f"{decision.decoder}: quadratic kappa {kappa:.2f}")
