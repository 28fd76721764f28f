"""AVX2 and the x86 sets beyond it, which run on hosts only and share one weight layout."""

from dataclasses import replace
from functools import partial

import torch

from stagewise.backends.targets.avx2 import sets, table
from stagewise.backends.targets.avx2.sets import FOLDER, C
from stagewise.backends.targets.declaration import Costs, Host, Layout, Target


def _has(*features: str) -> bool:
    """By torch's names."""
    return all(map(torch.cpu.get_capabilities().get, features))


_HOST = Host(
    "x86_64|amd64|AMD64",
    ("-mavx2", "-mfma", "-mf16c"),
    FOLDER / "cpu.c",
    is_present=partial(_has, "avx2", "fma3"),
)
_AVX2 = Target(
    "avx2",
    table.layout,
    (*table.own_kernels(sets.AVX2), *table.SHARED),
    host_only=True,
    float_layout=Layout(C.FLOAT_BLOCK, depth=2),
    host=_HOST,
    folder=FOLDER,
    costs=Costs(product=(0.015, 0.022, 0.034, 0.12), value=(0.25, 0.35, 0.35, 1.2)),
)


def _beyond_avx2(x86: sets.Set, instruction: str, *features: str) -> Target:
    is_present = partial(_has, "avx2", "fma3", *features)
    flags = (*_HOST.flags, *(f"-m{each.replace('_', '')}" for each in features))
    host = replace(_HOST, flags=flags, instruction=instruction, is_present=is_present)
    return replace(
        _AVX2, name=x86.name, kernels=(*table.own_kernels(x86), *table.SHARED), host=host
    )


_AVX512 = "avx512_f", "avx512_bw", "avx512_dq", "avx512_vl"
#: A host prefers the later ones, and builds a file that several share with the flags of the first.
TARGETS = (
    _AVX2,
    _beyond_avx2(sets.AVX512, "vpmaddwd %zmm0, %zmm0, %zmm0", *_AVX512),
    _beyond_avx2(sets.AVX_VNNI, "{vex} vpdpbusd %ymm0, %ymm0, %ymm0", "avx_vnni"),
    _beyond_avx2(sets.AVX512_VNNI, "vpdpbusd %zmm0, %zmm0, %zmm0", *_AVX512, "avx512_vnni"),
)
