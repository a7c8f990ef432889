"""Plan: the kernels that a problem gets on a target, and how a primitive chooses them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from amd_backend.core.axes import IndexMap
from amd_backend.core.dtypes import F32, DType
from amd_backend.core.operands import Arena, Divisor, View, leaves
from amd_backend.devices import Target
from amd_backend.devices.device import Fill

# Indices are 32-bit below this. The spare bit lets a kernel step past the end before it checks.
INDEX_LIMIT = 2**30
SCRATCH_ALIGNMENT = 16


class Launch(NamedTuple):
    kernel: str
    tiles: int
    """One block for each, as far as the target allows. Past that, the kernel must loop."""
    only_if_same: tuple[str, str] | None = None
    """Two ports. The launch is needed only in place: when they are at one address."""
    resident: int = 1
    """Blocks that each compute unit should hold at once. With fewer, the others wait."""
    prefetches: bool = False
    """Whether the kernel's loop loads its next tile before it works on this one."""


class Scratch(Arena):
    """Memory that lives for one call, and the fills that prepare it."""

    def __init__(self) -> None:
        super().__init__("scratch", SCRATCH_ALIGNMENT)
        self.fills: list[Fill] = []

    def constant(self, name: str, length: int, value: float) -> View:
        """A list of f32 that a memset fills before the kernels run."""
        place = self.take(name, length * F32.itemsize)
        if length:
            self.fills.append(Fill(place.offset, int(np.float32(value).view(np.uint32)), length))
        return View.of_list(place, F32, length)


@dataclass(frozen=True)
class Plan:
    file: str
    """Under hip_kernels/."""
    threads: int
    real: DType
    constants: Mapping[str, int]
    """Compiled in. They may depend on types, options and size classes, never on a size."""
    arguments: Mapping[str, Any]
    """The fields of the file's `struct Args`. An operand that is left out is Absent."""
    launches: Sequence[Launch]
    scratch: Scratch = field(default_factory=Scratch)

    def grid(self, target: Target) -> list[tuple[str, int]]:
        """The kernel and the number of blocks of each launch that has work to do."""
        return [(name, min(n, target.max_blocks)) for name, n, *_ in self.launches if n]

    @property
    def views(self) -> list[View]:
        return [value for value in leaves(self.arguments) if isinstance(value, View)]

    @property
    def reach(self) -> int:
        """A bound on the counts and offsets that the kernels are given or derive."""
        return max(map(_magnitude, leaves(self.arguments)))

    @property
    def index_bits(self) -> int:
        return 32 if self.reach < INDEX_LIMIT else 64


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


Problem = TypeVar("Problem")
Variant = Callable[[Problem, Target], Plan | str]
"""One strategy for a primitive. It returns a plan, or its reason for declining."""


class Choice(NamedTuple):
    variant: str
    plan: Plan
    declined: dict[str, str]


def choose(variants: Sequence[Variant[Problem]], problem: Problem, target: Target) -> Choice:
    """The plan of the first variant that takes the problem. The last one takes any."""
    declined: dict[str, str] = {}
    for variant in variants:
        answer = variant(problem, target)
        if isinstance(answer, Plan):
            return Choice(variant.__name__, answer, declined)
        declined[variant.__name__] = answer
    raise AssertionError(f"every variant declined: {declined}")
