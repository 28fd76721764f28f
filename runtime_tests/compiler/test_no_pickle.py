"""Loading a saved stage unpickles nothing."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

import stagewise.compiler as sw

WEIGHTS = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "stage.pt2"
    sw.decompose(nn.Linear(4, 2).eval(), (torch.zeros(1, 4),)).save(path)
    return path


def test_a_saved_stage_needs_no_unpickler(saved, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    monkeypatch.setattr(pickle, "loads", None)
    assert isinstance(sw.load(saved), sw.Decomposed)


def payload(name, use_pickle):
    entry = {"path_name": name, "is_param": False, "use_pickle": use_pickle, "tensor_meta": None}
    return json.dumps({"config": {"weight": entry}})


@pytest.mark.parametrize(
    ("member", "others"),
    [
        ("data/sample_inputs/model.pt", {}),
        ("data/weights/model.pt", {}),
        ("data/constants/model.pt", {}),
        ("data/weights/weight_0", {WEIGHTS: payload("weight_0", True)}),
        ("data/constants/tensor_0", {CONSTANTS: payload("tensor_0", True)}),
        ("data/constants/opaque_obj_0", {CONSTANTS: payload("opaque_obj_0", True)}),
        ("data/aotinductor/model/model.so", {}),
    ],
)
def test_an_archive_with_pickled_parts_is_refused(saved, member, others, tmp_path):
    torch.save(Touches(tmp_path / "unpickled"), pickled := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "a.pt2", "w") as changed:
        members = {name.partition("/")[2]: source.read(name) for name in source.namelist()}
        for name, data in (members | others | {member: pickled.getvalue()}).items():
            changed.writestr(f"archive/{name}", data)
    with pytest.raises(sw.ProgramError, match="pickled or native code"):
        sw.load(tmp_path / "a.pt2")
    assert not (tmp_path / "unpickled").exists()
