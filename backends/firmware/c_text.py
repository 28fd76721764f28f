"""Python values as C source."""

import json
import math
from collections.abc import Iterable
from typing import Any

import torch

C_TYPES = {
    torch.bool: "uint8_t",
    torch.uint8: "uint8_t",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.float32: "float",
}
_PER_LINE = 24


def literal(value: Any, dtype: torch.dtype) -> str:
    if dtype.is_floating_point:
        return _float(torch.tensor(value, dtype=torch.float64).float().item())
    # C has no literal for the least int64, only the negation of one that is too large.
    return "INT64_MIN" if value == -(2**63) else str(int(value))


def _float(value: float) -> str:
    if math.isnan(value):
        return '__builtin_nanf("")'
    if math.isinf(value):
        return f"{'-' * (value < 0)}__builtin_inff()"
    # Nine digits name every float32.
    return f"{value:.8e}f"


def braces(items: Iterable[Any]) -> str:
    return f"{{{', '.join(map(str, items)) or 0}}}"


def array(name: str, dtype: torch.dtype, data: bytes, alignment: int) -> str:
    values = torch.frombuffer(bytearray(data or bytes(dtype.itemsize)), dtype=dtype).tolist()
    items = [literal(x, dtype) if dtype != torch.float32 else _float(x) for x in values]
    rows = (",".join(items[at : at + _PER_LINE]) for at in range(0, len(items), _PER_LINE))
    head = f"static const {C_TYPES[dtype]} {name}[] __attribute__((aligned({alignment})))"
    return "\n".join([f"{head} = {{", *(f"  {row}," for row in rows), "};"])


def comment(text: str) -> str:
    """Whatever the text holds, it stays one comment of plain ASCII."""
    escaped = json.dumps(text)[1:-1].replace("*/", "*\\/").replace("/*", "/\\*")
    return f"/* {escaped.replace('??', '? ?')} */"
