"""Runs every case of ExecuTorch's operator suite. An interrupted run resumes where it stopped."""

import argparse
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from stagewise.tools import resumable
from stagewise.tools.conformance import suite, verdicts
from stagewise.tools.resumable import Verdict

LEAST_MATCHING = 0.97


def _judge(names: Sequence[str]) -> Iterator[Verdict]:
    return (verdicts.judge(model, x) for name, model, x in suite.cases() if name in names)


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
    results = resumable.run("conformance", _judge, names, options.folder, options.jobs)
    return 0 if summarize(results) else 1
