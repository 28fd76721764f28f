"""AVX2 and the x86 sets beyond it, which run on hosts only and share one weight layout."""

from dataclasses import replace

import torch

from stagewise.backends.targets.avx2.table import FOLDER, KERNELS, C, dot_kernels, layout
from stagewise.backends.targets.declaration import Costs, Host, Layout, Target

_HOST = Host(
    "x86_64|amd64|AMD64",
    ("-mavx2", "-mfma", "-mf16c"),
    FOLDER / "cpu.c",
    is_present=lambda: torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"),
)
_AVX2 = Target(
    "avx2",
    layout,
    KERNELS,
    sources=(FOLDER / "conv_output.c",),
    host_only=True,
    float_layout=Layout(C.FLOAT_BLOCK, depth=2),
    host=_HOST,
    folder=FOLDER,
    costs=Costs(product=(0.015, 0.022, 0.034, 0.12), value=(0.25, 0.35, 0.35, 1.2)),
)


def _beyond_avx2(name: str, lanes: int, panel: int, *features: str) -> Target:
    """Its own kernels come before AVX2's. They enable their set in C, so the flags are AVX2's."""

    def is_present() -> bool:
        return _HOST.is_present() and all(map(torch.cpu.get_capabilities().get, features))

    own = dot_kernels(name.replace("-", "_"), lanes, panel, has_quads=name.endswith("vnni"))
    host = replace(_HOST, is_present=is_present)
    return replace(_AVX2, name=name, kernels=(*own, *KERNELS), host=host)


#: A host prefers the later ones.
TARGETS = (
    _AVX2,
    _beyond_avx2("avx512", 16, C.ZMM_PANEL, "avx512_f", "avx512_bw"),
    _beyond_avx2("avx-vnni", 8, C.YMM_PANEL, "avx_vnni"),
    _beyond_avx2("avx512-vnni", 16, C.ZMM_PANEL, "avx512_f", "avx512_bw", "avx512_vnni"),
)
