"""The plans of reorder."""

import math
from collections.abc import Sequence

from amd_backend.core.axes import Axis, IndexMap, NotSeparableError, count, stride_along
from amd_backend.core.layout import Digit
from amd_backend.core.operands import VECTOR_BYTES, Divisor, Instance, Operand, chain
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import batch_for, ceil_div, next_power_of_two
from amd_backend.primitives.reorder.problem import MAX_PACK, ReorderProblem, widest_pack

_NOT_SEPARABLE = "blocks or groups that do not divide one another lie on both sides of a tile"


def dense(problem: ReorderProblem, target: Target) -> Plan | str:
    if count(problem.axes) > min(problem.run_in(problem.x), problem.run_in(problem.y)):
        return "x and y are not both contiguous in one order"
    return direct(problem, problem.axes, widest_pack(problem.y))


def shared_inner_axis(problem: ReorderProblem, target: Target) -> Plan | str:
    run = min(problem.run_in(problem.x), problem.run_in(problem.y))
    if run == 1:
        return "x and y are not contiguous along the same axis"
    pack = math.gcd(problem.vector_pack(problem.y, (), problem.axes), run)
    return direct(problem, _in_patches(problem), pack)


def short_transpose(problem: ReorderProblem, target: Target) -> Plan | str:
    rows, columns = _contiguous_runs(problem)
    flat_source = count(rows) < count(columns)
    short, long = (rows, columns) if flat_source else (columns, rows)
    flat, other = (problem.x, problem.y) if flat_source else (problem.y, problem.x)
    depth, length = count(short), count(long)
    if depth == 1 or depth * flat.element.itemsize % tuning.WHOLE_RUN_BYTES == 0:
        return "neither side has short runs that end inside a cache line"
    if problem.padded_axes or min(flat.element.bits, other.element.bits) < 8:
        return "it has padding or 4-bit elements"
    tile = tuning.TILE_BYTES // problem.x.element.itemsize
    span = min(next_power_of_two(tile // depth + 1) // 2, next_power_of_two(length))
    if span < MAX_PACK or span * other.element.itemsize < tuning.MIN_TEAM_BYTES:
        return f"a tile of {depth} rows would be only {span} long"

    others = [axis for axis in problem.axes if axis not in rows and axis not in columns]
    try:
        flat_pack = _coarse(problem.vector_pack(flat, others, [*short, *long]), flat)
        row_pack = _coarse(problem.vector_pack(other, [*short, *others], long), other)
        sides = (
            problem.matrix(others, [*short, *long], flat_pack),
            problem.matrix([*short, *others], long, row_pack),
        )
        reading, writing = sides if flat_source else sides[::-1]
        arguments = {"x": reading.view_of(problem.x), **problem.writing_arguments(writing)}
    except NotSeparableError:
        return _NOT_SEPARABLE
    if len(sides[0].view_of(flat).inner.digits) > 1:
        return "the short runs do not follow one another in memory"
    along = ceil_div(length, span)
    arguments |= {
        "depth": depth,
        "length": length,
        "tiles": along * count(others),
        "span_bits": span.bit_length() - 1,
        "tiles_along": Divisor(along),
    }
    constants = {
        **problem.constants,
        "FLAT_SOURCE": flat_source,
        "TILE": max(next_power_of_two(depth * span), tuning.THREADS * max(flat_pack, row_pack)),
        "FLAT_VEC": flat_pack,
        "ROW_VEC": row_pack,
    }
    launches = [Launch("transpose_short", along * count(others))]
    file = "reorder/short_transpose.hip"
    return Plan(file, tuning.THREADS, problem.real, constants, arguments, launches)


def tiled_transpose(problem: ReorderProblem, target: Target) -> Plan | str:
    rows, columns = _contiguous_runs(problem)
    row_run, column_run = count(rows), count(columns)
    if row_run == 1 or column_run < tuning.MIN_TRANSPOSED_RUN:
        return f"its contiguous runs, {row_run} in x and {column_run} in y, are too short for tiles"

    # The other axes extend whichever side would otherwise leave more of its last tile empty,
    # but not a side so short that a tile would take in scraps of them.
    others = [axis for axis in problem.axes if axis not in rows and axis not in columns]
    extend_rows = row_run >= tuning.MIN_TRANSPOSED_RUN and _tile_use(row_run) <= _tile_use(
        column_run
    )
    (rows if extend_rows else columns).extend(others)
    try:
        return _tiles(problem, rows, columns, row_run, column_run)
    except NotSeparableError:
        return _NOT_SEPARABLE


def gather(problem: ReorderProblem, target: Target) -> Plan:
    pack = min(problem.vector_pack(problem.y, (), problem.axes), tuning.MAX_GATHER_PACK)
    return direct(problem, _in_patches(problem), pack)


def _coarse(pack: int, operand: Operand) -> int:
    """One of three widths, to keep the number of modules down."""
    return next(width for width in (widest_pack(operand), 4, 1) if width <= pack)


def direct(problem: ReorderProblem, axes: Sequence[Axis], pack: int) -> Plan:
    """Straight from x to y, in the order of these axes."""
    pack, total = max(pack, problem.least_pack), count(axes)
    pack_bytes = pack * max(problem.x.element.itemsize, problem.y.element.itemsize)
    vectors = tuning.MAP_BATCH if problem.epilogue.has_formula else tuning.DIRECT_BATCH
    batch = batch_for(min(pack_bytes, VECTOR_BYTES), vectors * VECTOR_BYTES)
    matrix = problem.matrix((), axes, pack)
    bounds = problem.bounds(matrix)
    if total % problem.least_pack:  # the spare half of the last byte is padding too
        everything = IndexMap((Digit(total, 1),))
        bounds.append(Instance("Bound", ("true",), (everything, everything, total)))
        total += 1
    arguments = {
        "x": matrix.view_of(problem.x),
        **problem.writing_arguments(matrix),
        "bounds": chain(bounds),
        "count": total,
    }
    constants = {**problem.constants, "VEC": pack, "BATCH": batch}
    launches = [Launch("copy_packs", ceil_div(total, tuning.THREADS * batch * pack))]
    return Plan("reorder/direct.hip", tuning.THREADS, problem.real, constants, arguments, launches)


def _in_patches(problem: ReorderProblem) -> Sequence[Axis]:
    """y's order, changed so that a block's elements cover whole cache lines of x as well."""
    if problem.run_in(problem.x) * problem.x.element.itemsize >= tuning.PATCH_BYTES // 2:
        return problem.axes
    patch: list[Axis] = []
    rest = list(problem.axes)
    for operand in (problem.y, problem.x):
        run, wanted = 1, 8 * tuning.PATCH_BYTES // operand.element.bits
        while 0 < run < wanted and (axis := _continuing(run, operand, (*patch, *rest))):
            if axis in rest:
                place, low = rest.index(axis), next_power_of_two(ceil_div(wanted, run))
                if axis.extent > low and axis.extent % low == 0:
                    axis, rest[place] = axis.split(low)
                else:
                    del rest[place]
                patch.append(axis)
            run *= axis.extent
        if count(patch) % problem.least_pack:  # the halves of a byte must stay together
            return problem.axes
    return [*patch, *rest]


def _continuing(run: int, operand: Operand, axes: Sequence[Axis]) -> Axis | None:
    """The axis that carries on where this many contiguous elements end."""
    return next((a for a in axes if stride_along(a, operand.addressing) == run), None)


def _contiguous_runs(problem: ReorderProblem) -> tuple[list[Axis], list[Axis]]:
    """Axes that are contiguous in x, and others that are in y. The shorter run has first pick."""
    rows: list[Axis] = []
    columns: list[Axis] = []
    free = list(problem.axes)
    while True:
        sides = sorted([(rows, problem.x), (columns, problem.y)], key=lambda side: count(side[0]))
        for run, operand in sides:
            if axis := _continuing(count(run), operand, free):
                run.append(axis)
                free.remove(axis)
                break
        else:
            return rows, columns


def _tile_use(run: int) -> float:
    side = min(next_power_of_two(run), 2 * tuning.TILE_ROW_ELEMENTS)
    return run / (ceil_div(run, side) * side)


def _tiles(
    problem: ReorderProblem, rows: list[Axis], columns: list[Axis], row_run: int, column_run: int
) -> Plan | str:
    read_pack = problem.vector_pack(problem.x, columns, rows)
    most = min(tuning.MAX_TILE_WRITE_PACK, max(4, widest_pack(problem.x)))
    write_pack = min(problem.vector_pack(problem.y, rows, columns), most)
    if write_pack < problem.least_pack:
        return "y's rows do not end on whole bytes"
    height, width = _tile_shape(problem, row_run, column_run, read_pack, write_pack)
    down, across = ceil_div(count(rows), height), ceil_div(count(columns), width)
    reading, writing = (
        problem.matrix(columns, rows, read_pack),
        problem.matrix(rows, columns, write_pack),
    )
    constants = {
        **problem.constants,
        "TILE_ROWS": height,
        "TILE_COLUMNS": width,
        "READ_VEC": read_pack,
        "WRITE_VEC": write_pack,
    }
    arguments = {
        "x": reading.view_of(problem.x),
        **problem.writing_arguments(writing),
        "bounds": chain(problem.bounds(writing)),
        "read_bounds": chain(problem.bounds(reading)),
        "rows": count(rows),
        "columns": count(columns),
        "tiles": down * across,
        # Along the shorter side first, so that tiles which share cache lines run at about one time.
        "down_first": int(down < across),
        "line": Divisor(min(down, across)),
    }
    launches = [Launch("transpose_tiles", down * across)]
    file = "reorder/tiled_transpose.hip"
    return Plan(file, tuning.THREADS, problem.real, constants, arguments, launches)


def _tile_shape(
    problem: ReorderProblem, row_run: int, column_run: int, read_pack: int, write_pack: int
) -> tuple[int, int]:
    """About square, unless one of the runs is shorter than a side."""
    threads = tuning.THREADS
    area = min(
        tuning.TILE_BYTES // max(problem.x.element.itemsize, 2),
        tuning.MAX_TILE_ACCESSES * threads * min(read_pack, write_pack),
    )
    area = max(area, threads * max(read_pack, write_pack))
    width = max(tuning.TILE_ROW_ELEMENTS, tuning.TILE_ROW_BYTES // problem.y.element.itemsize)
    if problem.x.element.itemsize == 1:  # the exchange of runs has too few to choose from
        width = tuning.TILE_ROW_ELEMENTS
    if write_pack == 1:
        width = tuning.UNALIGNED_TILE_ROW_ELEMENTS
    width = max(width, area // max(next_power_of_two(row_run), read_pack))
    width = min(width, max(next_power_of_two(column_run), write_pack), threads * write_pack)
    return min(area // width, threads * read_pack), width


VARIANTS = (dense, shared_inner_axis, short_transpose, tiled_transpose, gather)
