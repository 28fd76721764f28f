"""Quantization-aware training wins back accuracy that calibration loses.

The data is scikit-learn's Wisconsin breast cancer set, as measured: its features range from
thousandths to thousands. The compiler would give each its own scale, but say that the device must
take its input as plain int8. One scale rounds the small features away, and the float model relies
on them. Training with that rounding in the loop teaches it to do without.
"""

import torch
from sklearn.datasets import load_breast_cancer
from torch import nn

import stagewise.compiler as sw

torch.manual_seed(0)
cases = load_breast_cancer()
order = torch.randperm(len(cases.target))
features = torch.tensor(cases.data, dtype=torch.float32)[order]
labels = torch.tensor(cases.target)[order]
train, test = slice(0, 350), slice(350, None)


def fit(module, epochs, rate):
    optimizer = torch.optim.Adam(module.train().parameters(), rate)
    for _ in range(epochs):
        for x, y in zip(features[train].split(50), labels[train].split(50), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x), y).backward()
            optimizer.step()
    module.eval()


def report(name, run):
    rows = run.inputs[0].quantize(features[test]) if isinstance(run, sw.Program) else features[test]
    scores = torch.cat([run(row) for row in rows.split(1)])
    print(f"{name:<18} {(scores.argmax(1) == labels[test]).float().mean():.1%}")


model = nn.Sequential(
    nn.BatchNorm1d(30), nn.Linear(30, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2)
)
fit(model, epochs=30, rate=3e-3)
example = (features[:1],)
report("float", model)
# This one warns that it is inaccurate.
int8 = sw.Quantizer("int8")
calibrated = sw.compile(model, example, int8, calibration=features[train], quantized_io=True)
report("int8, calibrated", calibrated)

annotated = sw.annotate(sw.decompose(model, example, training=True), int8)
annotated.calibrate(features[train])
fit(annotated.module, epochs=20, rate=3e-3)
# The last epochs settle the weights on the scales and statistics that will be shipped.
annotated.freeze_observers()
annotated.freeze_batch_norm()
fit(annotated.module, epochs=10, rate=1e-3)
lowered = sw.lower(sw.fuse(sw.convert(annotated)), quantized_io=True, strict=True)
report("int8, trained", sw.serialize(lowered))
