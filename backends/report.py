"""What a compiled model costs, and what in it stayed float."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FloatOp:
    """An op that computes in float though its scheme asked for integers."""

    op: str
    #: The module's path in the model; empty for the model's own `forward`.
    path: str
    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.op} {describe_place(self.path, self.source)}: {self.reason}"


@dataclass(frozen=True)
class Report:
    float_ops: list[FloatOp]
    #: Planned memory for inputs, outputs and activations. Kernel scratch is apart from it.
    arena_bytes: int
    weight_bytes: int
    #: Multiply-accumulates of convolutions, linear layers and matmuls, at the largest shapes.
    macs: int
    #: Those that `lower` proved constant or unused. `macs` still counts their work.
    removed_channels: int = 0

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Report":
        float_ops = [FloatOp(**op) for op in data["float_ops"]]
        return cls(**{**data, "float_ops": float_ops})

    def rows(self) -> list[tuple[str, str]]:
        return [
            ("arena", f"{self.arena_bytes:,} bytes"),
            ("weights", f"{self.weight_bytes:,} bytes"),
            ("MACs", f"{self.macs:,}"),
            *[("removed", f"{self.removed_channels:,} channels")] * bool(self.removed_channels),
            *float_rows(self.float_ops),
        ]

    def __str__(self) -> str:
        return table("Report", self.rows())


def describe_place(path: str, source: str) -> str:
    return f"at {path or 'the top level'}{f' ({source})' if source else ''}"


def float_rows(float_ops: Sequence[FloatOp], most: int = 10) -> list[tuple[str, str]]:
    lines = [str(op) for op in float_ops[:most]] or ["none"]
    if len(float_ops) > most:
        lines.append(f"and {len(float_ops) - most} more")
    return [("float ops" * (index == 0), line) for index, line in enumerate(lines)]


def table(title: str, rows: Sequence[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in rows)
    return "\n".join([title, *(f"  {label:<{width}}  {text}" for label, text in rows)])
