"""Latency, SQNR, file size and compile time, beside ExecuTorch's XNNPACK int8 flow, and
instruction counts on emulated devices, beside CMSIS-NN's."""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from stagewise.backends import private_api, register_kernels, set_threads
from stagewise.tools.bench import devices, sequences, workloads
from stagewise.tools.bench.flows import FLOWS
from stagewise.tools.bench.workloads import Workload
from stagewise.tools.measure import latencies, sqnr

_NAMES = (*workloads.NAMES, *sequences.ENCODERS)


@dataclass(frozen=True)
class Result:
    seconds: float
    sqnr: float
    top1: float | None
    file_bytes: int
    compile_seconds: float


def measure(workload: Workload, seconds: float) -> list[Result]:
    """One result for each flow. Every file runs in the stock runtime, through the same call."""
    with torch.no_grad():
        expected = workload.model(workload.inputs)
    files, compile_times = [], []
    for flow in FLOWS.values():
        start = time.perf_counter()
        files.append(flow(workload))
        compile_times.append(time.perf_counter() - start)
    programs = [private_api.runtime().load_program(file) for file in files]
    methods = [program.load_method("forward") for program in programs]
    outputs = [torch.cat([m.execute([x])[0] for x in workload.inputs.split(1)]) for m in methods]
    times = latencies([partial(m.execute, [workload.inputs[:1]]) for m in methods], seconds)
    return [
        Result(latency, sqnr(expected, output), _top1(workload, output), len(file), compile_time)
        for latency, output, file, compile_time in zip(
            times, outputs, files, compile_times, strict=True
        )
    ]


def _top1(workload: Workload, outputs: Tensor) -> float | None:
    if workload.labels is None:
        return None
    return 100 * float((outputs.argmax(1) == workload.labels).double().mean())


def _row(*cells: str) -> str:
    return f"{cells[0]:<10}{cells[1]:<11}" + "".join(f"{cell:>12}" for cell in cells[2:])


def show(workload: Workload, results: Sequence[Result]) -> None:
    name = workload.name + "*" * (not workload.trained)
    for flow, r in zip(FLOWS, results, strict=True):
        top1 = "" if r.top1 is None else f"{r.top1:.2f}"
        figures = f"{r.seconds * 1e6:,.1f}", f"{r.sqnr:.2f}", f"{r.file_bytes:,}"
        print(_row(name, flow, *figures, f"{r.compile_seconds:.1f}", top1))
    ours, peer = results
    with torch.no_grad():
        in_float = _top1(workload, workload.model(workload.inputs))
    ratios = (
        f"{peer.seconds / ours.seconds:.2f}x",
        f"{ours.sqnr - peer.sqnr:+.2f}",
        f"{peer.file_bytes / ours.file_bytes:.2f}x",
        f"{peer.compile_seconds / ours.compile_seconds:.2f}x",
    )
    print(_row(name, "our lead", *ratios, f"float {in_float:.2f}" if in_float else ""), flush=True)


def _show_networks(names: Sequence[str], folder: Path | None, seconds: float) -> None:
    # A process's first export pays for imports, which belong to neither flow.
    for flow in FLOWS.values():
        flow(Workload("warm-up", nn.Linear(4, 4).eval(), torch.randn(2, 4), torch.randn(2, 4)))
    if folder is None:
        print("* Random weights and inputs: their SQNR says little.")
    print(_row("model", "flow", "latency µs", "SQNR dB", "file bytes", "compile s", "top-1 %"))
    for name in names:
        workload = workloads.load(name, folder)
        show(workload, measure(workload, seconds))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m stagewise.tools.bench", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="trained MLPerf Tiny models and data")
    parser.add_argument("--models", nargs="+", choices=_NAMES, default=_NAMES)
    targets = ("host", *devices.BASELINES)
    parser.add_argument("--targets", nargs="+", choices=targets, default=targets)
    parser.add_argument("--skip", nargs="+", default=(), help="rewrites to leave out, on devices")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=4, help="of timing, for each model")
    options = parser.parse_args(arguments)
    for name in set(options.models) - {"resnet18", *sequences.ENCODERS}:
        if options.folder and not (options.folder / f"{name}.safetensors").is_file():
            parser.error(f"{options.folder} has no {name}.safetensors")

    if "host" in options.targets:
        _show_host(options)
    names = [name for name in options.models if name in devices.MODELS]
    if names and (emulated := [name for name in options.targets if name != "host"]):
        devices.show(names, emulated, options.folder, options.skip)


def _show_host(options: argparse.Namespace) -> None:
    register_kernels()
    set_threads(options.threads)
    # The runtime's float matmul runs on torch's threads.
    torch.set_num_threads(options.threads)
    print(f"Threads: {options.threads}. A ratio above 1, or a gain in dB, favours Stagewise.")
    if networks := [name for name in options.models if name in workloads.NAMES]:
        _show_networks(networks, options.folder, options.seconds)
    for name in options.models:
        if name in sequences.ENCODERS:
            sequences.show(name, options.seconds)


if __name__ == "__main__":
    main()
