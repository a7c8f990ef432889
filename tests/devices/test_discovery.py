"""Which device is the default, with GPU libraries that are missing, broken or without a GPU."""

import importlib.util
import os
import subprocess
import sys

import pytest

import amd_backend as ab
from amd_backend.cli import main
from amd_backend.devices import _gpus, _warn_once, discovery, resolve_device
from tests.support import ROOT, run_python

CUPY = """
from types import SimpleNamespace as Names
__version__ = "{version}"
def count():
    raise RuntimeError("{error}")
cuda = Names(runtime=Names(is_hip=True, getDeviceCount=count, driverGetVersion=lambda: 11000))
"""
NO_DEVICE = CUPY.format(version="14.2.0", error="hipErrorNoDevice: no ROCm-capable device")
TORCH = """
from types import SimpleNamespace as Names
from torch import version
def init():
    raise RuntimeError("No GPUs are available")
cuda = Names(init=init)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """On a machine with no GPU library and no driver, until a test adds them."""

    def install(cupy=None, torch=None, built_for="hip"):
        if cupy:
            (tmp_path / "cupy.py").write_text(cupy)
            del sys.modules["cupy"]
        if torch:
            (tmp_path / "torch").mkdir()
            (tmp_path / "torch/__init__.py").write_text(torch)
            (tmp_path / "torch/version.py").write_text(f"{built_for} = '7.2'")
            del sys.modules["torch"], sys.modules["torch.version"]
        monkeypatch.syspath_prepend(tmp_path)

    for name in ("cupy", "torch", "torch.version"):
        monkeypatch.setitem(sys.modules, name, None)
    for key in list(_gpus):
        monkeypatch.delitem(_gpus, key)
    for kind in discovery._DRIVER_FILES:
        monkeypatch.setitem(discovery._DRIVER_FILES, kind, str(tmp_path / f"{kind} driver"))
    for variable in discovery._HIDING_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    _warn_once.cache_clear()
    return install


@pytest.mark.parametrize(
    ("libraries", "message"),
    [
        ({"cupy": "raise ImportError('libamdhip64.so.7: no such file')"}, "LD_LIBRARY_PATH"),
        ({"cupy": "from cupy import lost_part"}, "CuPy cannot be imported"),
        ({"cupy": "raise AttributeError('numpy has no such name')"}, "numpy has no such name"),
        ({"cupy": CUPY.format(version="14.0.0", error="InsufficientDriver")}, "Install a driver"),
        ({"cupy": CUPY.format(version="13.5.1", error="")}, "must be 14 or later.*amd-cupy"),
        ({"torch": "raise OSError('libamdhip64.so: no such file')"}, "PyTorch cannot be imported"),
        ({"torch": TORCH.replace("No GPUs", "Too old"), "built_for": "cuda"}, "cannot start"),
    ],
)
def test_a_broken_library_is_an_error(install, capsys, libraries, message):
    install(**libraries)
    with pytest.raises(ab.BackendError, match=f'(?s){message}.*give the device as "host"'):
        ab.Reorder(ab.Layout(2, "f32"))
    assert resolve_device("host").kind == "host"
    assert (main(["demo"]), main(["info"])) == (2, 0)
    assert "BROKEN" in capsys.readouterr().out


@pytest.mark.parametrize(
    "library",
    [
        {"cupy": CUPY.format(version="14.0.0", error="InsufficientDriver")},
        {"torch": TORCH.replace("No GPUs", "Too old"), "built_for": "cuda"},
    ],
)
def test_hiding_the_gpus_gives_the_host_under_an_old_driver(install, monkeypatch, library):
    install(**library)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device(None).kind == "host"


def test_rocms_variable_hides_nothing_from_cuda(install, monkeypatch):
    install(torch=TORCH.replace("No GPUs", "Too old"), built_for="cuda")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "")
    with pytest.raises(ab.BackendError, match="cannot start"):
        resolve_device(None)


@pytest.mark.parametrize("library", [{"cupy": NO_DEVICE}, {"torch": TORCH}])
def test_finding_no_gpu_where_there_is_a_driver(install, tmp_path, monkeypatch, library):
    install(**library)
    (tmp_path / "rocm driver").touch()
    with pytest.raises(ab.BackendError, match="driver shows a driver"):
        resolve_device(None)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(ab.BackendError, match='join the groups "render"'):
        resolve_device(None)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    assert resolve_device(None).kind == "host"


@pytest.mark.parametrize(
    ("libraries", "warnings"),
    [
        ({}, 0),
        ({"torch": TORCH, "built_for": "cuda"}, 0),
        ({"torch": TORCH}, 1),
        ({"cupy": NO_DEVICE}, 1),
        (
            {"cupy": CUPY.format(version="14.0", error="InsufficientDriver").replace("11000", "0")},
            1,
        ),
    ],
)
def test_a_machine_with_no_gpu_uses_the_host(install, caplog, libraries, warnings):
    install(**libraries)
    assert resolve_device(None).kind == resolve_device(None).kind == "host"
    assert caplog.text.count("--device=/dev/kfd") == warnings
    with pytest.raises(ab.BackendError, match=r"not installed|finds no GPU"):
        resolve_device("rocm")


def test_pytorch_for_cuda_on_an_amd_machine(install, tmp_path, caplog):
    install(torch=TORCH, built_for="cuda")
    (tmp_path / "rocm driver").touch()
    assert resolve_device(None).kind == "host"
    assert "needs its ROCm build" in caplog.text


def test_pytorch_for_rocm_that_finds_no_gpu_under_wsl(install, tmp_path):
    install(torch=TORCH)
    (tmp_path / "wsl driver").touch()
    with pytest.raises(ab.BackendError, match="Windows driver"):
        resolve_device(None)


def test_a_folder_that_cupy_left_behind(install, tmp_path):
    (tmp_path / "cupy").mkdir()
    install()
    del sys.modules["cupy"]
    if importlib.util.find_spec("cupy").origin:
        pytest.skip("an installed CuPy hides the folder")
    assert resolve_device(None).kind == "host"


def test_pytorch_for_the_cpu_is_not_imported_to_find_that_out(install):
    install(torch="raise SystemExit('imported')", built_for="debug")
    assert resolve_device(None).kind == "host"


def test_cupy_is_not_imported_ahead_of_pytorch_for_rocm(install):
    install(cupy=NO_DEVICE, torch=TORCH)
    assert discovery.preferred_libraries() == ("torch", "cupy")


def test_the_disk_cache_and_the_command_need_nothing_of_posix(tmp_path):
    program = """
