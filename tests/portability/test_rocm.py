"""The real CuPy and hip-python wheels drive our rocm device, over the runtime in standin/."""

import os
import shutil
from pathlib import Path

import pytest

from offline.toolchains import HOME
from tests.portability.support import require_toolchain
from tests.support import require, run_python

pytestmark = pytest.mark.portability
both_versions = pytest.mark.parametrize("version", ["7.2", "10"])

FIND_THE_DEVICE = """
import os, pathlib, amd_backend as ab
from tests.portability.standin.runtime import Runtime
runtime = Runtime(pathlib.Path(os.environ["ROCM_HOME"]))
for attempt in range(2):
    try:
        ab.Reorder(ab.Layout((2,), "f32"), device="rocm")
    except ab.BackendError as error:
        print("refused:", error)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    require("elftools")
    require_toolchain("cupy-rocm", "hip-python-7.2", "hip-python-10")
    folder = tmp_path_factory.mktemp("rocm")
    require("tests.portability.standin.libraries").build(HOME / "cupy-rocm", folder)
    return folder


def run_on(root, version, tmp_path, *arguments, hip_python_root=None):
    hip_python_root = hip_python_root or root
    return run_python(
        *arguments,
        PYTHONPATH=f"{HOME}/cupy-rocm:{HOME}/hip-python-{version}",
        LD_LIBRARY_PATH=f"{hip_python_root}/lib:{root}/lib",  # where hip-python 7 looks
        ROCM_PATH=hip_python_root,  # and 10
        PATH=f"{root}/bin:{os.environ['PATH']}",
        ROCM_HOME=root,
        CUPY_CACHE_DIR=tmp_path / "cupy",
        CUPY_ACCELERATORS="",
        EXPECTED_HIP_PYTHON=version,
    )


@both_versions
def test_scenarios(root, version, tmp_path):
    scenarios = Path(__file__).parent / "standin/scenarios.py"
    output = run_on(
        root, version, tmp_path, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", scenarios
    )
    assert " passed" in output
    assert "skipped" not in output


@both_versions
def test_a_second_copy_of_the_runtime_is_refused(root, version, tmp_path):
    (tmp_path / "lib").mkdir()
    shutil.copy(root / "lib/libamdhip64.so", tmp_path / "lib")
    output = run_on(root, version, tmp_path, "-c", FIND_THE_DEVICE, hip_python_root=tmp_path)
    assert output.count(f"but hip-python opened {tmp_path}/lib/libamdhip64.so") == 2


def test_without_hip_python_the_remedy_is_the_extra(root, tmp_path):
    (tmp_path / "hip.py").write_text("raise ImportError('not installed')")
    output = run_on(
        root,
        "none",
        tmp_path,
        "-c",
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{FIND_THE_DEVICE}",
    )
    assert 'needs hip-python (not installed): install the "rocm" extra' in output
