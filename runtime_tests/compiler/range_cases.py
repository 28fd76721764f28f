"""Models that one scale for each tensor ruins, in many spellings. Each builder gives a model and
a function that draws its inputs."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F

from runtime_tests.support import Apply, normal, trained

CENTRE = torch.tensor([1013.0, 21.0, 45.0, 3.3, 0.0, 600.0])
SPREAD = torch.tensor([8.0, 4.0, 12.0, 0.3, 0.5, 150.0])
PAIRS = list(zip(CENTRE.tolist(), SPREAD.tolist(), strict=True))


def stateful(function, buffers, **parts):
    model = Apply(function, **parts)
    for name, value in buffers.items():
        model.register_buffer(name, value)
    return model


def mlp(inputs=6, outputs=3):
    return trained(nn.Linear(inputs, 24), nn.ReLU(), nn.Linear(24, outputs))


def convs(**options):
    return trained(nn.Conv1d(6, 12, 3, **options), nn.ReLU(), nn.Conv1d(12, 3, 1))


def raw(*shape):
    return lambda: (CENTRE + SPREAD * torch.randn(*shape, 6),)


def raw_series():
    return (raw(1, 20)()[0].transpose(1, 2).contiguous(),)


def standard(x):
    return (x - CENTRE) / SPREAD


@torch.no_grad()
def absorbing(body, centre=CENTRE, spread=SPREAD):
    """The first layer's weights do the normalizing."""
    weight, bias = (
        list(body.parameters())[:2]
        if isinstance(body, nn.Sequential)
        else (body.weight_ih_l0, body.bias_ih_l0)
    )
    along = (-1, *[1] * (weight.dim() - 2))
    weight /= spread.reshape(along)
    bias -= (weight * centre.reshape(along)).flatten(1).sum(1)
    return body


def batch_norm():
    norm = nn.BatchNorm1d(6).eval()
    norm.running_mean, norm.running_var = CENTRE.clone(), SPREAD**2
    return norm


def with_body(function, body, sample):
    return Apply(function, body=body), sample


def history(normalizes):
    def forward(m, x):
        window = torch.cat((m.past, x), 1)
        m.past.copy_(window[:, 1:])
        return m.body((standard(window) if normalizes else window).transpose(1, 2))

    body = convs() if normalizes else absorbing(convs())
    return stateful(forward, {"past": CENTRE.expand(1, 4, 6).clone()}, body=body), raw(1, 1)


def late_fusion(normalize, body):
    """Raw features join those that a layer has made."""

    def forward(m, x, other):
        return m.body(normalize(torch.cat((x[:, :4], m.stem(other), x[:, 5:]), 1)))

    return Apply(forward, body=body, stem=mlp(8, 1)), lambda: (*raw(4)(), torch.randn(4, 8))


def counts():
    return ((raw(4)()[0] * 20).round().short(),)


