"""Which GPU libraries are installed, and whether each is working, broken or without a GPU."""

import functools
import importlib
import importlib.util
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any, NoReturn

from amd_backend.devices.cupy_cache import CUPY_CACHE_VARIABLE, import_cupy
from amd_backend.devices.errors import BackendError, NoGpuError

_CUPY_REMEDY = 'Install this package with the extra for your GPU: "rocm", "cuda12" or "cuda13".'
_NO_CUPY = f"CuPy is not installed, and tensors do not need it. For its arrays: {_CUPY_REMEDY}"
_CUPY_LIBRARIES_REMEDY = (
    "It needs the ROCm or CUDA that it was built for: for cupy-rocm-7-0, ROCm 7 with its lib "
    "folder in LD_LIBRARY_PATH. Install that, or uninstall CuPy."
)
_TORCH_REMEDY = "Install its build for your GPU, from pytorch.org."
_FIRST_CUPY = 14  # an older one passes a pointer's own address, so kernels would get garbage

_TORCH_FINDS_NONE = re.compile(r"Found no NVIDIA driver|No (\w+ )?GPUs are available")

# What a driver leaves where there is a GPU. WSL has one file, for any vendor's.
_DRIVER_FILES = {"rocm": "/dev/kfd", "cuda": "/dev/nvidiactl", "wsl": "/dev/dxg"}
_HIDING_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class IdleLibraryError(NoGpuError):
    """A library that is installed only for the sake of a GPU finds none."""


def preferred_libraries() -> tuple[str, ...]:
    """CuPy comes first, except that it would load a second HIP runtime ahead of PyTorch's."""
    torch_first = not sys.modules.get("cupy") and _torch_kind() == "rocm"
    return ("torch", "cupy") if torch_first else ("cupy", "torch")


def count_gpus(library: str) -> int:
    """At least 1. A NoGpuError says why there is none, and another BackendError what is broken."""
    return _count_with_cupy() if library == "cupy" else _count_with_torch()


def _count_with_cupy() -> int:
    runtime = _usable_cupy().cuda.runtime
    kind = "rocm" if runtime.is_hip else "cuda"
    try:
        count, reason = runtime.getDeviceCount(), "it counts 0"
    except RuntimeError as error:
        no_driver = "InsufficientDriver" in str(error) and not runtime.driverGetVersion()
        if not (no_driver or "NoDevice" in str(error) or _hiding_all(kind)):
            raise BackendError(
                f"CuPy cannot start ({error}). Install a driver that suits it, or uninstall CuPy."
            ) from error
        count, reason = 0, str(error)
    return int(count) or _no_gpu("CuPy", kind, reason)


def _usable_cupy() -> Any:
    try:
        cupy = import_cupy()
    except Exception as error:
        if isinstance(error, ImportError) and error.name == "cupy" and not error.path:
            raise NoGpuError(_NO_CUPY) from error
        remedy = _CUPY_LIBRARIES_REMEDY
        if isinstance(error, OSError) and error.filename:
            remedy = f"{CUPY_CACHE_VARIABLE} must be a writable folder."
        raise BackendError(f"CuPy cannot be imported. {remedy}\n{str(error).strip()}") from error
    if not hasattr(cupy, "__version__"):  # an empty folder, which uninstalling can leave
        raise NoGpuError(_NO_CUPY)
    if int(cupy.__version__.partition(".")[0]) < _FIRST_CUPY:
        raise BackendError(
            f"CuPy {cupy.__version__} would hand our kernels wrong arguments; it must be "
            f"{_FIRST_CUPY} or later. Uninstall it (AMD's is called amd-cupy). {_CUPY_REMEDY}"
        )
    return cupy


def _count_with_torch() -> int:
    if (kind := _torch_kind()) not in ("rocm", "cuda"):
        raise NoGpuError(f"PyTorch is {kind}. {_TORCH_REMEDY}")
    try:
        cuda = importlib.import_module("torch").cuda
    except Exception as error:
        raise BackendError(f"PyTorch cannot be imported. {_TORCH_REMEDY}\n{error}") from error
    try:
        cuda.init()
    except Exception as error:
        if not (_TORCH_FINDS_NONE.search(str(error)) or _hiding_all(kind)):
            raise BackendError(f"PyTorch cannot start its GPU: {error}") from error
        _no_gpu("PyTorch", kind, str(error).strip())
    return int(cuda.device_count()) or _no_gpu("PyTorch", kind, "it counts 0")


def _torch_kind() -> str:
    """Its kind of GPU, or why it has none. This does not import it, which takes seconds."""
    if torch := sys.modules.get("torch"):
        versions = vars(torch.version)
    elif (spec := importlib.util.find_spec("torch")) and spec.origin:
        versions = _read_versions(Path(spec.origin).with_name("version.py"))
    else:
        return "not installed"
    return (
        "rocm" if versions.get("hip") else "cuda" if versions.get("cuda") else "built for the CPU"
    )


@functools.cache
def _read_versions(file: Path) -> dict[str, Any]:
    return runpy.run_path(str(file)) if file.exists() else {}


def _hiding_all(kind: str) -> str | None:
    """The variable that hides every GPU of this kind, if one does. ROCm heeds CUDA's too."""
    heeded = _HIDING_VARIABLES if kind == "rocm" else _HIDING_VARIABLES[:1]
    return next((name for name in heeded if os.environ.get(name) in ("", "-1")), None)


def _no_gpu(library: str, kind: str, reason: str) -> NoReturn:
    found, file = f"{library} finds no GPU ({reason})", _DRIVER_FILES[kind]
    if variable := _hiding_all(kind):
        raise NoGpuError(f"{found}. {variable} hides them all.")
    for variable in filter(os.environ.get, _HIDING_VARIABLES):
        found += f" with {variable}={os.environ[variable]}"
    if os.path.exists(file) and not os.access(file, os.R_OK | os.W_OK):
        raise BackendError(
            f'{found}. You may not use {file}: join the groups "render" and "video".'
        )
    if os.path.exists(file):
        raise BackendError(
            f"{found}, though {file} shows a driver. Check that this build of {library} supports "
            f"the GPU and the driver, and any of {', '.join(_HIDING_VARIABLES)} that is set."
        )
    if kind == "rocm" and os.path.exists(_DRIVER_FILES["wsl"]):
        raise BackendError(
            f"{found}. Under WSL it needs AMD's Windows driver, and the HSA runtime from AMD's "
            "instructions for ROCm on WSL in place of any that came with it."
        )
    if os.path.exists(_DRIVER_FILES["cuda" if kind == "rocm" else "rocm"]):
        built, wanted = ("ROCm", "CUDA") if kind == "rocm" else ("CUDA", "ROCm")
        raise IdleLibraryError(
            f"{library} is built for {built}, but this machine's GPU needs its {wanted} build. "
            f"{_TORCH_REMEDY if library == 'PyTorch' else _CUPY_REMEDY}"
        )
    remedy = "--device=/dev/kfd --device=/dev/dri" if kind == "rocm" else "--gpus all"
    # PyPI's PyTorch is built for CUDA, so many have it with no thought of a GPU.
    error = NoGpuError if (library, kind) == ("PyTorch", "cuda") else IdleLibraryError
    raise error(f"{found}. Install the GPU's driver, or start the container with {remedy}.")
