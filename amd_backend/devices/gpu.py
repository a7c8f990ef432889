"""What the ROCm and CUDA devices share: CuPy compiles, launches and allocates for both."""

import contextlib
import ctypes
import itertools
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from amd_backend.devices.device import Allocator, Device, Queue, Work
from amd_backend.devices.errors import BackendError
from amd_backend.devices.locks import Lock
from amd_backend.devices.source import COMPILER_OPTIONS, Source, expand
from amd_backend.devices.target import FEWEST_REGISTERS, TARGETS, Target

_RUNTIME_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
# Looked up once, not on every call. As in NumPy, __new__ does all there is to making an array.
_current_gpu, _alloc = runtime.getDevice, cupy.cuda.alloc
_ndarray, _new = cupy.ndarray, cupy.ndarray.__new__


class _Stream(NamedTuple):
    """All that CuPy's launcher needs of a stream."""

    ptr: int


class GpuDevice(Device):
    """CuPy keeps compiled kernels on disk, renamed into place and with a checksum."""

    compiler_remedy: str

    def __init__(self, index: int) -> None:
        # Device.attributes asks HIP for the wrong attributes, so everything comes from here.
        properties = runtime.getDeviceProperties(index)
        architecture = self._architecture(properties)
        known = TARGETS.get(architecture)
        target = Target(
            architecture,
            wave_size=properties["warpSize"],
            compute_units=properties["multiProcessorCount"],
            lds_bytes=properties["sharedMemPerBlock"],
            registers=known.registers if known else FEWEST_REGISTERS,
        )
        super().__init__(f"{self.kind}:{index}", target)
        self.index = index
        self._held: list[tuple[Any, object]] = []
        self._holding = Lock()
        self.product: str = properties["name"].decode(errors="replace")

    @abstractmethod
    def _architecture(self, properties: dict[str, Any]) -> str: ...

    @abstractmethod
    def _fill(self, address: int, bits: int, words: int, stream: int) -> None: ...

    @property
    def summary(self) -> str:
        return f"{self} ({self.product}: {self.target})"

    @property
    def runtime_version(self) -> str:
        return f"runtime {runtime.runtimeGetVersion()}, driver {runtime.driverGetVersion()}"

    def check_compiler(self) -> None:
        """Raises a BackendError, with the remedy, unless kernels can be built."""
        self._compile("common/platform.h", expand("common/platform.h"))

    def _load(self, source: Source) -> Any:
        return self._compile(source.file, source.text)

    def _compile(self, file: str, text: str) -> Any:
        # CuPy's cache key does not tell all AMD architectures apart, but it covers the text.
        code = f"// for {self.target.architecture}\n{text}"
        module = cupy.RawModule(code=code, options=COMPILER_OPTIONS[self.kind])
        try:
            with cupy.cuda.Device(self.index):
                module.compile()
        except Exception as error:  # CuPy has no common base for what compiling can raise
            raise BackendError(
                f"cannot compile {file} for {self.target.architecture}. "
                f"{self.compiler_remedy}\n{type(error).__name__}: {error}"
            ) from error
        return module

    def prepare(self, work: Work) -> Queue:
        source, grid, threads, fills, scratch, blank, holes = work
        index = self.index
        # A launch copies its arguments, so a buffer is free again once its call has returned.
        spares: deque[tuple[memoryview, tuple[Any]]] = deque()
        with cupy.cuda.Device(index):
            launches = [
                (self.module(source).get_function(kernel).kernel.linear_launch, blocks * threads)
                for kernel, blocks in grid
            ]

        def queue(addresses: list[int], stream: int | None) -> None:
            if _current_gpu() != index:
                with cupy.cuda.Device(index):
                    return queue(addresses, stream)
            try:
                filled, arguments = spare = spares.pop()
            except IndexError:
                filled, arguments = spare = _argument_buffer(blank)
            for word, slot, offset in holes:
                filled[word] = addresses[slot] + offset
            chosen = None if stream is None else _Stream(stream)  # to CuPy, None is the current one
            try:
                for offset, bits, words in fills:
                    handle = (chosen or cupy.cuda.get_current_stream(index)).ptr
                    self._fill(addresses[scratch] + offset, bits, words, handle)
                for launch, all_threads in launches:
                    launch(all_threads, arguments, 0, threads, chosen)
            except _RUNTIME_ERRORS as error:
                raise BackendError(
                    f"a launch on {self} failed: {error}. The cause may be earlier work on this "
                    "GPU; `amd-backend info` checks the installation."
                ) from error
            spares.append(spare)

        return queue

    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> tuple[Any, int]:
        if _current_gpu() != self.index:
            with cupy.cuda.Device(self.index):
                return self.allocate(shape, dtype, strides, nbytes)
        memory = _alloc(nbytes)
        return _array(shape, dtype, memory, strides), memory.ptr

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

    def dlpack_stream(self) -> int | None:
        handle: int = cupy.cuda.get_current_stream(self.index).ptr
        return handle or int(self.kind == "cuda")  # CUDA's default stream goes by 1

    @contextlib.contextmanager
    def borrowing(self, arrays: object, stream: int | None) -> Iterator[None]:
        with cupy.cuda.Device(self.index):
            current = cupy.cuda.get_current_stream().ptr
            handle = current if stream is None else stream
            if handle and runtime.streamIsCapturing(handle):
                yield  # a graph's arrays must be ready for it, and outlive it, anyway
                return
            event = cupy.cuda.Event(disable_timing=True)
            if handle != current:
                runtime.eventRecord(event.ptr, current)
                runtime.streamWaitEvent(handle, event.ptr)
            yield
            runtime.eventRecord(event.ptr, handle)
            with self._holding:
                self._held = [*(held for held in self._held if not held[0].done), (event, arrays)]

    def view(
        self,
        buffer: Any,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...],
    ) -> Any:
        return _array(shape, np.dtype(dtype), buffer.data + offset, strides)

    def upload(self, data: np.ndarray[Any, Any]) -> Any:
        buffer = self.buffer(data.size)
        with buffer.device:
            buffer.set(data)
        return buffer

    def read_bytes(self, array: Any, before: int, into: np.ndarray[Any, Any]) -> None:
        cupy.cuda.get_current_stream(self.index).synchronize()
        source = array.data.ptr - before
        runtime.memcpy(into.ctypes.data, source, into.size, runtime.memcpyDeviceToHost)

    def queue_copy(self, x: Any, y: Any) -> None:
        y.data.copy_from_device_async(x.data, x.nbytes)

    def own_stream(self) -> Any:
        with cupy.cuda.Device(self.index):
            return cupy.cuda.Stream(non_blocking=True)

    def bytes_held(self) -> int:
        return int(cupy.get_default_memory_pool().total_bytes())

    def bytes_free(self) -> int:
        return int(cupy.cuda.Device(self.index).mem_info[0])

    def release_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def capture(
        self, queue: Callable[..., None], calls: Sequence[dict[str, Any]]
    ) -> Callable[[], object]:
        """Records the work that these calls put on the current stream, and returns its replay."""
        pool = (
            cupy.cuda.MemoryPool()
        )  # what the calls free must not be reused while the graph lives
        with self.own_stream() as stream, cupy.cuda.using_allocator(pool.malloc):
            stream.begin_capture()
            try:
                for keywords in calls:
                    queue(**keywords)
            finally:
                graph = stream.end_capture()
        return lambda: (graph.launch(), pool)

    def time_replays(self, replay: Callable[[], object], count: int) -> list[float]:
        """The seconds that each of `count` replays takes on the current stream, after a warm-up."""
        replay()
        events = [cupy.cuda.Event() for _ in range(count + 1)]
        events[0].record()
        for event in events[1:]:
            replay()
            event.record()
        events[-1].synchronize()
        return [cupy.cuda.get_elapsed_time(*pair) / 1000 for pair in itertools.pairwise(events)]


def _array(
    shape: tuple[int, ...], dtype: np.dtype[Any], memory: Any, strides: tuple[int, ...]
) -> Any:
    if dtype.itemsize == 1:  # CuPy cannot make an fp8 array, but can view one
        return cupy.ndarray(shape, np.uint8, memory, strides).view(dtype)
    return cupy.ndarray(shape, dtype, memory, strides)


def _argument_buffer(blank: bytes) -> tuple[memoryview, tuple[Any]]:
    """Its words, and the arguments that make CuPy launch with them: 2 us less than an array."""
    buffer = bytearray(blank)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return memoryview(buffer).cast("Q"), (cupy.cuda.function.CPointer(address),)
