"""Every kernel against its op's reference on each emulated target.

Many examples run in one checked firmware, each buffer between guard bytes. The sweep
fails if a kernel that the target declares took none of them.
"""

import dataclasses
import functools
import importlib.util
import itertools
import os

import pytest
import torch
from hypothesis import given, settings

import runtime_tests.backends.float_strategies
import runtime_tests.backends.sequence_strategies  # noqa: F401
from runtime_tests.backends.firmware.dense_cortex_m4 import DENSE
from runtime_tests.backends.firmware.devices import DEVICES, NEON_VARIANTS, require
from runtime_tests.backends.firmware.extra_depthwise import DEPTHWISE
from runtime_tests.backends.firmware.extra_pools import POOLS
from runtime_tests.backends.lane_strategies import LANES
from runtime_tests.backends.strategies import STRATEGIES, in_order, kernel_call
from stagewise.backends import ProgramError
from stagewise.backends.emulation.emulator import Emulator
from stagewise.backends.emulation.execution import FILL
from stagewise.backends.firmware.exactness import is_exact_kernel
from stagewise.backends.firmware.placement import Placed, select
from stagewise.backends.firmware.schedule import Buffer, Instruction, Schedule
from stagewise.backends.firmware.sources import Firmware
from stagewise.backends.format.report import Place
from stagewise.backends.ops import OPS, kernel_ops
from stagewise.backends.support.alignment import round_up
from stagewise.backends.targets import TARGETS

EXAMPLES = int(os.environ.get("HYPOTHESIS_EXAMPLES", "60"))
#: Firmwares stay well inside the smallest board's memory.
MOST_BYTES, MOST_CALLS = 2 << 20, 200
GUARD = 32


@functools.cache
def examples(name, strategy, count=EXAMPLES):
    op, found = OPS[name], []

    @settings(max_examples=count)
    @given(strategy)
    def collect(arguments):
        found.append((arguments, op.logical.overload(*in_order(op.logical, arguments))))

    collect()
    return found


def strategies(name, target):
    """The shared one, and any that aims at the paths of this target's kernels."""
    target = "neon" if target in NEON_VARIANTS else target
    module = f"runtime_tests.backends.firmware.extra_{target.replace('-', '_')}"
    extra = importlib.import_module(module).EXTRA if importlib.util.find_spec(module) else {}
    dense = DENSE if target == "cortex-m4" else {}
    cortex = DEPTHWISE | POOLS if target.startswith("cortex") else {}
    return [each[name] for each in (STRATEGIES, LANES, extra, dense, cortex) if name in each]


def stored(tensor):
    """Its bytes in memory order."""
    if tensor.dim() == 4 and not tensor.is_contiguous():
        tensor = tensor.permute(0, 2, 3, 1)
    return tensor.contiguous().numpy().tobytes()


def symbol_of(placed):
    """A generated loop stands for its op's portable kernel."""
    return (placed.kernel or OPS[placed.instruction.op].portable).symbol


def matches(placed, actual, expected):
    """Float sums may be taken in any order. Under int8 weights a layer's sums are integers."""
    op, arguments = placed.instruction.op, placed.instruction.arguments
    if is_exact_kernel(op) or not expected:
        return actual == expected
    has_integer_sums = op == "float_conv" and arguments["weight"].dtype == torch.int8
    tolerance = {"rtol": 0, "atol": 0} if has_integer_sums else {"rtol": 1e-4, "atol": 5e-5}
    values = (torch.frombuffer(bytearray(x), dtype=torch.float32) for x in (actual, expected))
    return torch.allclose(*values, **tolerance, equal_nan=True)


class QuicklyBuilt(Firmware):
    def sources(self, name, **options):
        """The calls themselves gain nothing from optimization, and there are many. Generated
        loops that are swept alone are built as a user's are."""
        files = super().sources(name, **options)
        if not any(each.kernel and not each.kernel.is_generated for each in self.placed):
            return files
        pragma = (
            "#ifdef __clang__\n#pragma clang optimize off\n#else\n#pragma GCC optimize 0\n#endif\n"
        )
        return files | {"model.c": pragma + files["model.c"]}


