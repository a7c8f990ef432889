"""Compilers: processes that fill the cache on disk with kernels, side by side.

Threads would not do, since hipRTC compiles one program at a time. Nor would multiprocessing, which
runs the user's script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from amd_backend.devices import Device, resolve_device
from amd_backend.devices.source import Source


class Compilers:
    """Whatever they fail to compile, the caller compiles itself, and so meets the error."""

    def __init__(self, jobs: int) -> None:
        self._jobs = min(jobs, os.cpu_count() or 1)
        self._workers: list[subprocess.Popen[bytes]] = []
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()

    def fill(self, device: Device, sources: Iterable[Source]) -> None:
        wanted = {source for source in sources if not device.has_loaded(source)}
        if min(len(wanted), self._jobs) < 2:
            return
        while len(self._workers) < min(len(wanted), self._jobs):
            self._workers.append(worker := _start())
            self._idle.put(worker)
        with ThreadPoolExecutor(self._jobs) as threads:
            list(threads.map(self._compile, [(device.choice, source) for source in wanted]))

    def _compile(self, task: tuple[str, Source]) -> None:
        worker = self._idle.get()
        assert worker.stdin
        assert worker.stdout
        with suppress(OSError):
            worker.stdin.write(pickle.dumps(task))
            worker.stdout.read(1)
        self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            with worker:
                worker.terminate()


def _start() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(command, 0, None, pipe, pipe, subprocess.DEVNULL, env=environment)


def _serve() -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # a compiler may print
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        device, source = pickle.load(sys.stdin.buffer)
        resolve_device(device).module(source)
        os.write(replies, b".")


if __name__ == "__main__":
    _serve()
