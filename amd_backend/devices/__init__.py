"""The three devices, and how to find one. Only this package imports CuPy or hip."""

import functools
import os
import re
from typing import TYPE_CHECKING

from amd_backend.devices.cupy_cache import CUPY_CACHE_VARIABLE, import_cupy
from amd_backend.devices.device import Device
from amd_backend.devices.errors import BackendError
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS, Target

if TYPE_CHECKING:
    from amd_backend.devices.gpu import GpuDevice

__all__ = [
    "BackendError",
    "Device",
    "DeviceLike",
    "Target",
    "gpu_count",
    "gpu_device",
    "host_device",
    "resolve_device",
]

DeviceLike = Device | str | None

HOST_TARGET_VARIABLE = "AMD_BACKEND_HOST_TARGET"
_CUPY_REMEDY = 'Install this package with the extra for your GPU: "rocm", "cuda12" or "cuda13".'


def host_device() -> Device:
    """The host, planning for the GPU that AMD_BACKEND_HOST_TARGET names."""
    return _host_device(os.environ.get(HOST_TARGET_VARIABLE) or "gfx942")


@functools.cache
def _host_device(architecture: str) -> Device:
    if architecture not in TARGETS:
        raise ValueError(
            f"{HOST_TARGET_VARIABLE} is {architecture!r}; it must be one of {', '.join(TARGETS)}"
        )
    return HostDevice(TARGETS[architecture])


def gpu_count() -> int:
    """How many GPUs CuPy sees. With none, a BackendError says why."""
    try:
        cupy = import_cupy()
    except OSError as error:
        raise BackendError(
            f"CuPy cannot be imported: {error}. {CUPY_CACHE_VARIABLE} must be a writable folder."
        ) from error
    except ImportError as error:
        reason = "is not installed" if error.name == "cupy" else f"cannot be imported: {error}"
        raise BackendError(f"CuPy {reason}. {_CUPY_REMEDY}") from error
    try:
        count: int = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise BackendError(f"CuPy finds no GPU ({error}). Check the GPU's driver.") from error
    if not count:
        raise BackendError("CuPy finds no GPU. Check the GPU's driver.")
    return count


_gpus: dict[int | None, "GpuDevice"] = {}


def gpu_device(index: int | None = None) -> "GpuDevice":
    """One of CuPy's GPUs: by default its current one."""
    if index in _gpus:
        return _gpus[index]
    count = gpu_count()
    from cupy.cuda import runtime

    from amd_backend.devices.cuda import CudaDevice
    from amd_backend.devices.rocm import RocmDevice

    if index is None:
        return gpu_device(runtime.getDevice())
    if index >= count:
        raise ValueError(f"device names GPU {index}, but this machine has {count}")
    return _gpus.setdefault(index, RocmDevice(index) if runtime.is_hip else CudaDevice(index))


def resolve_device(device: DeviceLike) -> Device:
    """The device that an executor's `device=` means. None is the current GPU, or else the host."""
    if isinstance(device, Device):
        return device
    if device is None:
        try:
            gpu_count()
        except BackendError:
            return host_device()
        return gpu_device()
    wanted = '"host", "rocm" or "cuda", the last two with an optional index as in "rocm:1"'
    if not isinstance(device, str):
        raise TypeError(f"device is a {type(device).__name__}; it must be {wanted}")
    if device == "host":
        return host_device()
    match = re.fullmatch(r"(rocm|cuda)(?::([0-9]+))?", device)
    if match is None:
        raise ValueError(f"device is {device!r}; it must be {wanted}")
    gpu = gpu_device(None if match[2] is None else int(match[2]))
    if gpu.kind != match[1]:
        raise ValueError(f"device is {device!r}, but the installed CuPy is built for {gpu.kind}")
    return gpu
