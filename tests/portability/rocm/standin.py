"""A stand-in HIP runtime with two GPUs, which the real one cannot have over a model.

It runs kernels on the host, and records every call with the GPU that was current. Work waits until
its own stream is synchronized.
"""

import atexit
import collections
import ctypes
import functools
import inspect
import re
import struct
import traceback
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64
from typing import NamedTuple

import numpy as np

from amd_backend.devices.host import Emulation
from tests.portability.rocm.stubs import RUNTIME

GPUS = [("gfx942:sramecc+:xnack-", 64), ("gfx1100", 32)]
_INVALID_VALUE, _INVALID_HANDLE, _NOT_SUPPORTED = 1, 400, 801
_VERSION = 70253211
# hipDeviceProp_tR0600: its size, and the offset and format of the fields that are read.
_PROPERTIES_BYTES = 1472
_PROPERTIES = {
    "name": (0, "256s"),
    "sharedMemPerBlock": (296, "Q"),
    "warpSize": (308, "i"),
    "maxThreadsPerBlock": (320, "i"),
    "major": (360, "i"),
    "minor": (364, "i"),
    "multiProcessorCount": (388, "i"),
    "gcnArchName": (1160, "256s"),
}
_Address = c_uint64
# These need only succeed.
_IDLE = [
    "hipGetLastError",
    "hipModuleUnload",
    "hiprtcDestroyProgram",
    "hiprtcCompileProgram",
    "hipEventDestroy",
    "hipEventQuery",
    "hipEventRecord",
    "hipFree",
    "hipHostFree",
]


class Call(NamedTuple):
    name: str
    arguments: dict
    gpu: int


class Module(NamedTuple):
    text: str
    gpu: int


def _store(address, kind, value):
    data = struct.pack(kind, value)
    ctypes.memmove(address, data, len(data))


