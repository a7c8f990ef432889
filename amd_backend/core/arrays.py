"""The one place that knows how each array library describes an array and a stream."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from amd_backend.devices import Device, gpu_device, host_device

Array = Any
"""A NumPy or CuPy array, or a Packed."""

Description = tuple[Device, tuple[int, ...], tuple[int, ...] | str, np.dtype[Any]]
"""An array's device, shape, strides in bytes (or a Packed's tag) and dtype. It is hashable."""

_Describer = Callable[[Array], tuple[Description, int]]


def _describe_numpy(array: Array) -> tuple[Description, int]:
    return (host_device(), array.shape, array.strides, array.dtype), array.ctypes.data


def _describe_cupy(array: Array) -> tuple[Description, int]:
    memory = array.data
    return (gpu_device(memory.device_id), array.shape, array.strides, array.dtype), memory.ptr


_describers: dict[type, _Describer] = {np.ndarray: _describe_numpy}


def register(kind: type, describer: _Describer) -> None:
    _describers[kind] = describer


def describe(array: Array, argument: str) -> tuple[Description, int]:
    """An array's description, and the address of its first element."""
    describer = _describers.get(type(array)) or _find_describer(array)
    if describer is None:
        kind = f"{type(array).__module__}.{type(array).__qualname__}".removeprefix("builtins.")
        raise TypeError(f"{argument} is a {kind}; it must be a NumPy or CuPy array, or a Packed")
    return describer(array)


def is_array(value: Any) -> bool:
    return type(value) in _describers or _find_describer(value) is not None


def _find_describer(array: Array) -> _Describer | None:
    cupy = sys.modules.get("cupy")  # whoever has one of its arrays has imported it
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        return _describers.setdefault(type(array), _describe_numpy)
    if cupy is not None and isinstance(array, cupy.ndarray):
        return _describers.setdefault(type(array), _describe_cupy)
    return None


def is_writable(array: Array) -> bool:
    memory = array if isinstance(array, np.ndarray) else array.data  # a Packed's may be NumPy's
    return not isinstance(memory, np.ndarray) or memory.flags.writeable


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
