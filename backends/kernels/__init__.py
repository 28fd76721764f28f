"""The C of ops and kernels, as files in one flat folder. Bundles and the host library share it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from stagewise.backends.ops import kernel_ops
from stagewise.backends.ops.declaration import KERNELS
from stagewise.backends.support.errors import ProgramError
from stagewise.backends.targets.declaration import Kernel

_INCLUDE = re.compile(rb'^(\s*#\s*include\s*)"(.+?)"', re.MULTILINE)
_C_TYPES = {
    "Tensor": ("sw_tensor", "sw_tensors"),
    "int": ("int32_t", "sw_ints"),
    "SymInt": ("int32_t", "sw_ints"),
    "bool": ("int32_t", None),
    "float": ("float", "sw_floats"),
}


class Sources:
    """It starts with the two headers that every kernel needs. `prefix` goes before each symbol, so
    that several copies of a kernel link together."""

    def __init__(self, kernels: Sequence[Kernel], prefix: str = "") -> None:
        self.files = {"sw_ops.h": _header(kernels, prefix)}
        self._names: dict[Path, str] = {}
        self._kernels = {
            each.symbol: each for op in kernel_ops() for each in op.candidates(kernels)
        }
        self._kernels |= {f"sw_{op.name}_check": op.portable for op in kernel_ops()}
        self.add(KERNELS / "sw_kernel.h")

    def add_symbols(self, symbols: Iterable[str]) -> list[str]:
        """The files that define those of the symbols that are kernels or checks."""
        kernels = (self._kernels[each] for each in symbols if each in self._kernels)
        return list(map(self._add_kernel, kernels))

    def _add_kernel(self, kernel: Kernel) -> str:
        name = f"{kernel.symbol.removeprefix('sw_')}.c"
        if not kernel.primitives:
            return self.add(kernel.source, name)
        lines = [f"#define {macro} {symbol}" for macro, symbol in _functions(kernel).items()]
        # Under a header's name, since a build compiles every .c file on its own.
        body = kernel.source.name.replace(".c", "_body.h")
        included = self.add(kernel.primitives), self.add(kernel.source, body)
        lines += [f'#include "{each}"' for each in included]
        self.files[name] = "\n".join([*lines, ""])
        return name

    def add(self, path: Path, name: str = "") -> str:
        """With the headers that it includes and the kernels that it calls. Returns its name."""
        path = path.resolve()
        if path in self._names:
            return self._names[path]
        name = name or path.name
        while name in self.files:
            name = f"other_{name}"
        self._names[path], self.files[name] = name, ""

        def flattened(include: re.Match[bytes]) -> bytes:
            places = (folder / include[2].decode() for folder in (path.parent, KERNELS))
            # Any other header is generated, or on the include path of the user's build.
            found = next(filter(Path.is_file, places), None)
            return b'%s"%s"' % (include[1], self.add(found).encode()) if found else include[0]

        try:
            data = path.read_bytes()
        except OSError as error:
            raise ProgramError(
                f"cannot read the kernel source {path}: {error.strerror}."
            ) from error
        # Only a comment or a string can hold what is not UTF-8.
        text = self.files[name] = _INCLUDE.sub(flattened, data).decode("utf-8-sig", "replace")
        self.add_symbols(re.findall(r"\b(\w+?)(?:_plan|_cache)?\(", text))
        return name


def _functions(kernel: Kernel) -> dict[str, str]:
    """Its symbols, by the macros that name them in a shared source."""
    suffixes = {"SW_KERNEL": "", "SW_PLAN": "_plan"}
    suffixes |= {"SW_CACHE": "_cache"} if kernel.caches else {}
    suffixes |= {"SW_ORDER": "_order"} if kernel.has_order else {}
    return {macro: kernel.symbol + suffix for macro, suffix in suffixes.items()}


def _header(kernels: Sequence[Kernel], prefix: str) -> str:
    """Every op's parameters, and the prototypes of its check and its kernels."""
    lines = ["#ifndef SW_OPS_H", "#define SW_OPS_H", '#include "sw_kernel.h"']
    for op in kernel_ops():
        params = f"sw_{op.name}_params"
        lines += ["", "typedef struct {"]
        lines += [f"  {_C_TYPES[p.kind][p.is_list]} {p.name};" for p in op.kernel.parameters]
        lines += ["  sw_tensor out;", f"}} {params};"]
        check = f"sw_{op.name}_check"
        listed = {each.symbol: each for each in op.candidates(kernels)}
        if prefix:
            symbols = [check, *(x for each in listed.values() for x in _functions(each).values())]
            lines += [f"#define {symbol} {prefix}{symbol}" for symbol in symbols]
        lines.append(f"const char *{check}(const {params} *p, sw_ints *shape);")
        for symbol, kernel in listed.items():
            inputs = f"const {params} *p" + ", const void *cached" * kernel.caches
            lines += [
                f"sw_plan {symbol}_plan(const {params} *p);",
                f"void {symbol}({inputs}, int32_t begin, int32_t end, void *scratch);",
            ]
            if kernel.caches:
                lines.append(f"int64_t {symbol}_cache(const {params} *p, void *memory);")
            if kernel.has_order:
                lines.append(f"sw_order {symbol}_order(const {params} *p);")
    return "\n".join([*lines, "#endif", ""])
