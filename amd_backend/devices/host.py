"""The host device: the GPU's kernel source, built as C++ and run with a fiber for each thread."""

import ctypes
import functools
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amd_backend.devices.device import Device, Queue, Work
from amd_backend.devices.errors import BackendError
from amd_backend.devices.locks import Lock
from amd_backend.devices.source import Source, expand, kernel_names
from amd_backend.devices.target import Target
from amd_backend.devices.toolchain import find_compiler

LANE_ORDERS = ("forward", "reversed", "shuffled")
_FAULTS = (
    None,
    "there is no memory for the fibers' stacks",
    "some of a block's threads missed a barrier",
    "some of a wave's lanes missed a shuffle",
    "a shuffle reached outside the wave",
)

# The first clause of a loop whose length depends on the problem. Those that count in `int` are
# as long as a compile-time constant.
_LONG_LOOP = re.compile(r"\bfor \((?!int )\w+ \w+ = [^;]*;")

# The runtime, and each module's shared memory, serve one launch at a time.
_running = Lock()


class _ThisThread(threading.local):
    resume: Callable[[], int] | None = None
    """Carries on the launch that this thread has under way. It returns whether more is left."""

    def finish(self) -> None:
        while self.resume and self.resume():
            pass


_this_thread = _ThisThread()


@dataclass(frozen=True)
class Emulation:
    """How the host imitates a GPU. Anything but the default is for hunting faults in kernels."""

    lane_order: str = "forward"
    flags: tuple[str, ...] = ()
    """Further options for the compiler."""

    def load(self, text: str, wave_size: int) -> ctypes.CDLL:
        """Builds and loads kernel source."""
        entries = "".join(f"HOST_ENTRY({name})\n" for name in kernel_names(text))
        text = _LONG_LOOP.sub(r"\g<0> host::checkpoint(),", text)
        whole = f"#define HOST_WAVE {wave_size}\n{expand('host/intrinsics.h')}{text}{entries}"
        return _open(find_compiler().build(whole, self.flags))

    def run(
        self,
        module: ctypes.CDLL,
        kernel: str,
        blocks: int,
        threads: int,
        wave_size: int,
        arguments: bytes | ctypes.c_void_p,
    ) -> None:
        """The runtime returns twenty times a second, so that Python can handle signals.

        A launch moves only inside these calls, so an exception ends it for good.
        """
        runtime, entry = _runtime(self.flags), getattr(module, f"enter_{kernel}")
        order, fault = LANE_ORDERS.index(self.lane_order), ctypes.c_int()
        launch, resume = runtime.launch, runtime.resume
        call = entry, arguments, blocks, threads, wave_size, order, ctypes.byref(fault)
        with _running:
            _this_thread.finish()  # the launch that was interrupted, if this is a signal handler
            try:
                _this_thread.resume = resume
                if launch(*call):
                    _this_thread.finish()
            finally:
                _this_thread.resume = None
        if fault:
            raise BackendError(f"kernel {kernel} failed on the host: {_FAULTS[fault.value]}")


class HostDevice(Device):
    """Runs each call to its end before returning, so it has no use for streams."""

    kind = "host"

    def __init__(self, target: Target, emulation: Emulation | None = None) -> None:
        super().__init__("host", target)
        self.emulation = emulation or Emulation()

    @property
    def summary(self) -> str:
        return f"host (the CPU, imitating {self.target})"

    def _load(self, source: Source) -> ctypes.CDLL:
        if shared := source.for_any_wave():
            return self.emulation.load(shared.text, wave_size=0)  # one build serves every target
        return self.emulation.load(source.text, self.target.wave_size)

    def prepare(self, work: Work) -> Queue:
        launches = [(self.module(work.source), kernel, blocks) for kernel, blocks in work.grid]
        wave_size = self.target.wave_size

        def queue(addresses: list[int], stream: int | None) -> None:
            for slot, offset, bits, words in work.memsets:
                pattern = np.uint32(bits).tobytes() * words
                ctypes.memmove(addresses[slot] + offset, pattern, len(pattern))
            filled = memoryview(bytearray(work.arguments)).cast("Q")
            for word, slot, offset in work.holes:
                filled[word] = addresses[slot] + offset
            arguments = bytes(filled)
            for module, kernel, blocks in launches:
                self.emulation.run(module, kernel, blocks, work.threads, wave_size, arguments)

        return queue

    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> tuple[Any, int]:
        memory = np.empty(nbytes, np.uint8)
        return np.ndarray(shape, dtype, memory, 0, strides), memory.ctypes.data


@functools.cache
def _runtime(flags: tuple[str, ...]) -> ctypes.CDLL:
    return _open(find_compiler().build(expand("host/runtime.cpp"), (*flags, "-O2")))


def _open(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise BackendError(
            f"cannot load a compiled kernel: {error}. The cache must be on a file system that "
            "allows execution: set AMD_BACKEND_CACHE_DIR to move it."
        ) from error
