"""The host library's source: the kernels, the glue, and an entry point for each op."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from stagewise.backends.kernels import Sources
from stagewise.backends.ops import kernel_ops
from stagewise.backends.ops.declaration import TENSOR_TYPES, Parameter
from stagewise.backends.targets.declaration import Kernel, Target

_GLUE = Path(__file__).resolve().parent
#: ExecuTorch's names.
_SCALAR_NAMES = {
    **{torch.int8: "Char", torch.int16: "Short", torch.int32: "Int", torch.int64: "Long"},
    **{torch.bool: "Bool", torch.float16: "Half", torch.float32: "Float"},
}
_SCALAR_TYPES = {
    name: " | ".join(f"admit(ScalarType::{_SCALAR_NAMES[each]})" for each in dtypes)
    for name, dtypes in TENSOR_TYPES.items()
} | {"any": "kAnyType"}


@dataclass(frozen=True)
class Part:
    """What a target adds to the library, on its machines and with a compiler that takes its
    `flags`. The build then defines `macro`."""

    machines: str
    flags: Sequence[str]
    macro: str
    #: Each C file's own compiler flags.
    files: dict[str, Sequence[str]]


def host_files(targets: Sequence[Target]) -> tuple[dict[str, str], list[Part]]:
    """The files, for these targets. Every machine builds those that are in no part."""
    sources = Sources([kernel for target in targets for kernel in target.kernels])
    sources.add_symbols(op.portable.symbol for op in kernel_ops())
    sources.add(_GLUE / "glue.cpp")
    parts = []
    for target in targets:
        if target.host and target.kernels:
            names = sources.add_symbols(kernel.symbol for kernel in target.kernels)
            files = dict.fromkeys([*names, *map(sources.add, target.sources)], target.host.flags)
            if target.host.probe:
                files[sources.add(target.host.probe, f"cpu_{target.identifier}.c")] = ()
            parts.append(Part(target.host.machines, target.host.flags, _macro(target), files))
    return sources.files | {"registration.cpp": _registration(targets)}, parts


def _macro(target: Target) -> str:
    return f"SW_HOST_{target.identifier.upper()}"


def _registration(targets: Sequence[Target]) -> str:
    """Each op offers a call to its kernels in the order of the targets' tables."""
    probes = {x.name: f"sw_cpu_has_{x.identifier}" for x in targets if x.host and x.host.probe}
    lines = ['#include "glue.h"', *(f'extern "C" int {x}(void);' for x in probes.values())]
    lines.append("namespace stagewise {")
    for op in kernel_ops():
        is_wide = "sw_is_wide(&p.weight)" if op.weights.widens else "false"
        lines += [
            f"static void {op.name}_entry(Context &context, Stack stack) {{",
            f"  static const Variant<sw_{op.name}_params> variants[] = {{",
        ]
        for target in targets:
            if tuned := op.candidates(target.kernels)[:-1]:
                runs = f"{probes[target.name]}() != 0" if target.name in probes else "true"
                variants = (_variant(each, runs) for each in tuned)
                lines += [f"#ifdef {_macro(target)}", *variants, "#endif"]
        lines += [
            _variant(op.portable, "true"),
            "  };",
            f"  Reader reader(stack, {str(op.reads_channels_last).lower()});",
            f"  sw_{op.name}_params p{{}};",
            *map(_read, op.kernel.parameters),
            f'  call(context, "{op.name}", reader, p, {_SCALAR_TYPES[op.kernel.result]}, '
            f"sw_{op.name}_check, variants, {is_wide});",
            "}",
        ]
    lines += [
        "executorch::runtime::Span<const Kernel> kernels() {",
        "  static const Kernel all[] = {",
        *(f'    Kernel("stagewise::{op.name}.out", {op.name}_entry),' for op in kernel_ops()),
        "  };",
        "  return all;",
        "}",
        "}",
    ]
    return "\n".join([*lines, ""])


def _variant(kernel: Kernel, runs: str) -> str:
    symbol, wide_weights = kernel.symbol, str(kernel.wide_weights).lower()
    functions = f"nullptr, {symbol}_cache, {symbol}" if kernel.caches else symbol
    return f'    {{{runs}, {wide_weights}, "{symbol}", {symbol}_plan, {functions}}},'


def _read(parameter: Parameter) -> str:
    dtype = f", {_SCALAR_TYPES[parameter.dtype]}" if parameter.dtype else ""
    read = f"reader.read(p.{parameter.name}{dtype});"
    if parameter.suffix == "?":
        read = f"if (!reader.skip_none()) {read}"
    if parameter.default is None:
        return f"  {read}"
    if parameter.default in ("[]", "None"):
        return f"  if (reader.more()) {read}"
    return f"  if (reader.more()) {read} else p.{parameter.name} = {parameter.default.lower()};"
