"""The machines that `lower` packs weights for, as plain data."""

from dataclasses import dataclass

import torch

from stagewise.backends.errors import CompileError


@dataclass(frozen=True)
class Target:
    name: str
    #: The output-channel block sizes that its kernels take, smallest first.
    blocks: tuple[int, ...] = (1,)
    #: How many inputs one multiply-accumulate lane consumes at once.
    depth: int = 1

    def block_for(self, channels: int) -> int:
        return next((block for block in self.blocks if block >= channels), self.blocks[-1])


TARGETS = {
    target.name: target for target in (Target("portable"), Target("avx2", blocks=(8, 16), depth=2))
}


def resolve_target(name: str) -> Target:
    """The target of that name; `host` is the best one for this machine."""
    if name == "host":
        has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        return TARGETS["avx2" if has_avx2 else "portable"]
    if not isinstance(name, str) or name not in TARGETS:
        raise CompileError(
            "lower", f"unknown target {name!r}. Choose from: host, {', '.join(TARGETS)}."
        )
    return TARGETS[name]
