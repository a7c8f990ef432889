"""Plan: the steps that carry out an Op on a target."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from amd_backend.core.axes import IndexMap
from amd_backend.core.dtypes import DType
from amd_backend.core.operands import (
    Divisor,
    Instance,
    Place,
    Structs,
    View,
    Word,
    leaves,
    partition,
)
from amd_backend.devices import Device, Target
from amd_backend.devices.device import Queue

# Indices are 32-bit below this. The spare bit lets a kernel step past the end before it checks.
INDEX_LIMIT = 2**30
SCRATCH_ALIGNMENT = 16
REPEAT = Word("repeat")


class Launch(NamedTuple):
    kernel: str
    tiles: int
    """One block for each, as far as the target allows. Past that, the kernel must loop."""
    resident: int = 1
    """Blocks that each compute unit should hold at once. With fewer, the others wait."""
    prefetches: bool = False
    """Whether the kernel's loop loads its next tile before it works on this one."""
    matrix_cores: bool = False
    """Whether it multiplies by matrix instructions."""


@dataclass(frozen=True)
class Kernels:
    """A step that launches kernels of one file in turn. It has its own source, block and LDS."""

    file: str
    """Under hip_kernels/."""
    threads: int
    compute_type: DType
    constants: Mapping[str, int]
    """Compiled in. They may depend on types, options and size classes, never on a size."""
    arguments: Mapping[str, Any]
    """The fields of the file's `struct Args`. An operand that is None or left out is Absent."""
    launches: Sequence[Launch]
    largest_derived: int = 0
    """A bound on any integer that the kernels derive, if that can exceed all the arguments."""
    types: Mapping[str, str] = field(default_factory=dict)
    """Aliases that are compiled in, besides those of the operands."""
    shared_bytes: int = 0
    """The size of what the kernels take from `planned_shared_memory`."""
    repeats: int = 1
    """If an argument is REPEAT, it counts through so many rounds of the launches.

    No Fill may come just before such a step, since that goes with its launches.
    """

    def grid(self, target: Target) -> list[tuple[str, int]]:
        """The kernel and the number of blocks of each launch that has work to do."""
        return [(name, min(n, target.max_blocks)) for name, n, *_ in self.launches if n]

    @cached_property
    def values(self) -> list[Any]:
        return list(leaves(self.arguments))

    @property
    def views(self) -> list[View]:
        return [value for value in self.values if isinstance(value, View)]

    @property
    def places(self) -> list[Place]:
        return [value.place for value in self.values if isinstance(value, View | Structs)]

    @property
    def index_bits(self) -> int:
        return 32 if max(self.largest_derived, *map(_magnitude, self.values)) < INDEX_LIMIT else 64


class Fill(NamedTuple):
    """A step that sets `length` f32 values by a memset."""

    place: Place
    value: float
    length: int

    @property
    def bits(self) -> int:
        return int(np.float32(self.value).view(np.uint32))

    @property
    def places(self) -> list[Place]:
        return [self.place]


class LibraryCall(NamedTuple):
    """A step that another library carries out, such as a vendor's BLAS."""

    name: str
    """What `explain` shows."""
    places: Sequence[Place]
    prepare: Callable[[Device], Queue]
    """Gives a function of the places' addresses and a stream."""


Step = Kernels | Fill | LibraryCall


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    in_place: Sequence[Step] | None = None
    """The steps to take instead when the main result lies over an input, if they differ."""
    variant: str = ""
    declined: Mapping[str, str] = field(default_factory=dict)
    """The reason of each variant that was asked first."""
    reserve: Sequence[Kernels] = ()
    """Steps that only other sizes take. They are compiled with the rest, so no size waits."""
    tuning: str = ""
    """Any stored winner that it follows, for people."""

    @staticmethod
    def joined(plans: Iterable["Plan"]) -> "Plan":
        """One after another."""
        each = list(plans)
        reserve = [step for plan in each for step in plan.reserve]
        return Plan([step for plan in each for step in plan.steps], reserve=reserve)

    @property
    def kernels(self) -> list[Kernels]:
        return [step for step in self.steps if isinstance(step, Kernels)]

    @property
    def temporaries(self) -> dict[str, tuple[int, int]]:
        """The offset and size in scratch of each. Steps that use one name share its memory."""
        sizes: dict[str, int] = {}
        for step in (*self.steps, *(self.in_place or ())):
            for name, _, nbytes in step.places:
                if nbytes is not None:
                    sizes[name] = max(nbytes, sizes.get(name, 0))
        return partition(sizes, SCRATCH_ALIGNMENT)


def relocated(steps: Sequence[Step], move: Callable[[Place], Place]) -> Iterator[Step]:
    """The same steps, with move(place) for each place."""

    def moved(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: moved(item) for name, item in value.items()}
        if isinstance(value, Instance):
            return value._replace(fields=tuple(map(moved, value.fields)))
        if isinstance(value, View | Structs):
            return replace(value, place=move(value.place))
        return value

    for step in steps:
        if isinstance(step, Kernels):
            yield replace(step, arguments=moved(step.arguments))
        elif isinstance(step, Fill):
            yield step._replace(place=move(step.place))
        else:
            yield step._replace(places=tuple(map(move, step.places)))


def _magnitude(value: Any) -> int:
    """A bound on every index and offset that a kernel forms from one argument."""
    if isinstance(value, View):
        size = math.prod(max(d.extent, 1) for d in (*value.outer.digits, *value.inner.digits))
        return max(size, _magnitude(value.outer) + _magnitude(value.inner))
    if isinstance(value, IndexMap):
        reach = sum(max(extent - 1, 1) * abs(stride) for extent, stride in value.digits)
        for coordinate, block, jump in value.terms:
            furthest = _magnitude(IndexMap(coordinate))
            reach += furthest + block + max(furthest // block, 1) * abs(jump)
        return reach
    if isinstance(value, Divisor):
        return value.value
    return abs(value) if isinstance(value, int) else 0