INPUTS = {
    "subtract_and_divide": lambda: with_body(lambda m, x: m.body(standard(x)), mlp(), raw(4)),
    "one_row": lambda: with_body(lambda m, x: m.body(standard(x)), mlp(), raw(1)),
    "multiply_and_add": lambda: with_body(
        lambda m, x: m.body(x * (1 / SPREAD) + -CENTRE / SPREAD), mlp(), raw(4)
    ),
    "clamped": lambda: with_body(lambda m, x: m.body(standard(x).clamp(-3, 3)), mlp(), raw(4)),
    "batch_norm": lambda: (nn.Sequential(batch_norm(), mlp()).eval(), raw(4)),
    "batch_norm_series": lambda: (nn.Sequential(batch_norm(), convs(padding=1)).eval(), raw_series),
    "absorbed": lambda: (absorbing(mlp()), raw(1)),
    "absorbed_series": lambda: (absorbing(convs()), raw_series),
    "absorbed_replicated": lambda: (
        absorbing(convs(padding=1, padding_mode="replicate")),
        raw_series,
    ),
    "absorbed_padded": lambda: (
        absorbing(convs(padding=1), 0 * CENTRE),
        lambda: (SPREAD[:, None] * torch.randn(1, 6, 20),),
    ),
    "absorbed_transposed": lambda: with_body(
        lambda m, x: m.body(x.transpose(1, 2)), absorbing(convs()), raw(1, 20)
    ),
    "absorbed_flattened": lambda: with_body(
        lambda m, x: m.body(x.flatten(1)),
        absorbing(mlp(24), CENTRE.repeat(4), SPREAD.repeat(4)),
        raw(1, 4),
    ),
    "padded_series": lambda: with_body(
        lambda m, x: m.body(standard(x).transpose(1, 2)), convs(padding=1), raw(1, 20)
    ),
    "lstm": lambda: with_body(
        lambda m, x: m.body(standard(x))[0], nn.LSTM(6, 8, batch_first=True), raw(1, 10)
    ),
    "absorbed_gru": lambda: with_body(
        lambda m, x: m.body(x)[0], absorbing(nn.GRU(6, 8, batch_first=True)), raw(1, 10)
    ),
    "common_offset": lambda: with_body(
        lambda m, x: m.body((x - 1013) / 8), mlp(), lambda: (1013 + 8 * torch.randn(4, 6),)
    ),
    "absorbed_pascals": lambda: (
        absorbing(mlp(), torch.full((6,), 101325.0), torch.full((6,), 50.0)),
        lambda: (101325 + 50 * torch.randn(4, 6),),
    ),
    "own_mean": lambda: with_body(
        lambda m, x: m.body((x - x.mean(2, keepdim=True)) / 8),
        convs(),
        lambda: (1013 + 8 * torch.randn(1, 6, 20),),
    ),
    "layer_norm": lambda: with_body(
        lambda m, x: m.body(F.layer_norm(x, (6,))), mlp(), lambda: (1013 + 8 * torch.randn(4, 6),)
    ),
    "joined": lambda: with_body(
        lambda m, a, b: m.body(standard(torch.cat((a, b), 1))),
        mlp(),
        lambda: tuple(x.clone() for x in raw(4)()[0].split((1, 5), 1)),
    ),
    "absorbed_joined": lambda: with_body(
        lambda m, a, b: m.body(torch.cat((a, b), 1)),
        absorbing(mlp()),
        lambda: tuple(x.clone() for x in raw(4)()[0].split((3, 3), 1)),
    ),
    "columns": lambda: with_body(
        lambda m, x: m.body(torch.stack([(x[:, n] - c) / s for n, (c, s) in enumerate(PAIRS)], 1)),
        mlp(),
        raw(4),
    ),
    "slices": lambda: (
        Apply(
            lambda m, x: m.a(x[:, :3]) + m.b(x[:, 3:5]),
            a=absorbing(mlp(3), CENTRE[:3], SPREAD[:3]),
            b=mlp(2),
        ),
        raw(4),
    ),
    "two_readers": lambda: (
        Apply(lambda m, x: m.a(x) + m.b(standard(x)), a=absorbing(mlp()), b=mlp()),
        raw(4),
    ),
    "reconstruction": lambda: with_body(
        lambda m, x: m.body(standard(x)) - standard(x), mlp(6, 6), raw(4)
    ),
    "late_fusion": lambda: late_fusion(standard, mlp()),
    "absorbed_late_fusion": lambda: late_fusion(lambda x: x, absorbing(mlp())),
    "absorbed_mean": lambda: with_body(lambda m, x: m.body(x.mean(1)), absorbing(mlp()), raw(4, 3)),
    "history": lambda: history(True),
    "absorbed_history": lambda: history(False),
    "counts": lambda: with_body(lambda m, x: m.body(standard(x.float() / 20)), mlp(), counts),
    "absorbed_counts": lambda: with_body(
        lambda m, x: m.body(x.float()), absorbing(mlp(), CENTRE * 20, SPREAD * 20), counts
    ),
    "picture_of_features": lambda: with_body(
        lambda m, x: m.body(standard(x)), trained(nn.Conv2d(1, 4, 3, padding=1)), raw(1, 1, 8)
    ),
}

