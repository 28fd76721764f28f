"""Only the modules that are made for it use torch's private names and a node's metadata."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text())
    for folder in ("backends", "compiler", "tools", "examples")
    for path in (ROOT / folder).rglob("*.py")
}
NAMEDTUPLE = {"_asdict", "_fields", "_make", "_replace"}


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*", name))


def declared(*trees):
    """The attributes and methods that classes give themselves."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.ClassDef):
            yield from (x.name for x in node.body if isinstance(x, ast.FunctionDef))
            yield from (x.target.id for x in node.body if isinstance(x, ast.AnnAssign))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")


OTHERS = {path: tree for path, tree in SOURCES.items() if not path.endswith("_private.py")}
MEMBERS = set(declared(*OTHERS.values()))
PARAMETERS = {x.arg for tree in OTHERS.values() for x in ast.walk(tree) if isinstance(x, ast.arg)}


def private_uses(tree):
    """A private name is Stagewise's own if its file declares it, or if a class inherits it."""
    local = NAMEDTUPLE | set(declared(tree))
    for node in ast.walk(tree):
        names, own = [], local
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{x.name}".strip(".") for x in node.names]
            names = ".".join(x for x in paths if not x.startswith("stagewise")).split(".")
            yield from [(node.lineno, "mock")] * ("mock" in names)
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            owner = ast.unparse(node.value)
            names = [] if owner.endswith("aten") else [node.attr]
            own = MEMBERS | NAMEDTUPLE if owner in ("self", "super()") else local
        elif isinstance(node, ast.keyword):
            names, own = [node.arg or ""], PARAMETERS
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
            names = [x.value for x in node.args[1:2] if isinstance(x, ast.Constant)]
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\w*torch[\w.]+", str(node.value)):
            names = node.value.split(".")
        yield from ((node.lineno, x) for x in names if is_private(x) and x not in own)


def test_no_other_module_uses_a_private_name_and_none_uses_mock():
    found = [
        f"{path}:{line}: {name}"
        for path, tree in SOURCES.items()
        for line, name in private_uses(tree)
        if path in OTHERS or name == "mock"
    ]
    assert not found, "Add an entry to one of backends/support/*_private.py."


@pytest.mark.parametrize(
    "code",
    [
        "from torch.utils import _pytree as pytree",
        "import torch._dynamo",
        "from torch._subclasses import FakeTensor",
        "from unittest import mock",
        "from unittest.mock import patch",
        "node.target._schema",
        "self.module._out_spec",
        "Annotation(_annotated=True)",
        "getattr(op, '_schema', None)",
        "import_module('torch._export')",
    ],
)
def test_the_scan_finds(code):
    assert list(private_uses(ast.parse(code)))


def test_metadata_is_read_through_its_typed_views():
    """Backends cannot import them, and read only torch's fake value."""
    found = [
        f"{path}:{node.lineno}"
        for path, tree in SOURCES.items()
        if path not in ("compiler/graph/meta.py", "backends/support/fake_values.py")
        for node in ast.walk(tree)
        if isinstance(node, ast.Subscript | ast.Attribute)
        and getattr(node.value, "attr", None) == "meta"
        and getattr(node, "attr", "get") in ("get", "setdefault", "pop")
    ]
    assert not found, "Declare the entry in compiler/graph/meta.py."
