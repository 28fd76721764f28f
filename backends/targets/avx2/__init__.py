"""AVX2, which runs on hosts only."""

import torch

from stagewise.backends.targets.avx2.table import FOLDER, KERNELS, C, layout
from stagewise.backends.targets.declaration import Costs, Host, Layout, Target

_HOST = Host(
    "x86_64|amd64|AMD64",
    ("-mavx2", "-mfma", "-mf16c"),
    FOLDER / "cpu.c",
    is_present=lambda: torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"),
)
TARGETS = (
    Target(
        "avx2",
        layout,
        KERNELS,
        sources=(FOLDER / "conv_output.c",),
        host_only=True,
        float_layout=Layout(C.FLOAT_BLOCK, depth=2),
        host=_HOST,
        folder=FOLDER,
        costs=Costs(product=(0.015, 0.022, 0.034, 0.12), value=(0.25, 0.35, 0.35, 1.2)),
    ),
)
