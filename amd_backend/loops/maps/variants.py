"""The variants of any map."""

import math
from collections.abc import Sequence
from dataclasses import replace

from amd_backend.core.axes import (
    Axis,
    IndexMap,
    NotSeparableError,
    ceil_div,
    count,
    next_power_of_two,
    stride_along,
)
from amd_backend.core.formula import CARRIED
from amd_backend.core.layout import Digit
from amd_backend.core.operands import VECTOR_BYTES, Divisor, Instance, Matrix, Operand, chain
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.loops.maps.loop import MAX_PACK, MapLoop, widest_pack

_NOT_SEPARABLE = "blocks or groups that do not divide one another lie on both sides of a tile"


def dense(loop: MapLoop, target: Target) -> Plan | str:
    if count(loop.axes) > min(loop.run_in(loop.x), loop.run_in(loop.y)):
        return "x and y are not both contiguous in one order"
    return direct(loop, loop.axes, widest_pack(loop.y))


def shared_inner_axis(loop: MapLoop, target: Target) -> Plan | str:
    run = min(loop.run_in(loop.x), loop.run_in(loop.y))
    if run == 1:
        return "x and y are not contiguous along the same axis"
    pack = math.gcd(loop.vector_pack(loop.y, (), loop.axes), run)
    return direct(loop, _in_patches(loop), pack)