class Sweep:
    def __init__(self, target):
        self.target, self.end, self.size = target, 0, 0
        self.placed, self.writes, self.results = [], [], []
        #: The inputs that results overlap, all of which a kernel may overwrite.
        self.dying = []

    def reserve(self, size, alignment=16):
        start = round_up(self.end + GUARD, alignment)
        self.end = start + size
        return range(start, self.end)

    def buffer(self, tensor, offset=None):
        data = stored(tensor) if offset is None else None
        self.size += tensor.nbytes
        is_last = tensor.dim() == 4 and not tensor.is_contiguous()
        return Buffer(tuple(tensor.shape), tensor.dtype, offset, data, is_last)

    def activation(self, value, offset=None):
        if isinstance(value, list):
            return [self.activation(each) for each in value]
        offset = self.reserve(value.nbytes).start if offset is None else offset
        self.writes.append((offset, stored(value)))
        return self.buffer(value, offset)

    def add(self, op, arguments, expected, overlapping):
        """With `overlapping`, the result is as close to an input as its kernel allows."""
        given = {p.name: arguments[p.name] for p in op.kernel.parameters}
        kernel, _ = op.select(self.target.kernels, given | {"out": expected})
        overlap = kernel.overlap(given | {"out": expected}) if overlapping else {}
        if overlapping and not overlap:
            return
        if overlap:
            name = list(overlap)[len(self.placed) % len(overlap)]
            distance = round_up(overlap[name], 16)
            start = self.reserve(max(expected.nbytes, distance + given[name].nbytes)).start
            given[name] = self.activation(given[name], start + distance)
            self.dying.append(given[name].span)
        else:
            start = self.reserve(expected.nbytes).start
        for name, value in given.items():
            if name in op.activations and not isinstance(value, Buffer):
                given[name] = self.activation(value)
            elif torch.is_tensor(value):
                given[name] = self.buffer(value)
        instruction = Instruction(
            op.name, True, given, self.buffer(expected, start), Place(str(len(self.placed)))
        )
        kernel, size = select(instruction, self.target)
        if kernel and kernel.takes_spare_scratch:
            size *= (1, 2, 8)[len(self.placed) % 3]
        self.placed.append(Placed(instruction, kernel, self.reserve(size, self.target.alignment)))
        self.results.append((start, stored(expected)))

    @property
    def kernels(self):
        return set(map(symbol_of, self.placed))

    def firmware(self, placed):
        size = round_up(self.end + GUARD, self.target.alignment)
        schedule = Schedule([each.instruction for each in placed], [], [], [], size)
        return QuicklyBuilt(schedule, self.target, placed, size, ((), ()))

    def check(self, compiler=None, checked=True):
        """Returns the emulator, which has the image."""
        emulator = Emulator(self.firmware(self.placed), checked=checked)
        actual = emulator.run(self.writes, compiler, time_limit=600).arena
        expected = bytearray([FILL]) * len(actual)
        left = [(span.start, actual[span.start : span.stop]) for span in self.dying]
        for start, data in (*self.writes, *left, *self.results):
            expected[start : start + len(data)] = data
        done = 0
        for each in self.placed:
            scratch, end = each.scratch, each.scratch.stop + GUARD
            actual[scratch.start : scratch.stop] = expected[scratch.start : scratch.stop]
            span = each.instruction.out.span
            call = f"{symbol_of(each)}({each.instruction.arguments}, out={each.instruction.out})"
            result = actual[span.start : span.stop]
            is_right = matches(each, result, expected[span.start : span.stop])
            assert is_right, f"wrong result of {call}"
            expected[span.start : span.stop] = result
            is_clean = actual[done:end] == expected[done:end]
            assert is_clean, f"write outside the result of {call}"
            done = end
        return emulator