GRID = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0))
PICTURE = normal((1, 3, 8, 8))


def head(function, channels=7, bias=None):
    body = trained(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, channels, 1))
    if bias is not None:
        body[2].bias.data[4:] = bias
    return Apply(lambda m, x: function(m.body(x).flatten(2).transpose(1, 2)), body=body), PICTURE


def boxes(y):
    return (y[..., :4] + GRID.repeat(1, 2)[: y.shape[1]]) * 32


def table(y):
    return torch.cat((boxes(y), y[..., 4:].sigmoid()), 2)


def in_place(y):
    y = y.sigmoid()
    y[..., 0:2] = (y[..., 0:2] * 2 - 0.5 + GRID[: y.shape[1]]) * 32
    y[..., 2:4] = (y[..., 2:4] * 2) ** 2 * torch.tensor([116.0, 90.0])
    return y


def into_zeros(y):
    result = torch.zeros_like(y)
    result[..., :4] = boxes(y)
    result[..., 4:] = y[..., 4:].sigmoid()
    return result


def strided(y):
    y = y.clone()
    y[..., 0::3] = (y[..., 0::3] + GRID[:, :1]) * 32
    y[..., 1::3] = (y[..., 1::3] + GRID[:, 1:]) * 32
    y[..., 2::3] = y[..., 2::3].sigmoid()
    return torch.cat((boxes(y[..., :4] / 300), y), 2)


def unlike_rows(function, activation=nn.Identity):
    body = mlp(6, 6)
    body[2].weight.data *= SPREAD[:, None]
    body[2].bias.data += CENTRE
    return Apply(lambda m, x: function(m.body(x)), body=nn.Sequential(body, activation())), normal(
        (4, 6)
    )


#: Each column of each output is judged by itself.
OUTPUTS = {
    "cat": lambda: head(table),
    "read_back": lambda: head(lambda y: (table(y), table(y)[..., 4:].amax(2, keepdim=True))),
    "only_read_back": lambda: head(
        lambda y: (lambda t: (t[..., :4], t[..., 4:5] * t[..., 5:]))(table(y))
    ),
    "best_class": lambda: head(
        lambda y: (
            lambda t: (
                t,
                t[..., 4:].topk(2).values,
                t[..., 4:].max(2, True).values,
            )
        )(table(y))
    ),
    "stack": lambda: head(
        lambda y: torch.stack((y[..., 0] * 300, y[..., 1].sigmoid(), y[..., 2] / 50), 2)
    ),
    "in_place": lambda: head(in_place),
    "into_zeros": lambda: head(into_zeros),
    "strided": lambda: head(strided, 6),
    "pyramid": lambda: head(lambda y: torch.cat((table(y), table(y[:, :16] * 0.5)), 1)),
    "in_place_pyramid": lambda: head(
        lambda y: torch.cat((in_place(y), in_place(y[:, :16] * 0.5)), 1)
    ),
    "moved": lambda: head(lambda y: table(y).transpose(1, 2).reshape(7, 8, 8).permute(2, 1, 0)),
    "rescaled": lambda: head(lambda y: table(y) * torch.tensor([2.0, 1.5, 2.0, 1.5, 1, 1, 1])),
    "clamped": lambda: head(lambda y: table(y).clamp(min=0)),
    "best_rows": lambda: head(lambda y: table(y)[0][torch.tensor([3, 17, 40])]),
    "small_scores": lambda: head(lambda y: table(y / 3), bias=-36.0),
    "denormalized": lambda: with_body(
        lambda m, x: m.body(x) * SPREAD + CENTRE, mlp(6, 6), normal((4, 6))
    ),
    "unlike_rows": lambda: unlike_rows(lambda y: y),
    "unlike_rows_rectified": lambda: unlike_rows(lambda y: y, nn.ReLU),
    "unlike_rows_sliced": lambda: unlike_rows(lambda y: (y[:, :1], y[:, 3:4], y[:, 4:5].sigmoid())),
}


