"""Finds the library that an array belongs to, and asks it."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from amd_backend.core.libraries import dynamo
from amd_backend.core.libraries.dlpack import DLPack
from amd_backend.core.libraries.library import Array as Array
from amd_backend.core.libraries.library import Description, Library
from amd_backend.core.libraries.native import CuPy, DeviceArrays, NumPy
from amd_backend.devices import Device
from amd_backend.devices.device_array import DeviceArray

libraries: dict[type, Library] = {DeviceArray: DeviceArrays()}
"""For each class of array that has been seen."""

_NUMPY, _CUPY, _DLPACK = NumPy(), CuPy(), DLPack()


def describe(array: Array, argument: str) -> tuple[Description, int]:
    """An array's description, and the address of its first element."""
    if dynamo.is_active():
        return dynamo.outside(describe)(array, argument)
    return library_of(array, argument).describe(array, argument)


def common_device(devices: Mapping[str, Device]) -> Device:
    """That of the first array, if it can reach all the others. The keys are the arrays' names."""
    (first, device), *others = devices.items()
    for name, other in others:
        if other.name != device.name:
            raise ValueError(
                f"{name} is on {other}, but {first} is on {device}; all the arrays must be on one "
                "device"
            )
        if other.runtime != device.runtime:
            raise ValueError(
                f"{name} belongs to the runtime {other.runtime}, but {first} to {device.runtime}, "
                "and neither knows the other's memory; import torch before cupy, and they share "
                "one if both are built for ROCm 7"
            )
    return device


def library_of(array: Array, argument: str) -> Library:
    if library := libraries.get(type(array)) or _find_library(array):
        return library
    name = f"{type(array).__module__}.{type(array).__qualname__}".removeprefix("builtins.")
    raise TypeError(
        f"{argument} is a {name}; it must be a NumPy or CuPy array, a PyTorch tensor, another "
        "array with DLPack, or a Packed"
    )


def is_array(value: Any) -> bool:
    return type(value) in libraries or _find_library(value) is not None


def _find_library(array: Array) -> Library | None:
    # Whoever has one of their arrays has imported them.
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    kind = type(array)
    if isinstance(array, np.ndarray):
        return None if isinstance(array, np.ma.MaskedArray) else libraries.setdefault(kind, _NUMPY)
    if cupy is not None and isinstance(array, cupy.ndarray):
        return libraries.setdefault(kind, _CUPY)
    if torch is not None and isinstance(array, torch.Tensor):
        return libraries.setdefault(kind, _pytorch())
    if hasattr(kind, "__dlpack__") and hasattr(kind, "__dlpack_device__"):
        return libraries.setdefault(kind, _DLPACK)
    return None


@functools.cache
def _pytorch() -> Library:
    from amd_backend.core.libraries.pytorch import PyTorch

    return PyTorch()


def stream_handle(stream: Any) -> int | None:
    """The raw handle of a CuPy or PyTorch stream. None stays None: the current stream."""
    if stream is None:
        return None
    handle = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if hasattr(handle, "__cuda_stream__"):
        handle = handle.__cuda_stream__()[1]
    if not isinstance(handle, int | np.integer) or isinstance(handle, bool) or handle < 0:
        raise TypeError(f"stream is {stream!r}; it must be a CuPy or PyTorch stream, or a handle")
    return int(handle)
