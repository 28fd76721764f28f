"""A classifier compiles with no warning, yet gives wrong answers. Find out why, and mend it."""

import torch
from sklearn.datasets import load_iris
from torch import nn

import stagewise.compiler as sw
from stagewise import tools

torch.manual_seed(0)
iris = load_iris()
features, labels = torch.tensor(iris.data, dtype=torch.float32), torch.tensor(iris.target)
is_test = torch.arange(len(labels)) % 3 == 0
train, test = features[~is_test], features[is_test]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.normalize = nn.BatchNorm1d(4)
        self.hidden = nn.ModuleList(nn.Linear(size, 32) for size in (4, 32, 32))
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
    nn.functional.cross_entropy(model(train), labels[~is_test]).backward()
    optimizer.step()
model.eval()

# The mistake: the data is sorted by class, so its first rows are all of one.
example, calibration = (train[:1],), train[:32]
first = sw.compile(model, example, calibration=calibration)
print(f"On its calibration data it has {first.report.sqnr} dB.")

report = tools.debug(model, example, calibration=calibration, samples=test, labels=labels[is_test])
print(report)
report.html("report.html")

mended = sw.compile(model, example, calibration=train)

for name, run in {"float": model, "first": first, "mended": mended}.items():
    scores = torch.cat([run(row) for row in test.split(1)])
    print(f"{name:<6} {(scores.argmax(1) == labels[is_test]).float().mean():.1%}")