def loop(update, shape=(1, 16), read=lambda m, s, x: s, start=0.0, **parts):
    def forward(m, x):
        s = update(m, m.s, x)
        m.s.copy_(s)
        return read(m, s, x)

    return stateful(forward, {"s": torch.full(shape, start)}, **parts)


def in_place_loop(m, x):
    m.s.mul_(0.99).add_(x, alpha=0.01)
    return m.s.clone()


def resonator(m, x):
    y = 1e-3 * x + 1.94 * m.a - 0.941 * m.b
    m.b.copy_(m.a)
    m.a.copy_(y)
    return y


def variance(m, x):
    m.mean.add_(0.02 * (x - m.mean))
    m.var.copy_(0.98 * m.var + 0.02 * (x - m.mean) ** 2)
    return m.var.sqrt()


def gated(m, s, x):
    z = torch.sigmoid(m.gate(torch.cat((x, s), 1)) + 4)
    return z * s + (1 - z) * x


def mixing():
    layer = nn.Linear(16, 16, bias=False)
    layer.weight.data = 0.98 * torch.eye(16) + 0.01 / 16
    return layer


#: Each follows the level of its input, a `[1, 16]` tensor.
LOOPS = {
    "leaky": lambda: loop(lambda m, s, x: 0.99 * s + 0.01 * x),
    "in_place": lambda: stateful(in_place_loop, {"s": torch.zeros(1, 16)}),
    "lerp": lambda: loop(lambda m, s, x: torch.lerp(s, x.abs(), 0.01)),
    "increment": lambda: loop(lambda m, s, x: s + 0.01 * (x - s)),
    "slower": lambda: loop(lambda m, s, x: 0.9995 * s + 0.0005 * x),
    "peak": lambda: loop(lambda m, s, x: torch.maximum(x.abs(), 0.99 * s)),
    "floor": lambda: loop(lambda m, s, x: torch.minimum(x, 1.01 * s + 1e-5), start=1.0),
    "attack_and_release": lambda: loop(
        lambda m, s, x: torch.where(x > s, 0.5 * s + 0.5 * x, 0.99 * s + 0.01 * x)
    ),
    "sum": lambda: loop(lambda m, s, x: s + x),
    "power": lambda: loop(
        lambda m, s, x: 0.98 * s + 0.02 * x.square().mean(1, True), (1, 1), lambda m, s, x: s.sqrt()
    ),
    "variance": lambda: stateful(variance, {"mean": torch.zeros(1, 16), "var": torch.zeros(1, 16)}),
    "learned": lambda: loop(
        lambda m, s, x: m.a.sigmoid() * s + (1 - m.a.sigmoid()) * x, a=torch.linspace(1, 6, 16)
    ),
    "gated": lambda: loop(gated, gate=nn.Linear(32, 16)),
    "resonator": lambda: stateful(resonator, {"a": torch.zeros(1, 16), "b": torch.zeros(1, 16)}),
    "matrix": lambda: loop(lambda m, s, x: m.mix(s) + 0.01 * x, mix=mixing()),
    "small_head": lambda: loop(
        lambda m, s, x: 0.999 * s + 0.001 * x, read=lambda m, s, x: m.head(s), head=mlp(16)
    ),
    "large_head": lambda: loop(
        lambda m, s, x: 0.995 * s + 0.005 * x,
        read=lambda m, s, x: m.head(s),
        head=nn.Linear(16, 256),
    ),
    "gain_control": lambda: loop(
        lambda m, s, x: 0.99 * s + 0.01 * x.abs(), read=lambda m, s, x: x / (s + 1e-3)
    ),
}


def loud_then_quiet():
    levels = itertools.cycle([1.0] * 600 + [0.01] * 900)
    return lambda: (next(levels) * (1 + 0.05 * torch.randn(1, 16)),)


KEEP = torch.arange(16) < 11
BIAS = torch.linspace(-1, 1, 16)


