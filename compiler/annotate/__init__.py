"""Stage 2: which values are observed, and how."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import FakeQuantizeBase, ObserverBase
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e, prepare_qat_pt2e
from torchao.quantization.pt2e.quantizer import Quantizer as Pt2eQuantizer

from stagewise.backends.support.errors import CompileError, StagewiseError, first_line
from stagewise.backends.support.progress import progress
from stagewise.backends.support.torch_private import pytree
from stagewise.compiler.accuracy.replay import Replay
from stagewise.compiler.accuracy.reservoir import Reservoir
from stagewise.compiler.annotate.channels import described_axes, last_layers
from stagewise.compiler.annotate.corrections import HiddenCorrections
from stagewise.compiler.annotate.fake_quantize import ActivationFakeQuantize
from stagewise.compiler.annotate.given import own_scheme
from stagewise.compiler.annotate.observers import RangeObserver
from stagewise.compiler.annotate.quantizer import Quantizer
from stagewise.compiler.annotate.samples import as_samples, calls_for
from stagewise.compiler.decompose import Decomposed
from stagewise.compiler.graph.meta import meta, module_meta
from stagewise.compiler.graph.modules import allow_mode_changes, fresh_copy
from stagewise.compiler.graph.nodes import (
    aten,
    attribute,
    calls,
    is_constant,
    is_float,
    is_static,
    op_name,
)
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.pt2e import pt2e_settings
from stagewise.compiler.graph.rewrite import check_skip, run_rewrites
from stagewise.compiler.graph.state import State
from stagewise.compiler.graph.symbolic import one_thread, tracing_settings
from stagewise.compiler.graph.training import FoldedBatchNorm
from stagewise.compiler.stage import Stage, expect


def observer_nodes(module: GraphModule) -> list[Node]:
    nodes = module.graph.find_nodes(op="call_module")
    return [n for n in nodes if isinstance(attribute(n), ObserverBase | FakeQuantizeBase)]


def _needs_data(observer: Any) -> bool:
    """Whether it needs data and has seen none."""
    if hasattr(observer, "samples"):
        return not observer.samples
    observer = getattr(observer, "activation_post_process", observer)
    if getattr(observer, "is_dynamic", False) or not hasattr(observer, "min_val"):
        return False
    return not observer.min_val.numel() or bool(observer.min_val.isposinf().all())


def _is_finite(observer: Any) -> bool:
    inner = getattr(observer, "activation_post_process", observer)
    if hasattr(inner, "min_val") and not _needs_data(observer):
        return bool(inner.min_val.isfinite().all() and inner.max_val.isfinite().all())
    return getattr(observer, "is_finite", True)


@dataclass(repr=False, eq=False)
class Annotated(Stage):
    """The float model with observers. Calibrate it, or train its `module`.

    Calling it leaves the observers as they are, unless it is being trained.
    """

    quantizer: Pt2eQuantizer
    #: Some of the calibration calls. Fake quantization leaves no float outputs to keep.
    reservoir: Reservoir | None = None

    @property
    def needs_calibration(self) -> bool:
        return any(_needs_data(attribute(node)) for node in self._activation_observers())

    def calibrate(self, samples: Any) -> Self:
        """Show the observers typical inputs. Further calls add to the earlier ones.

        `samples` is an iterable of tuples, dicts of keyword inputs or, for a one-input model,
        tensors. A bare tensor is one batch, and batches larger than the example's are split.
        If any sample is refused, the observers stay as they were.
        """
        samples = as_samples(samples)
        watched = self._activation_observers()
        reservoir = (self.reservoir or Reservoir(self.module)).continued()
        bar = progress(None, "calibrating", "batch")
        count, calls = len(samples) if isinstance(samples, Collection) else None, 0
        with bar, self._calibrating(), torch.no_grad(), one_thread():
            for index, sample in enumerate(samples):
                batches = calls_for(self.signature, sample, index)
                bar.total = count and calls + len(batches) * (count - index)
                for tensors in batches:
                    run = partial(self._observe, tensors, watched, f"calibration sample {index}")
                    reservoir.record(self.module, tensors, run)
                    calls += 1
                    bar.update()
            if not calls:
                raise CompileError("calibrate", "the calibration data is empty: it has no samples.")
        reservoir.close_window()
        rounds = any(isinstance(each, FakeQuantizeBase) for each in self.module.modules())
        self.reservoir = None if rounds or self.training else reservoir
        return self

    def freeze_observers(self) -> None:
        """In training, keep each activation's scale as it is now."""
        self._check_training("freeze_observers")
        for node in self._activation_observers():
            if isinstance(observer := attribute(node), FakeQuantizeBase):
                observer.disable_observer()

    def freeze_batch_norm(self) -> None:
        """In training, normalize by the running statistics and stop updating them."""
        self._check_training("freeze_batch_norm")
        for module in self.module.modules():
            if isinstance(module, FoldedBatchNorm):
                module.freeze_bn_stats()

    def check_finite(self, stage: str, when: str, nodes: Sequence[Node] | None = None) -> None:
        for node in self._activation_observers() if nodes is None else nodes:
            if not _is_finite(attribute(node)):
                source = node.all_input_nodes[0]
                is_input = source.op == "placeholder"
                what = (
                    f"input {source.name}" if is_input else f"{op_name(source)} {origin_of(source)}"
                )
                raise CompileError(
                    stage,
                    f"{when}: {what} is not finite: it holds NaN or infinity, which int8 cannot. "
                    "Check the data and the weights, or give the layers that read it the "
                    "scheme 'float'.",
                )

    def _check_training(self, method: str) -> None:
        if not self.training:
            raise CompileError(
                "annotate", f"{method} is for training. Pass training=True to decompose."
            )

    def _observe(self, tensors: Sequence[Tensor], watched: Sequence[Node], when: str) -> Any:
        try:
            outputs = super()._run(tensors)
        except (RuntimeError, IndexError, ValueError) as error:
            self.check_finite("calibrate", when, watched)
            raise CompileError(
                "calibrate", f"{when}: the model failed ({first_line(error)})."
            ) from error
        self.check_finite("calibrate", when, watched)
        return outputs

    def _activation_observers(self) -> list[Node]:
        return [n for n in observer_nodes(self.module) if not is_static(n.all_input_nodes[0])]

    @contextmanager
    def _calibrating(self) -> Iterator[None]:
        """Observers watch while all else is in eval mode; a failure undoes what they saw."""
        modes = {module: module.training for module in self.module.modules()}
        observers: list[nn.Module] = [attribute(node) for node in observer_nodes(self.module)]
        saved = copy.deepcopy([vars(observer) for observer in observers])
        states = {each: each.value for each in self.module.modules() if isinstance(each, State)}
        self.reset()
        self.module.eval()
        for observer in observers:
            observer.train()
        try:
            yield
        except BaseException:
            for observer, state in zip(observers, saved, strict=True):
                vars(observer).update(state)
            raise
        finally:
            for each, value in states.items():
                each.value = value
            for module, mode in modes.items():
                module.training = mode

    def _run(self, tensors: Sequence[Tensor]) -> Any:
        if self.training:
            return super()._run(tensors)
        leaves = pytree.tree_leaves(self._arguments(tensors))
        flat = Replay(self.module).run(*leaves, enable_io_processing=False)
        return self.module.graph.process_outputs(flat)

    def _rows(self) -> list[tuple[str, str]]:
        state = "not calibrated" if self.needs_calibration else "calibrated"
        observers = f"{len(observer_nodes(self.module))}, {state}"
        return [*super()._rows(), ("quantizer", repr(self.quantizer)), ("observers", observers)]


