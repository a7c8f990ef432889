"""The plans of reorder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amd_backend.core.axes import NOWHERE, Digit, Digits, merge
from amd_backend.core.dtypes import DType
from amd_backend.core.operands import VECTOR_BYTES, Divisor, Place, View
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import ceil_div, next_power_of_two


class Axis(NamedTuple):
    extent: int
    strides: dict[str, int]
    """Of each operand."""


@dataclass(frozen=True)
class ReorderProblem:
    axes: Sequence[Axis]
    """Those that have more than one element, fastest in y first."""
    elements: dict[str, DType]
    real: DType

    def view(self, name: str, outer: Sequence[Axis], inner: Sequence[Axis], pack: int = 1) -> View:
        outer_digits = _digits(name, outer) if outer else NOWHERE
        return View(Place(name), self.elements[name], outer_digits, _digits(name, inner), pack)

    def vector_pack(self, name: str, outer: Sequence[Axis], inner: Sequence[Axis]) -> int:
        """The most elements that one instruction can move, in whole packs."""
        pack = VECTOR_BYTES // self.elements[name].itemsize
        while _count(inner) % pack or self.view(name, outer, inner, pack).access != "VECTOR":
            pack //= 2
        return pack


def _digits(name: str, axes: Sequence[Axis]) -> Digits:
    return merge(Digit(axis.extent, axis.strides[name]) for axis in axes)


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def dense(problem: ReorderProblem, target: Target) -> Plan | str:
    whole = (Digit(_count(problem.axes), 1),)
    if any(_digits(name, problem.axes) != whole for name in ("x", "y")):
        return "x and y are not both contiguous in one order"
    return _direct(problem, VECTOR_BYTES // problem.elements["y"].itemsize)


def shared_inner_axis(problem: ReorderProblem, target: Target) -> Plan | str:
    runs = [_digits(name, problem.axes)[0] for name in ("x", "y")]
    if any(run.stride != 1 for run in runs):
        return "x and y are not contiguous along the same axis"
    return _direct(problem, math.gcd(problem.vector_pack("y", (), problem.axes), runs[0].extent))


def tiled_transpose(problem: ReorderProblem, target: Target) -> Plan | str:
    rows, columns = _contiguous_runs(problem.axes)
    row_run, column_run = _count(rows), _count(columns)
    if min(row_run, column_run) < tuning.MIN_TRANSPOSED_RUN:
        return f"its contiguous runs, {row_run} in x and {column_run} in y, are too short for tiles"

    # The other axes extend whichever side would otherwise leave more of its last tile empty.
    others = [axis for axis in problem.axes if not any(axis is a for a in (*rows, *columns))]
    extend_rows = _tile_use(row_run) <= _tile_use(column_run)
    (rows if extend_rows else columns).extend(others)

    read_pack = problem.vector_pack("x", columns, rows)
    write_pack = problem.vector_pack("y", rows, columns)
    height, width = _tile_shape(problem, row_run, column_run, read_pack, write_pack)
    down, across = ceil_div(_count(rows), height), ceil_div(_count(columns), width)
    constants = {
        "TILE_ROWS": height,
        "TILE_COLUMNS": width,
        "READ_VEC": read_pack,
        "WRITE_VEC": write_pack,
    }
    arguments = {
        "x": problem.view("x", columns, rows, read_pack),
        "y": problem.view("y", rows, columns, write_pack),
        "rows": _count(rows),
        "columns": _count(columns),
        "tiles": down * across,
        # Along the shorter side first, so that tiles which share cache lines run at about one time.
        "down_first": int(down < across),
        "line": Divisor(min(down, across)),
    }
    launches = [Launch("transpose_tiles", down * across)]
    file = "reorder/tiled_transpose.hip"
    return Plan(file, tuning.THREADS, problem.real, constants, arguments, launches)


def gather(problem: ReorderProblem, target: Target) -> Plan:
    return _direct(problem, min(problem.vector_pack("y", (), problem.axes), tuning.MAX_GATHER_PACK))


def _direct(problem: ReorderProblem, pack: int) -> Plan:
    count = _count(problem.axes)
    batch = min(
        tuning.MAX_BATCH,
        tuning.DIRECT_BATCH * VECTOR_BYTES // pack // problem.elements["y"].itemsize,
    )
    views = {name: problem.view(name, (), problem.axes, pack) for name in problem.elements}
    launches = [Launch("copy_packs", ceil_div(count, tuning.THREADS * batch * pack))]
    constants = {"VEC": pack, "BATCH": batch}
    arguments = {**views, "count": count}
    return Plan("reorder/direct.hip", tuning.THREADS, problem.real, constants, arguments, launches)


def _contiguous_runs(axes: Sequence[Axis]) -> tuple[list[Axis], list[Axis]]:
    """Axes that are contiguous in x, and others that are in y. The shorter run has first pick."""
    runs: dict[str, list[Axis]] = {"x": [], "y": []}
    free = list(axes)
    while True:
        candidates = [
            (_count(run), name, index)
            for name, run in runs.items()
            for index, axis in enumerate(free)
            if axis.strides[name] == _count(run)
        ]
        if not candidates:
            return runs["x"], runs["y"]
        _, name, index = min(candidates)
        runs[name].append(free.pop(index))


def _tile_use(run: int) -> float:
    side = min(next_power_of_two(run), 2 * tuning.TILE_ROW_ELEMENTS)
    return run / (ceil_div(run, side) * side)


def _tile_shape(
    problem: ReorderProblem, row_run: int, column_run: int, read_pack: int, write_pack: int
) -> tuple[int, int]:
    """About square, unless one of the runs is shorter than a side."""
    threads = tuning.THREADS
    area = min(
        tuning.TILE_BYTES // problem.elements["x"].itemsize,
        tuning.MAX_TILE_ACCESSES * threads * min(read_pack, write_pack),
    )
    area = max(area, threads * max(read_pack, write_pack))
    width = max(tuning.TILE_ROW_ELEMENTS, tuning.TILE_ROW_BYTES // problem.elements["y"].itemsize)
    if write_pack == 1:
        width = tuning.UNALIGNED_TILE_ROW_ELEMENTS
    width = max(width, area // max(next_power_of_two(row_run), read_pack))
    width = min(width, max(next_power_of_two(column_run), write_pack), threads * write_pack)
    return min(area // width, threads * read_pack), width


VARIANTS = (dense, shared_inner_axis, tiled_transpose, gather)
