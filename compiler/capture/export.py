"""`torch.export` of a model, with the state that a rehearsal found kept in buffers."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.traceback import preserve_node_meta

from stagewise.backends.support import torch_private, tracing_private
from stagewise.backends.support.errors import CompileError, StagewiseError, first_line
from stagewise.compiler.capture.attributes import Snapshot
from stagewise.compiler.capture.rehearsal import Arguments, Rehearsal, copied, running, varied
from stagewise.compiler.capture.sandbox import VisibleWrites, sandbox
from stagewise.compiler.graph.symbolic import export_settings

#: Starts the name of a buffer that holds a state.
STATE_BUFFER = "_stagewise_"


def export(
    model: nn.Module,
    example: Arguments,
    dynamic_shapes: Any,
    rehearsal: Rehearsal,
    *,
    warm: bool,
    training: bool,
) -> tuple[ExportedProgram, dict[str, str]]:
    """The program, and for each state's path the name of its buffer.

    With `warm`, a later call is captured, in which all that the first ones create exists.
    """
    with sandbox(model):
        first = Snapshot(model).values if rehearsal.state else {}
        initial = {path: _initial(first.get(path), x) for path, x in rehearsal.state.items()}
        for call in range(rehearsal.warm_up if warm else 0):
            # Not the rehearsal's inputs, so that the check sees whatever the model keeps of them.
            args, kwargs = copied(varied(example, call + len(rehearsal.calls)))
            with running(call):
                model(*args, **kwargs)
        buffers = _add_buffers(model, initial, rehearsal.written)
        with _carrying(model, buffers, rehearsal.written, training), _explained(rehearsal):
            args, kwargs = copied(example)
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes), buffers


def _initial(value: Any, like: Tensor) -> Tensor:
    """What the model starts with, if that fits the state's lasting shape, or else zeros."""
    zeros = torch.zeros(like.shape, dtype=like.dtype)
    if isinstance(value, Tensor | int | float):
        with suppress(RuntimeError):
            return zeros.copy_(torch.as_tensor(value).detach())
    return zeros


def _add_buffers(
    model: nn.Module, initial: Mapping[str, Tensor], written: set[str]
) -> dict[str, str]:
    tensors, buffers = Snapshot(model).tensors() if initial else {}, {}
    names: dict[Any, str] = {}
    for path, value in initial.items():
        # Two names for one tensor are one state, if a write to either shows in both.
        key = id(tensors[path]) if path in written and path in tensors else path
        if key not in names:
            name = STATE_BUFFER + re.sub(r"[^0-9A-Za-z_]+", "_", path.rstrip("']"))
            while name in names.values():
                name += "_"
            names[key] = name
            torch_private.add_buffer(model, name, value)
        buffers[path] = names[key]
    return buffers


@contextmanager
def _carrying(
    model: nn.Module, buffers: Mapping[str, str], written: set[str], training: bool
) -> Iterator[None]:
    """A call takes each state from its buffer, and ends by copying the new value there. Export
    sees no other change to the model, so nothing depends on which kinds of change it can follow."""
    writes = VisibleWrites(tracing=True, training=training)
    snapshots: list[Snapshot] = []
    call = ExitStack()

    def before(*_: Any) -> None:
        snapshots.append(snapshot := Snapshot(model))
        if len(snapshots) > 1:  # The model calls itself.
            return
        values = {name: getattr(model, name).clone() for name in dict.fromkeys(buffers.values())}
        copies: dict[int, Tensor] = {}
        for path, x in snapshot.tensors().items():
            if path in written and path not in buffers:
                snapshot.put(
                    path, copies[id(x)] if id(x) in copies else copies.setdefault(id(x), x.clone())
                )
        for path, name in buffers.items():
            snapshot.put(path, values[name])
        call.enter_context(writes)

    def after(_: Any, __: Any, result: Any) -> Any:
        snapshot = snapshots.pop()
        if snapshots:
            return result
        call.close()
        now = Snapshot(model).tensors() if buffers else {}
        for name, path in {name: path for path, name in buffers.items() if path in now}.items():
            getattr(model, name).copy_(writes.current(now[path]).detach())
        snapshot.restore()
        return writes.resolved(result)

    model.register_forward_pre_hook(before, prepend=True)
    model.register_forward_hook(after)
    with (
        call,
        tracing_private.buffer_assignments_ignored(),
        preserve_node_meta(),
        export_settings(),
    ):
        yield


@contextmanager
def _explained(rehearsal: Rehearsal) -> Iterator[None]:
    try:
        yield
    except (Warning, StagewiseError):
        raise
    except GuardOnDataDependentSymNode as error:
        raise CompileError(
            "decompose",
            f"the model cannot be captured{_failing_line(error)}: a branch or a size there is "
            "data-dependent, and a program's are fixed ahead. Use torch.where or a mask.",
        ) from error
    except Exception as error:
        raise export_error(error, rehearsal) from error


def export_error(error: Exception, rehearsal: Rehearsal) -> CompileError:
    note, violates_bounds = "", "Constraints violated" in str(error)
    if violates_bounds and not rehearsal.state:
        note = (
            " The model does other things at some of the sizes. Narrow the bounds, or use "
            "Dim.AUTO(max=...), with which the program refuses those sizes."
        )
    elif violates_bounds:
        note = (
            f" The model keeps state in {', '.join(rehearsal.state)}, whose shape cannot vary, "
            "so the sizes that it shares with an input must be static."
        )
    return CompileError(
        "decompose",
        f"torch.export cannot capture the model on these inputs{_failing_line(error)}.{note}\n"
        f"{type(error).__name__}: {str(error).strip()[:1500] or first_line(error)}",
    )


def _failing_line(error: BaseException) -> str:
    if found := getattr(error, "script_line", ""):
        return found
    frame = error.__traceback__
    while frame:
        package = frame.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        file = frame.tb_frame.f_code.co_filename
        if (
            package not in ("torch", "stagewise", "contextlib", "inspect", "sympy")
            and file[0] != "<"
        ):
            found = f", at {file}:{frame.tb_lineno}"
        frame = frame.tb_next
    return found
