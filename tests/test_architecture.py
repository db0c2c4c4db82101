"""Imports run one way. docs/architecture.md has the reasons."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "streamreg"
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
SHARED = {"batch", "block", "compiling", "errors", "sparse", "values"}
FILES = {"filesystem", "remote"}
MATHS = {"moments", "solvers", "inference"}
PASSES = {*FILES, *MATHS, "sources", "design", "engine", "store", "passes"}

# "" is the package's public names.
MAY_IMPORT = {
    **{name: set() for name in SHARED},
    **dict.fromkeys(FILES, FILES),
    "sources": FILES,
    "design": set(),
    "moments": set(),
    "solvers": {"moments"},
    "inference": {"moments", "solvers"},
    "plots": set(),
    "engine": {*FILES, "sources", ""},
    "store": {*FILES, "design", "moments"},
    "passes": PASSES,
    "output": PASSES,
    "estimators": {*PASSES, "output", "plots"},
    "jobs": {*PASSES, "estimators", ""},
    "cli": {*FILES, "sources", ""},
    "__main__": {"cli"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in names)


def room(module):
    return [*module.split("."), ""][1]


@pytest.mark.parametrize("name", sorted({room(module) for module in MODULES} - {""}))
def test_each_room_imports_only_those_below_it(name):
    names = {used for module, path in MODULES.items() if room(module) == name for used in imported(path)}
    assert {room(used) for used in names if used in MODULES} <= {name, *SHARED, *MAY_IMPORT[name]}
    if name in (*MATHS, "design"):
        assert not {used.partition(".")[0] for used in names} & {"dask", "distributed", "fsspec", "zarr"}


def test_no_modules_import_each_other():
    graph = {module: set(imported(path)) for module, path in MODULES.items() if module != "streamreg"}
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)  # it raises on a cycle