class Runtime:
    """Each method whose name starts with `hip` is that function, with the annotated C types."""

    def __init__(self, root):
        self.calls = []
        self._gpu = 0
        self._objects = [None]
        self._queues = collections.defaultdict(list)
        self._message = ctypes.create_string_buffer(b"stand-in error")
        self._library = ctypes.CDLL(str(root / "lib" / RUNTIME), ctypes.RTLD_GLOBAL)
        self._callbacks = []
        for name in (root / "functions").read_text().split():
            if not name.startswith("__hip"):  # those register CuPy's own precompiled kernels
                self._install(name)

    def _install(self, name):
        def fallback():
            if name not in _IDLE:
                raise NotImplementedError(f"the stand-in has no {name}")

        method = getattr(self, name, fallback)
        parameters = inspect.signature(method).parameters

        def call(*values):
            self.calls.append(Call(name, dict(zip(parameters, values, strict=True)), self._gpu))
            try:
                return method(*values) or 0
            except Exception:
                traceback.print_exc()
                return _NOT_SUPPORTED

        callback = ctypes.CFUNCTYPE(c_uint64, *(p.annotation for p in parameters.values()))(call)
        self._callbacks.append(callback)
        target = ctypes.c_void_p.in_dll(self._library, f"{name}_target")
        atexit.register(setattr, target, "value", target.value)  # C++ destructors outlive Python
        target.value = ctypes.cast(callback, ctypes.c_void_p).value

    def _hand_out(self, address, item):
        self._objects.append(item)
        _store(address, "Q", len(self._objects) - 1)

    def named(self, name):
        return [call for call in self.calls if call.name == name]

    # Devices and memory

    def hipGetDeviceCount(self, count: _Address):
        _store(count, "i", len(GPUS))

    def hipGetDevice(self, gpu: _Address):
        _store(gpu, "i", self._gpu)

    def hipSetDevice(self, gpu: c_int):
        self._gpu = gpu

    def hipRuntimeGetVersion(self, version: _Address):
        _store(version, "i", _VERSION)

    hipDriverGetVersion = hipRuntimeGetVersion

    def hipDeviceGetAttribute(self, value: _Address, attribute: c_int, gpu: c_int):
        _store(value, "i", 1)  # CuPy asks only for the compute capability, for its cache key

    def hipGetDevicePropertiesR0600(self, properties: _Address, gpu: c_int):
        architecture, wave_size = GPUS[gpu]
        values = (b"stand-in, not a GPU", 65536, wave_size, 1024, 9, 4, 8, architecture.encode())
        ctypes.memset(properties, 0, _PROPERTIES_BYTES)
        for (offset, kind), value in zip(_PROPERTIES.values(), values, strict=True):
            _store(properties + offset, kind, value)

    def hipGetErrorName(self):
        return ctypes.addressof(self._message)

    hipGetErrorString = hiprtcGetErrorString = hipGetErrorName

    def hipMemGetInfo(self, free: _Address, total: _Address):
        _store(free, "Q", 2**33)
        _store(total, "Q", 2**33)

    def hipMalloc(self, pointer: _Address, nbytes: c_size_t):
        memory = np.full(nbytes + 512, 0xFF, np.uint8)
        self._objects.append(memory)
        _store(pointer, "Q", memory.ctypes.data + -memory.ctypes.data % 512)

    hipHostMalloc = hipMalloc

    def hipMemcpyHtoDAsync(
        self, to: _Address, source: _Address, nbytes: c_size_t, stream: _Address
    ):
        self.hipStreamSynchronize(stream)
        ctypes.memmove(to, source, nbytes)

    hipMemcpyDtoHAsync = hipMemcpyHtoDAsync

    def hipMemsetD32Async(self, to: _Address, bits: c_uint, words: c_size_t, stream: _Address):
        data = struct.pack("I", bits) * words
        self._queues[stream].append(functools.partial(ctypes.memmove, to, data, len(data)))

    # Streams

    def hipEventCreateWithFlags(self, event: _Address):
        self._hand_out(event, "event")

    def hipStreamIsCapturing(self, stream: _Address, status: _Address):
        _store(status, "i", 0)

    def hipStreamSynchronize(self, stream: _Address):
        for work in self._queues.pop(stream, []):
            work()

    # Compiling and launching. A program's "code" is its source.

    def hiprtcVersion(self, major: _Address, minor: _Address):
        _store(major, "i", 9)
        _store(minor, "i", 0)

    def hiprtcCreateProgram(self, program: _Address, text: c_char_p):
        self._hand_out(program, text + b"\0")

    def hiprtcGetProgramLogSize(self, program: _Address, size: _Address):
        _store(size, "Q", len(self._message))

    def hiprtcGetProgramLog(self, program: _Address, log: _Address):
        ctypes.memmove(log, self._message, len(self._message))

    def hiprtcGetCodeSize(self, program: _Address, size: _Address):
        _store(size, "Q", len(self._objects[program]))

    def hiprtcGetCode(self, program: _Address, code: _Address):
        ctypes.memmove(code, self._objects[program], len(self._objects[program]))

    def hipModuleLoadData(self, module: _Address, code: c_char_p):
        self._hand_out(module, Module(code.decode(), self._gpu))

    def hipModuleGetFunction(self, function: _Address, module: _Address, name: c_char_p):
        self._hand_out(function, (self._objects[module], name.decode()))

    def hipModuleLaunchKernel(
        self,
        function: _Address,
        blocks: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        threads: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        dynamic_lds: c_uint,
        stream: _Address,
        parameters: _Address,
    ):
        module, name = self._objects[function]
        if module.gpu != self._gpu:
            return _INVALID_HANDLE
        if {grid_y, grid_z, block_y, block_z} != {1} or dynamic_lds or not 0 < threads <= 1024:
            return _INVALID_VALUE
        # Like the real one, it has copied the arguments by the time it returns.
        size = int(re.search(r"sizeof\(Args\) == (\d+)", module.text)[1])
        arguments = ctypes.string_at(_Address.from_address(parameters).value, size)
        wave_size = GPUS[self._gpu][1]
        launch = (_build(module.text, wave_size), name, blocks, threads, wave_size, arguments)
        self._queues[stream].append(functools.partial(Emulation().run, *launch))
        return 0


FUNCTIONS = [*_IDLE, *(name for name in vars(Runtime) if name.startswith("hip"))]
_build = functools.cache(Emulation().load)