def calls_of(name, target, thinning):
    """Hypothesis's draws shift with any edit of the source, so a kernel that the first ones miss
    is looked for among more."""
    op, machine = OPS[name], TARGETS[target]
    missing = {kernel.symbol for kernel in machine.kernels if kernel.op == name}
    first = (examples(name, each)[::thinning] for each in strategies(name, target))
    more = (examples(name, each, 4 * EXAMPLES) for each in strategies(name, target) if missing)
    for drawn in (first, more):
        for arguments, logical in itertools.chain.from_iterable(drawn):
            packed, expected = kernel_call(op, arguments, logical, machine)
            (alone := Sweep(machine)).add(op, packed, expected.contiguous(), False)
            if drawn is first or alone.kernels & missing:
                yield packed, expected.contiguous()
            missing -= alone.kernels


def sweeps_of(names, target, thinning=1):
    sweeps = [Sweep(TARGETS[target])]
    for name in names:
        for packed, expected in calls_of(name, target, thinning):
            if sweeps[-1].size > MOST_BYTES or len(sweeps[-1].placed) > MOST_CALLS:
                sweeps.append(Sweep(TARGETS[target]))
            for overlapping in (False, True):
                sweeps[-1].add(OPS[name], packed, expected, overlapping)
    return sweeps


def run_sweep(names, target, thinning=1):
    """Returns the kernels that ran."""
    require(target)
    sweeps = sweeps_of(names, target, thinning)
    for sweep in sweeps:
        sweep.check()
    return set().union(*(sweep.kernels for sweep in sweeps))


def untuned_ops(target):
    tuned = {kernel.op for kernel in TARGETS[target].kernels}
    ops = (op for op in kernel_ops() if not op.keeps_float and not op.is_generated)
    return [op.name for op in ops if op.name not in tuned]


@pytest.mark.parametrize(
    ("name", "target"),
    sorted({(kernel.op, target) for target in DEVICES for kernel in TARGETS[target].kernels}),
)
def test_tuned_kernels_match_the_reference(name, target):
    declared = {kernel.symbol for kernel in TARGETS[target].kernels if kernel.op == name}
    assert run_sweep([name], target) >= declared


@pytest.mark.parametrize("target", DEVICES)
def test_the_other_ops_match_the_reference(target):
    """The host sweeps their portable C in full. Here it meets another compiler and word size."""
    names = untuned_ops(target)
    assert run_sweep(names, target, thinning=4) == {f"sw_{name}_portable" for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("target", DEVICES)
def test_generated_loops_match_the_reference(target):
    assert run_sweep(["expression"], target) == {"sw_expression_portable"}


def planned_for(kernel, size):
    """Some would otherwise take smaller tiles, to suit the scratch that they get."""
    if not kernel.takes_spare_scratch:
        return kernel
    return dataclasses.replace(
        kernel, prepare=lambda arguments: kernel.prepare({**arguments, "scratch_bytes": size})
    )


@pytest.mark.sweep
@pytest.mark.parametrize("target", DEVICES)
def test_a_checked_build_stops_a_kernel_that_is_short_of_scratch(target):
    """The Python that sizes scratch is held to the C that lays it out, in every kernel."""
    require(target)
    calls = {}
    for sweep in sweeps_of(["conv", "linear", "matmul"], target):
        for each in sweep.placed:
            if each.scratch:
                calls.setdefault(each.kernel.symbol, (sweep, each))
    assert calls
    for sweep, each in calls.values():
        _, needed = select(each.instruction, sweep.target)
        kernel = planned_for(each.kernel, needed)
        short = dataclasses.replace(each, kernel=kernel, scratch=each.scratch[: needed * 3 // 4])
        with pytest.raises(ProgramError, match=f"faulted in {each.instruction.op}"):
            Emulator(sweep.firmware([short]), checked=True).run([])
