"""What every GPU device does, whether CuPy or PyTorch reaches it."""

import contextlib
import ctypes
import functools
import os
import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from amd_backend.devices.blas import Blas, Cublas, Hipblas
from amd_backend.devices.device import Device, Memset, Queue, Work
from amd_backend.devices.driver import Driver
from amd_backend.devices.errors import BackendError
from amd_backend.devices.source import Source, expand

_FILL_THREADS = 256
FILL_SOURCE = Source("common/fill.hip", f"constexpr int THREADS = {_FILL_THREADS}, MIN_BLOCKS = 0;")


class GpuDevice(Device):
    """One GPU, as one library sees it."""

    library: str
    """The library's name, for people."""
    compiler_remedy: str

    def __init__(self, driver: Driver, index: int) -> None:
        self.product, target, self._compiler_target = driver.properties(index)
        model = f"{self.product} ({target.architecture}, {target.compute_units} compute units)"
        target = replace(target, model=model, find_blas=functools.cache(self._find_blas))
        super().__init__(f"{driver.kind}:{index}", target)
        self.kind, self.index, self.driver = driver.kind, index, driver
        self.runtime = driver.file.resolve()
        self._is_inherited = False
        """Whether this process was forked after the GPU had started."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "_is_inherited", True))

    @property
    def summary(self) -> str:
        return f"{self} through {self.library} ({self.product}: {self.target})"

    @property
    def runtime_version(self) -> str:
        name = "HIP" if self.kind == "rocm" else "CUDA driver"
        return f"{name} {'.'.join(map(str, self.driver.version))} in {self.runtime}"

    def _find_blas(self) -> Blas | str:
        kind = Hipblas if self.kind == "rocm" else Cublas
        found = kind.find(self._blas_files(), self._for_blas)
        return found or f"{self.library} has loaded no {kind.name}"

    @abstractmethod
    def _blas_files(self) -> Sequence[str]:
        """The library's own modules that link to its BLAS."""

    @contextlib.contextmanager
    def _for_blas(self, stream: int | None) -> Iterator[int]:
        self.check_process()
        with self.current():
            yield self.stream() if stream is None else stream

    def check_compiler(self) -> None:
        """Raises a BackendError, with the remedy, unless kernels can be built and loaded."""
        self._compile_or_explain("common/plan.h", expand("common/plan.h"))

    def _load(self, source: Source) -> Any:
        return self._compile_or_explain(source.file, source.text)

    def _compile_or_explain(self, file: str, text: str) -> Any:
        try:
            return self._compile(text)
        except Exception as error:  # CuPy has no common base for what compiling can raise
            raise BackendError(
                f"cannot compile {file} for {self.target.architecture}. "
                f"{self.compiler_remedy}\n{type(error).__name__}: {error}"
            ) from error

    @abstractmethod
    def _compile(self, text: str) -> Any:
        """A loaded module."""

    def check_process(self) -> None:
        if self._is_inherited:
            raise self._fork_error()

    def prepare(self, work: Work) -> Queue:
        self.check_process()
        with_memsets = self._prepare(work)
        if not (work.memsets and self.driver.garbles_captured_memsets):
            return with_memsets
        steps = [*map(_by_kernel, work.memsets), work._replace(memsets=())]
        with_kernels = [self._prepare(step) for step in steps]

        def queue(addresses: list[int], stream: int | None) -> None:
            self.check_process()
            capturing = self.driver.is_capturing(self.stream() if stream is None else stream)
            for step in with_kernels if capturing else [with_memsets]:
                step(addresses, stream)

        return queue

    @abstractmethod
    def _prepare(self, work: Work) -> Queue:
        """With the runtime's own memsets."""

    def _fork_error(self) -> BackendError:
        """In place of the runtime's crash."""
        return BackendError(
            f"{self} was started before this process was forked, and cannot be used in it. Start "
            'processes with multiprocessing\'s "spawn" method.'
        )

    def _launch_error(self, cause: object) -> BackendError:
        return BackendError(
            f"a launch on {self} failed: {cause}. The cause may be earlier work on this GPU; "
            "`amd-backend info` checks the installation."
        )

    @abstractmethod
    def current(self) -> AbstractContextManager[Any]:
        """A context in which this is the library's current GPU."""

    @abstractmethod
    def stream(self) -> int:
        """The handle of the library's current stream on this GPU."""


def argument_buffer(blank: bytes) -> tuple[memoryview, int]:
    """A copy of a launch's arguments: its 64-bit words, and its address.

    A launch copies its arguments, so a buffer is free again once its call has returned.
    """
    buffer = bytearray(blank)
    return memoryview(buffer).cast("Q"), ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _by_kernel(memset: Memset) -> Work:
    slot, offset, bits, words = memset
    grid = [("fill_words", max(1, -(-words // _FILL_THREADS)))]
    arguments = struct.pack("QQI4x", 0, words, bits)
    return Work((), FILL_SOURCE, grid, _FILL_THREADS, arguments, [(0, slot, offset)])
