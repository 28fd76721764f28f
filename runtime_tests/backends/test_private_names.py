"""On a new torch, the test that fails here names the private entry that needs work.

A patch is tried with and without, so one that is no longer needed shows too.
"""

import ast
import gc
import operator
import subprocess
import sys
import weakref
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch import fx, nn
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn import functional as F
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import stagewise.compiler as sw
from runtime_tests.support import plain
from stagewise.backends.support import torch_private as private
from stagewise.backends.support import torchao_private, torchscript_private, tracing_private

aten = torch.ops.aten
PROBES = {}


def probe(*entries):
    return lambda function: PROBES.update(dict.fromkeys(entries, function))


def exported(function=lambda x: {"y": x + 1}, sizes=None):
    return torch.export.export(plain(function), (torch.ones(1, 1, 4),), dynamic_shapes=sizes)


def refuses(action):
    try:
        action()
    except Exception:
        return True
    return False


@probe("pytree", "in_spec", "out_spec", "set_specs", "copy_specs")
def _():
    module = exported().module(check_guards=False)
    inputs, outputs = private.in_spec(module), private.out_spec(module)
    assert private.pytree.tree_unflatten([1], inputs) == ((1,), {})
    assert private.pytree.tree_unflatten([1], outputs) == {"y": 1}
    first, second = fx.Graph(), fx.Graph()
    second.output((second.placeholder("x"),))
    private.set_specs(first, ["x"], inputs, outputs)
    private.copy_specs(first, second)
    assert fx.GraphModule({}, second)(5) == {"y": 5}


@probe("TorchDispatchMode", "untraced")
def _():
    seen, x = [], torch.ones(1)

    class Watch(private.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args)

    with Watch():
        x.neg()
        with private.untraced():
            x.abs()
    assert seen == [aten.neg.default]


@probe("FakeTensor", "FakeTensorMode", "detect_fake_mode", "inferring_shapes")
def _():
    mode = private.FakeTensorMode(shape_env=ShapeEnv())
    x = mode.from_tensor(torch.ones(1, 1, 5, 6), static_shapes=False)
    with private.inferring_shapes(mode):
        y = aten.upsample_nearest2d.vec(x, None, [2.0, 2.0])
    assert isinstance(y, private.FakeTensor) and private.detect_fake_mode([y]) is mode
    assert y.shape[3].node.expr.free_symbols


def facts(x):
    return x.shape, x.stride(), x.storage_offset(), x.dtype, x.device, x.fake_mode


@probe("fake_like")
def _():
    mode, x = private.FakeTensorMode(shape_env=ShapeEnv()), torch.ones(2, 1, 3)
    for real in (x, x.char(), x.mT, x[1:], x[:0], x[..., ::2], x.sum(), nn.Parameter(x)):
        fake = private.fake_like(mode, real)
        assert facts(fake) == facts(mode.from_tensor(real.detach(), static_shapes=True))
        assert not fake.requires_grad


@probe("inferred_on_meta", "has_symbolic_sizes")
def _():
    mode, quantize = private.FakeTensorMode(shape_env=ShapeEnv()), private.quantized_ops()
    op, rest = quantize.quantize_per_tensor.default, (0.5, 1, -128, 127, torch.int8)
    x = mode.from_tensor(torch.ones(2, 3, 4).mT, static_shapes=True)
    with private.inferring_shapes(mode):
        expected = op(x, *rest)
    assert facts(private.inferred_on_meta(mode, op, (x, *rest), {})) == facts(expected)
    assert refuses(lambda: private.inferred_on_meta(mode, op, (expected, *rest), {}))
    dynamic = mode.from_tensor(torch.ones(5, 6), static_shapes=False)
    assert private.has_symbolic_sizes(dynamic) and not private.has_symbolic_sizes(x)
    assert private.inferred_on_meta(mode, op, (dynamic, *rest), {}) is None


@probe("get_decompositions", "native_composite")
def _():
    x = torch.rand(4, 2, 2)
    shuffle = private.get_decompositions([aten.pixel_shuffle.default])[aten.pixel_shuffle.default]
    assert torch.equal(shuffle(x, 2), F.pixel_shuffle(x, 2))
    assert torch.equal(private.native_composite(aten.einsum.default)("abc->acb", [x]), x.mT)


@probe("decomposition", "functional_variant")
def _():
    x = torch.rand(3)
    assert torch.allclose(private.decomposition(aten.silu.default)(x), F.silu(x))
    assert private.decomposition(aten.convolution.default) is None
    assert private.functional_variant(aten.add.out) is aten.add.Tensor
    assert private.functional_variant(aten.relu_.default) is aten.relu.default


