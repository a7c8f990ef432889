"""The package as users install and import it."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, missing, run_python

LAYERS = ["devices", "core", "primitives", "reference", "checking", "cli", "torch"]


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files as they are now, committed or not."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        missing("a git checkout")
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", folder=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (
        ["init"],
        ["add", "."],
        [*identity, "commit", "--no-gpg-sign", "-m", "Snapshot"],
    ):
        run("git", *command, folder=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
def test_an_installation_runs_the_demo_outside_the_checkout(repository, tmp_path, origin):
    requirement = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository, folder=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "environment", folder=tmp_path)
    programs = tmp_path / "environment" / "bin"
    run(programs / "python", "-m", "pip", "install", requirement, folder=tmp_path)
    assert "all results agree" in run(programs / "amd-backend", "demo", folder=tmp_path)


def test_importing_loads_no_gpu_library(tmp_path):
    for name in ("cupy", "torch", "hip", "cuda"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    program = "import amd_backend as ab, numpy; print(ab.reorder(numpy.ones(2)))"
    assert run_python("-c", program, PYTHONPATH=str(tmp_path)) == "[1. 1.]\n"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    above = [f"amd_backend.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]]
    for path in (ROOT / "amd_backend" / layer).rglob("*.py"):
        drives_a_gpu = layer == "devices" or path.match("harness/cupy_gpu.py")
        forbidden = above if drives_a_gpu else [*above, "cupy", "hip", "cuda"]
        assert not [name for name in imports(path) if name.startswith(tuple(forbidden))], path
