"""Imports point one way, and only the edges use the heavy libraries."""

import ast
import graphlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import ulr_jax
from ulr_jax import fitting
from ulr_jax.fitting.options import FitOptions

ROOT = Path(ulr_jax.__file__).parent
# Each may import from its own line and from those below it.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"sklearn", "plot", "files", "frames", "datasets", "apps"},
    {"api", "__init__"},
    {"inference"},
    {"selection", "streaming"},
    {"fitting"},
    {"population"},
    {"solvers"},
    {"likelihood"},
    {"terms"},
    {"measurement"},
    {"matrices"},
    {"devices", "linalg", "row_blocks", "compilation_cache"},
    {"tracing", "status"},
    {"programs", "foreign"},
    {"stored_traces"},
    {"data", "atomic"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
EDGE_LIBRARIES = {"matplotlib", "pandas", "pyarrow", "rapidfuzz", "rich", "scipy", "sklearn"}
MODULES = sorted(ROOT.rglob("*.py"))


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_down(path):
    depth = DEPTH[path.relative_to(ROOT).parts[0].removesuffix(".py")]
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for name in imported(ast.walk(tree)):
        package, layer = [*name.split("."), "api"][:2]
        if package == "ulr_jax" and layer != "__version__":
            assert DEPTH.get(layer, DEPTH["api"]) >= depth, name
    if depth >= DEPTH["api"]:
        assert not {name.split(".")[0] for name in imported(tree.body)} & EDGE_LIBRARIES


def test_the_layers_above_fitting_use_its_interface():
    allowed = {f"ulr_jax.fitting.{name}" for name in (*fitting.__all__, "correction")}
    for path in MODULES:
        if path.parent.name in ("inference", "selection", "streaming"):
            names = imported(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            assert {name for name in names if name.startswith("ulr_jax.fitting")} <= allowed, path


def test_no_modules_import_each_other():
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in MODULES
    }

    def modules_used(path):
        for name in imported(ast.walk(ast.parse(path.read_text(encoding="utf-8")))):
            yield from {name, name.rpartition(".")[0]} & paths.keys()

    graph = {name: set(modules_used(path)) for name, path in paths.items()}
    assert "ulr_jax.fitting.stages" in graph["ulr_jax.fitting.fit"]
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


def test_reading_tables_does_not_load_jax():
    program = "import sys, ulr_jax.files, ulr_jax.frames; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_every_function_has_the_options_of_fit():
    keywords = inspect.signature(ulr_jax.fit).parameters.keys()
    assert keywords - {"X", "y", "key"} == FitOptions.__annotations__.keys()
