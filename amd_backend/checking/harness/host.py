"""The harness of the host, and the base of those of GPUs."""

import ctypes
import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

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
        return self.duplicate(data)

    def queue_copy(self, x: Any, y: Any) -> None:
        """Copies the buffer x to the start of the buffer y."""
        y[: x.size] = x

    def read_bytes(self, array: Any, before: int, into: Bytes) -> None:
        """Fills `into` from `before` bytes ahead of an array, once the current stream is done."""
        ctypes.memmove(into.ctypes.data, array.ctypes.data - before, into.size)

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
        self.read_bytes(array, before, span)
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
