"""CuPy's arrays and PyTorch's tensors on AMD's real HIP 7 runtime and hipRTC, over a model GPU."""

import shutil
from pathlib import Path

import pytest

from tests.portability.support import require_toolchain
from tests.support import ROOT, require

pytestmark = pytest.mark.hip_runtime
both_libraries = pytest.mark.parametrize("library", ["cupy", "torch"])
both_hip_pythons = pytest.mark.parametrize("version", ["7.2", "10"])

NORMALIZE = """
import cupy, numpy as np, amd_backend as ab
x = np.random.rand(40, 24).astype("f4")
with cupy.cuda.Stream(non_blocking=True):
    assert abs(ab.batch_norm(cupy.asarray(x)).get() - ab.batch_norm(x)).max() < 1e-4
"""


@pytest.fixture(scope="module")
def installations():
    require("elftools")
    require("torch")
    require_toolchain("hip-7", "cupy-rocm", "hip-python-7.2", "hip-python-10")
    return require("tests.portability.rocm.installations")


@pytest.fixture(scope="module")
def machine(installations, tmp_path_factory):
    return installations.ModelMachine(tmp_path_factory.mktemp("machine"))


@pytest.fixture(scope="module")
def root(installations, tmp_path_factory):
    return installations.real_root(tmp_path_factory.mktemp("rocm"))


@pytest.fixture(scope="module")
def settings(installations, root, tmp_path_factory):
    """For each library alone, and for both. PyTorch's wheel has a runtime of its own."""
    wheel = installations.torch_wheel(tmp_path_factory.mktemp("wheel"), root)
    cupy = installations.cupy_settings(root)
    both = cupy | {"PYTHONPATH": f"{wheel}:{cupy['PYTHONPATH']}"}
    return {"cupy": cupy, "torch": {"PYTHONPATH": wheel}, "both": both}


@both_libraries
@pytest.mark.parametrize("architecture", ["gfx942", "gfx1100"])
def test_variants_memsets_streams_and_graphs(machine, settings, library, architecture):
    tests = Path(__file__).parent / "rocm/on_model_gpu.py"
    command = "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", tests
    output = machine.run(*command, gpu=architecture, **settings[library])
    assert " passed" in output
    assert "skipped" not in output


def test_a_converted_model_trains_with_only_pytorch(machine, settings):
    program = """
import sys
from tests.portability.rocm.host_builds import model
from tests.pytorch.support import Block, assert_same, with_converted
from tests.pytorch.written import images
assert_same(*with_converted(Block(8, 8), fuse=True), images())
assert model.count_kernels() >= 4 and not {"cupy", "hip"} & set(sys.modules)
"""
    # PyTorch's own operators run on the CPU here, and must find our results ready.
    machine.run("-c", program, AMD_SERIALIZE_KERNEL=3, **settings["torch"])


@both_libraries
def test_a_forked_child_is_refused(machine, settings, library):
    """Before anything is allocated, which is where a real runtime would crash."""
    spoil_allocator = {
        "cupy": "import cupy; cupy.cuda.set_allocator(lambda nbytes: 1 / 0)",
        "torch": "from tests.portability.rocm import posing_torch; posing_torch._hip = None",
    }
    program = f"""
import os, numpy as np, amd_backend as ab
from amd_backend.devices import gpu_device
from tests.portability.rocm.user_arrays import fetch, place
x = place(gpu_device(), np.ones(8, "f4"))
fetch(gpu_device(), ab.eltwise(ab.eltwise(x, "relu"), "relu", out=x))
for algorithm, out in ("relu", x), ("relu", None), ("mish", x):
    if not os.fork():
        {spoil_allocator[library]}
        try:
            ab.eltwise(x, algorithm, out=out)
        except ab.BackendError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""
    assert machine.run("-c", program, **settings[library]).count('"spawn"') == 3


@both_libraries
def test_the_commands(machine, settings, library):
    def run(*arguments):
        return machine.run(*arguments, **settings[library])

    title = {"cupy": "CuPy", "torch": "PyTorch"}[library]
    info = run("-m", "amd_backend", "info")
    assert f"rocm:0 through {title}" in info
    assert "BROKEN" not in info
    assert "4 passed, 0 failed" in run("-m", "amd_backend", "check", "--sample=4", "--jobs=2")
    stress = run(ROOT / "scripts/stress.py", "graph", "oom", "--count=2", "--max-elements=2000")
    assert "4 passed, 0 failed, 0 skipped" in stress


@pytest.mark.parametrize(
    ("architecture", "units", "registers", "pairs"),
    [
        ("gfx942", 304, 128, 1),
        ("gfx1100", 96, 96, 1),
        ("gfx1103", 12, 64, 1),
        ("gfx1200", 32, 96, 1),
        ("gfx1200", 32, 96, 0),
    ],
)
def test_a_gpus_facts_come_from_the_runtime(
    machine, settings, architecture, units, registers, pairs
):
    program = "from amd_backend.devices import gpu_device; print(repr(gpu_device().target))"
    output = machine.run(
        "-c", program, gpu=architecture, GPU_ENABLE_WGP_MODE=pairs, **settings["cupy"]
    )
    assert f"compute_units={units}, lds_bytes=65536, registers={registers * 1024}" in output


@pytest.fixture
def second_copy(installations, root, tmp_path, version):
    """Settings under which hip-python, left alone, opens another runtime than CuPy's."""
    (tmp_path / "lib").mkdir()
    shutil.copy(root / "lib/libamdhip64.so", tmp_path / "lib")
    paths = {"LOADER_PATH": f"{tmp_path}/lib:{root}/lib", "ROCM_PATH": tmp_path}
    return installations.cupy_settings(root, version) | paths


