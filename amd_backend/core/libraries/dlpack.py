"""Any other array that exports itself by DLPack. Results come back as NumPy's or CuPy's.

The export is read here, because neither NumPy nor CuPy imports every type that the kernels take.
"""

import ctypes
from typing import Any

from amd_backend.core.dtypes import as_dtype
from amd_backend.core.libraries.library import UNCACHEABLE, Array, Description, Library
from amd_backend.devices import Device, gpu_device, host_device

# DLPack's codes for devices and types.
_GPUS = {2: "cuda", 13: "cuda", 10: "rocm"}
_HOSTS = (1, 3, 11)
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_TYPES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLPack(Library):
    is_foreign = True

    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        device = _device_of(array, argument)
        try:
            # The producer makes this stream wait for its own work. The capsule is never consumed,
            # so it frees the export; the memory is the array's, and lasts as long as that.
            capsule = array.__dlpack__(stream=device.dlpack_stream())
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise TypeError(f"{argument} cannot be exported by DLPack: {error}") from error
        tensor = _Tensor.from_address(_open_capsule(capsule, b"dltensor"))
        name = _TYPES.get(tensor.code) or f"{_SIZED_TYPES.get(tensor.code)}{tensor.bits}"
        if name.startswith("None") or tensor.lanes != 1 or tensor.bits < 8:
            raise TypeError(
                f"{argument} has DLPack type {tensor.code} of {tensor.lanes} x {tensor.bits} bits; "
                "it must be a type that NumPy has, bf16 or fp8"
            )
        dtype, shape = as_dtype(name, argument).numpy, tuple(tensor.shape[: tensor.rank])
        if not tensor.data and 0 not in shape:
            raise TypeError(
                f"{argument} was exported by DLPack with a null pointer; it has no memory"
            )
        steps = tensor.strides[: tensor.rank] if tensor.strides else _row_major(shape)
        strides = tuple(step * dtype.itemsize for step in steps)
        return (device, shape, strides, dtype), tensor.data + tensor.byte_offset

    def extend_key(self, array: Array, key: list[Any]) -> int:
        try:
            return super().extend_key(array, key)
        except TypeError:
            key.append(UNCACHEABLE)  # planning raises again, with the argument's name
            return 0

    def before_write(self, array: Array, argument: str) -> None:
        raise ValueError(
            f"{argument} is a {type(array).__name__}, which its library may take to be immutable; "
            "to have it written, pass it through cupy.from_dlpack or numpy.from_dlpack"
        )


def _device_of(array: Array, argument: str) -> Device:
    try:
        code, index = array.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{argument} cannot be exported by DLPack: {error}") from error
    if code in _HOSTS:
        return host_device()
    if code in _GPUS and (gpu := gpu_device(index, "cupy")).kind == _GPUS[code]:
        return gpu
    raise TypeError(
        f"{argument} is on a DLPack device of type {int(code)}; it must be on the CPU, or on a GPU "
        "of the kind that CuPy was built for"
    )


def _row_major(shape: tuple[int, ...]) -> list[int]:
    steps = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        steps[axis] = steps[axis + 1] * shape[axis + 1]
    return steps
