import pytest
import torch
from torch import nn

import stagewise.compiler as sw
from runtime_tests.support import Apply
from stagewise.tools.noise import sqnr


@torch.no_grad()
def detector(mean):
    def forward(m, x):
        return torch.cat((100 * m.boxes(x), m.scores(x).sigmoid()), 1)

    model = Apply(forward, boxes=nn.Conv1d(8, 4, 1), scores=nn.Conv1d(8, 3, 1)).eval()
    model.scores.weight /= model.scores.weight.norm(dim=1, keepdim=True)
    model.scores.bias.fill_(mean)
    return model


@pytest.mark.parametrize("scheme", ["int8", "int16x8"])
@torch.no_grad()
def test_a_stronger_detection_than_any_in_calibration_is_not_clipped(scheme):
    model, data = detector(-6), torch.randn(16, 8, 64)
    x = torch.randn(1, 8, 64)
    x[0, :, 0] = model.scores.weight[0, :, 0] * (model.scores(data).max() + 6.9)
    found = {}
    for skip in ((), ("leave_room_for_rare_scores",)):
        annotated = sw.annotate(sw.decompose(model, (x,)), sw.Quantizer(scheme)).calibrate(data)
        found[skip] = sqnr(model(x)[:, 4:], sw.convert(annotated, skip=skip)(x)[:, 4:])
    with_room, without = found.values()
    assert with_room > 18 > without + 5


def test_ordinary_scores_keep_their_range():
    data = torch.randn(16, 8, 64)
    converted = sw.convert_pt2(detector(0), (data[:1],), calibration=data)
    assert "leave_room_for_rare_scores" not in converted.rewrites
