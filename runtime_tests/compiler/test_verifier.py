"""Each test breaks a valid graph in one way, and the verifier must name the rule and the node."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from stagewise.backends.ops import OPS
from stagewise.compiler import stage as stage_module
from stagewise.compiler.graph.meta import meta
from stagewise.compiler.graph.modules import fake_mode_of
from stagewise.compiler.graph.nodes import aten, attribute, calls, op_name
from stagewise.compiler.graph.quantized import DEQUANTIZE, QUANTIZE
from stagewise.compiler.graph.rewrite import Editor
from stagewise.compiler.graph.state import State, state_nodes
from stagewise.compiler.graph.verifier import verify
from stagewise.compiler.shorthands import run_stages
from stagewise.tools.fuzz.case import Input, Setup
from stagewise.tools.fuzz.verdicts import compile_stages

STAGES = ("decompose", "annotate", "convert", "fuse", "lower")


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 4, 3)
        self.past = nn.Buffer(torch.zeros(1, 4, 4))

    def forward(self, x):
        self.past = (self.conv(x) + self.past).tanh()
        return self.past.sigmoid()


@pytest.fixture(scope="module")
def results():
    x = torch.linspace(-1, 1, 12).reshape(1, 2, 6)
    # With most weights the loop is slow, and would become float.
    options = {"calibration": [x, -x], "skip": {"widen_feedback", "widen_around_feedback"}}
    made = run_stages(Stream().eval(), (x,), sw.Quantizer(), last=sw.Fused, **options)
    *earlier, fused = made
    return dict(zip(STAGES, [*earlier, fused, sw.lower(fused)], strict=True))


def find(module, wanted):
    """The first node with this op name or target."""
    return next(x for x in module.graph.nodes if op_name(x) == wanted or calls(x, wanted))


def editing(module):
    editor = Editor(module)
    editor.visit(module.graph.output_node())
    return editor


def retarget(wanted, target):
    return lambda module: setattr(find(module, wanted), "target", target)


def drop_meta(wanted, key):
    return lambda module: find(module, wanted).meta.pop(key)


def set_argument(wanted, index, value):
    return lambda module: find(module, wanted).update_arg(index, value)


def wrong_value(change):
    def damage(module):
        node = find(module, "tanh")
        meta(node).val = change(meta(node).val)
        state_nodes(module)[0][1].args = (find(module, "add"),)

    return damage


def wrong_weight(module):
    module.conv.weight = nn.Parameter(torch.zeros(4, 2, 1))


def add_dead_node(module):
    editing(module).call(aten.neg.default, find(module, "tanh"))


def move_reader_first(module):
    find(module, "conv1d").prepend(find(module, "add"))


def move_input_later(module):
    find(module, "conv1d").prepend(module.graph.find_nodes(op="placeholder")[0])


def add_fused_op(module):
    editing(module).call(OPS["permute"].logical.overload, find(module, "tanh"), [0, 2, 1])


def add_call(op, target, *operands):
    def damage(module):
        module.add_module("extra", nn.ReLU())
        node = editing(module).add(op, target, [find(module, x) for x in operands])
        meta(node).val = meta(node.args[0]).val

    return damage


def observe_integers(module):
    observer = module.graph.find_nodes(op="call_module")[0]
    meta(observer.args[0]).val = meta(observer.args[0]).val.long()


def skip_dequantize(module):
    quantize = find(module, QUANTIZE)
    next(iter(quantize.users)).replace_all_uses_with(quantize)


def skip_quantize(module):
    quantize = find(module, QUANTIZE)
    quantize.replace_all_uses_with(quantize.args[0])


def rescale_dequantize(module):
    next(iter(find(module, QUANTIZE).users)).update_arg(1, 0.125)


def narrow_bias(module):
    bias = find(module, "conv").args[2]
    setattr(module, bias.target, attribute(bias).short())
    Editor(module).infer(bias)


def drop_state_write(module):
    module.graph.erase_node(state_nodes(module)[0][1])


def read_state_write(module):
    editing(module).call(aten.neg.default, state_nodes(module)[0][1])


def resize_state(module):
    module.add_module(state_nodes(module)[0][0].target, State(torch.zeros(3)))


def return_nodes(*names):
    def damage(module):
        output = module.graph.output_node()
        output.args = ((*output.args[0], *(find(module, x) for x in names)),)

    return damage


CONV = OPS["conv"]
FAULTS = [
    ("decompose", drop_meta("tanh", "custom"), r"tanh .*, has no origin"),
    ("lower", drop_meta("table", "val"), r"table .*, has no fake value"),
    ("decompose", wrong_value(lambda x: x[0]), r"float32\[4, 4\], but gives float32\[1, 4, 4\]"),
    ("decompose", wrong_value(lambda x: x.double()), r"tanh .*fake value float64\[1, 4, 4\]"),
    ("decompose", wrong_weight, r"conv.weight .*\[4, 2, 3\], but gives float32\[4, 2, 1\]"),
    ("decompose", set_argument("conv1d", 2, 1.0), "conv1d at conv .*operands that its op refuses"),
    ("decompose", add_dead_node, "neg .*, is dead"),
    ("decompose", retarget("tanh", aten.tanh_.default), "tanh_ .*, writes in place"),
    ("decompose", retarget("tanh", aten.relu6.default), "relu6 .*, is not in canonical form"),
    ("decompose", move_reader_first, "reads conv1d, which does not come before it"),
    ("decompose", move_input_later, "is an input, but comes after other nodes"),
    ("decompose", add_fused_op, "permute .*, is one of Stagewise's ops, before fuse"),
    ("decompose", add_call("call_method", "correct", "tanh"), "only training needs"),
    ("annotate", add_call("call_module", "extra", "tanh"), "neither a state nor an observer"),
    ("annotate", observe_integers, "observes a value that is not float"),
    ("convert", add_call("call_module", "extra", "tanh"), "calls a module that is no state"),
    ("convert", skip_dequantize, "is read by conv1d, which is no dequantize"),
    ("convert", skip_quantize, "reads neither a quantize nor a stored tensor"),
    ("convert", rescale_dequantize, "has other parameters than quantize_per_tensor"),
    ("fuse", retarget("dequantize", DEQUANTIZE), "PT2E's quantize or dequantize, after fuse"),
    ("fuse", retarget("conv", CONV.kernel.overload), "conv .*, is a kernel form, before lower"),
    ("fuse", narrow_bias, "conv .*has int16 as bias, and its schema takes int32"),
    ("lower", retarget("conv", CONV.logical.overload), "conv .*, is a logical form, after lower"),
    ("fuse", drop_state_write, "not read once and then written once"),
    ("decompose", read_state_write, "writes a state, and so has no result"),
    ("lower", resize_state, r"its state holds float32\[3\]"),
    ("decompose", return_nodes("tanh"), "it has 2 outputs, and its signature 1"),
]


@pytest.mark.parametrize(("stage", "damage", "message"), FAULTS, ids=[x[2][-40:] for x in FAULTS])
def test_a_broken_graph_is_named(results, stage, damage, message):
    result = copy.deepcopy(results[stage])
    verify(stage, result.module, result.signature)
    damage(result.module)
    with pytest.raises(sw.CompileError, match=f"^{stage}: the graph is not valid: .*{message}"):
        verify(stage, result.module, result.signature)


@pytest.mark.parametrize("change", [{"dtype": torch.int8}, {"shape": (1, 2, 7)}])
def test_the_signature_describes_the_graph(results, change):
    fused = results["fuse"]
    signature = replace(fused.signature, inputs=(replace(fused.signature.inputs[0], **change),))
    with pytest.raises(sw.CompileError, match=r"input x is float32\[1, 2, 6\], but declared as"):
        verify("fuse", fused.module, signature)


@pytest.fixture
def verified(monkeypatch):
    stages = []
    monkeypatch.setattr(stage_module, "verify", lambda stage, *_: stages.append(stage))
    return stages


def test_it_runs_in_tests_and_on_loading(results, verified, tmp_path):
    results["fuse"].save(tmp_path / "fused.pt2")
    sw.load(tmp_path / "fused.pt2")
    assert verified == ["fuse"]


def test_it_runs_in_the_fuzzer_but_in_no_ordinary_compile(verified, monkeypatch):
    monkeypatch.delenv("STAGEWISE_VERIFY")
    model, x = nn.Linear(2, 2).eval(), torch.randn(1, 2)
    sw.compile(model, (x,), calibration=[x])
    assert not verified
    compile_stages(model, Setup((Input((1, 2)),)))
    assert tuple(verified) == STAGES


def test_it_adds_no_guard_on_a_dynamic_size(monkeypatch):
    monkeypatch.delenv("STAGEWISE_VERIFY")
    model, sizes = nn.Conv1d(2, 2, 3).eval(), ({2: torch.export.Dim("length", min=3, max=20)},)
    result = sw.decompose(model, (torch.randn(1, 2, 5),), dynamic_shapes=sizes)
    shapes = fake_mode_of(result.module.graph).shape_env
    before = list(shapes.guards), dict(shapes.var_to_range)
    verify("decompose", result.module, result.signature)
    assert (shapes.guards, shapes.var_to_range) == before


def test_a_model_may_call_fused_ops_itself():
    x = torch.randn(2, 4)
    fused = sw.quantize_pt2(nn.Linear(4, 4).eval(), (x,), calibration=[x])
    assert torch.equal(sw.decompose(fused.module, (x,))(x), fused(x))
