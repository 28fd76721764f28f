"""Compiles one case, calibrating on its inputs, and judges the program against eager mode,
and its firmware against the host."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor, nn

import stagewise.compiler as sw
from stagewise.backends.support.errors import first_line
from stagewise.backends.support.torch_private import pytree
from stagewise.tools.noise import sqnr
from stagewise.tools.resumable import Verdict

LEAST_SQNR = 20.0
#: Of a device against the host, for a program that is not exact.
LEAST_DEVICE_SQNR = 60.0
DEVICE = "cortex-m4"

#: It matches eager mode, with no op in float or with some.
INTEGER, FLOAT = "integer", "float"
#: A `CompileError` says why it cannot be compiled.
REFUSED = "refused"
#: It falls short of eager mode, and compiling warned that it would.
WARNED = "warned"
#: Faults: it gives other numbers than eager mode, or raises anything else.
WRONG, FAILED = "wrong", "failed"
#: It matches eager mode on the host, but a `CompileError` says why it cannot become firmware.
HOST_ONLY = "host"


@torch.no_grad()
def judge(module: nn.Module, inputs: tuple[Any, ...], device: str | None = None) -> Verdict:
    """With a `device`, its firmware must also give the host's results."""
    expected = copy.deepcopy(module)(*copy.deepcopy(inputs))
    try:
        with warnings.catch_warnings(action="always", record=True) as caught:
            fused = sw.quantize_pt2(module, inputs, sw.Quantizer(), calibration=[inputs])
            program = sw.Program(sw.serialize(sw.lower(fused)).buffer)
        actual = pytree.tree_leaves(program(*inputs))
        is_exact = program.report.exact or not fused.float_ops
        if is_exact and not all(map(_same, actual, pytree.tree_leaves(fused(*inputs)))):
            return Verdict(WRONG, "the program differs from Fused")
    except sw.CompileError as error:
        return Verdict(REFUSED, first_line(error))
    except Exception as error:
        return Verdict(FAILED, first_line(error))
    for ours, theirs in zip(actual, pytree.tree_leaves(expected), strict=True):
        if difference := _difference(theirs, ours):
            coarse = [str(each.message) for each in caught if "spans under" in str(each.message)]
            if coarse and difference.endswith("dB"):
                return Verdict(WARNED, f"{difference}. {coarse[0]}")
            return Verdict(WRONG, difference)
    if device and (problem := _on_device(fused, inputs, actual, device)):
        return problem
    reasons = dict.fromkeys(f"{op.op}: {op.reason}" for op in fused.float_ops)
    return Verdict(FLOAT if reasons else INTEGER, "; ".join(reasons))


def _on_device(
    fused: sw.Fused, inputs: tuple[Any, ...], on_host: list[Tensor], device: str
) -> Verdict | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            program = sw.serialize(sw.lower(fused, target=device))
        outputs = pytree.tree_leaves(program.emulate(*inputs).outputs)
    except sw.CompileError as error:
        return Verdict(HOST_ONLY, first_line(error))
    except Exception as error:
        return Verdict(FAILED, f"on {device}: {first_line(error)}")
    for ours, hosts in zip(outputs, on_host, strict=True):
        if program.report.exact and not _same(ours, hosts):
            return Verdict(WRONG, f"{device} differs from the host, though the program is exact")
        if difference := _difference(hosts, ours, LEAST_DEVICE_SQNR):
            return Verdict(WRONG, f"{device} against the host: {difference}")
    return None


def _same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def _difference(expected: Tensor, actual: Tensor, least: float = LEAST_SQNR) -> str | None:
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if not expected.is_floating_point():
        return None if _same(expected, actual) else "its integers differ"
    finite = expected.isfinite()
    if not _same(expected[~finite], actual[~finite]):
        return "it differs where eager mode is not finite"
    quality = sqnr(expected[finite], actual[finite])
    return None if quality >= least else f"{quality:.1f} dB"