@probe("MODULE_REGISTRIES", "add_buffer")
def _():
    module = nn.Linear(1, 1, bias=False)
    module.child = nn.ReLU()
    private.add_buffer(module, "kept", torch.ones(1))
    held = [vars(module)[name] for name in private.MODULE_REGISTRIES]
    assert [*map(list, held)] == [["weight", "bias"], ["kept"], ["child"]]
    assert list(module.state_dict()) == ["weight", "kept"]


@probe("schema", "parse_schema")
def _():
    schema = private.schema(aten.add_.Tensor)
    assert schema.is_mutable and schema.arguments[2].default_value == 1
    assert private.parse_schema(str(schema)) == schema and private.schema(len) is None


@probe("quantized_ops")
def _():
    quantize = private.quantized_ops().quantize_per_tensor.default
    assert quantize(torch.ones(1), 0.5, 1, -128, 127, torch.int8) == 3


@probe("write_count", "address")
def _():
    x = torch.ones(2)
    count = private.write_count(x)
    x[0] = 2
    assert private.write_count(x) > count
    assert private.address(x.untyped_storage()) == private.address(x[1:].untyped_storage())
    assert private.address(x) != private.address(x.detach())


@probe("ImpureModule", "is_erased")
def _():
    graph = fx.Graph()
    nodes = graph.call_module("impure"), graph.call_module("pure")
    graph.output(None)
    fx.GraphModule({"impure": private.ImpureModule(), "pure": nn.Module()}, graph)
    graph.eliminate_dead_code()
    assert [*map(private.is_erased, nodes)] == [False, True]


@probe("training_ir_verifier")
def _():
    assert exported().verifier is private.training_ir_verifier()


def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def before(module: "Scripted", inputs: tuple[torch.Tensor]) -> None:
    pass


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = self.second = nn.ReLU()
        self.count = 3

    def forward(self, x):
        return doubled(x)


@probe("Script", "script_children", "script_hooks", "inlined_script_call")
def _():
    model = Scripted()
    model.register_forward_pre_hook(before)
    module = torch.jit.script(model)
    script = torchscript_private.Script.of(module)
    assert script.class_name().endswith("Scripted") and script.native.getattr("count") == 3
    assert [*map(str, script.graphs())] == [str(script.graph("forward"))]
    assert list(torchscript_private.script_children(module)) == ["first", "second"]
    assert [*map(len, torchscript_private.script_hooks(module))] == [1, 0]
    call = script.graph("forward").findNode("prim::CallFunction")
    assert torchscript_private.inlined_script_call(call).findNode("aten::mul")


def result_size(function, size=None):
    """Of the last axis, as exported with that axis dynamic."""
    program = exported(function, (({2: size or Dim.AUTO},),))
    return program.graph.output_node().args[0][0].meta["val"].shape[-1]


@probe("composite_kernel")
def _():
    with tracing_private.composite_kernel(aten.max_pool1d.default, lambda x, *_: x.repeat(1, 1, 3)):
        assert result_size(lambda x: F.max_pool1d(x, 2)) == 12
    assert result_size(lambda x: F.max_pool1d(x, 2)) == 2


@probe("size_one_stays_dynamic")
def _():
    def least():
        size = result_size(torch.neg, Dim("n", min=1, max=8))
        return size.node.shape_env.bound_sympy(size.node.expr).lower

    with tracing_private.size_one_stays_dynamic():
        assert least() == 1
    assert least() == 2


@probe("pooled_size_rule")
def _():
    x = torch.empty(1, 8, 8, device="meta")
    with tracing_private.pooled_size_rule(
        lambda size, kernel, left, right, stride, dilation, ceil: 3
    ):
        assert F.max_pool2d(x, 2).shape == (1, 3, 3)
    assert F.max_pool2d(x, 2).shape == (1, 4, 4)


@probe("no_overlap_check")
def _():
    def copy():
        with private.inferring_shapes(private.FakeTensorMode()):
            torch.empty(1).expand(3).copy_(torch.empty(3))

    assert refuses(copy)
    with tracing_private.no_overlap_check():
        copy()


@probe("guards_dropped")
def _():
    def export():
        result_size(lambda x: x + 1 if x.shape[2] != 6 else x, Dim("n", max=8))

    assert refuses(export)
    with tracing_private.guards_dropped(lambda guard, shapes: bool(guard.expr.free_symbols)):
        export()


class Assigns(nn.Module):
    def forward(self, x):
        before = self.kept
        self.kept = None
        self.kept = before
        return x + 1


