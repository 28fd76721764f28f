"""Keeps dynamic sizes dynamic while torch computes shapes.

By default torch assumes that no dynamic size is 1, and refuses ranges in which one could be. Two
of its shape rules also branch on a size, or fix it, where one formula serves every size.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true, sym_eq

from stagewise.backends.format.conditions import UnknownSizeError, encode, evaluate
from stagewise.backends.ops._windows import pooled_sizes
from stagewise.backends.support import torch_private, tracing_private
from stagewise.backends.support.quiet import quiet_libraries
from stagewise.compiler.graph.garbage import collecting_rarely
from stagewise.compiler.graph.origin import TORCH_FOLDER
from stagewise.compiler.graph.training import DROPOUTS

aten = torch.ops.aten

#: The most combinations of sizes that are tried for one guard.
_MOST_TRIED = 2**14


def _pooled_size(size: Any, taps: int, pad: int, _: int, stride: int, gap: int, ceil: bool) -> Any:
    return pooled_sizes([size], [taps], [stride], [pad], [gap], ceil, ())[0]


def _max_pool_1d(
    x: Tensor, taps: Any, stride: Any = (), pad: Any = (0,), gap: Any = (1,), ceil: bool = False
) -> Tensor:
    window = [1, *taps], [1, *(stride or taps)], [0, *pad], [1, *gap]
    return torch.max_pool2d(x.unsqueeze(-2), *window, ceil).squeeze(-2)


@contextmanager
def one_thread() -> Iterator[None]:
    """torch's float results vary with its thread count, and a file's bytes would follow."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


@contextmanager
def tracing_settings() -> Iterator[None]:
    """For the length of a stage. Like `torch.export`, it changes the whole process."""
    with (
        quiet_libraries(),
        one_thread(),
        # torchao draws example tensors, which would move the user's random stream.
        torch.random.fork_rng(devices=[]),
        tracing_private.size_one_stays_dynamic(),
        tracing_private.pooled_size_rule(_pooled_size),
        tracing_private.composite_kernel(aten.max_pool1d.default, _max_pool_1d),
        tracing_private.no_overlap_check(),
        tracing_private.code_generation_deferred(),
        collecting_rarely(),
    ):
        yield


def _recurrent_shapes(x: Tensor, first: Any, *options: Any) -> tuple[Tensor, ...]:
    states, bidirectional = first if isinstance(first, list | tuple) else [first], options[-2]
    output = x.new_empty((*x.shape[:2], states[0].shape[2] * (1 + bidirectional)))
    return output, *map(torch.empty_like, states)


def _batch_norm_shape(x: Tensor, *rest: Any) -> Tensor:
    """torch would trace a dozen ops of its arithmetic. It still judges any unusual call."""
    vectors, is_training = rest[:4], rest[4]
    is_usual = x.dim() > 1 and x.dtype == torch.float32 and not is_training
    if is_usual and all(
        v is not None
        and v.dtype == x.dtype
        and statically_known_true(sym_eq(v.shape, x.shape[1:2]))
        for v in vectors
    ):
        return x.clone()
    return torch_private.native_composite(aten.batch_norm.default)(x, *rest)


def is_about_strides(guard: Any) -> bool:
    """torch's own code asks whether a size is 1 to choose strides, which change no value."""
    where = guard.sloc.framework_loc
    is_torchs = getattr(where, "filename", "").startswith(TORCH_FOLDER)
    is_inequality = guard.expr.is_Relational and not guard.expr.is_Equality
    if not is_torchs or not is_inequality:
        return False
    # As in `8 * n != 8`, which holds from 2 on.
    from_two = {x: sympy.Dummy(integer=True, nonnegative=True) + 2 for x in guard.expr.free_symbols}
    left, right = guard.expr.args
    is_only_one = (
        guard.expr.rel_op == "!=" and (left - right).xreplace(from_two).expand().is_nonzero
    )
    return bool(is_only_one or {0, 1, 2} & {left, right})


def _always_holds(expression: Any, shapes: ShapeEnv) -> bool:
    """Export cannot prove much about a rounded division, so every size is tried."""
    bounds = {str(symbol): shapes.var_to_range[symbol] for symbol in expression.free_symbols}
    with suppress(ZeroDivisionError, UnknownSizeError):
        encoded, count = encode(expression), math.prod(x.upper for x in bounds.values())
        if "FloorDiv" in str(encoded) and count <= _MOST_TRIED:
            ranges = [range(max(x.lower, 1), x.upper + 1) for x in bounds.values()]
            cases = (dict(zip(bounds, sizes, strict=True)) for sizes in itertools.product(*ranges))
            return all(evaluate(encoded, case.__getitem__) for case in cases)
    return False


def _is_harmless(guard: Any, shapes: ShapeEnv) -> bool:
    return is_about_strides(guard) or _always_holds(guard.expr, shapes)


@contextmanager
def export_settings() -> Iterator[None]:
    """For export alone. It would learn a recurrent layer's shapes by running every time step, and
    so fix the length. An idle dropout returns its own input, whose later readers would all seem to
    read the dropout. And it would refuse a range that holds 1 over a choice of strides."""
    with ExitStack() as stack:
        stack.enter_context(tracing_private.guards_dropped(_is_harmless))
        for op in (aten.lstm.input, aten.gru.input):
            stack.enter_context(tracing_private.composite_kernel(op, _recurrent_shapes))
        stack.enter_context(
            tracing_private.composite_kernel(aten.batch_norm.default, _batch_norm_shape)
        )
        for name in DROPOUTS:
            stack.enter_context(
                tracing_private.composite_kernel(getattr(aten, name).default, _alias)
            )
        yield


def _alias(x: Tensor, *_: Any, **__: Any) -> Tensor:
    return aten.alias.default(x)
