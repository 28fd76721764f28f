"""C++ users bypass Python, so the glue and each op's check refuse what a kernel cannot run."""

import pytest
import torch

import runtime_tests.backends.sequence_strategies  # noqa: F401
from runtime_tests.backends.single_call import single_call
from runtime_tests.backends.strategies import in_order
from runtime_tests.support import assert_identical
from stagewise.backends.ops import OPS


def bytes_(*shape):
    return torch.zeros(shape, dtype=torch.int8)


def linear_arguments(weight=None, channels=4):
    per_channel = torch.ones(4).int(), torch.ones(channels).int(), torch.ones(4).char()
    return [
        bytes_(2, 6),
        bytes_(1, 4, 1, 6, 1, 1) if weight is None else weight,
        *per_channel,
        0,
        -128,
        127,
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "result", "message"),
    [
        ("table", [torch.zeros(4), bytes_(256)], bytes_(4), "wrong dtype"),
        ("table", [bytes_(4), bytes_(256)], torch.zeros(4), "wrong dtype"),
        ("table", [bytes_(4), bytes_(255)], bytes_(4), "256 entries"),
        ("table", [bytes_(4), bytes_(256)], bytes_(3), "does not fit"),
        ("table", [bytes_(4)], bytes_(4), "too few arguments"),
        ("table", [bytes_(4), bytes_(256), 1], bytes_(4), "more arguments"),
        (
            "table",
            [bytes_(2, 3, 4, 5).permute(0, 3, 1, 2), bytes_(256)],
            bytes_(2, 5, 3, 4),
            "contiguous",
        ),
        ("fft", [torch.ones(1, 14), torch.ones(6, 2), False, False], torch.ones(1, 14), "prime"),
        ("fft", [torch.ones(1, 8), torch.ones(3, 2), True, False], torch.ones(1, 10), "twiddles"),
        ("fft", [torch.ones(1, 4), torch.ones(1, 2), True, True], torch.ones(1, 2), "two points"),
        ("permute", [bytes_(2, 2), [1, 1]], bytes_(2, 2), "each axis once"),
        ("concat", [[bytes_(2, 2), bytes_(2, 3)], 0], bytes_(4, 2), "differ only along"),
        ("add", [bytes_(2), bytes_(3), 0, 0, 1, 1, 0, 0, -128, 127], bytes_(3), "broadcast"),
        ("pad", [bytes_(2), [2], [0], 1, 0], bytes_(4), "too short"),
        ("linear", linear_arguments(bytes_(1, 4, 1, 5, 1, 1)), bytes_(2, 4), "packed weight"),
        ("linear", linear_arguments(channels=3), bytes_(2, 4), "each output channel"),
    ],
)
def test_the_glue_refuses_a_bad_call(name, arguments, result, message, capfd):
    with pytest.raises(RuntimeError):
        single_call(name, arguments, result)()
    assert message in capfd.readouterr().err


OUTPUT = {"x_zero_point": 0, "out_zero_point": 0, "low": -128, "high": 127, "weight_offset": 0}
SCALING = {"multiplier": 2**30, "shift": 1, **OUTPUT}


def channels(count, shift=1):
    zeros = torch.zeros(count).int()
    return {"bias": zeros, "multiplier": zeros + 1, "shift": (zeros + shift).char(), **OUTPUT}


def window(*kernel, padding=0):
    ones = [1] * len(kernel)
    sizes = {"kernel": kernel, "stride": ones, "padding": [padding] * len(kernel), "dilation": ones}
    return {**sizes, "ceil_mode": False, "output_size": []}


def dilated(gap):
    pairs = {
        "kernel": 2,
        "stride": 1,
        "dilation": gap,
        "input_dilation": 1,
        "before": gap,
        "after": 0,
    }
    given = {"x": bytes_(1, 1, 1, 16), "weight": bytes_(1, 1, 4, 8, 8, 2), "groups": 1, "run": 16}
    return "conv", given | channels(8) | {k: [x, x] for k, x in pairs.items()}, bytes_(1, 1, 1, 8)


