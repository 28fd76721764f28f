"""Train a small CNN on scikit-learn's digits, compile it stage by stage, and run the .pte."""

import tempfile
import time
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

import stagewise.compiler as sw

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
labels = torch.tensor(digits.target)[order]
train, test = slice(0, 1400), slice(1400, None)

model = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 4 * 4, 10)),
)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for _ in range(8):
    for x, y in zip(images[train].split(50), labels[train].split(50), strict=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
model.eval()

decomposed = sw.decompose(model, (images[:1],))
annotated = sw.annotate(decomposed, sw.Quantizer("int8"))
annotated.calibrate(images[:200])
converted = sw.convert(annotated)
fused = sw.fuse(converted)
lowered = sw.lower(fused, target="host", strict=True)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "digits.pte"
    sw.serialize(lowered).save(path)
    program = sw.Program.load(path)

print(f"Accuracy on {len(labels[test])} held-out digits")
stages = {"float model": model, "decompose": decomposed, "annotate": annotated}
stages |= {"convert": converted, "fuse": fused, "lower": lowered, "digits.pte": program}
for name, stage in stages.items():
    scores = torch.cat([stage(image) for image in images[test].split(1)])
    print(f"  {name:<12} {(scores.argmax(1) == labels[test]).float().mean():.2%}")

start = time.perf_counter()
for _ in range(1000):
    program(images[:1])
microseconds = (time.perf_counter() - start) * 1000

print(program)
print(f"Latency: {microseconds:.0f} µs a call, from Python")