@probe("buffer_assignments_ignored")
def _():
    def export():
        model = Assigns()
        model.register_buffer("kept", torch.ones(1))
        torch.export.export(model, (torch.ones(1),))

    with tracing_private.buffer_assignments_ignored():
        export()
    assert refuses(export)


@probe("attribute_source")
def _():
    graph = fx.Graph()
    graph.output(graph.get_attr("name"))
    with tracing_private.attribute_source(lambda base, path: repr((base, path))):
        assert fx.GraphModule({"name": torch.ones(1)}, graph)() == ("self", "name")
    assert fx.GraphModule({"name": torch.ones(1)}, graph)() == 1


@probe("signature_lookups_cached")
def _():
    signature = exported().graph_signature
    with tracing_private.signature_lookups_cached():
        assert signature.inputs_to_buffers is signature.inputs_to_buffers
    assert signature.inputs_to_buffers is not signature.inputs_to_buffers


@probe("code_generation_deferred", "write_code")
def _():
    graph = fx.Graph()
    graph.output(graph.call_function(operator.abs, (graph.placeholder("x"),)))
    code = fx.GraphModule({}, graph).code
    with tracing_private.code_generation_deferred():
        called, read, traced, written = (fx.GraphModule({}, graph) for _ in range(4))
        assert "_code" not in vars(called) and called(-2) == 2
    assert read.code == called.code == fx.symbolic_trace(traced).code == code
    tracing_private.write_code(written)
    assert vars(written)["_code"] == code
    nested = exported().module(check_guards=False)
    with tracing_private.code_generation_deferred():
        module = fx.GraphModule(nested, nested.graph)
        [*graph.nodes][1].target = str
        called.recompile()
    assert private.out_spec(module) == private.out_spec(nested) and called(-2) == "-2"


@probe("passes_skipped")
def _():
    from executorch.exir.passes import NormalizeTransposePass

    idle, busy = exported().graph_module, exported().graph_module
    with tracing_private.passes_skipped([NormalizeTransposePass], lambda module: module is idle):
        assert NormalizeTransposePass()(idle).graph_module is idle
        assert NormalizeTransposePass()(busy).graph_module is not busy
    assert NormalizeTransposePass()(idle).graph_module is not idle


@probe("new_annotation")
def _():
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer_utils import _is_annotated

    node = fx.Graph().placeholder("x")
    node.meta["quantization_annotation"] = torchao_private.new_annotation()
    assert _is_annotated([node])


def through_pt2e(patch=None):
    """The attributes after torchao's prepare and after its convert, and a weak reference."""
    x = torch.randn(1, 2)
    module = sw.decompose(nn.Linear(2, 2).eval(), (x,)).module
    with patch or nullcontext():
        module = prepare_pt2e(module, sw.Quantizer())
        observers, prepared = [name for name, _ in module.named_children()], weakref.ref(module)
        module(x)
        return observers, list(convert_pt2e(module, fold_quantize=False).state_dict()), prepared


@probe("attribute_namer")
def _():
    numbers = iter(range(100))
    patch = torchao_private.attribute_namer(lambda prefix: lambda module: f"ours_{next(numbers)}")
    observers, stored, _ = through_pt2e(patch)
    assert observers and all(name.startswith("ours_") for name in observers)
    assert any(name.startswith("ours_") for name in stored)


@probe("observer_grouping")
def _():
    counts = []

    def groups(specs):
        counts.append(len(specs))
        return {key: number for number, key in enumerate(specs)}

    through_pt2e(torchao_private.observer_grouping(groups))
    assert counts == [4]  # The layer's input, weight, bias and result.


@probe("clear_device_caches")
def _():
    *_, prepared = through_pt2e()
    gc.collect()
    assert prepared() is not None
    torchao_private.clear_device_caches()
    gc.collect()
    assert prepared() is None


def entries():
    """What the modules define, and what they import `as` itself to pass on."""
    modules = private, torchao_private, torchscript_private, tracing_private
    for node in (x for each in modules for x in ast.parse(Path(each.__file__).read_text()).body):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield node.targets[0].id
        elif isinstance(node, ast.ImportFrom):
            yield from (each.asname for each in node.names if each.asname)


PASSED = set()


@pytest.mark.parametrize("entry", [name for name in entries() if not name.startswith("_")])
def test_it_still_works(entry):
    if PROBES[entry] not in PASSED:
        PROBES[entry]()
        PASSED.add(PROBES[entry])


def test_running_a_file_imports_no_exporter():
    script = "import sys, stagewise.backends; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    loaded = set(result.stdout.split())
    assert private.__name__ in loaded
    assert not loaded & {"torch.export._trace", "executorch.exir", "torchao"}