@tracing_settings()
def annotate(
    decomposed: Decomposed, quantizer: Pt2eQuantizer | None = None, *, skip: Collection[str] = ()
) -> Annotated:
    """Insert the observers that a PT2E quantizer asks for; by default, `Quantizer("int8")`.
    A model that came quantized keeps its own scales and weights."""
    expect("annotate", decomposed, Decomposed)
    check_skip("annotate", skip)
    quantizer = Quantizer(own_scheme(decomposed.module.graph)) if quantizer is None else quantizer
    if not isinstance(quantizer, Pt2eQuantizer):
        example = f"Quantizer({quantizer if isinstance(quantizer, str) else 'int8'!r})"
        given = repr(quantizer) if isinstance(quantizer, str) else type(quantizer).__name__
        advice = "" if isinstance(quantizer, str) else " Samples go in calibration=."
        raise CompileError(
            "annotate", f"expected a quantizer, such as {example}, but got {given}.{advice}"
        )
    module = fresh_copy(decomposed.module)
    prepare = prepare_qat_pt2e if decomposed.training else prepare_pt2e
    hidden = HiddenCorrections(module)
    try:
        with pt2e_settings():
            module = prepare(module, quantizer)
    except StagewiseError:
        raise
    except Exception as error:
        name = type(quantizer).__name__
        raise CompileError("annotate", f"{name} failed ({first_line(error)}).") from error
    hidden.restore(module)
    _restore_integer_scalars(module)
    fired = run_rewrites("annotate", module, ())
    allow_mode_changes(module)
    module.train(decomposed.training)
    _configure_observers(module)
    if guard := module_meta(decomposed.module).batch_guard:
        module.register_forward_pre_hook(guard, with_kwargs=True)
    return Annotated(module, decomposed.signature, fired, quantizer)


def _restore_integer_scalars(module: GraphModule) -> None:
    """XNNPACK's quantizer makes each number a float tensor, even in arithmetic on indices."""
    for node in module.graph.nodes:
        if calls(node, aten.add.Tensor, aten.mul.Tensor) and not is_float(node):
            node.args = tuple(
                int(attribute(x)) if is_constant(x) and attribute(x).is_floating_point() else x
                for x in node.args
            )


def _configure_observers(module: GraphModule) -> None:
    """Tell our observers how often a sample passes them, and whose channels to describe."""
    counts, last = Counter[nn.Module](), last_layers(module)
    for node in observer_nodes(module):
        observer = attribute(node)
        meta(node).call = counts[observer]
        counts[observer] += 1
        if isinstance(observer, RangeObserver | ActivationFakeQuantize):
            observer.calls_per_sample = counts[observer]
        if isinstance(observer, RangeObserver):
            axes = described_axes(node, last.get(node, ()))
            observer.described |= {(meta(node).call, axis) for axis in axes}
