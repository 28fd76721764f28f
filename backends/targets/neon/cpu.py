"""Which extensions this AArch64 CPU has, as cpu.h finds them."""

import ctypes
import platform

from stagewise.backends.targets.neon.dense import C

_AT_HWCAP, _AT_HWCAP2 = 16, 26


def _has(entry: int, bit: int, name: str) -> bool:
    if platform.system() == "Linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(entry)) >> bit & 1)
    if platform.system() != "Darwin":
        return False
    value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    result = ctypes.pointer(value), ctypes.pointer(size)
    key = f"hw.optional.arm.{name}".encode()
    failed = ctypes.CDLL(None).sysctlbyname(key, *result, None, ctypes.c_size_t(0))
    return not failed and bool(value.value)


def has_dotprod() -> bool:
    return _has(_AT_HWCAP, C.DOTPROD_BIT, "FEAT_DotProd")


def has_i8mm() -> bool:
    return has_dotprod() and _has(_AT_HWCAP2, C.I8MM_BIT, "FEAT_I8MM")