def scores(function, gain=1.0, offset=0.0):
    body = trained(nn.Linear(8, 16))
    body.weight.data *= gain
    body.bias.data += offset
    return Apply(lambda m, x: function(m.body(x)), body=body), normal((1, 16, 8))


def far_negatives(function):
    """A few channels lie far out where the function is flat."""
    return scores(function, 1.5, torch.where(KEEP, 0.0, -150.0))


def given_mask(function, value):
    def sample():
        return torch.randn(1, 16, 8), torch.where(torch.randperm(16) < 11, 0.0, value)

    return Apply(
        lambda m, x, mask: function(m.body(x), mask), body=trained(nn.Linear(8, 16))
    ), sample


READERS = {
    "sigmoid": lambda: far_negatives(torch.sigmoid),
    "tanh": lambda: far_negatives(torch.tanh),
    "hardsigmoid": lambda: far_negatives(F.hardsigmoid),
    "exp": lambda: far_negatives(lambda y: (y / 2).exp()),
    "silu": lambda: far_negatives(F.silu),
    "silu_by_hand": lambda: far_negatives(lambda y: y * y.sigmoid()),
    "gelu": lambda: far_negatives(F.gelu),
    "softplus": lambda: far_negatives(F.softplus),
    "moved_relu6": lambda: far_negatives(lambda y: F.relu6(y.transpose(1, 2))),
    "scaled_and_sliced": lambda: far_negatives(lambda y: (y * 0.5).reshape(16, 16)[4:].sigmoid()),
    "two_functions": lambda: far_negatives(lambda y: y[:, :8].sigmoid() * y[:, 8:].tanh()),
    "summed": lambda: far_negatives(lambda y: (y + BIAS).sigmoid()),
    "scaled_by_channel": lambda: far_negatives(lambda y: (y * (1 + BIAS / 2)).sigmoid()),
    "small_scores": lambda: scores(torch.sigmoid, 0.7, torch.where(KEEP, -11.0, -150.0)),
    "biased_softmax": lambda: far_negatives(lambda y: y.softmax(-1)),
    "filled": lambda: scores(lambda y: y.masked_fill(~KEEP, -1000.0).softmax(-1)),
    "filled_and_scaled": lambda: scores(
        lambda y: (y.masked_fill(~KEEP, -1000.0) / 2).softmax(-1), 2.0
    ),
    "filled_and_biased": lambda: scores(
        lambda y: (torch.where(KEEP, y, -100.0) + BIAS).softmax(-1)
    ),
    "filled_rows": lambda: scores(
        lambda y: y.masked_fill(~(KEEP & KEEP[:, None]), -1000.0).softmax(-1)
    ),
    "filled_columns": lambda: scores(lambda y: y.masked_fill(~KEEP[:, None], -1000.0).softmax(1)),
    "windows": lambda: scores(
        lambda y: ((y + BIAS).view(1, 4, 4, 16) + -100.0 * ~KEEP).view(-1, 4, 16).softmax(-1)
    ),
    "added_then_moved": lambda: scores(lambda y: (y + -1000.0 * ~KEEP[:, None]).softmax(1)),
    "blended": lambda: given_mask(lambda y, m: (y * (1 - m) + m * -1000.0).softmax(-1), 1.0),
    "given": lambda: given_mask(lambda y, m: (y + m).softmax(-1), -1000.0),
    "given_then_moved": lambda: given_mask(lambda y, m: (y + m[:, None]).softmax(1), -1000.0),
    "max_pooled": lambda: scores(lambda y: y.masked_fill(~KEEP, -1000.0).amax(2)),
    "max_pooled_sum": lambda: given_mask(lambda y, m: (y + m).max(2).values, -1000.0),
    "softmax_by_hand": lambda: scores(
        lambda y: (lambda e: e / e.sum(-1, True))((y + -1000.0 * ~KEEP).exp())
    ),
    "log_softmax": lambda: scores(lambda y: y.masked_fill(~KEEP, -1000.0).log_softmax(-1)),
    "logits": lambda: given_mask(lambda y, m: y + m, -1000.0),
}
