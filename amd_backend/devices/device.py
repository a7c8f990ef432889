"""What every device does: compile, launch, fill and allocate."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from amd_backend.devices.source import Source
from amd_backend.devices.target import Target


class Fill(NamedTuple):
    """Sets `words` 32-bit words, from `offset` bytes into the scratch, to the pattern `bits`."""

    offset: int
    bits: int
    words: int


class Device(ABC):
    """One GPU, or the host imitating one."""

    kind: str
    """"rocm", "cuda" or "host"."""

    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self._modules: dict[Source, Any] = {}
        self._compiling = threading.Lock()

    def __str__(self) -> str:
        return self.name

    @property
    @abstractmethod
    def summary(self) -> str:
        """What this device is, for people."""

    def module(self, source: Source) -> Any:
        """The compiled and loaded source, from memory or disk where possible."""
        if source not in self._modules:
            with self._compiling:
                if source not in self._modules:
                    self._modules[source] = self._load(source)
        return self._modules[source]

    @abstractmethod
    def _load(self, source: Source) -> Any: ...

    @abstractmethod
    def prepare(self, source: Source, kernel: str, blocks: int, threads: int) -> Any:
        """A launch, in the form that `submit` takes."""

    @abstractmethod
    def submit(
        self,
        fills: Sequence[Fill],
        scratch: int,
        launches: Sequence[Any],
        arguments: bytes,
        stream: int | None,
    ) -> None:
        """Queues the fills and then the launches, on the current stream if `stream` is None."""

    @abstractmethod
    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> tuple[Any, int]:
        """An uninitialized array with these strides, in bytes, and its address."""

    # The rest serves the checking tools. Primitives never copy between devices.

    def buffer(self, nbytes: int) -> Any:
        return self.allocate((nbytes,), np.dtype(np.uint8), (1,), nbytes)[0]

    @abstractmethod
    def view(
        self,
        buffer: Any,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...],
    ) -> Any:
        """An array whose first element is `offset` bytes into a buffer."""

    @abstractmethod
    def upload(self, data: np.ndarray[Any, Any]) -> Any:
        """A buffer with a copy of these bytes."""

    @abstractmethod
    def queue_copy(self, x: Any, y: Any) -> None:
        """Copies the buffer x to the start of the buffer y."""

    def own_stream(self) -> AbstractContextManager[Any]:
        """A context in which a new stream is the current one."""
        return nullcontext()

    def bytes_held(self) -> int:
        """What the device's allocator has taken, in use or not, apart from the host's memory."""
        return 0

    def release_memory(self) -> None:  # noqa: B027 - the host has no pool
        """Hands back what the allocator keeps for reuse."""

    @abstractmethod
    def read_bytes(self, array: Any, before: int, into: np.ndarray[Any, Any]) -> None:
        """Fills `into` from `before` bytes ahead of an array, once the current stream is done."""

    def download(self, array: Any) -> np.ndarray[Any, Any]:
        """A NumPy copy with the same strides. Only bytes are copied, so no kernel is involved."""
        if not array.size:
            return np.empty(array.shape, array.dtype)
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
        self.read_bytes(array, before, span)
        return np.ndarray(array.shape, array.dtype, span, before, array.strides)
