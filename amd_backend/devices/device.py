"""What every device does: compile, launch, fill and allocate."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from amd_backend.devices.locks import Lock
from amd_backend.devices.source import Source
from amd_backend.devices.target import Target


class Memset(NamedTuple):
    """Sets `words` 32-bit words to `bits`, from `offset` bytes past the address in `slot`."""

    slot: int
    offset: int
    bits: int
    words: int


class Work(NamedTuple):
    """Memsets and then launches, for calls that differ only in a list of addresses."""

    memsets: Sequence[Memset]
    source: Source = Source("", "")
    grid: Sequence[tuple[str, int]] = ()
    """The kernel and the number of blocks of each launch."""
    threads: int = 0
    arguments: bytes = bytes(8)
    """Every launch's `struct Args`, with null for each address."""
    holes: Sequence[tuple[int, int, int]] = ()
    """For each address: which 64-bit word it is, its slot in the list, and the bytes to add."""
    shared_bytes: int = 0
    """Shared memory that NVIDIA gives at the launch. Elsewhere it is compiled in."""


Queue = Callable[[list[int], int | None], None]
"""Takes a call's addresses and a stream, or None for the current one, and queues its work."""

Allocator = Callable[[], tuple[Any, int]]


class Device(ABC):
    """One GPU, or the host imitating one."""

    kind: str
    """"rocm", "cuda" or "host"."""
    index = 0
    runtime: Path | None = None
    """The file of a GPU's runtime."""

    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.choice = name
        """What `device=` takes for this very device. Its name leaves a GPU's library open."""
        self.target = target
        self._modules: dict[Source, Any] = {}
        self._compiling = Lock()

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

    def has_loaded(self, source: Source) -> bool:
        return source in self._modules

    @abstractmethod
    def _load(self, source: Source) -> Any: ...

    @abstractmethod
    def prepare(self, work: Work) -> Queue:
        """Compiles and loads the work's kernels."""

    @abstractmethod
    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> tuple[Any, int]:
        """An uninitialized array with these strides, in bytes, and its address."""

    def allocator(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> Allocator:
        """`allocate`, for many calls with these arguments."""
        return functools.partial(self.allocate, shape, dtype, strides, nbytes)

    def check_process(self) -> None:
        """Refuses a process that cannot use this device."""
        return None

    def dlpack_stream(self) -> int | None:
        """The current stream, as DLPack names it."""
        return None

    def keeping_alive(self, arrays: object, stream: int | None) -> AbstractContextManager[Any]:
        """A context for queueing work on arrays that were just exported by DLPack.

        The stream waits for the exports, and the arrays are kept alive until the work is done.
        """
        return nullcontext()
