"""Binding: a program, ready for calls that bring one kind of array to each of its ports."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core.arrays import Array, common_device, libraries, library_of
from amd_backend.core.dropout import word_names, word_values
from amd_backend.core.layout import layout_from
from amd_backend.core.libraries.library import Library
from amd_backend.core.operands import VECTOR_BYTES, Place
from amd_backend.core.packed import Packed, home_library
from amd_backend.core.plan import SCRATCH_ALIGNMENT
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.program import Program
from amd_backend.devices.device import Device, Queue


class Binding:
    """Works out once all that does not depend on addresses, since `run` is in every call.

    `names` has the port of each of a call's operands, or None for one that is no array. The arrays
    of the `fresh` ports are allocated by each call.
    """

    def __init__(
        self,
        program: Program,
        ports: Ports,
        device: Device,
        names: Sequence[str | None],
        operands: Sequence[Any],
        fresh: Sequence[str] = (),
    ) -> None:
        arrays = {name: array for name, array in zip(names, operands, strict=True) if name}
        first = next(name for name in ports.layouts if name in arrays)
        devices = {name: _accept(ports, device, name, array) for name, array in arrays.items()}
        common = common_device({first: devices[first], **devices})
        # On a GPU the arrays' library launches, whichever one the plan was made for.
        self._device = device if common.choice == device.choice else common
        self._words = word_names(ports.post_ops)
        self._program, self._ports, self._order = program, ports, (*arrays, *fresh, *self._words)

        self.written = [(n, ports.label(p)) for n, p in enumerate(names) if p in ports.written]
        """The position among the operands, and the label, of each array that is written."""
        kinds = [(n, label, libraries[type(operands[n])]) for n, label in self.written]
        self._guarded = [k for k in kinds if type(k[2]).before_write is not Library.before_write]
        self._counted = [k for k in kinds if home_library(operands[k[0]]).has_versions]
        self._hazards = ports.hazards(list(arrays))
        self._overlays = ports.overlays(list(arrays)) if program.plan.in_place else []
        self._usual_queue: Queue | None = None

        homes = {name: home_library(array) for name, array in arrays.items()}
        self.has_versions = any(home.has_versions for home in homes.values())
        self._keeper = next((devices[n] for n, home in homes.items() if home.is_foreign), None)
        self._current_stream = homes[first].current_stream(common)
        new = {ports.result_name(port): ports.layouts[port] for port in fresh}
        allocator = homes[first].allocator
        self._allocators = [(n, allocator(common, a.storage, a.nbytes)) for n, a in new.items()]
        self._packed = [(name, layout) for name, layout in new.items() if layout.is_packed]
        extras = self._counted, self._keeper, self._packed, self._words, "scratch" in new
        self._only_queues = not any(extras)

    def run(
        self,
        operands: Sequence[Any],
        addresses: list[int],
        results: dict[str, Array],
        stream: int | None = None,
        post_ops: Sequence[PostOp] | None = None,
    ) -> None:
        """Queues the work, and adds the arrays that it allocates to `results`.

        Dropout's numbers are those of `post_ops`, or else the Op's own.
        """
        if self.written:
            self.check_writes(operands, addresses)
        for name, allocate in self._allocators:
            results[name], address = allocate()
            addresses.append(address)
        queue = self._usual_queue
        for address in addresses:
            if address % VECTOR_BYTES:
                queue = None
        if queue is None:
            queue = self._queue_for(addresses)
        if stream is None and self._current_stream:
            stream = self._current_stream()
        if self._only_queues:
            return queue(addresses, stream)
        if self._words:
            addresses += word_values(post_ops or self._ports.post_ops)
        for position, _, library in self._counted:  # after all the checks that may refuse
            library.count_write(operands[position])
        if self._keeper:
            with self._keeper.keeping_alive(operands, stream):
                queue(addresses, stream)
        else:
            queue(addresses, stream)
        results.pop("scratch", None)
        for name, layout in self._packed:
            results[name] = Packed(results[name], layout)

    def check_writes(self, operands: Sequence[Any], addresses: Sequence[int]) -> None:
        """Refuses to write to an array that is read-only, or that overlaps another."""
        for position, label, library in self._guarded:
            library.before_write(operands[position], label)
        for a, b, low, high in self._hazards:
            if low < addresses[a] - addresses[b] < high:
                order = self._order
                self._ports.check_overlap(order[a], addresses[a], order[b], addresses[b])

    def misaligned(self, addresses: Sequence[int]) -> tuple[Place, ...]:
        """The places whose addresses do not allow vector access. Refuses what allows none."""
        named = dict(zip(self._order, addresses, strict=False))
        self._ports.check_alignment(named)
        return self._program.misaligned(named)

    def _queue_for(self, addresses: list[int]) -> Queue:
        misaligned: tuple[Place, ...] = ()
        if any(address % VECTOR_BYTES for address in addresses):
            misaligned = self.misaligned(addresses)
            if "scratch" in self._order:
                slot = self._order.index("scratch")
                addresses[slot] += -addresses[slot] % SCRATCH_ALIGNMENT
        in_place = any(addresses[a] == addresses[b] for a, b in self._overlays)
        queue = self._program.queue(self._device, self._order, misaligned, in_place)
        if not (misaligned or self._overlays):
            self._usual_queue = queue
        return queue


def _accept(ports: Ports, device: Device, name: str, array: Array) -> Device:
    """Refuses an array that is not as planned, and gives its device."""
    library = library_of(array, name)
    description = library.describe(array, name)[0]
    library.check_usable(array, name)
    if description[0].name != device.name:
        raise ValueError(f"{name} is on {description[0]}; it must be on {device}, like the rest")
    ports.accept(name, layout_from(description, name))
    return description[0]
