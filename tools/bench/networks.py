"""Stagewise beside its peers on this machine."""

import platform
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from stagewise.backends import Program, resolve_target
from stagewise.backends.support.tables import columns
from stagewise.tools.bench import litert, onnx_runtime, peak, pte_flows, workloads
from stagewise.tools.bench.flow import Flow, Runner
from stagewise.tools.bench.timing import latencies
from stagewise.tools.bench.workloads import Workload
from stagewise.tools.noise import sqnr

_BASELINE = pte_flows.XNNPACK_INT8
_PEERS = (_BASELINE, pte_flows.XNNPACK_FP32, litert.FLOW, onnx_runtime.FLOW)
#: The convolutional networks, which the geometric means cover.
_AVERAGED = ("kws", "resnet8", "vww", "resnet18", "mobilenet_v2")
_HEADER = (
    *("latency µs", "vs XNNPACK", "vs fastest", "no Python µs", "vs fastest", "of peak"),
    *("SQNR dB", "top-1 %", "file bytes", "compile s"),
)


@dataclass(frozen=True)
class _Built:
    file: bytes
    seconds: float


@dataclass(frozen=True)
class _Latencies:
    seconds: Mapping[Flow, float]

    @property
    def fastest_peer(self) -> Flow:
        return min((flow for flow in self.seconds if flow.is_peer), key=self.seconds.__getitem__)

    def lead(self, flow: Flow, peer: Flow | None = None) -> float:
        """By default over the fastest."""
        return self.seconds[peer or self.fastest_peer] / self.seconds[flow]

    def cells(self, flow: Flow) -> tuple[str, str]:
        lead = (
            "fastest" * (flow is self.fastest_peer) if flow.is_peer else f"{self.lead(flow):.2f}x"
        )
        return f"{self.seconds[flow] * 1e6:,.1f}", lead


@dataclass(frozen=True)
class _Timing:
    python: _Latencies
    native: _Latencies
    #: One core's multiply-adds in a second.
    peak_rate: float | None


def _build(workload: Workload, chosen: Sequence[Flow]) -> dict[Flow, _Built]:
    built = {}
    for flow in chosen:
        start = time.perf_counter()
        if (file := flow.build(workload)) is not None:
            built[flow] = _Built(file, time.perf_counter() - start)
    return built


def _warm_up(chosen: Sequence[Flow]) -> None:
    """A process's first export pays for imports, which belong to no flow."""
    _build(Workload("warm-up", nn.Linear(4, 4).eval(), *torch.randn(2, 2, 4)), chosen)


def _time(runners: Mapping[Flow, Runner], seconds: float, threads: int) -> _Timing:
    with ExitStack() as cleanup:
        natives = {flow: runner.native(cleanup) for flow, runner in runners.items()}
        calls = [x for flow, each in natives.items() for x in (runners[flow].call, each.call)]
        calls += filter(None, [*(each.idle for each in natives.values()), loop := peak.loop()])
        times = dict(zip(calls, latencies(calls, seconds, threads), strict=True))
    native = {
        flow: times[each.call] / each.count - (times[each.idle] if each.idle else 0)
        for flow, each in natives.items()
    }
    python = {flow: times[runner.call] for flow, runner in runners.items()}
    return _Timing(
        _Latencies(python), _Latencies(native), peak.MACS / times[loop] if loop else None
    )


def _top1(workload: Workload, outputs: Tensor) -> str:
    if workload.labels is None:
        return ""
    return f"{100 * float((outputs.argmax(1) == workload.labels).double().mean()):.2f}"


def _speed(flow: Flow, file: bytes, timing: _Timing, threads: int) -> list[str]:
    (latency, lead), native = timing.python.cells(flow), timing.native.cells(flow)
    if flow.is_peer:
        return [latency, "", lead, *native, ""]
    rate = Program(file).report.macs / timing.python.seconds[flow] / threads
    share = f"{100 * rate / timing.peak_rate:.0f} %" if timing.peak_rate else ""
    return [latency, f"{timing.python.lead(flow, _BASELINE):.2f}x", lead, *native, share]


