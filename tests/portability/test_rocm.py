"""What needs two GPUs, or a record of every call, runs on a stand-in for the HIP runtime."""

from pathlib import Path

import pytest

from tests.portability.support import require_toolchain
from tests.support import require, run_python

pytestmark = pytest.mark.portability


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_on_two_gpus(library, tmp_path):
    require("elftools")
    require_toolchain("cupy-rocm", "hip-python-7.2")
    installations = require("tests.portability.rocm.installations")
    root = installations.standin_root(tmp_path)
    if library == "cupy":
        settings = installations.cupy_settings(root, loader_variable="LD_LIBRARY_PATH")
    else:
        require("torch")
        wheel = installations.torch_wheel(tmp_path / "wheel", root, own_copy=False)
        settings = {"PYTHONPATH": str(wheel)}
    tests = Path(__file__).parent / "rocm/on_two_gpus.py"
    settings |= {"STANDIN_ROOT": root, "LIBRARY": library}
    assert "2 passed" in run_python("-m", "pytest", "-p", "no:cacheprovider", tests, **settings)
