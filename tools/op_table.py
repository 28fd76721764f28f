"""Prints the table of docs/ops.md from the ops' declarations."""

from stagewise.backends.ops import OPS
from stagewise.backends.ops._declaration import Borrowed, Op
from stagewise.backends.runtime.generate import sets_of
from stagewise.backends.targets import TARGETS
from stagewise.compiler.graph.schemes import SCHEMES


def _row(op: Op) -> list[str]:
    covered = sorted({target._schema.name.partition("::")[2] for target in op.covers})
    schemes = [
        name for name, each in SCHEMES.items() if each.weights and op.keeps_float != bool(each.bits)
    ]
    kernels = [
        "no kernel" if isinstance(op.kernel, Borrowed) else sets_of(op, [name, "portable"])[0]
        for name in TARGETS
    ]
    return [f"`{op.name}`", ", ".join(covered), ", ".join(schemes), *kernels]


def op_table() -> str:
    header = ["Op", "Stands for these ATen ops", "Schemes", *(f"On `{name}`" for name in TARGETS)]
    rows = [header, ["---"] * len(header), *map(_row, OPS.values())]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    print(op_table(), end="")
