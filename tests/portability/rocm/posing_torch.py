"""Makes PyTorch's CPU build pose as its ROCm build, as far as this library can tell.

Every tensor claims to be on a GPU, which can reach the host's memory. What is allocated for a GPU
comes from hipMalloc and is never freed. Streams and graphs are HIP's. PyTorch's own operators still
run at once on the CPU, so they do not wait for a stream.
"""

import contextlib
import ctypes
import threading
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

import torch

_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2
_hip = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libamdhip64.so"))
_gpu_of_storage = {}
_empty_strided = torch.empty_strided


class _Current(threading.local):
    stream = 0


_current = _Current()


def call(function, *arguments):
    if status := _hip[function](*arguments):
        raise RuntimeError(f"{function} gave {status}")


def _get(kind, function, *arguments):
    call(function, byref(value := kind()), *arguments)
    return value.value


def current_device():
    return _get(c_int, "hipGetDevice")


def device_count():
    return _get(c_int, "hipGetDeviceCount")


@contextlib.contextmanager
def device(index):
    before = current_device()
    call("hipSetDevice", index)
    try:
        yield
    finally:
        call("hipSetDevice", before)


def allocate(shape, strides, dtype):
    span = 1 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))
    try:
        address = _get(c_void_p, "hipMalloc", c_size_t(nbytes := span * dtype.itemsize))
    except RuntimeError as error:
        raise torch.OutOfMemoryError(str(error)) from error
    _gpu_of_storage[address] = current_device()
    data = torch.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype=torch.uint8)
    return torch.empty(0, dtype=dtype).set_(data.untyped_storage(), 0, shape, strides)


def empty_strided(shape, strides, **options):
    place = torch.device(options.get("device") or "cpu")
    if place.type != "cuda":
        return _empty_strided(shape, strides, **options)
    with device(place.index):
        return allocate(shape, strides, options["dtype"])


class Stream:
    def __init__(self, index=None):
        self.cuda_stream = _get(c_void_p, "hipStreamCreateWithFlags", _NON_BLOCKING)


@contextlib.contextmanager
def stream(chosen):
    before, _current.stream = _current.stream, chosen.cuda_stream
    try:
        yield
    finally:
        _current.stream = before


class CUDAGraph:
    def capture_begin(self, capture_error_mode="global"):
        call("hipStreamBeginCapture", c_void_p(_current.stream), _RELAXED_CAPTURE)

    def capture_end(self):
        call("hipStreamEndCapture", c_void_p(_current.stream), byref(graph := c_void_p()))
        self._ready = _get(c_void_p, "hipGraphInstantiate", graph, None, None, c_size_t(0))

    def replay(self):
        call("hipGraphLaunch", c_void_p(self._ready), c_void_p(_current.stream))


def mem_get_info(index):
    return _get(c_size_t, "hipMemGetInfo", byref(total := c_size_t())), total.value


for _part in (current_device, device_count, device, Stream, stream, CUDAGraph, mem_get_info):
    setattr(torch.cuda, _part.__name__, _part)
torch.cuda.init = device_count
torch.empty_strided = empty_strided
torch._C._cuda_getDevice = current_device
torch._C._cuda_getCurrentRawStream = lambda index: _current.stream
torch._C._dynamo.guards._empty_strided_cuda = allocate
torch.Tensor.is_cuda, torch.Tensor.is_cpu = True, False
torch.Tensor.get_device = lambda x: _gpu_of_storage.get(x.untyped_storage().data_ptr(), 0)