@both_hip_pythons
def test_hip_python_is_steered_to_cupys_runtime(machine, second_copy):
    machine.run("-c", NORMALIZE, **second_copy)


@both_hip_pythons
def test_a_hip_python_that_is_already_in_use(machine, installations, root, second_copy, version):
    program = f"import cupy; from hip import hip; hip.hipGetLastError(){NORMALIZE}"
    machine.run("-c", program, **installations.cupy_settings(root, version))
    assert "has already opened another" in machine.run("-c", program, status=1, **second_copy)


def test_cupys_arrays_without_hip_python_or_hipcc(machine, installations, settings):
    without = settings["cupy"] | {"PYTHONPATH": installations.CUPY}
    assert "pip install hip-python" in machine.run("-m", "amd_backend", "info", **without)
    without = settings["cupy"] | {"PATH": "/usr/bin:/bin", "ROCM_HOME": ""}
    assert "put its hipcc on PATH" in machine.run("-m", "amd_backend", "info", **without)


MIX = """
import numpy as np, amd_backend as ab
from amd_backend.devices import gpu_device
from tests.portability.rocm.user_arrays import fetch, place
values, gpus = np.float32([1, 2]), [gpu_device(0, library) for library in ("torch", "cupy")]
tensor, array = (place(gpu, values) for gpu in gpus)
executor = ab.Binary(ab.Layout.of(tensor), ab.Layout.of(array), "add", device="rocm")
for gpu, x, other in zip(gpus, (tensor, array), (array, tensor)):
    executor.execute(x, b=x, y=(y := place(gpu, values)))
    assert fetch(gpu, y).tolist() == [2, 4]
    for call in lambda: ab.binary(x, other, "add"), lambda: executor.execute(x, b=other, y=y) or y:
        try:
            print("sum:", fetch(gpu, call()))
        except ValueError as error:
            print(error)
"""


def test_after_pytorch_cupy_shares_its_runtime(machine, settings):
    output = machine.run("-c", f"import torch, cupy{MIX}", **settings["both"])
    assert output.count("sum: [2. 4.]") == 4


def test_arrays_of_two_runtimes_are_not_mixed(machine, settings):
    output = machine.run("-c", f"import cupy, torch{MIX}", **settings["both"])
    refusals = [line for line in output.splitlines() if "import torch before cupy" in line]
    assert len(refusals) == 4
    assert all("torch/lib/libamdhip64.so" in line and "hip-7" in line for line in refusals)


def test_dlpack_under_the_per_thread_stream(machine, settings):
    program = """
import cupy, amd_backend as ab
class Foreign:
    def __init__(self, array):
        self.array = array
    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
    def __dlpack__(self, stream):
        assert stream not in (1, 2)
        return self.array.__dlpack__(stream=-1)
x = cupy.asarray([-1.0, 2.0], "f4")
assert cupy.cuda.get_current_stream().ptr == 2
assert ab.eltwise(Foreign(x), "relu").get().tolist() == [0, 2]
"""
    machine.run("-c", program, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1, **settings["cupy"])
