"""Binding: an executor, ready for calls that bring one list of its arrays."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from amd_backend.core.arrays import Array, libraries
from amd_backend.core.operands import VECTOR_BYTES, Place
from amd_backend.core.plan import SCRATCH_ALIGNMENT
from amd_backend.core.program import Program
from amd_backend.devices.device import Device, Queue

if TYPE_CHECKING:
    from amd_backend.core.executor import Executor


class Binding:
    """A call has arrays for the `given` ports, and addresses for those and then the `fresh` ones.

    All that can be is worked out here, once, because the rest is on the path of every call.
    """

    def __init__(
        self, executor: "Executor", device: Device, given: Sequence[str], fresh: Sequence[str] = ()
    ) -> None:
        """`device` is the arrays'. On a GPU, their library launches, whichever one planned."""
        self._executor, ports = executor, executor._ports
        self._device = executor._device if device.choice == executor._device.choice else device
        self.ports = (*given, *fresh)
        self._hazards = ports.hazards(given)
        self.written = [(n, ports.label(p)) for n, p in enumerate(given) if p in ports.written]
        """The place among the given arrays, and the label, of each that is written."""
        self.writes_callers_memory = bool(self.written)
        self.run_aligned: Queue = self.run
        """A short cut for addresses that are all multiples of VECTOR_BYTES."""
        self._queues: dict[tuple[Place, ...], Queue] = {}

    def check_memory(self, arrays: Sequence[Array | None], addresses: Sequence[int]) -> None:
        """Refuses to write to what is read-only, or shared. A None in `arrays` has no address."""
        ports, names = self._executor._ports, self.ports
        if arrays:  # they are left out if their libraries never refuse
            present = [array for array in arrays if array is not None]
            for slot, label in self.written:
                libraries[type(present[slot])].claim(present[slot], label)
        for a, b, low, high in self._hazards:
            if low < addresses[a] - addresses[b] < high:
                ports.check_overlap(names[a], addresses[a], names[b], addresses[b])

    def count_writes(self, arrays: Iterable[Array | None]) -> None:
        """Lets autograd and `Saved` see the change. It comes after the checks that may refuse."""
        present = [array for array in arrays if array is not None]
        for slot, _ in self.written:
            libraries[type(present[slot])].count_write(present[slot])

    def run(self, addresses: list[int], stream: int | None) -> None:
        misaligned: tuple[Place, ...] = ()
        if reduce(operator.or_, addresses) % VECTOR_BYTES:
            misaligned = self.misaligned(addresses)
            if "scratch" in self.ports:
                slot = self.ports.index("scratch")
                addresses[slot] += -addresses[slot] % SCRATCH_ALIGNMENT
        (self._queues.get(misaligned) or self._bind(misaligned))(addresses, stream)

    def misaligned(self, addresses: Sequence[int]) -> tuple[Place, ...]:
        """The places whose addresses do not allow vector access. Refuses what allows none."""
        named = dict(zip(self.ports, addresses, strict=False))
        self._executor._ports.check_alignment(named)
        return tuple(
            place
            for place, alignment in self._executor._vectors
            if (named.get(place.array, 0) + place.offset) % alignment
        )

    def _bind(self, misaligned: tuple[Place, ...]) -> Queue:
        """For misaligned addresses the plan is the same: only its accesses are narrower."""
        executor = self._executor
        device, plan = self._device, executor._choice.plan
        main = Program(plan, device.target, misaligned) if misaligned else executor._aligned
        clearing = [program for port, program in executor._clearing if port in self.ports]
        queues = [program.bind(device, self.ports) for program in (main, *clearing)]

        def queue_all(addresses: list[int], stream: int | None) -> None:
            for queue in queues:
                queue(addresses, stream)

        self._queues[misaligned] = queue_all if clearing else queues[0]
        self.run_aligned = self._queues.get((), self.run)
        return self._queues[misaligned]
