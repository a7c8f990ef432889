"""What HIP 7 over a model GPU cannot show: two GPUs, a record of every call, and ROCm 6."""

from pathlib import Path

import pytest

from tests.portability.support import require_toolchain
from tests.support import require, run_python
from tools.offline.toolchains import HOME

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


def test_the_code_for_tensors_on_rocm_6(tmp_path):
    """Its runtime cannot start over a model GPU, but its compiler needs none."""
    require_toolchain("rocm-6.3")
    program = """
import ctypes, sys
from amd_backend.devices.driver import Hip
from amd_backend.devices.gpu import FILL_SOURCE
from amd_backend.devices.rtc import RuntimeCompiler
hip = Hip(ctypes.CDLL(sys.argv[1]))
for name in sys.argv[2:]:
    hip.function(name)
code = RuntimeCompiler(hip, list(hip.file.parent.glob("libhiprtc.so*"))).compile(
    FILL_SOURCE.text, "gfx90a:sramecc+:xnack-"
)
print(hip.version[:2], code[1:4], b"fill_words" in code)
"""
    functions = (
        "GetDevicePropertiesR0600 SetDevice GetErrorName GetLastError ModuleLoadData "
        "ModuleGetFunction LaunchKernel MemsetD32Async MemcpyHtoDAsync MemcpyDtoHAsync "
        "MemcpyDtoDAsync StreamSynchronize"
    )
    folder = HOME / "rocm-6.3/lib"
    settings = {"LD_LIBRARY_PATH": folder, "AMD_BACKEND_CACHE_DIR": tmp_path}
    output = run_python("-c", program, folder / "libamdhip64.so.6", *functions.split(), **settings)
    assert "(6, 3) b'ELF' True" in output