def _show_model(
    workload: Workload,
    chosen: Sequence[Flow],
    built: Mapping[Flow, _Built],
    seconds: float,
    threads: int,
) -> _Timing:
    """Nothing that it loads outlives it, since a delegate must not outlive its thread pool."""
    example, name = workload.inputs[:1], workload.name + "*" * (not workload.trained)
    runners = {flow: flow.load(each.file, example, threads) for flow, each in built.items()}
    timing = _time(runners, seconds, threads)
    with torch.no_grad():
        expected = workload.model(workload.inputs)
    rows: list[Sequence[str]] = [("model", "flow", *_HEADER)]
    for flow in chosen:
        if flow not in built:
            rows.append((name, flow.name, "absent"))
            continue
        file = built[flow].file
        outputs = torch.cat([runners[flow].predict(x) for x in workload.inputs.split(1)])
        noise = f"{sqnr(expected, outputs):.2f}" if flow.compiles else ""
        compiling = f"{built[flow].seconds:.1f}" if flow.compiles else ""
        figures = *_speed(flow, file, timing, threads), noise, _top1(workload, outputs)
        rows.append((name, flow.name, *figures, f"{len(file):,}", compiling))
    print(f"\n{columns(rows, 'llrrrrrrrrrr')}", flush=True)
    return timing


def _show_means(
    ours: Sequence[Flow], built: Mapping[str, Mapping[Flow, _Built]], timings: Mapping[str, _Timing]
) -> None:
    print()
    if rates := [timing.peak_rate for timing in timings.values() if timing.peak_rate]:
        print(f"One core's peak: {statistics.median(rates) / 1e9:.1f} GMAC/s.")
    if not (names := [name for name in _AVERAGED if name in timings]):
        return
    print(f"Geometric means over {', '.join(names)}:")
    mean, chosen = statistics.geometric_mean, [timings[name] for name in names]
    for flow in ours:
        speed = mean(each.python.lead(flow, _BASELINE) for each in chosen)
        compiling = mean(built[x][_BASELINE].seconds / built[x][flow].seconds for x in names)
        python = mean(each.python.lead(flow) for each in chosen)
        native = mean(each.native.lead(flow) for each in chosen)
        print(
            f"  Against {_BASELINE.name}, {flow.name} runs {speed:.2f}x as fast, and compiles "
            f"{compiling:.2f}x as fast.\n"
            f"  Against each model's fastest peer, it runs {python:.2f}x as fast from Python, and "
            f"{native:.2f}x without."
        )


def choose_flows(skip: Sequence[str]) -> list[Flow]:
    chosen = [pte_flows.stagewise(), *([pte_flows.stagewise(skip)] if skip else [])]
    for peer in _PEERS:
        if peer.is_installed:
            chosen.append(peer)
        else:
            print(f"{peer.name} is skipped. To add it: pip install {' '.join(peer.packages)}")
    for flow in chosen:
        if flow.note:
            print(f'"{flow.name}" {flow.note}')
    return chosen


def show(
    names: Sequence[str],
    folder: Path | None,
    skip: Sequence[str],
    thread_counts: Sequence[int],
    seconds: float,
) -> None:
    cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    print(f"CPU: {cpu}. Stagewise's kernels: {resolve_target('host').name}.")
    chosen = choose_flows(skip)
    print(f'A ratio above 1 favours Stagewise. "vs XNNPACK" is against {_BASELINE.name}.')
    print('"no Python" is from a C loop over the same file, and has a "vs fastest" of its own.')
    print('"of peak" is the program\'s MACs a second, over the peak of as many cores as threads.')
    print("It can pass 100 %, since Winograd's form of a 3x3 layer needs fewer products.")
    if folder is None or "mobilenet_v2" in names:
        print("* Random weights and inputs: their SQNR says little.")
    pte_flows.use_threads(thread_counts[0])
    _warm_up(chosen)
    loaded: dict[str, Workload] = {}
    built: dict[str, dict[Flow, _Built]] = {}
    for threads in thread_counts:
        pte_flows.use_threads(threads)
        print(f"\nThreads: {threads}")
        timings = {}
        for name in names:
            if name not in built:
                loaded[name] = workloads.load(name, folder)
                built[name] = _build(loaded[name], chosen)
            timings[name] = _show_model(loaded[name], chosen, built[name], seconds, threads)
        _show_means([flow for flow in chosen if not flow.is_peer], built, timings)
