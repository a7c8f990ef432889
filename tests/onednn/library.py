"""The C interface of oneDNN's CPU library, as scripts/install-toolchains installs it."""

import ctypes as ct
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import ml_dtypes
import numpy as np

from tools.offline.toolchains import HOME

Handle = ct.c_void_p

# Each type's number in dnnl_types.h, and how NumPy stores it. A byte holds two 4-bit values.
TYPES = {
    "f16": (1, np.float16),
    "bf16": (2, ml_dtypes.bfloat16),
    "f32": (3, np.float32),
    "s32": (4, np.int32),
    "s8": (5, np.int8),
    "u8": (6, np.uint8),
    "f64": (7, np.float64),
    "f8_e5m2": (9, ml_dtypes.float8_e5m2),
    "f8_e4m3": (10, ml_dtypes.float8_e4m3fn),
    "s4": (11, np.uint8),
    "u4": (12, np.uint8),
}
POISON = 0xA5  # fills fresh results, so that bytes which are never written stand out

_PATH = str(HOME / "onednn/lib/libdnnl.so")
_CPU, _IN_ORDER, _UNIMPLEMENTED, _QUERY_WORKSPACE = 1, 1, 3, 135
_LETTERS = "abcdefghijkl"


class OnednnError(RuntimeError):
    """oneDNN rejected a call."""


class UnimplementedError(OnednnError):
    """The request is well formed, but the CPU library has no kernel for it."""


class Tensor(NamedTuple):
    descriptor: Handle
    data: np.ndarray


class _Argument(ct.Structure):
    _fields_ = (("key", ct.c_int), ("memory", Handle))


@functools.cache
def worker():
    """A process that loads oneDNN first, since NumPy brings a libstdc++ that may be too old."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # its kernels for other processors answer differently
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=ct.CDLL, initargs=(_PATH,))


def in_worker(function):
    """For every function that uses the library."""

    @functools.wraps(function)
    def submit(*arguments, **keywords):
        return worker().submit(_run_wrapped, submit, arguments, keywords).result()

    return submit


def _run_wrapped(wrapper, arguments, keywords):
    return wrapper.__wrapped__(*arguments, **keywords)


@functools.cache
def _library():
    library = ct.CDLL(_PATH)
    library.dnnl_version.restype = ct.POINTER(ct.c_int * 3)
    library.dnnl_status2str.restype = ct.c_char_p
    library.dnnl_memory_desc_get_size.restype = ct.c_size_t
    library.dnnl_primitive_desc_query_md.restype = Handle
    return library


@in_worker
def version():
    return tuple(_library().dnnl_version()[0])


def call(name, *arguments):
    if status := getattr(_library(), f"dnnl_{name}")(*arguments):
        error = UnimplementedError if status == _UNIMPLEMENTED else OnednnError
        raise error(f"dnnl_{name}: {_library().dnnl_status2str(status).decode()}")


@functools.cache
def engine():
    handle = Handle()
    call("engine_create", ct.byref(handle), _CPU, ct.c_size_t(0))
    return handle


class Scope(ExitStack):
    """Owns the C objects of one computation."""

    def new(self, kind, *arguments, constructor=None):
        handle = Handle()
        call(constructor or f"{kind}_create", ct.byref(handle), *arguments)
        self.callback(call, f"{kind}_destroy", handle)
        return handle

    def tensor(self, shape, dtype, tag=None, data=None):
        """A copy of `data`'s bytes, or else poison. oneDNN takes the tag, in letters, on trust."""
        tag = tag or _LETTERS[: len(shape)]
        if set(filter(str.isalpha, tag.lower())) != set(_LETTERS[: len(shape)]):
            raise ValueError(f"{tag!r} is no tag in letters for shape {shape}")
        # Exported for benchdnn and absent from dnnl.h, but the only way to get any tag.
        descriptor = self.new(
            "memory_desc",
            *(len(shape), (ct.c_int64 * 12)(*shape), TYPES[dtype][0], tag.encode()),
            constructor="memory_desc_create_with_string_tag",
        )
        tensor = self._allocate(descriptor)
        if data is not None:
            tensor.data[:] = np.frombuffer(data.tobytes(), np.uint8).reshape(tensor.data.shape)
        return tensor

    def vector(self, values, dtype="f32"):
        values = np.asarray(values, TYPES[dtype][1])
        return self.tensor((values.size,), dtype, data=values)

    def plan(self, primitive, *arguments):
        constructor = f"{primitive}_primitive_desc_create"
        return self.new("primitive_desc", *arguments, constructor=constructor)

    def workspace(self, plan):
        return self._allocate(
            Handle(_library().dnnl_primitive_desc_query_md(plan, _QUERY_WORKSPACE, 0))
        )

    def run(self, plan, tensors):
        arguments = (_Argument * len(tensors))()
        for index, (key, tensor) in enumerate(tensors.items()):
            # Attached in a second step, since creation may clear a buffer's padding.
            memory = self.new("memory", tensor.descriptor, engine(), None)
            call("memory_set_data_handle", memory, Handle(tensor.data.ctypes.data))
            arguments[index] = _Argument(key, memory)
        stream = self.new("stream", engine(), _IN_ORDER)
        call("primitive_execute", self.new("primitive", plan), stream, len(tensors), arguments)
        call("stream_wait", stream)

    def _allocate(self, descriptor):
        size = _library().dnnl_memory_desc_get_size(descriptor)
        return Tensor(descriptor, np.full(size, POISON, np.uint8))
