"""Small models and checks that many tests share."""

import os
import subprocess
import warnings
from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree

import stagewise.compiler as sw
from stagewise.compiler.convert import FLOAT_BOUNDARY, FLOAT_INSIDE
from stagewise.compiler.graph.nodes import is_tensor, op_name
from stagewise.tools.noise import sqnr


class Apply(nn.Module):
    """`function(self, *inputs)` as a model, with layers and tensors as its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part))
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def plain(function):
    return Apply(lambda _, *inputs: function(*inputs))


@torch.no_grad()
def trained(*layers):
    """The layers in eval mode, with unit-gain weights and uneven BatchNorm statistics."""
    model = layers[0] if len(layers) == 1 else nn.Sequential(*layers)
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.uniform_(-0.5, 0.5)
            layer.running_var.uniform_(0.4, 2.5)
            if layer.affine:
                layer.weight.uniform_(0.6, 1.5)
                layer.bias.uniform_(-0.3, 0.3)
        elif isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
    return model.eval()


class Net(nn.Module):
    """A little of everything that a convolutional classifier has."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.blocks = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in range(2))
        self.pool = nn.MaxPool2d(2)
        self.drop = nn.Dropout()
        self.head = nn.Linear(8 * 4 * 4, 5)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = torch.relu(x + block(x))
        return self.head(self.drop(self.pool(x).flatten(1)))


#: Skipping these leaves a model with unlike inputs, joined outputs or slow state inaccurate.
CURES = FLOAT_BOUNDARY | FLOAT_INSIDE | {"fit_ranges_to_readers"}
NET_INPUT = (1, 3, 8, 8)


def normal(*shapes):
    return lambda: tuple(torch.randn(shape) for shape in shapes)


def ops(stage):
    """How often each op computes a tensor in a stage's graph."""
    nodes = stage.module.graph.nodes
    return Counter(op_name(n) for n in nodes if n.op == "call_function" and is_tensor(n))


def flat(outputs):
    tensors = [x for x in pytree.tree_leaves(outputs) if isinstance(x, torch.Tensor)]
    return torch.cat([x.detach().flatten().double() for x in tensors])


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def missing(what):
    """Skips a test whose tool is not installed. In CI it fails."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@dataclass
class Stages:
    decomposed: sw.Decomposed
    converted: sw.Converted
    fused: sw.Fused
    lowered: sw.Lowered
    program: sw.Program


def run_stages(model, sample, quantizer=None, *, count=32, dynamic_shapes=None, skip=(), **options):
    decomposed = sw.decompose(model, sample(), dynamic_shapes=dynamic_shapes, skip=skip)
    annotated = sw.annotate(decomposed, quantizer).calibrate([sample() for _ in range(count)])
    converted = sw.convert(annotated, skip=skip)
    fused = sw.fuse(converted)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* in float:", sw.CompileWarning)
        lowered = sw.lower(fused, skip=skip, **options)
    return Stages(decomposed, converted, fused, lowered, sw.serialize(lowered))


@torch.no_grad()
def check_contracts(model, stages, sample, floor=25, count=4, exact=True):
    """Each stage against the one before, and the program against the model."""
    expected, actual = [], []
    for _ in range(count):
        inputs = sample()
        reference = model(*(x.clone() for x in inputs))
        torch.testing.assert_close(stages.decomposed(*inputs), reference, rtol=1e-4, atol=1e-4)
        fused, result = stages.fused(*inputs), stages.program(*inputs)
        if exact and not stages.program.report.float_ops:
            assert_identical(stages.lowered(*inputs), fused)
            assert_identical(result, fused)
        assert sqnr(flat(fused), flat(result)) > floor + 10
        expected.append(flat(reference))
        actual.append(flat(result))
    assert sqnr(torch.cat(expected), torch.cat(actual)) >= floor


def compile_and_check(model, sample, quantizer=None, *, floor=25, exact=True, **options):
    stages = run_stages(model, sample, quantizer, **options)
    check_contracts(model, stages, sample, floor, exact=exact)
    return stages
