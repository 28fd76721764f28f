"""Capturing traced and scripted modules."""

from typing import Any

import torch
from torch.export import ExportedProgram


def export_script(
    model: torch.jit.ScriptModule, inputs: Any, kwargs: Any, dynamic_shapes: Any
) -> ExportedProgram:
    from torch._export.converter import TS2EPConverter

    return TS2EPConverter(model, inputs, kwargs).convert()
