"""The devices, and how to find one. Only this package imports CuPy or hip."""

import functools
import logging
import os
import re
import sys

from amd_backend.devices import discovery
from amd_backend.devices.device import Device
from amd_backend.devices.errors import BackendError, NoGpuError
from amd_backend.devices.gpu import GpuDevice
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS, Target

__all__ = [
    "BackendError",
    "Device",
    "DeviceLike",
    "GpuDevice",
    "Target",
    "gpu_device",
    "host_device",
    "resolve_device",
]

DeviceLike = Device | str | None

HOST_TARGET_VARIABLE = "AMD_BACKEND_HOST_TARGET"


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


_gpus: dict[tuple[str | None, int | None], GpuDevice] = {}


def gpu_device(index: int | None = None, library: str | None = None) -> GpuDevice:
    """A GPU through "cupy" or "torch". By default, the current one of the first that has any."""
    if gpu := _gpus.get((library, index)):
        return gpu
    if library is None:
        return _through_any_library(index)
    count = discovery.count_gpus(library)
    if index is None:
        cuda = sys.modules[library].cuda
        return gpu_device(
            cuda.runtime.getDevice() if library == "cupy" else cuda.current_device(), library
        )
    if index >= count:
        raise ValueError(f"device names GPU {index}, but this machine has {count}, counted from 0")
    return _gpus.get((library, index)) or _gpus.setdefault((library, index), _open(library, index))


def _open(library: str, index: int) -> GpuDevice:
    if library == "torch":
        from amd_backend.devices.torch_gpu import TorchGpu

        return TorchGpu(index)
    from amd_backend.devices.cuda import CudaDevice
    from amd_backend.devices.rocm import RocmDevice

    return RocmDevice(index) if sys.modules["cupy"].cuda.runtime.is_hip else CudaDevice(index)


def _through_any_library(index: int | None) -> GpuDevice:
    """If neither works, the error is of the gravest kind among theirs."""
    errors = []
    for library in discovery.preferred_libraries():
        try:
            return gpu_device(index, library)
        except BackendError as error:
            errors.append(error)
    if broken := next((error for error in errors if not isinstance(error, NoGpuError)), None):
        raise BackendError(f'{broken}\nTo use the CPU, give the device as "host".') from broken
    idle = [error for error in errors if isinstance(error, discovery.IdleLibraryError)]
    raise idle[0] if idle else NoGpuError(" ".join(map(str, errors)))


def resolve_device(device: DeviceLike) -> Device:
    """The device that an executor's `device=` means. None is the current GPU, or else the host."""
    if isinstance(device, Device):
        return device
    if device is None:
        try:
            return gpu_device()
        except NoGpuError as error:
            if isinstance(error, discovery.IdleLibraryError):
                _warn_once(f"amd_backend is using the CPU: {error}")
            return host_device()
    wanted = (
        '"host", or else "rocm", "cuda", "torch" or "cupy" with an optional index as in "rocm:1"'
    )
    if not isinstance(device, str):
        raise TypeError(f"device is a {type(device).__name__}; it must be a string: {wanted}")
    if device == "host":
        return host_device()
    match = re.fullmatch(r"(?:(rocm|cuda)|(torch|cupy))(?::([0-9]+))?", device)
    if match is None:
        raise ValueError(f"device is {device!r}; it must be {wanted}")
    kind, library, index = match.groups()
    gpu = gpu_device(None if index is None else int(index), library)
    if kind and gpu.kind != kind:
        raise ValueError(
            f"device is {device!r}, but the installed {gpu.library} is built for {gpu.kind}; "
            f"give {gpu.kind!r}"
        )
    return gpu


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("amd_backend").warning(message)
