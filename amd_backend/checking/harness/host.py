"""The harness of the host, and the base of those of GPUs."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from ctypes import c_size_t, c_void_p, memmove
from typing import Any

import numpy as np

from amd_backend.core.arrays import describe

Shape = tuple[int, ...]
Bytes = np.ndarray[Any, Any]


class Harness:
    def __init__(self, device: Any) -> None:
        self.device = device

    def buffer(self, nbytes: int) -> Any:
        return self.device.allocate((nbytes,), np.dtype(np.uint8), (1,), nbytes)[0]

    def view(self, buffer: Any, offset: int, shape: Shape, dtype: Any, strides: Shape) -> Any:
        """An array whose first element is `offset` bytes into a buffer."""
        return np.ndarray(shape, dtype, buffer, offset, strides)

    def upload(self, data: Bytes) -> Any:
        """A buffer with a copy of these bytes."""
        buffer, data = self.buffer(data.size), np.ascontiguousarray(data)
        self._copy("HtoD", _address(buffer), data.ctypes.data, data.size)
        return buffer

    def queue_copy(self, x: Any, y: Any) -> None:
        """Copies the buffer x to the start of the buffer y."""
        assert x.size <= y.size * y.itemsize, "y is too short"
        self._copy("DtoD", _address(y), _address(x), x.size)

    def copy_memory(self, to: int, source: int, nbytes: int) -> None:
        self._copy("DtoD", to, source, nbytes)

    def wait_for(self, stream: int | None) -> None:
        """None is the current stream."""
        if self.device.kind != "host":
            with self.device.current():
                self.device.driver.make_current(self.device.index)
                self.device.driver.call("StreamSynchronize", c_void_p(self._handle(stream)))

    def is_capturing(self, stream: int | None) -> bool:
        on_gpu = self.device.kind != "host"
        return on_gpu and bool(self.device.driver.is_capturing(self._handle(stream)))

    def _handle(self, stream: int | None) -> Any:
        return self.device.stream() if stream is None else stream

    def duplicate(self, buffer: Any) -> Any:
        self.queue_copy(buffer, twin := self.buffer(buffer.size))
        return twin

    def download(self, array: Any) -> np.ndarray[Any, Any]:
        """A NumPy copy with the same strides. Only bytes are copied, so no kernel is involved."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
        self._copy("DtoH", span.ctypes.data, _address(array) - before, span.size)
        return np.ndarray(array.shape, array.dtype, span, before, array.strides)

    def own_stream(self) -> AbstractContextManager[Any]:
        """A context in which a new stream is the current one."""
        return nullcontext()

    def bytes_held(self) -> int:
        """What the device's allocator has taken, in use or not, apart from the host's memory."""
        return 0

    def bytes_free(self) -> float:
        """What is left of the device's own memory. The host has none apart from the machine's."""
        return math.inf

    def release_memory(self) -> None:
        """Hands back what the allocator keeps for reuse."""

    def capture(
        self, queue: Callable[..., None], calls: Sequence[dict[str, Any]]
    ) -> Callable[[], object]:
        """Records the work that these calls put on the current stream, and returns its replay."""
        raise NotImplementedError("the host has no graphs")

    def time_replays(self, replay: Callable[[], object], count: int) -> list[float]:
        """The seconds that each of `count` replays takes on the current stream, after a warm-up."""
        with self.device.current():
            replay()
            events = [self._timing_event() for _ in range(count + 1)]
            events[0].record()
            for event in events[1:]:
                replay()
                event.record()
            events[-1].synchronize()
        return [self._milliseconds_between(*pair) / 1000 for pair in itertools.pairwise(events)]

    def _timing_event(self) -> Any:
        raise NotImplementedError

    def _milliseconds_between(self, start: Any, end: Any) -> float:
        raise NotImplementedError

    def _copy(self, way: str, to: int, source: int, nbytes: int) -> None:
        """On the current stream. It is waited for if it involves the host's memory."""
        if self.device.kind == "host" or not nbytes:
            memmove(to, source, nbytes)
            return
        with self.device.current():
            driver, stream = self.device.driver, c_void_p(self.device.stream())
            driver.make_current(self.device.index)  # CuPy leaves a new thread without a context
            addresses = c_void_p(to), c_void_p(source)
            driver.call(f"Memcpy{way}Async", *addresses, c_size_t(nbytes), stream)
            if "H" in way:
                driver.call("StreamSynchronize", stream)


def _address(array: Any) -> int:
    return describe(array, "array")[1]
