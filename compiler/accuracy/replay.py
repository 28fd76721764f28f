"""Running any stage's graph on kept calls."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter

from stagewise.compiler.accuracy.reservoir import Call, Window
from stagewise.compiler.graph.modules import flat_inputs
from stagewise.compiler.graph.nodes import attribute
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.graph.state import State, state_nodes


class Replay(Interpreter):
    """Observers see nothing."""

    module: GraphModule

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        module = self.fetch_attr(target)
        return module(*args) if isinstance(module, State) else args[0]

    @torch.no_grad()
    def outputs(self, call: Call) -> list[Tensor]:
        return self.results(call)

    def results(self, call: Call) -> list[Tensor]:
        """The outputs, with gradients if they are enabled."""
        leaves = flat_inputs(self.graph, map(Tensor.clone, call.inputs))
        with torch.random.fork_rng([], enabled=call.random_state is not None):
            if call.random_state is not None:
                torch.set_rng_state(call.random_state)
            results = self.run(*leaves, enable_io_processing=False)
        return [x for x in results if isinstance(x, Tensor)]

    def calls(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Call]]:
        """Each call in turn, with the state ready for it. The state is put back afterwards.

        A window starts from the float model's state, unless it goes on from the one before.
        """
        reads = [read for read, _ in state_nodes(self.module)]
        earlier, position = [attribute(read).value for read in reads], None
        try:
            for window in sorted(windows, key=lambda window: window.start):
                for read in reads if window.start != position else ():
                    state, value = attribute(read), window.state[str(read.target)]
                    qparams = origin_of(read).qparams if state.value.dtype != value.dtype else None
                    state.value = qparams.quantize(value) if qparams else value
                yield from ((window, call) for call in window.calls)
                position = window.start + len(window.calls)
        finally:
            for read, value in zip(reads, earlier, strict=True):
                attribute(read).value = value
