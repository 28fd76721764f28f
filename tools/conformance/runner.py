"""Runs every case of ExecuTorch's operator suite. An interrupted run resumes where it stopped."""

import argparse
import hashlib
import json
import multiprocessing
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import stagewise.backends
import stagewise.compiler
from stagewise.tools.conformance import suite, verdicts
from stagewise.tools.conformance.verdicts import Verdict

LEAST_MATCHING = 0.97


def _record(log: Path, name: str, verdict: Verdict) -> None:
    with log.open("a") as file:
        file.write(json.dumps([name, verdict.kind, verdict.detail]) + "\n")


def _read(log: Path) -> dict[str, Verdict]:
    lines = log.read_text().splitlines() if log.exists() else []
    return {name: Verdict(*rest) for name, *rest in map(json.loads, lines)}


def _pending(log: Path, names: Sequence[str]) -> list[str]:
    done = _read(log)
    return [name for name in names if name not in done]


def _work(log: Path, names: Sequence[str]) -> None:
    torch.set_num_threads(1)
    for name, module, inputs in suite.cases():
        if name in names:
            _record(log, name, verdicts.judge(module, inputs))


def _supervise(log: Path, names: Sequence[str]) -> None:
    """Runs the cases in another process, so that a crash is a verdict like any other."""
    while pending := _pending(log, names):
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=(log, pending))
        worker.start()
        worker.join()
        if worker.exitcode in (1, -2):  # It was interrupted, or could not start.
            raise SystemExit("The run stopped. Run it again to resume.")
        for name in _pending(log, pending)[:1]:
            _record(log, name, Verdict(verdicts.CRASHED, f"exit code {worker.exitcode}"))


def _source_digest() -> str:
    """Verdicts count only for the code that earned them."""
    digest = hashlib.sha256()
    for file in (stagewise.backends.__file__, stagewise.compiler.__file__, __file__):
        for path in sorted(Path(file).parent.rglob("*")):
            if path.suffix in (".py", ".c", ".h", ".cpp"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def summarize(results: dict[str, Verdict]) -> bool:
    """Prints the results, and says whether they pass."""
    counts = Counter(verdict.kind for verdict in results.values())
    reasons = Counter(v.detail for v in results.values() if v.kind == verdicts.FLOAT)
    for detail, count in sorted(reasons.items()):
        print(f"float    {count:3} x {detail}")
    for name, verdict in results.items():
        if verdict.kind not in (verdicts.INTEGER, verdicts.FLOAT):
            print(f"{verdict.kind:8} {name}: {verdict.detail}")
    integer = counts[verdicts.INTEGER]
    matching = integer + counts[verdicts.FLOAT]
    faults = len(results) - matching - counts[verdicts.REFUSED] - counts[verdicts.WARNED]
    print(
        f"{len(results)} cases: {matching} match eager mode ({matching / len(results):.1%}), "
        f"{integer} with no float op ({integer / len(results):.1%}); "
        f"{counts[verdicts.REFUSED]} refused, {counts[verdicts.WARNED]} warned of, {faults} faults"
    )
    return not faults and matching >= LEAST_MATCHING * len(results)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m stagewise.tools.conformance", description=__doc__
    )
    parser.add_argument("--only", default="", help="just the cases whose name holds this")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--folder", type=Path, default=Path("build"), help="for the verdicts")
    options = parser.parse_args(arguments)
    names = [name for name, _, _ in suite.cases() if options.only in name]
    if not names or options.jobs < 1:
        parser.error(f"no case's name holds {options.only!r}" if options.jobs > 0 else "--jobs < 1")
    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / f"conformance-{_source_digest()}.jsonl"
    print(f"{len(_pending(log, names))} of {len(names)} cases to run; verdicts go to {log}")
    stagewise.backends.register_kernels()
    with ThreadPoolExecutor(options.jobs) as pool:
        shares = [names[index :: options.jobs] for index in range(options.jobs)]
        list(pool.map(_supervise, [log] * options.jobs, shares))
    results = _read(log)
    return 0 if summarize({name: results[name] for name in names}) else 1
