"""Rig: copies of a call's arrays, on which other plans are checked and timed."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np

from amd_backend.checking import timing
from amd_backend.checking.agreement import share_that_differs
from amd_backend.checking.harness import harness
from amd_backend.checking.memory import POISON, download
from amd_backend.core.arrays import describe
from amd_backend.core.layout import Layout
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.packed import Packed
from amd_backend.core.program import Program
from amd_backend.core.watching import Launching
from amd_backend.devices import GpuDevice

_REPLAYS = 5
_REPLAY_SECONDS = 0.005
"""Once a round of the sets takes this long, the caches and the timer no longer matter."""
_SCRATCH_ROOM = 512 << 20
# Where a value is all but 0, two right plans may record different sides of a ReLU.
_WORKSPACE_SHARE = 1e-3


class _Copy:
    """Of one array's memory, with its first element aligned."""

    def __init__(self, call: Launching, port: str, layout: Layout) -> None:
        self._on, self._layout, (low, high) = harness(call.device), layout, layout.bounds
        self._start = -low + low % VECTOR_BYTES
        self._buffer = self._on.buffer(self._start + high + 1)
        self.address = describe(self._buffer, port)[1] + self._start
        self._span = self.address + low, call.addresses[port] + low, high - low
        self.restore()

    def restore(self) -> None:
        self._on.copy_memory(*self._span)

    def poison(self) -> None:
        """A little comes from the host, and is doubled on the device."""
        start, size = self.address - self._start, self._buffer.size
        done = min(size, 1 << 16)
        self._on.queue_copy(self._on.upload(np.full(done, POISON, np.uint8)), self._buffer)
        while done < size:
            self._on.copy_memory(start + done, start, min(done, size - done))
            done *= 2

    def values(self) -> Any:
        array = self._on.view(self._buffer, self._start, *self._layout.storage)
        return download(
            self._on.device, Packed(array, self._layout) if self._layout.is_packed else array
        )


class Rig:
    """The call's own arrays are only read. `alone` is a context in which nobody else is timing."""

    def __init__(self, call: Launching, alone: Callable[[], AbstractContextManager[Any]]) -> None:
        self._call, self._alone, self._on = call, alone, harness(call.device)
        self._ports = ports = call.op.ports
        self._addresses = {p: at for p, at in call.addresses.items() if p != "scratch"}
        self._layouts = {p: ports.layouts[p] for p in self._addresses if p in ports.layouts}
        self._on.wait_for(call.stream)
        self._sets = [self._copies()]
        self._scratch = self._on.buffer(1)
        self._expected: dict[str, Any] | None = None

    @staticmethod
    def is_capturing(call: Launching) -> bool:
        """Then nothing may wait for the stream."""
        return harness(call.device).is_capturing(call.stream)

    @staticmethod
    def fits(call: Launching) -> bool:
        return _room(call) > _nbytes(call)

    def load(self, program: Program) -> None:
        self._queue(program)

    def agrees(self, program: Program) -> bool:
        ports, own = self._ports, self._sets[0]
        written = [port for port in own if port in ports.written]
        sums = any(op.kind == "sum" for op in ports.post_ops)
        for port in written:
            is_read = port not in ports.produced.values() or (sums and port == ports.main_result)
            own[port].restore() if is_read else own[port].poison()
        self._queue(program)(own)
        results = {port: own[port].values() for port in written}
        self._expected = self._expected or results
        return all(self._agrees(port, results[port], self._expected[port]) for port in written)

    def _agrees(self, port: str, found: Any, expected: Any) -> bool:
        if port == "indices" or (port == "workspace" and "record" in self._ports.partition):
            return np.array_equal(found, expected)
        if port != "workspace":
            return not share_that_differs(found, expected, self._layouts[port].element)
        element = self._call.op.compute_type
        whole = found.size - found.size % element.itemsize
        found, expected = (each[:whole].view(element.numpy) for each in (found, expected))
        return share_that_differs(found, expected, element) <= _WORKSPACE_SHARE

    def seconds(self, program: Program) -> float:
        seconds = self._time(program)
        if len(self._sets) == 1:
            call, nbytes = self._call, _nbytes(self._call)
            most = min(
                timing.count_sets(nbytes), _REPLAY_SECONDS / seconds, _room(call) / 2 / nbytes
            )
            self._sets += [self._copies() for _ in range(1, int(most))]
            seconds = self._time(program) if len(self._sets) > 1 else seconds
        return seconds

    def _time(self, program: Program) -> float:
        replay = self._on.capture(self._queue(program), [{"arrays": each} for each in self._sets])
        with self._alone():
            device = cast(GpuDevice, self._call.device)
            return timing.median_seconds(device, replay, len(self._sets), _REPLAYS)

    def _copies(self) -> dict[str, _Copy]:
        return {port: _Copy(self._call, port, layout) for port, layout in self._layouts.items()}

    def _queue(self, program: Program) -> Callable[..., None]:
        if program.scratch_size > self._scratch.size:
            self._scratch = self._on.buffer(program.scratch_size)
        queue = program.queue(self._call.device, (*self._addresses, "scratch"), (), False)
        scratch = describe(self._scratch, "scratch")[1]

        def on(arrays: dict[str, _Copy]) -> None:
            addresses = self._addresses | {port: copy.address for port, copy in arrays.items()}
            queue([*addresses.values(), scratch], None)

        return on


def _nbytes(call: Launching) -> int:
    """Of the memory that its arrays span, with any gaps."""
    bounds = (layout.bounds for layout in call.op.ports.layouts.values())
    return max(1, sum(high - low for low, high in bounds))


def _room(call: Launching) -> float:
    harness(call.device).release_memory()
    return harness(call.device).bytes_free() - _SCRATCH_ROOM
