"""Resuming from a saved stage."""

import json
import os
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e.quantizer import Quantizer as Pt2eQuantizer

from stagewise.backends.errors import ProgramError, first_line
from stagewise.backends.manifest import check_version
from stagewise.backends.report import FloatOp
from stagewise.backends.signature import Signature
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.archive import NOTES, restore_module
from stagewise.compiler.convert import Converted
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.fuse import Fused
from stagewise.compiler.graph.symbolic import tracing_settings


class _OtherQuantizer(Pt2eQuantizer):
    """Stands for a quantizer that is not Stagewise's: a file keeps only its name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def annotate(self, model: GraphModule) -> GraphModule:
        raise NotImplementedError(f"a saved stage keeps only the name of its {self._name}")

    def validate(self, model: GraphModule) -> None:
        pass

    def __repr__(self) -> str:
        return f"{self._name}(...)"


def read_notes(path: Path) -> dict[str, Any] | None:
    """Stagewise's part of an archive whose checksums hold, or None if it is another's."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"the checksum of {damaged} does not match")
        names = [name for name in archive.namelist() if name.endswith(f"/extra/{NOTES}")]
        return json.loads(archive.read(names[0])) if names else None


@tracing_settings()
def load(path: str | os.PathLike[str]) -> Decomposed | Converted | Fused:
    """Read what a stage's `save` wrote. Like any `.pt2`, it must come from a source you trust."""
    try:
        if (notes := read_notes(Path(path))) is None:
            raise ProgramError("it is no saved stage. Pass torch.export.load(path) to decompose.")
        check_version(notes["format_version"])
        with Path(path).open("rb") as file:
            return _stage(restore_module(torch.export.load(file), notes), notes)
    except OSError as error:
        raise ProgramError(f"cannot load {path}: {error.strerror or error}.") from error
    except ProgramError as error:
        raise ProgramError(f"cannot load {path}: {error}") from None
    except Exception as error:
        raise ProgramError(
            f"cannot load {path}: it is damaged, or no saved stage ({first_line(error)}). "
            "Program.load reads a .pte."
        ) from error


def _stage(module: GraphModule, notes: dict[str, Any]) -> Decomposed | Converted | Fused:
    fields = module, Signature.from_json(notes["signature"]), Counter(notes["rewrites"])
    if notes["kind"] == "Decomposed":
        return Decomposed(*fields)
    saved = notes["quantizer"]
    quantizer = _OtherQuantizer(saved) if isinstance(saved, str) else Quantizer.from_json(saved)
    if notes["kind"] == "Converted":
        return Converted(*fields, quantizer)
    return Fused(*fields, quantizer, [FloatOp(**op) for op in notes["float_ops"]])
