"""`min_sqnr`: what is widened, what is obeyed, and what the user is told."""

import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply, trained
from stagewise import tools
from stagewise.backends.targets.declaration import Costs
from stagewise.compiler.annotate.overrides import assign_schemes
from stagewise.compiler.graph.origin import origin_of
from stagewise.compiler.widening.overrides import quantizer_for
from stagewise.compiler.widening.plans import Planner
from stagewise.compiler.widening.rounds import least_count
from stagewise.compiler.widening.simulation import Simulation
from stagewise.tools.noise import sqnr

AROUND_THE_FAULT = sw.Quantizer(overrides=dict.fromkeys("34", "int16x8"))


@pytest.fixture
def case():
    """A loud channel that nothing reads passes a SiLU. In int8, no rewrite can take it away."""
    layers = [each for _ in range(4) for each in (nn.Linear(16, 16), nn.SiLU())]
    model = trained(*layers[:-1])
    with torch.no_grad():
        model[2].bias[0], model[4].weight[:, 0] = 400, 0
    return model, torch.randn(24, 16)


def compiled(case, quantizer=None, function=sw.quantize_pt2, **options):
    model, data = case
    return function(model, (data[:1],), quantizer, **{"calibration": data} | options)


def pasted(text):
    exec(text, names := {"sw": sw})
    return names["quantizer"]


@torch.no_grad()
def on_fresh_data(model, run):
    data = torch.randn(100, 16)
    return sqnr(model(data), torch.cat([run(x) for x in data.split(1)]))


def test_with_no_quantizer_it_widens_and_prints_what_gives_the_same_file(case, capsys):
    program = compiled(case, function=sw.compile)
    assert on_fresh_data(case[0], program) > 20
    assert (quantizer := pasted(capsys.readouterr().out)) == AROUND_THE_FAULT
    assert compiled(case, quantizer, sw.compile).buffer == program.buffer
    assert not capsys.readouterr().out


def test_a_model_that_holds_stays_int8_and_is_compiled_once(case, capsys, monkeypatch):
    monkeypatch.delattr("stagewise.compiler.floor.Search")
    assert compiled((case[0][:2].eval(), case[1])).quantizer == sw.Quantizer()
    assert compiled(case, min_sqnr=-10).quantizer == sw.Quantizer()
    assert not capsys.readouterr().out


def test_a_quantizer_is_obeyed_unless_a_floor_is_given_too(case):
    asked = sw.Quantizer(overrides={"6": "float"})
    with pytest.warns(sw.CompileWarning, match="inaccurate"):
        assert compiled(case, asked).quantizer == asked
    fused = compiled(case, asked, min_sqnr=22)
    assert fused.quantizer.overrides.items() >= {
        *AROUND_THE_FAULT.overrides.items(),
        ("6", "float"),
    }
    assert fused.score.sqnr >= 22


@pytest.mark.slow
def test_fuse_pt2_still_takes_the_default_quantizer(case, tmp_path):
    converted = compiled(case, function=sw.convert_pt2)
    converted.save(tmp_path / "converted.pt2")
    for stage in (converted, sw.load(tmp_path / "converted.pt2")):
        assert stage.quantizer == AROUND_THE_FAULT
        assert sw.fuse_pt2(stage, sw.Quantizer()).score.sqnr > 20
        with pytest.raises(sw.CompileError, match="different quantizer"):
            sw.fuse_pt2(stage, sw.Quantizer("int16"))
    with pytest.raises(sw.CompileError, match=r"(?s)min_sqnr=90 cannot be met.*in one call"):
        sw.fuse_pt2(converted, min_sqnr=90)


@pytest.mark.slow
def test_data_that_can_be_read_once_gives_the_same_result(case):
    buffer = torch.zeros(1, 16)
    refilled = (buffer.copy_(row) for row in case[1])
    once, listed = compiled(case, calibration=refilled), compiled(case)
    assert once.score == listed.score and once(case[1][:1]).equal(listed(case[1][:1]))


@pytest.mark.slow
def test_tune_is_the_same_search(case):
    model, data = case
    quantizer = tools.tune(model, (data[:1],), calibration=data, min_sqnr=36, verbose=False)
    assert quantizer == compiled(case, min_sqnr=36).quantizer != AROUND_THE_FAULT


@pytest.mark.slow
@pytest.mark.parametrize(("floor", "widest"), [(25, "int16x8"), (52, "int16"), (100, "float")])
def test_the_floor_holds_on_fresh_data_with_int16_before_float(case, floor, widest):
    model = case[0]
    model[2].bias.data[0] = 40
    fused = compiled((model, torch.randn(64, 16)), min_sqnr=floor)
    used = {fused.quantizer.scheme, *fused.quantizer.overrides.values()}
    assert max(used, key=["int8", "int16x8", "int16", "float"].index) == widest
    assert on_fresh_data(model, fused) >= floor