import os, sys, concurrent.futures.process, numpy.random, tempfile
del os.geteuid, os.register_at_fork, os.sysconf, os.RTLD_NOLOAD
sys.modules["resource"] = None
import amd_backend.cli, amd_backend.devices.rtc
from amd_backend.checking.capacity import Capacity
from amd_backend.devices import disk_cache, host_device
Capacity.of(host_device())
print(disk_cache.cached_file("key", ".bin", lambda path: path.write_text("code")).read_text())
"""
    assert run_python("-c", program, AMD_BACKEND_CACHE_DIR=tmp_path) == "code\n"


def shell(command, **variables):
    script = f"set -euo pipefail; source {ROOT}/scripts/environment.sh; {command}"
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("driver", ["kfd", "dxg"])
@pytest.mark.parametrize("version", [6, 7])
def test_the_scripts_know_rocm_6_and_wsl(tmp_path, driver, version):
    (tmp_path / "lib").mkdir()
    for name in (driver, f"lib/libamdhip64.so.{version}"):
        (tmp_path / name).touch()
    result = shell(f"nvidia-smi() {{ false; }}; cupy_extra {tmp_path}", ROCM_HOME=tmp_path)
    assert result.stdout == ("rocm\n" if version == 7 else "")
    assert ("install PyTorch's ROCm build" in result.stderr) == (version == 6)


def test_the_scripts_use_an_nvidia_card_beside_amds_integrated_gpu(tmp_path):
    (tmp_path / "kfd").touch()
    command = f"nvidia-smi() {{ echo CUDA Version: 13.0; }}; cupy_extra {tmp_path}"
    assert shell(command, ROCM_HOME=tmp_path).stdout == "cuda13\n"


@pytest.mark.parametrize(
    ("version", "package"),
    [("hip = '6.4'", "raise OSError"), ("hip = None", "class cuda: is_available = lambda: True")],
)
def test_the_scripts_reuse_a_pytorch_for_the_gpu(tmp_path, version, package):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/version.py").write_text(version)
    (tmp_path / "torch/__init__.py").write_text(package)
    result = shell('find_gpu; echo "$gpu_torch [$gpu_extra]"', PYTHONPATH=tmp_path)
    assert result.stdout == f"{tmp_path} []\n"
