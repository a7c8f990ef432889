"""Arithmetic: how a product's factors are multiplied, wherever their values come from."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div
from amd_backend.core.dtypes import F32, F64, S8, U8, DType
from amd_backend.core.operands import VECTOR_BYTES, Divisor, Instance
from amd_backend.core.plan import Kernels, Launch
from amd_backend.devices import Target
from amd_backend.loops.tiles.steps import FMA, MatrixStep, step_for

MAX_SCRATCH_BYTES = 256 << 20
MIN_LINE_BYTES = 64
"""Of the shortest buffer or slab. A group of k must be whole ones for its sums to be scaled."""
# So many products of s8 stay within s32.
_MAX_EXACT_DEPTH = 1 << 16


class Feed(NamedTuple):
    """How a factor reaches the matrix step. These are the flags of the kernels' Factor."""

    element: DType
    across: bool
    in_packs: bool
    early: bool
    has_zero_point: bool
    padded: bool = False

    def factor(self, *fields: Any) -> Instance:
        """Of its values, scale, zero point and number of lines."""
        flags = self.across, self.in_packs, self.early, self.padded
        return Instance("Factor", tuple(str(flag).lower() for flag in flags), fields)


class Parts(NamedTuple):
    """How k is divided among blocks."""

    number: int
    depth: int

    @staticmethod
    def of(depth: int, most: int, least: int, granule: int) -> "Parts":
        """Up to the `most`, each with at least so much of k."""
        number = max(1, min(most, depth // least))
        each = ceil_div(ceil_div(depth, number), granule) * granule
        return Parts(ceil_div(depth, each) if depth else 1, each)


class Arithmetic(NamedTuple):
    target: Target
    compute_type: DType
    input: DType
    """The type that the matrix step takes."""
    feeds: tuple[Feed, Feed]
    """Of the rows and the columns."""
    group: int
    """After how much of k the sums are dequantized and totalled, or 0 if only at the end."""

    @property
    def step(self) -> MatrixStep:
        return step_for(self.input, self.target)

    def shifts_sums(self, feed: Feed) -> bool:
        """Whether the other factor's lines are summed too, to make up for a zero point."""
        return (feed.element, self.input) == (U8, S8) or (feed.has_zero_point and not feed.early)

    def product(
        self, factors: Iterable[Instance], depth: int, batches: int, tiles: int, parts: Parts
    ) -> dict[str, Any]:
        """The kernels' Product, with so many tiles in each batch."""
        return {
            **dict(zip(("rows", "columns"), factors, strict=True)),
            "depth": depth,
            "group": Divisor(self.group),
            "part_depth": parts.depth,
            "batches": Divisor(batches),
            "tiles": Divisor(tiles),
            "all_tiles": tiles * batches * parts.number,
        }

    def slice_bytes(self, columns: int) -> int:
        """Of the kernels' Slice."""
        return 16 * (columns + 4) * self.compute_type.itemsize

    def kernels(
        self,
        file: str,
        launch: Launch,
        waves: int,
        shared_bytes: int,
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
    ) -> Kernels:
        """The launch gets a block for each of the tiles in the arguments."""
        tiles, matrix_cores = arguments["product"]["all_tiles"], self.step != FMA
        return Kernels(
            file,
            waves * self.target.wave_size,
            self.compute_type,
            {**constants, "GROUPED": bool(self.group)},
            arguments,
            [launch._replace(tiles=tiles, matrix_cores=matrix_cores)],
            types={"Input": self.input.name, "Step": f"struct {self.step.name}"},
            shared_bytes=shared_bytes,
        )


def quad_of(element: DType) -> int:
    """The values in one vector."""
    return VECTOR_BYTES // element.itemsize


def dequantized_type(compute_type: DType) -> DType:
    """The input type, if some factor is dequantized value by value."""
    return F32 if compute_type == F32 else F64


def exact_group(element: DType, group: int, depth: int) -> int:
    """The group of k, or one short enough that sums of this input type cannot overflow."""
    if element == S8 and (group or depth) > _MAX_EXACT_DEPTH:
        return math.gcd(group or _MAX_EXACT_DEPTH, _MAX_EXACT_DEPTH)
    return group