def short_transpose(loop: MapLoop, target: Target) -> Plan | str:
    tuning = loop.tuning
    rows, columns = _contiguous_runs(loop)
    flat_source = count(rows) < count(columns)
    short, long = (rows, columns) if flat_source else (columns, rows)
    flat, other = (loop.x, loop.y) if flat_source else (loop.y, loop.x)
    depth, length = count(short), count(long)
    if depth == 1 or depth * flat.element.itemsize % tuning.whole_run_bytes == 0:
        return "neither side has short runs that end inside a cache line"
    if loop.padded_axes or min(flat.element.bits, other.element.bits) < 8:
        return "it has padding or 4-bit elements"
    tile = tuning.short_tile_bytes // loop.x.element.itemsize
    # Its rows are short if it is deep, and then only aligned ones cover whole sectors.
    if (
        tile // depth < tuning.min_span_bytes
        and length * other.element.itemsize % VECTOR_BYTES == 0
    ):
        tile *= 2
    span = min(next_power_of_two(tile // depth + 1) // 2, next_power_of_two(length))
    if span < MAX_PACK or span * other.element.itemsize < tuning.min_span_bytes:
        return f"a tile of {depth} rows would be only {span} long"

    others = [axis for axis in loop.axes if axis not in rows and axis not in columns]
    try:
        sides = (
            loop.side(flat, others, [*short, *long], coarse=True),
            loop.side(other, [*short, *others], long, coarse=True),
        )
        reading, writing = sides if flat_source else sides[::-1]
        arguments = {"x": reading.view_of(loop.x), **loop.writing_arguments(writing)}
    except NotSeparableError:
        return _NOT_SEPARABLE
    if len(sides[0].view_of(flat).inner.digits) > 1:
        return "the short runs do not follow one another in memory"
    overlap = _overlap(loop, writing, span, MAX_PACK)  # a whole number of either side's packs
    along, (flat_pack, row_pack) = ceil_div(length, span - overlap), (side.pack for side in sides)
    arguments |= {
        "depth": depth,
        "length": length,
        "tiles": along * count(others),
        "span_bits": span.bit_length() - 1,
        "tiles_along": Divisor(along),
    }
    constants = {
        "FLAT_SOURCE": flat_source,
        "TILE": max(next_power_of_two(depth * span), tuning.map_threads * max(flat_pack, row_pack)),
        "FLAT_VEC": flat_pack,
        "ROW_VEC": row_pack,
        "OVERLAP": overlap,
        "READS_RAGGED": reading.ragged,
        "WRITES_RAGGED": writing.ragged,
    }
    launch = Launch("transpose_short", along * count(others))
    return loop.plan("maps/short_transpose.hip", launch, constants, arguments)


def tiled_transpose(loop: MapLoop, target: Target) -> Plan | str:
    tuning = loop.tuning
    rows, columns = _contiguous_runs(loop)
    row_run, column_run = count(rows), count(columns)
    if row_run == 1 or column_run < tuning.min_transposed_run:
        return f"its contiguous runs, {row_run} in x and {column_run} in y, are too short for tiles"
    # NVIDIA pieces unaligned packs together. For short runs, that costs what it saves.
    if not (target.is_amd or loop.padded_axes or row_run > MAX_PACK):
        loop = replace(loop, tuning=replace(tuning, min_aligned_bytes=0))

    others = [axis for axis in loop.axes if axis not in rows and axis not in columns]
    try:
        sides = (
            loop.side(loop.x, [*columns, *others], rows),
            loop.side(loop.y, [*rows, *others], columns),
        )
        if any(side.ragged for side in sides):
            return _tiles(loop, rows, columns, others, row_run, column_run)
        # The other axes extend whichever side would otherwise leave more of its last tile empty,
        # but not a side so short that a tile would take in scraps of them.
        emptier = _tile_use(loop, row_run) <= _tile_use(loop, column_run)
        extend_rows = emptier and row_run >= tuning.min_transposed_run
        (rows if extend_rows else columns).extend(others)
        return _tiles(loop, rows, columns, [], row_run, column_run)
    except NotSeparableError:
        return _NOT_SEPARABLE


def gather(loop: MapLoop, target: Target) -> Plan:
    pack = min(loop.vector_pack(loop.y, (), loop.axes), loop.tuning.max_gather_pack)
    return direct(loop, _in_patches(loop), pack)


def direct(loop: MapLoop, axes: Sequence[Axis], pack: int) -> Plan:
    """Straight from x to y, in the order of these axes."""
    tuning = loop.tuning
    pack, total = max(pack, loop.least_pack), count(axes)
    pack_bytes = pack * max(loop.x.element.itemsize, loop.y.element.itemsize)
    vectors = tuning.direct_vectors if loop.first is CARRIED else tuning.formula_vectors
    unroll = min(tuning.max_unroll, vectors * VECTOR_BYTES // min(pack_bytes, VECTOR_BYTES))
    matrix = loop.matrix((), axes, pack)
    bounds = loop.bounds(matrix)
    if total % loop.least_pack:  # the spare half of the last byte is padding too
        everything = IndexMap((Digit(total, 1),))
        bounds.append(Instance("Bound", ("true",), (everything, everything, total)))
        total += 1
    arguments = {
        "x": matrix.view_of(loop.x),
        **loop.writing_arguments(matrix),
        "bounds": chain(bounds),
        "count": total,
    }
    launch = Launch("copy_packs", ceil_div(total, tuning.map_threads * unroll * pack))
    return loop.plan("maps/direct.hip", launch, {"VEC": pack, "UNROLL": unroll}, arguments)


def _in_patches(loop: MapLoop) -> Sequence[Axis]:
    """y's order, changed so that a block's elements cover whole cache lines of x as well."""
    tuning = loop.tuning
    if loop.run_in(loop.x) * loop.x.element.itemsize >= tuning.patch_bytes // 2:
        return loop.axes
    patch: list[Axis] = []
    rest = list(loop.axes)
    for operand in (loop.y, loop.x):
        run, wanted = 1, 8 * tuning.patch_bytes // operand.element.bits
        while 0 < run < wanted and (axis := _continuing(run, operand, (*patch, *rest))):
            if axis in rest:
                place, low = rest.index(axis), next_power_of_two(ceil_div(wanted, run))
                if axis.extent > low and axis.extent % low == 0:
                    axis, rest[place] = axis.split(low)
                else:
                    del rest[place]
                patch.append(axis)
            run *= axis.extent
        if count(patch) % loop.least_pack:  # the halves of a byte must stay together
            return loop.axes
    return [*patch, *rest]


def _continuing(run: int, operand: Operand, axes: Sequence[Axis]) -> Axis | None:
    """The axis that carries on where this many contiguous elements end."""
    return next((a for a in axes if stride_along(a, operand.addressing) == run), None)


def _contiguous_runs(loop: MapLoop) -> tuple[list[Axis], list[Axis]]:
    """Axes that are contiguous in x, and others that are in y. The shorter run has first pick."""
    rows: list[Axis] = []
    columns: list[Axis] = []
    free = list(loop.axes)
    while True:
        sides = sorted([(rows, loop.x), (columns, loop.y)], key=lambda side: count(side[0]))
        for run, operand in sides:
            if axis := _continuing(count(run), operand, free):
                run.append(axis)
                free.remove(axis)
                break
        else:
            return rows, columns


def _overlap(loop: MapLoop, writing: Matrix, width: int, pack: int) -> int:
    """What tiles of this width have in common: see write_aligned in maps/ragged.h."""
    repays = writing.ragged and width >= loop.tuning.min_overlapped_packs * pack
    return pack if repays and not loop.padded_axes else 0


def _tile_use(loop: MapLoop, run: int) -> float:
    side = min(next_power_of_two(run), 2 * loop.tuning.tile_row_elements)
    return run / (ceil_div(run, side) * side)


def _tiles(
    loop: MapLoop,
    rows: list[Axis],
    columns: list[Axis],
    slabs: list[Axis],
    row_run: int,
    column_run: int,
) -> Plan | str:
    tuning = loop.tuning
    reading = loop.side(loop.x, [*columns, *slabs], rows)
    writing = loop.side(loop.y, [*rows, *slabs], columns)
    most = min(tuning.max_tile_write_pack, max(4, widest_pack(loop.x)))
    writing = writing._replace(pack=min(writing.pack, most))
    read_pack, write_pack = reading.pack, writing.pack
    if write_pack < loop.least_pack:
        return "y's rows do not end on whole bytes"
    height, width = _tile_shape(loop, row_run, column_run, reading, writing)
    overlap = _overlap(loop, writing, width, write_pack)
    down, across = ceil_div(count(rows), height), ceil_div(count(columns), width - overlap)
    constants = {"TILE_ROWS": height, "TILE_COLUMNS": width, "OVERLAP": overlap}
    constants |= {"READS_RAGGED": reading.ragged, "WRITES_RAGGED": writing.ragged}
    constants |= {"READ_VEC": read_pack, "WRITE_VEC": write_pack}
    arguments = {
        "x": reading.view_of(loop.x),
        **loop.writing_arguments(writing),
        "bounds": chain(loop.bounds(writing)),
        "read_bounds": chain(loop.bounds(reading)),
        "rows": count(rows),
        "columns": count(columns),
        "tiles": down * across * count(slabs),
        "slab_tiles": Divisor(down * across),
        # Along the shorter side first, so that tiles which share cache lines run at about one time.
        "down_first": int(down < across),
        "line": Divisor(min(down, across)),
    }
    launch = Launch("transpose_tiles", down * across * count(slabs))
    return loop.plan("maps/tiled_transpose.hip", launch, constants, arguments)


def _tile_shape(
    loop: MapLoop, row_run: int, column_run: int, reading: Matrix, writing: Matrix
) -> tuple[int, int]:
    """About square, unless one of the runs is shorter than a side."""
    tuning = loop.tuning
    threads, read_pack, write_pack = tuning.map_threads, reading.pack, writing.pack
    packs = 0 if reading.ragged and loop.padded_axes else tuning.max_tile_packs
    area = min(
        tuning.tile_bytes // max(loop.x.element.itemsize, 2),
        threads * max(tuning.max_tile_accesses, packs * min(read_pack, write_pack)),
    )
    if (reading.ragged or writing.ragged) and not (reading.ragged and loop.x.element.bits == 8):
        area = min(area, tuning.ragged_tile_elements)
    area = max(area, threads * max(read_pack, write_pack))
    width = max(tuning.tile_row_elements, tuning.tile_row_bytes // loop.y.element.itemsize)
    if loop.x.element.itemsize == 1:  # the exchange of runs has too few to choose from
        width = tuning.tile_row_elements
    if write_pack == 1 or writing.ragged:
        width = tuning.unaligned_tile_row_elements
    width = max(width, area // max(next_power_of_two(row_run), read_pack))
    width = min(width, max(next_power_of_two(column_run), write_pack), threads * write_pack)
    return min(area // width, threads * read_pack), width


VARIANTS = (dense, shared_inner_axis, short_transpose, tiled_transpose, gather)
