"""The arrays that the devices make themselves: NumPy's, CuPy's and DeviceArray."""

from typing import Any

from amd_backend.core.libraries.library import Array, Description, Library
from amd_backend.devices import gpu_device, host_device


class NumPy(Library):
    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        return (host_device(), array.shape, array.strides, array.dtype), array.ctypes.data

    def before_write(self, array: Array, argument: str) -> None:
        if not array.flags.writeable:
            raise ValueError(f"{argument} is read-only; it must be writable")


class CuPy(Library):
    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        memory = array.data
        device = gpu_device(memory.device_id, "cupy")
        return (device, array.shape, array.strides, array.dtype), memory.ptr

    def extend_key(self, array: Array, key: list[Any]) -> Any:
        memory = array.data
        key += memory.device_id, array.shape, array._c_contiguous or array.strides, array.dtype
        return memory.ptr


class DeviceArrays(Library):
    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        return (array.device, array.shape, array.strides, array.dtype), array.address
