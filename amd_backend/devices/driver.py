"""The HIP runtime and the CUDA driver, by ctypes. They differ in little but their names."""

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_int, c_void_p
from typing import Any, ClassVar, NamedTuple

from amd_backend.devices import shared_objects
from amd_backend.devices.errors import BackendError
from amd_backend.devices.target import FEWEST_REGISTERS, Target


class Properties(NamedTuple):
    product: str
    target: Target
    compiler_target: str
    """The architecture with its features, such as "gfx942:sramecc+:xnack-"."""


class Driver(ABC):
    """One copy of a runtime. A process may have two, and neither knows the other's pointers.

    Functions have no `argtypes`, which would cost a launch a third more. So an argument that is
    wider than an int must be a ctypes object.
    """

    kind: ClassVar[str]
    _prefix: ClassVar[str]
    _irregular_names: ClassVar[Mapping[str, str]]

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self.file = shared_objects.file_of(library, self._name("LaunchKernel"))

    def _name(self, function: str) -> str:
        return self._irregular_names.get(function, self._prefix + function)

    def function(self, function: str) -> Any:
        """By its name without the vendor's prefix. It returns a status."""
        return getattr(self._library, self._name(function))

    def call(self, function: str, *arguments: Any) -> None:
        if status := self.function(function)(*arguments):
            raise BackendError(self.describe_failure(function, status))

    def describe_failure(self, function: str, status: int) -> str:
        return f"{self._name(function)} gave {self._error_name(status)}"

    def _integer(self, function: str, *arguments: Any) -> int:
        self.call(function, byref(value := c_int()), *arguments)
        return value.value

    def handle(self, function: str, *arguments: Any) -> c_void_p:
        """For a function that writes a handle to its first argument."""
        self.call(function, byref(value := c_void_p()), *arguments)
        return value

    def is_capturing(self, stream: int) -> bool:
        self.call("StreamIsCapturing", c_void_p(stream), byref(status := c_int()))
        return bool(status)

    @property
    def garbles_captured_memsets(self) -> bool:
        """Whether a memset in a graph replays with a wrong pattern."""
        return False

    @property
    @abstractmethod
    def version(self) -> tuple[int, ...]: ...

    @abstractmethod
    def properties(self, index: int) -> Properties: ...

    @abstractmethod
    def make_current(self, index: int) -> None:
        """Sends this thread's later calls to that GPU."""

    @abstractmethod
    def _error_name(self, status: int) -> str: ...


class Hip(Driver):
    kind, _prefix = "rocm", "hip"
    _irregular_names: ClassVar = {"LaunchKernel": "hipModuleLaunchKernel"}

    # Of hipDeviceProp_tR0600, which ROCm 6 and 7 share: name, sharedMemPerBlock, regsPerBlock,
    # warpSize, multiProcessorCount, maxThreadsPerMultiProcessor and gcnArchName.
    _PROPERTIES = struct.Struct("=256s 40x Q i i 76x i 232x i 532x 256s 56x")
    _RDNA_UNIT_THREADS = 1024

    @property
    def version(self) -> tuple[int, ...]:
        number = self._integer("RuntimeGetVersion")
        return number // 10**7, number // 10**5 % 100, number % 10**5

    @property
    def garbles_captured_memsets(self) -> bool:
        return self.version[:2] == (7, 0)

    def properties(self, index: int) -> Properties:
        buffer = ctypes.create_string_buffer(self._PROPERTIES.size)
        self.call("GetDevicePropertiesR0600", buffer, index)
        fields = self._PROPERTIES.unpack(buffer)
        product, lds_bytes, registers, wave_size, units, threads, full_name = fields
        architecture = _text(full_name).partition(":")[0]
        # On RDNA, HIP by default describes a workgroup processor, which is two compute units.
        if wave_size == 32 and threads > self._RDNA_UNIT_THREADS:
            units, registers = 2 * units, registers // 2
        target = Target(architecture, wave_size, units, lds_bytes, max(registers, FEWEST_REGISTERS))
        return Properties(_text(product) or "unnamed", target, _text(full_name))

    def make_current(self, index: int) -> None:
        self.call("SetDevice", index)

    def _error_name(self, status: int) -> str:
        self.function("GetLastError")()  # clears it, or PyTorch would blame its own next launch
        get_name = self.function("GetErrorName")
        get_name.restype = c_char_p
        return _text(get_name(status))


class Cuda(Driver):
    kind, _prefix = "cuda", "cu"
    _irregular_names: ClassVar = {
        f"Memcpy{way}Async": f"cuMemcpy{way}Async_v2" for way in ("HtoD", "DtoH", "DtoD")
    }

    # Values of CUdevice_attribute: the compute capability's two parts, then as in a Target.
    _ATTRIBUTES = (75, 76, 10, 16, 97, 82)

    def __init__(self) -> None:
        """There is one CUDA driver, which all libraries share."""
        library = shared_objects.find("cuLaunchKernel", ("libcuda.so.1", "nvcuda.dll"), load=True)
        if library is None:
            raise BackendError("NVIDIA's driver library cannot be loaded. Install the driver.")
        super().__init__(library)
        self.call("Init", 0)

    @property
    def version(self) -> tuple[int, ...]:
        number = self._integer("DriverGetVersion")
        return number // 1000, number % 1000 // 10

    def properties(self, index: int) -> Properties:
        gpu, product = self._integer("DeviceGet", index), ctypes.create_string_buffer(256)
        self.call("DeviceGetName", product, len(product), gpu)
        major, minor, wave_size, units, lds_bytes, registers = (
            self._integer("DeviceGetAttribute", attribute, gpu) for attribute in self._ATTRIBUTES
        )
        target = Target(f"sm_{major}{minor}", wave_size, units, lds_bytes, registers)
        return Properties(_text(product.raw), target, target.architecture)

    def make_current(self, index: int) -> None:
        gpu = self._integer("DeviceGet", index)
        self.call("CtxSetCurrent", self.handle("DevicePrimaryCtxRetain", gpu))

    def _error_name(self, status: int) -> str:
        self.function("GetErrorName")(status, byref(name := c_char_p()))
        return _text(name.value or f"status {status}".encode())


def _text(string: bytes) -> str:
    return string.partition(b"\0")[0].decode(errors="replace")
