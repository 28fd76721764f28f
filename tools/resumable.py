"""Judges many cases in other processes. It survives a crash or a hang, and resumes from its log."""

import gc
import hashlib
import json
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

import stagewise.backends
import stagewise.compiler

#: The kinds of verdict on a case that kills its process, and on one that never ends.
CRASHED, HUNG = "crashed", "hung"


@dataclass(frozen=True)
class Verdict:
    kind: str
    detail: str = ""


#: Gives a verdict for each of the names, in their order. Another process must be able to import it.
Judge = Callable[[Sequence[str]], Iterator[Verdict]]


def run(
    suite: str, judge: Judge, names: Sequence[str], folder: Path, jobs: int, time_limit: int = 300
) -> dict[str, Verdict]:
    """The verdict on each name: from the suite's log in `folder`, or else judged now, in at most
    `time_limit` seconds."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / f"{suite}-{_source_digest()}.jsonl"
    print(f"{len(_pending(log, names))} of {len(names)} cases to run; verdicts go to {log}")
    stagewise.backends.register_kernels()
    with ThreadPoolExecutor(jobs) as pool:
        shares = [names[index::jobs] for index in range(jobs)]
        list(pool.map(partial(_supervise, judge, log, time_limit), shares))
    results = _read(log)
    return {name: results[name] for name in names}


def _record(log: Path, name: str, verdict: Verdict) -> None:
    with log.open("a") as file:
        file.write(json.dumps([name, verdict.kind, verdict.detail]) + "\n")


def _read(log: Path) -> dict[str, Verdict]:
    lines = log.read_text().splitlines() if log.exists() else []
    return {name: Verdict(*rest) for name, *rest in map(json.loads, lines)}


def _pending(log: Path, names: Sequence[str]) -> list[str]:
    done = _read(log)
    return [name for name in names if name not in done]


def _work(judge: Judge, log: Path, time_limit: int, names: Sequence[str]) -> None:
    torch.set_num_threads(1)
    gc.freeze()  # Or each full collection walks all that torch has imported.
    # Unhandled, the alarm ends the process, even inside native code.
    signal.alarm(time_limit)
    for name, verdict in zip(names, judge(names), strict=True):
        signal.alarm(time_limit)
        _record(log, name, verdict)


def _supervise(judge: Judge, log: Path, time_limit: int, names: Sequence[str]) -> None:
    """Runs the cases in another process, so that a crash is a verdict like any other."""
    while pending := _pending(log, names):
        context = multiprocessing.get_context("spawn")
        worker = context.Process(target=_work, args=(judge, log, time_limit, pending))
        worker.start()
        worker.join()
        if worker.exitcode in (1, -2):  # It was interrupted, or could not start.
            raise SystemExit("The run stopped. Run it again to resume.")
        verdict = Verdict(CRASHED, f"exit code {worker.exitcode}")
        if worker.exitcode == -signal.SIGALRM:
            verdict = Verdict(HUNG, f"no verdict after {time_limit} s")
        for name in _pending(log, pending)[:1]:
            _record(log, name, verdict)


def _source_digest() -> str:
    """Verdicts count only for the code that earned them."""
    digest = hashlib.sha256()
    for file in (stagewise.backends.__file__, stagewise.compiler.__file__, __file__):
        for path in sorted(Path(file).parent.rglob("*")):
            if path.suffix in (".py", ".c", ".h", ".cpp"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:12]
