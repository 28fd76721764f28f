"""`make lint` checks the order of the packages and of the stages. This checks every module."""

import graphlib
import tomllib
from pathlib import Path

import grimp

ROOT = Path(__file__).resolve().parent.parent


def test_no_modules_import_each_other_in_a_circle():
    packages = ("stagewise.backends", "stagewise.compiler", "stagewise.tools")
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 200


def test_the_wheel_lists_every_package():
    """An editable install finds a folder that a wheel would lack. Targets go in as data."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(("stagewise", *path.parent.relative_to(ROOT).parts))
        for top in ("backends", "compiler", "tools")
        for path in (ROOT / top).rglob("__init__.py")
        if path.parent.parent.name != "targets"
    }
    assert set(listed) == found
