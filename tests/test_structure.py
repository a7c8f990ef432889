"""Imports point one way, and each primitive has one name in every folder."""

import ast
import graphlib

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "amd_backend"
LAYERS = (
    "devices",
    "core",
    "loops",
    "primitives",
    "reference",
    "checking",
    "autotune",
    "peers",
    "cli",
    "torch",
)
PRIMITIVES = sorted(path.stem for path in (PACKAGE / "primitives").glob("[a-z]*"))


def imports():
    """For each module, those that it imports anywhere in its text."""
    names = (
        ".".join(path.relative_to(ROOT).with_suffix("").parts) for path in PACKAGE.rglob("*.py")
    )
    paths = {
        name.removesuffix(".__init__"): ROOT / f"{name.replace('.', '/')}.py" for name in names
    }
    return {
        name: {
            next(each for each in (f"{node.module}.{alias.name}", node.module) if each in paths)
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("amd_backend")
            for alias in node.names
        }
        for name, path in paths.items()
    }


def test_there_is_no_import_circle():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 100


def test_no_layer_imports_one_above_it():
    def level(name):
        return next(
            (n for n, layer in enumerate(LAYERS) if f"{name}.".split(".")[1] == layer), None
        )

    pairs = [(name, other) for name, others in imports().items() for other in others]
    layered = [pair for pair in pairs if None not in map(level, pair)]
    assert layered
    assert [pair for pair in layered if level(pair[0]) < level(pair[1])] == []


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_primitive_has_one_name(name):
    for path in (f"amd_backend/reference/{name}.py", f"amd_backend/checking/records/{name}.py"):
        assert (ROOT / path).exists()
    assert (ROOT / f"tests/primitives/test_{name}.py").exists()
    assert (ROOT / f"docs/{name}.md").exists()
