"""The layers that are C of their own, and no call of a kernel: moves and expressions."""

from collections.abc import Callable, Iterable
from pathlib import Path

from stagewise.backends.expressions.loop import PUTS, Kind, Loop, decode
from stagewise.backends.firmware import loops, moves, vector_loops
from stagewise.backends.firmware.placement import Placed
from stagewise.backends.firmware.schedule import Buffer, Instruction
from stagewise.backends.ops.declaration import KERNELS
from stagewise.backends.targets.declaration import Target


def is_generated(placed: Placed) -> bool:
    return placed.kernel is None or placed.kernel.is_generated


def headers(placed: Iterable[Placed], target: Target) -> list[Path]:
    """Those that the model's C file includes for such layers."""
    ops = {each.instruction.op for each in placed if is_generated(each)}
    for_loops = [KERNELS / "sw_scalar.h", target.loop_vectors] * ("expression" in ops)
    return [path for path in [*for_loops, target.moves] if path and ops]


def can_fail(placed: Placed) -> bool:
    """At a bad index or divisor."""
    instruction = placed.instruction
    return instruction.op == "expression" and loops.can_fail(_loop_of(instruction))


def _loop_of(instruction: Instruction) -> Loop:
    return decode(instruction.arguments["code"].data)


def statements(placed: Placed, target: Target, address: Callable[[Buffer], str]) -> list[str]:
    """Of a function that returns 1 if it fails."""
    instruction, out = placed.instruction, placed.instruction.result
    if placed.kernel:
        return moves.of_op(instruction, address)
    if instruction.is_plain_copy:
        return _copy(out, instruction.arguments["self"], target, address)
    loop, operands = _loop_of(instruction), instruction.arguments["operands"]
    if target.moves and (view := moves.of_view(loop, out, operands, address)):
        return view
    first = _copy(out, operands[0], target, address) if loop.kind in PUTS else []
    if loop.kind is Kind.PUT_ADD and target.moves:
        # On Hexagon the copy's last store and the first load can share a packet, and under QEMU 7.2
        # the load then misses that store.
        first.append('__asm__ volatile("" ::: "memory");')
    return [*first, *_nest(loop, address(out), [address(x) for x in operands], target)]


def _copy(out: Buffer, x: Buffer, target: Target, address: Callable[[Buffer], str]) -> list[str]:
    if target.moves:
        return moves.of_copy(out, x, address)
    return [f"memcpy({address(out)}, {address(x)}, {out.nbytes});"]


def _nest(loop: Loop, out: str, operands: list[str], target: Target) -> list[str]:
    def scalars(splits: bool) -> list[str]:
        box = [range(size) for size in loop.shape]
        return loops.pointers(loop, out, operands, loops.nest(loop, box, 0, splits))

    # A loop that can fail must do so just as on a host, so it is neither split nor vectorized.
    if loops.can_fail(loop):
        return scalars(splits=False)
    if not target.loop_vectors or not (body := vector_loops.nest(loop)):
        return scalars(splits=True)
    vectors = loops.pointers(loop, out, operands, body)
    if not loops.computes_floats(loop):
        return ["#if SW_VECTORS_FLUSH", *vectors, "#else", *scalars(splits=True), "#endif"]
    # For a value that the vectors flush to zero. It seldom runs, so it is small.
    again = [line for line in scalars(splits=False) if "SW_UNROLL" not in line]
    return ["SW_IN_VECTORS(", *loops.indented(vectors), ");", *again]
