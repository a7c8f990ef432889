"""The one place that knows how each array library describes an array and a stream."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from amd_backend.devices import Device, gpu_device, host_device

Array = Any
"""A NumPy or CuPy array, or a Packed."""

Description = tuple[Device, tuple[int, ...], tuple[int, ...] | str, np.dtype[Any]]
"""An array's device, shape, strides in bytes (or a Packed's tag) and dtype. It is hashable."""


class Kind(NamedTuple):
    """How to read one class of arrays."""

    describe: Callable[[Array], tuple[Description, int]]
    """Gives the description, and the address of the first element."""
    extend_key: Callable[[Array, list[Any]], int]
    """Appends whatever most quickly determines the description, and gives the address."""

    @staticmethod
    def of(describe: Callable[[Array], tuple[Description, int]]) -> "Kind":
        def extend_key(array: Array, key: list[Any]) -> int:
            description, address = describe(array)
            key.append(description)
            return address

        return Kind(describe, extend_key)


def _describe_numpy(array: Array) -> tuple[Description, int]:
    return (host_device(), array.shape, array.strides, array.dtype), array.ctypes.data


def _describe_cupy(array: Array) -> tuple[Description, int]:
    memory = array.data
    return (gpu_device(memory.device_id), array.shape, array.strides, array.dtype), memory.ptr


def _key_of_cupy(array: Array, key: list[Any]) -> Any:
    memory = array.data
    key += memory.device_id, array.shape, array._c_contiguous or array.strides, array.dtype
    return memory.ptr


kinds: dict[type, Kind] = {}


def describe(array: Array, argument: str) -> tuple[Description, int]:
    """An array's description, and the address of its first element."""
    return kind_of(array, argument).describe(array)


def kind_of(array: Array, argument: str) -> Kind:
    if kind := kinds.get(type(array)) or _find_kind(array):
        return kind
    name = f"{type(array).__module__}.{type(array).__qualname__}".removeprefix("builtins.")
    raise TypeError(f"{argument} is a {name}; it must be a NumPy or CuPy array, or a Packed")


def is_array(value: Any) -> bool:
    return type(value) in kinds or _find_kind(value) is not None


def _find_kind(array: Array) -> Kind | None:
    cupy = sys.modules.get("cupy")  # whoever has one of its arrays has imported it
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        return kinds.setdefault(type(array), Kind.of(_describe_numpy))
    if cupy is not None and isinstance(array, cupy.ndarray):
        return kinds.setdefault(type(array), Kind(_describe_cupy, _key_of_cupy))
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
