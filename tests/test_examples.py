"""The programs in examples/, and the code in the README and the manual."""

import math
import re

import pytest

from tests.support import ROOT, require, run_python

pytestmark = pytest.mark.slow

# Examples 6 and 9 need PyTorch, and have tests of their own.
EXAMPLES = sorted(
    path for path in (ROOT / "examples").glob("[0-9]*.py") if path.name[:2] not in ("06", "09")
)
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
# A page's blocks make one program: each may use the names of those before it.
PAGES = sorted(
    page.stem
    for page in (ROOT / "docs").glob("*.md")
    if "```python" in page.read_text() and page.stem not in ("devices", "torch")
)


def python_blocks(name):
    blocks = re.findall(r"^```python\n(.*?)^```$", (ROOT / name).read_text(), re.M | re.S)
    assert blocks, f"{name} has no Python"
    return blocks


@pytest.fixture
def without_cupy(tmp_path):
    """The environment of a machine that has no CuPy."""
    (tmp_path / "cupy.py").write_text("raise ImportError('hidden by the test', name='cupy')")
    return {"PYTHONPATH": str(tmp_path)}


@each_example
def test_an_example_runs_on_numpy(example, without_cupy):
    assert "arrays: numpy" in run_python(example, **without_cupy).splitlines()


@each_example
def test_an_example_runs_on_cupy(example, gpu, cupy_gpu):
    assert "arrays: cupy" in run_python(example).splitlines()


def test_the_small_cnn_learns():
    output = run_python(ROOT / "examples" / "08_small_cnn.py")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 5
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < math.log(4) / 5 < losses[0]  # a guess among its four classes gives log(4)


def test_the_character_model_learns():
    output = run_python(ROOT / "examples" / "10_character_model.py")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 5
    assert losses[-1] < losses[0] / 10
    assert "the wind fills the sails, and the gulls follow them home." in output


def test_the_readme_example_runs_on_numpy(without_cupy):
    program = python_blocks("README.md")[0].replace("import cupy as", "import numpy as")
    run_python("-c", program, **without_cupy)


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page):
    run_python("-c", "\n".join(python_blocks(f"docs/{page}.md")))


def test_the_code_of_the_pytorch_page_runs():
    require("torch")
    assert "1 + relu" in run_python("-c", "\n".join(python_blocks("docs/torch.md")))


def test_the_pytorch_example_runs():
    require("torch")
    assert "1 + silu" in run_python(ROOT / "examples" / "06_pytorch_model.py")
