"""A GPU through CuPy, which compiles, launches and allocates on both ROCm and CUDA."""

import contextlib
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from amd_backend.devices.device import Allocator, Queue, Work
from amd_backend.devices.driver import Driver
from amd_backend.devices.gpu import GpuDevice, argument_buffer
from amd_backend.devices.locks import Lock
from amd_backend.devices.source import COMPILER_OPTIONS

_RUNTIME_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
# Looked up once, not on every call. As in NumPy, __new__ does all there is to making an array.
_current_gpu, _alloc = runtime.getDevice, cupy.cuda.alloc
_ndarray, _new = cupy.ndarray, cupy.ndarray.__new__


class _Stream(NamedTuple):
    """All that CuPy's launcher needs of a stream."""

    ptr: int


class CupyGpu(GpuDevice):
    """CuPy keeps compiled kernels on disk, renamed into place and with a checksum."""

    library = "CuPy"

    def __init__(self, driver: Driver, index: int) -> None:
        super().__init__(driver, index)
        self.choice = f"cupy:{index}"
        self._held: list[tuple[Any, object]] = []
        self._holding = Lock()

    @abstractmethod
    def _fill(self, address: int, bits: int, words: int, stream: int) -> None: ...

    def current(self) -> Any:
        return cupy.cuda.Device(self.index)

    def _blas_files(self) -> Sequence[str]:
        try:
            return [cupy.cuda.cublas.__file__]  # which CuPy loads only when it is first asked for
        except ImportError:
            return []

    def _compile(self, text: str) -> Any:
        # CuPy's cache key does not tell all AMD architectures apart, but it covers the text.
        code = f"// for {self._compiler_target}\n{text}"
        module = cupy.RawModule(code=code, options=COMPILER_OPTIONS[self.kind])
        with self.current():
            module.compile()
        return module

    def _prepare(self, work: Work) -> Queue:
        fills, source, grid, threads, blank, holes, shared_bytes = work
        index = self.index
        spares: deque[tuple[memoryview, tuple[Any]]] = deque()
        with self.current():
            kernels = [(self.module(source).get_function(name), blocks) for name, blocks in grid]
            for kernel, _ in kernels if shared_bytes else ():
                kernel.max_dynamic_shared_size_bytes = shared_bytes
            launches = [(k.kernel.linear_launch, blocks * threads) for k, blocks in kernels]

        def queue(addresses: list[int], stream: int | None) -> None:
            if self._is_inherited:
                raise self._fork_error()
            if _current_gpu() != index:
                with self.current():
                    return queue(addresses, stream)
            try:
                filled, arguments = spare = spares.pop()
            except IndexError:
                filled, address = argument_buffer(blank)  # 2 us quicker to pass than an array
                filled, arguments = spare = filled, (cupy.cuda.function.CPointer(address),)
            for word, slot, offset in holes:
                filled[word] = addresses[slot] + offset
            chosen = None if stream is None else _Stream(stream)  # to CuPy, None is the current one
            try:
                for slot, offset, bits, words in fills:
                    handle = self.stream() if stream is None else stream
                    self._fill(addresses[slot] + offset, bits, words, handle)
                for launch, all_threads in launches:
                    launch(all_threads, arguments, shared_bytes, threads, chosen)
            except _RUNTIME_ERRORS as error:
                raise self._launch_error(error) from error
            spares.append(spare)

        return queue

    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> tuple[Any, int]:
        if _current_gpu() != self.index:
            with self.current():
                return self.allocate(shape, dtype, strides, nbytes)
        memory = _alloc(nbytes)
        return array_over(shape, dtype, memory, strides), memory.ptr

    def allocator(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> Allocator:
        general, index = super().allocator(shape, dtype, strides, nbytes), self.index
        if dtype.itemsize == 1 and dtype.kind not in "iu":
            return general
        row_major = tuple(dtype.itemsize * math.prod(shape[n + 1 :]) for n in range(len(shape)))
        given = None if strides == row_major else strides  # CuPy is quicker without

        def allocate() -> tuple[Any, int]:
            if _current_gpu() != index:
                return general()
            memory = _alloc(nbytes)
            return _new(_ndarray, shape, dtype, memory, given), memory.ptr

        return allocate

    def stream(self) -> int:
        handle: int = cupy.cuda.get_current_stream(self.index).ptr
        return handle

    @contextlib.contextmanager
    def keeping_alive(self, arrays: object, stream: int | None) -> Iterator[None]:
        with self.current():
            handle = self.stream() if stream is None else stream
            # Where the exports are ready. On CUDA, 1 is another name for stream 0.
            exported = self.dlpack_stream() if self.kind == "rocm" else self.stream()
            if handle and runtime.streamIsCapturing(handle):
                yield  # a graph's arrays must be ready for it, and outlive it, anyway
                return
            event = cupy.cuda.Event(disable_timing=True)
            if handle != exported:
                runtime.eventRecord(event.ptr, exported)
                runtime.streamWaitEvent(handle, event.ptr)
            yield
            runtime.eventRecord(event.ptr, handle)
            with self._holding:
                self._held = [*(held for held in self._held if not held[0].done), (event, arrays)]


def array_over(
    shape: tuple[int, ...], dtype: np.dtype[Any], memory: Any, strides: tuple[int, ...]
) -> Any:
    if dtype.itemsize == 1:  # CuPy cannot make an fp8 array, but can view one
        return cupy.ndarray(shape, np.uint8, memory, strides).view(dtype)
    return cupy.ndarray(shape, dtype, memory, strides)
