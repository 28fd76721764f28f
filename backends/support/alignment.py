"""Sizes and offsets in whole units."""

#: Of each tensor in an arena, and of each constant.
TENSOR_ALIGNMENT = 16


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def odd_lines(size: int) -> int:
    """An odd number of cache lines, in bytes: rows so far apart do not share a cache set."""
    return (ceil_div(size, 64) | 1) * 64
