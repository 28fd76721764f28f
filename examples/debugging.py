"""A classifier loses accuracy in int8. Find the layer to blame, and mend it."""

import torch
from sklearn.datasets import load_wine
from torch import nn

import stagewise.compiler as sw
from stagewise import tools

torch.manual_seed(0)
wine = load_wine()
order = torch.randperm(len(wine.target))
features = torch.tensor(wine.data, dtype=torch.float32)[order]
labels = torch.tensor(wine.target)[order]
train, test = slice(0, 120), slice(120, None)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.normalize = nn.BatchNorm1d(13)
        self.hidden = nn.ModuleList(nn.Linear(size, 32) for size in (13, 32, 32))
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        x = self.normalize(x)
        for layer in self.hidden:
            x = layer(x).relu()
        return self.head(x)


model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for _ in range(100):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(features[train]), labels[train]).backward()
    optimizer.step()
model.eval()
example, calibration = (features[:1],), features[train]

report = tools.debug(model, example, calibration=calibration)
print(report)
report.html("report.html")

quantizer = tools.tune(model, example, calibration=calibration, min_sqnr=28)
tuned = sw.compile(model, example, quantizer, calibration=calibration)

for name, run in {"float": model, "int8": report.program, "tuned": tuned}.items():
    scores = torch.cat([run(row) for row in features[test].split(1)])
    print(f"{name:<6} {(scores.argmax(1) == labels[test]).float().mean():.1%}")