def long_sum(count):
    given = {"x": bytes_(count).short(), "dims": [0], "keepdim": True, "kind": 0}
    return "reduce", given | SCALING, bytes_(1).short()


def float_layer(**changes):
    lists = ("stride", "dilation", "input_dilation", "before", "after", "kernel")
    given = {"x": torch.zeros(1, 2), "weight": bytes_(1, 1, 1, 2, 16, 1).half(), "groups": 1}
    given |= {"scales": None, "bias": torch.zeros(4), "activation": 0, "residual": None}
    return "float_conv", given | {name: [] for name in lists} | changes, torch.zeros(1, 4)


def attention(**changes):
    view = {"": torch.ones(24), "_sizes": [2, 3], "_strides": [12, 4], "_offset": 0}
    given = {x + part: value for x in ("query", "key", "value") for part, value in view.items()}
    given |= {"scores": [2, 3, 3], "depth": 4, "value_depth": 4, "mask": None, "scale": 1.0}
    given |= {"causal": False, "query_axis": 1, "most_keys": 3}
    return "float_attention", given | changes, torch.ones(2, 3, 4)


def call(name, arguments, result):
    return single_call(name, in_order(OPS[name].kernel, arguments), result)()


PAST_A_BOUND = {
    "padded input is too large": dilated(2**30 - 1),
    "a sum could overflow": long_sum(65536),
    "avg_pool: a sum could overflow": (
        "avg_pool",
        {"x": bytes_(65536, 1).short(), **window(65536), "divisor": 0, **SCALING},
        bytes_(1, 1).short(),
    ),
    "max_pool: ": (
        "max_pool",
        {"x": bytes_(1, 1, 1), **window(65537, 65537, padding=32768)},
        bytes_(1, 1, 1),
    ),
    "linear: a shift is out of range": (
        "linear",
        {"x": bytes_(2, 6), "weight": bytes_(1, 4, 1, 6, 1, 1), **channels(4, 100)},
        bytes_(2, 4),
    ),
    "embedding: a shift is out of range": (
        "embedding",
        {"x": bytes_(1).long(), "weight": bytes_(2, 3), **channels(2, -100), "bits": 8},
        bytes_(1, 3),
    ),
    "softmax: ": (
        "softmax",
        {"x": bytes_(3), "mask": None, "causal": False, "log": False, "mask_steps": 0.0}
        | {"to_exponent": 1, "to_exponent_shift": 1, "score_shift": 0, **SCALING},
        bytes_(3),
    ),
    "one scale for each output channel": float_layer(scales=torch.ones(4)),
    "the activation is unknown": float_layer(activation=6),
    "the residual must have": float_layer(residual=torch.ones(3)),
    "a view reaches outside": attention(key_offset=1),
    "the scores' heads and rows": attention(value_sizes=[2, 2]),
    "at most most_keys": attention(most_keys=2),
    "one weight and bias": (
        "float_norm",
        {"x": torch.ones(4), "weight": torch.ones(3), "bias": None}
        | {"axes": 1, "centred": True, "eps": 1.0},
        torch.ones(4),
    ),
    "2 GiB": (
        "table",
        {"x": bytes_(65536, 65536, 0), "entries": bytes_(256)},
        bytes_(65536, 65536, 0),
    ),
}


@pytest.mark.parametrize("message", PAST_A_BOUND)
def test_a_parameter_past_its_bound_is_refused(message, capfd):
    with pytest.raises(RuntimeError):
        call(*PAST_A_BOUND[message])
    assert message in capfd.readouterr().err


@pytest.mark.parametrize("case", [dilated(2**20), long_sum(65535)], ids=["dilation", "sum"])
def test_a_large_parameter_within_its_bound_runs(case):
    assert_identical(call(*case), case[2])
