"""Program: a plan made ready to run: its source, its arguments' bytes and its scratch."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core import watching
from amd_backend.core.encoding import Module
from amd_backend.core.operands import Place
from amd_backend.core.plan import REPEAT, SCRATCH_ALIGNMENT, Fill, Kernels, LibraryCall, Plan
from amd_backend.devices import Device, Target
from amd_backend.devices.device import Memset, Queue, Work


class Program:
    def __init__(self, plan: Plan, target: Target, watched: object = None) -> None:
        """Tuning sees its calls if it is given the Op to be `watched`."""
        self.plan, self.target, self._watched = plan, target, watched
        self.modules = [Module(step, target) for step in plan.kernels]
        """What runs on aligned arrays that lie apart."""
        self.reserve = [Module(step, target) for step in plan.reserve]
        self._temporaries = plan.temporaries
        used = max((sum(part) for part in self._temporaries.values()), default=0)
        self.scratch_size = used and used + SCRATCH_ALIGNMENT
        """With room to round the address up, so that scratch may start anywhere."""
        self._queues: dict[tuple[Any, ...], Queue] = {}

    def misaligned(self, addresses: dict[str, int]) -> tuple[Place, ...]:
        """The places that would have vector accesses, if their arrays' addresses allowed."""
        return tuple(
            place
            for module in self.modules
            for place, alignment in module.vectors
            if (addresses.get(place.array, 0) + place.offset) % alignment
        )

    def queue(
        self, device: Device, ports: tuple[str, ...], misaligned: tuple[Place, ...], in_place: bool
    ) -> Queue:
        """Compiles, for addresses that will come in this order. Any other port's is null.

        For misaligned arrays the plan is the same, and only its accesses are narrower.
        """
        key = device, ports, misaligned, in_place
        if key not in self._queues:
            queue = _in_turn(self._prepare(*key))
            if self._watched:
                queue = watching.watched(self._watched, queue, device, ports)
            self._queues[key] = queue
        return self._queues[key]

    def _prepare(
        self, device: Device, ports: tuple[str, ...], misaligned: tuple[Place, ...], in_place: bool
    ) -> list[Queue]:
        slots = (*ports, REPEAT.name)

        def locate(place: Place) -> tuple[int, int] | None:
            """Which of the addresses it is in, and how far."""
            name, offset, nbytes = place
            if nbytes is not None:
                name, offset = "scratch", offset + self._temporaries[name][0]
            return (slots.index(name), offset) if name in slots else None

        for spare in self.reserve:
            device.prepare(Work((), spare.source, spare.step.grid(device.target)))
        queues: list[Queue] = []
        memsets: list[Memset] = []  # they go with the launches that follow, in one call
        usual = iter(() if in_place or misaligned else self.modules)
        for step in (in_place and self.plan.in_place) or self.plan.steps:
            if isinstance(step, Fill):
                if step.length and (at := locate(step.place)):
                    memsets.append(Memset(*at, step.bits, step.length))
            elif isinstance(step, Kernels):
                module = next(usual, None) or Module(step, self.target, misaligned)
                holes = [(n // 8, *at) for n, place in module.holes if (at := locate(place))]
                launches = step.grid(device.target), step.threads, module.arguments, holes
                shared_bytes = 0 if device.target.is_amd else step.shared_bytes
                queue = device.prepare(Work(memsets, module.source, *launches, shared_bytes))
                queues.append(_repeated(queue, step.repeats) if REPEAT in step.values else queue)
                memsets = []
            else:
                queues += [device.prepare(Work(memsets))] if memsets else []
                queues.append(_library_queue(step, device, list(map(locate, step.places))))
                memsets = []
        return queues + ([device.prepare(Work(memsets))] if memsets else [])


def _library_queue(
    step: LibraryCall, device: Device, places: Sequence[tuple[int, int] | None]
) -> Queue:
    call = step.prepare(device)
    return lambda at, stream: call([at[p[0]] + p[1] if p else 0 for p in places], stream)


def _repeated(queue: Queue, repeats: int) -> Queue:
    def queue_all(addresses: list[int], stream: int | None) -> None:
        counted = [*addresses, 0]
        for number in range(repeats):
            counted[-1] = number
            queue(counted, stream)

    return queue_all


def _in_turn(queues: Sequence[Queue]) -> Queue:
    def queue_all(addresses: list[int], stream: int | None) -> None:
        for queue in queues:
            queue(addresses, stream)

    return queues[0] if len(queues) == 1 else queue_all
