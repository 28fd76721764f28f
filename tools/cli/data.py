"""The data that a command names, and the flags that describe it."""

import sys
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from stagewise.backends.format.signature import Signature
from stagewise.backends.support.errors import UsageError, holding_warnings
from stagewise.backends.support.progress import bars_hidden
from stagewise.tools.classes import (
    Labelled,
    class_output,
    class_outputs,
    counted_calls,
    with_labels,
)
from stagewise.tools.data.finding import Found, find_data
from stagewise.tools.data.fitting import read_batches
from stagewise.tools.data.labels import Labels, read_labels
from stagewise.tools.data.settings import AUDIO, TABLES, Settings
from stagewise.tools.data.tables import last_rows


def tell(text: str) -> None:
    with bars_hidden():
        print(text, file=sys.stderr)


def say(note: str) -> None:
    tell(f"stagewise: note: {note}")


@dataclass(frozen=True)
class Data:
    #: By argument: `calibration`, `samples` or `data`.
    found: dict[str, Found]
    settings: Settings
    #: Of the last of those.
    labels: Labels | None = None

    @classmethod
    def of(cls, options: Any) -> "Data":
        given = vars(options)
        names = [name for name in ("calibration", "samples", "data") if given.get(name) is not None]
        flags = {each.name: given.get(each.name) for each in fields(Settings) if each.metadata}
        found, labels = {name: find_data(given[name]) for name in names}, given.get("labels")
        if labels is not None and not found:
            raise UsageError("--labels needs data. Pass --samples or --calibration.")
        labels = None if labels is None else read_labels(labels, found[names[-1]])
        return cls(found, Settings(**flags, say=say), labels)

    @property
    def first(self) -> Found | None:
        return next(iter(self.found.values()), None)

    def samples(self, name: str, signature: Signature) -> list[Any] | None:
        """As `calibrate` takes them."""
        if name not in self.found:
            return None
        return [
            *map(signature.as_keywords, read_batches(self.found[name], signature, self.settings))
        ]

    def labelled(self, samples: Any, signature: Signature, stage: str) -> Labelled | None:
        """`samples` are those that the labels are of."""
        if self.labels is None:
            return None
        found, output = [*self.found.values()][-1], class_output(signature)
        calls = counted_calls(signature, samples, stage)
        labels = self.labels.numbers(output.classes, self.settings)
        is_short = len(labels) != sum(count for _, count in calls)
        is_by_file = self.labels.are_by_file or len(labels) == len(found.files) > 1
        if is_short and is_by_file and found.kind in (AUDIO, TABLES):
            say("Each sample has the label of its file.")
            counts = [self._count(replace(found, files=[x]), signature) for x in found.files]
            labels = labels.repeat_interleave(torch.tensor(counts))
        elif is_short and self.labels.are_by_row:
            say("Each window has the label of its last row.")
            labels = labels[last_rows(found, signature.inputs[0], self.settings)]
        if len(class_outputs(signature)) > 1:
            say(f"The labels are held against {output.info.name}.")
        return with_labels(signature, calls, labels, self.labels.where)

    def _count(self, found: Found, signature: Signature) -> int:
        with holding_warnings():
            batches = read_batches(found, signature, replace(self.settings, say=lambda _: None))
        return sum(n for _, n in counted_calls(signature, map(signature.as_keywords, batches), ""))
