"""The host library's source: the kernels, the glue, and an entry point for each op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from stagewise.backends.kernels import Sources
from stagewise.backends.ops import kernel_ops
from stagewise.backends.ops.declaration import TENSOR_TYPES, Op, Parameter
from stagewise.backends.targets.declaration import Host, Kernel, Target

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
_PARAMS = "static_cast<const P *>(p)"


@dataclass(frozen=True)
class Part:
    """What a target adds to the library, on its machines and with a compiler that builds
    `trial` with `flags`. The build then defines `macro`."""

    machines: str
    flags: Sequence[str]
    #: A C program.
    trial: str
    macro: str
    #: Each C file's own compiler flags.
    files: dict[str, Sequence[str]]


def host_files(targets: Sequence[Target]) -> tuple[dict[str, str], list[Part]]:
    """The files, for these targets. Every machine builds those that are in no part."""
    sources = Sources([kernel for target in targets for kernel in target.kernels])
    sources.add_symbols(op.portable.symbol for op in kernel_ops())
    for path in sorted(_GLUE.glob("*.cpp")):
        sources.add(path)
    parts = []
    for target in targets:
        if target.host and target.kernels:
            names = sources.add_symbols(kernel.symbol for kernel in target.kernels)
            files = dict.fromkeys([*names, *map(sources.add, target.sources)], target.host.flags)
            if target.host.probe:
                files[sources.add(target.host.probe, f"cpu_{target.identifier}.c")] = ()
            trial = trial_program(target.host)
            parts.append(
                Part(target.host.machines, target.host.flags, trial, _macro(target), files)
            )
    return sources.files | {"registration.cpp": _registration(targets)}, parts


def trial_program(host: Host) -> str:
    return f'__asm__("{host.instruction}");\nint main(void) {{ return 0; }}\n'


def _macro(target: Target) -> str:
    return f"SW_HOST_{target.identifier.upper()}"


def _registration(targets: Sequence[Target]) -> str:
    probes = {x.name: f"sw_cpu_has_{x.identifier}" for x in targets if x.host and x.host.probe}
    lines = ['#include "glue.h"', 'extern "C" {', '#include "sw_ops.h"']
    lines += [*(f"int {x}(void);" for x in probes.values()), "}", "namespace stagewise {"]
    for op in kernel_ops():
        lines += [
            f"static void {op.name}_entry(Context &context, Stack stack) {{",
            f"  using P = sw_{op.name}_params;",
            "  static const Variant variants[] = {",
        ]
        # A call is offered to the kernels in the order of the targets' tables.
        for target in targets:
            if tuned := op.candidates(target.kernels)[:-1]:
                runs = f"{probes[target.name]}() != 0" if target.name in probes else "true"
                variants = (_variant(each, runs) for each in tuned)
                lines += [f"#ifdef {_macro(target)}", *variants, "#endif"]
        lines += [_variant(op.portable, "true"), "  };", *_description(op)]
        lines += ["  call(context, op, stack);", "}"]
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


def _description(op: Op) -> list[str]:
    """The fields of an `Op` of glue.h."""
    parameters = op.kernel.parameters

    def slots(holds: Callable[[Parameter], bool]) -> str:
        return "".join(f"{i}, " for i, each in enumerate(parameters) if holds(each)) + "SIZE_MAX"

    varying = slots(lambda each: each.kind in ("Tensor", "SymInt"))
    constants = slots(lambda each: each.kind == "Tensor" and each.name not in op.activations)
    # Nothing is known of what the check of a user's op reads.
    checks_values = bool(op.source) or any(each.dtype == "index" for each in parameters)
    checks_values |= op.is_generated
    is_wide = f"sw_is_wide(&{_PARAMS}->weight) != 0" if op.weights.widens else "(void)p, false"
    return [
        f"  static const size_t varying[] = {{{varying}}}, constants[] = {{{constants}}};",
        f'  static const Op op = {{"{op.name}", sizeof(P), {str(op.reads_channels_last).lower()},',
        f"    {_SCALAR_TYPES[op.kernel.result]}, varying, constants, {str(checks_values).lower()},",
        "    [](Reader &reader, void *params) -> sw_tensor & {",
        "      P &p = *new (params) P{};",
        *(f"    {_read(each)}" for each in parameters),
        "      return p.out;",
        "    },",
        f"    [](const void *p, sw_ints *s) {{ return sw_{op.name}_check({_PARAMS}, s); }},",
        f"    [](const void *p) {{ return {is_wide}; }},",
        "    variants};",
    ]


def _variant(kernel: Kernel, runs: str) -> str:
    symbol = kernel.symbol
    cached = "cached" * kernel.caches
    inputs = f"{_PARAMS}, cached" if kernel.caches else _PARAMS
    cache = f"[](const void *p, void *memory) {{ return {symbol}_cache({_PARAMS}, memory); }}"
    order = f"[](const void *p) {{ return {symbol}_order({_PARAMS}); }}"
    lines = [
        f'    {{{runs}, {str(kernel.wide_weights).lower()}, "{symbol}",',
        f"[](const void *p) {{ return {symbol}_plan({_PARAMS}); }},",
        f"[](const void *p, const void *{cached}, int32_t begin, int32_t end, void *scratch) {{",
        f"  {symbol}({inputs}, begin, end, scratch);",
        "},",
        f"{cache if kernel.caches else 'nullptr'},",
        f"{order if kernel.has_order else 'nullptr'}}},",
    ]
    return "\n     ".join(lines)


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