@pytest.mark.parametrize(
    ("costs", "cheaper"),
    [(Costs(value=[1] * 4), "broad"), (Costs([1] * 4, [1, 99, 99, 99]), "deep")],
)
def test_the_layer_that_is_cheaper_on_the_target_goes_first(costs, cheaper):
    """One layer has most of the products, and the other most of the values."""
    layers = {"deep": nn.Linear(1024, 16), "broad": nn.Linear(8, 512)}
    model = Apply(lambda m, x, y: (m.deep(x), m.broad(y)), **layers).eval()
    data = torch.randn(1, 1024), torch.randn(1, 8)
    simulation = Simulation(sw.convert_pt2(model, data, calibration=[data]).module)
    planner = Planner(simulation.units.values(), costs, allows_float=False)
    moves, noises = planner.ordered(dict.fromkeys(simulation.roundings, 1.0))
    assert list(moves[0]) == [cheaper] and noises[-1] == 0


@pytest.mark.slow
def test_a_budget_that_widening_would_break_is_kept_and_named(case):
    model, data = case[0], torch.randn(8, 200, 16)
    options = {"calibration": data, "target": "cortex-m4", "quantized_io": True}
    narrow = sw.compile(model, (data[:1],), min_sqnr=-10, **options).report.arena_bytes
    with pytest.warns(sw.CompileWarning, match="but then the arena needs"):
        program = sw.compile(model, (data[:1],), ram_budget=narrow, **options)
    assert program.report.sqnr < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_sqnr": "30"}, "must be a number"),
        ({"min_sqnr": float("nan")}, "must be a number"),
        ({"min_sqnr": 30, "calibration": None}, "needs calibration samples"),
        ({"min_sqnr": 300}, r"(?s)min_sqnr=300 cannot be met.*reaches only 150.*lower the floor"),
    ],
)
@pytest.mark.filterwarnings("ignore:No calibration data")
def test_a_floor_that_cannot_apply_is_an_error(case, options, message):
    with pytest.raises(sw.CompileError, match=message):
        compiled((case[0][:1].eval(), case[1]), **options)


def test_a_failed_search_says_that_it_had_no_float(case):
    model, data = case[0][:1].eval(), case[1]
    with pytest.raises(sw.CompileError, match="with float layers ruled out"):
        sw.compile(model, (data[:1],), calibration=data, min_sqnr=140, strict=True)


class Remembering(nn.Module):
    """The fault reaches the output only through the state, a call later."""

    def __init__(self, body):
        super().__init__()
        self.body, self.head = body, nn.Linear(16, 16)
        self.register_buffer("last", torch.zeros(1, 16))

    def forward(self, x):
        result, self.last = self.head(self.last), self.body(x)
        return result


@pytest.mark.slow
@pytest.mark.parametrize(
    "around",
    [
        Remembering,
        lambda body: Apply(lambda m, x: m.body(x).argmax(1), body=body),
        lambda body: Apply(lambda m, x: x.gather(1, m.body(x).topk(3)[1]), body=body),
        lambda body: Apply(lambda m, x: torch.fft.rfft(m.body(x)).abs(), body=body),
    ],
    ids=["state", "argmax", "gather", "spectrum"],
)
@pytest.mark.filterwarnings("ignore:.* in float")
def test_the_fault_is_found_behind_state_and_decisions(case, around):
    model, data = around(case[0]).eval(), torch.randn(64, 16)
    assert compiled((model, data)).score.sqnr >= 20
    report = tools.debug(model, (data[:1],), calibration=data)
    assert report.worst.name in ("body.2", "body.3") and report.remedy.sqnr >= 20


def test_a_plan_is_spelt_with_the_fewest_overrides():
    def block():
        return Apply(lambda m, x: x + m.b(m.a(x)), a=nn.Linear(4, 4), b=nn.Linear(4, 4))

    model = nn.Sequential(block(), block(), block(), block()).eval()
    module = sw.decompose(model, (torch.ones(1, 4),)).module
    plan = {f"{n}{part}": "int8" for n in "0123" for part in ("", ".a", ".b")}
    plan |= {"0": "int16", "0.a": "int16", "0.b": "int16", "1": "int16x8", "1.a": "int16x8"}
    quantizer = quantizer_for(plan, sw.Quantizer(), module)
    assert quantizer == sw.Quantizer(overrides={"0": "int16", "1": "int16x8", "1.b": "int8"})
    schemes = assign_schemes(module, quantizer.scheme, quantizer.overrides)
    assert {origin_of(node).path: name for node, name in schemes.items()} == plan


def test_the_bisection_finds_the_least_count_from_any_guess():
    for last in (1, 2, 7, 20):
        for guess in range(last + 1):
            for needed in range(1, last + 2):
                assert least_count(needed.__le__, guess, last) == min(needed, last)
