"""The ways to run a Product on our own kernels."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.dtypes import F64, S8
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.devices import Target
from amd_backend.loops.tiles.product import MIN_LINE_BYTES, Product
from amd_backend.loops.tiles.results import destination
from amd_backend.loops.tiles.steps import FMA, MMA_SYNC, step_for
from amd_backend.loops.tiles.tuning import FewRowsTuning, TileTuning

FEW_ROWS = 16
"""As many as one matrix step has. Up to here, no choice depends on their number."""
_SMALL_TILE = 64
_MIN_WAVES, _MAX_WAVES = 4, 8


def few_rows(product: Product, target: Target) -> Plan | str:
    tuning, step = FewRowsTuning.of(target), step_for(product.input, target)
    (batches, rows, columns), factors = product.sizes, (product.rows, product.columns)
    if rows > FEW_ROWS:
        return _many_rows(rows)
    if step == FMA or any(map(product.is_early, factors)):
        return "there is no matrix instruction for its values as they are"
    # The rows' type has no say in it: a slab holds whole steps in any case.
    slab = math.gcd(8 * tuning.slab_bytes // product.columns.values.element.bits, product.group)
    slab = max(slab, MIN_LINE_BYTES // product.input.itemsize)
    share = slab // step.shares
    if product.depth.extent % slab or not product.packs(product.columns, share, across=False):
        return f"its columns are not contiguous in whole slabs of {slab}"

    threads, width = tuning.few_rows_threads, tuning.few_rows_columns
    waves, tiles = threads // target.wave_size, ceil_div(columns, width)
    row_bytes = share * product.input.itemsize * (2 if step == MMA_SYNC else 1)
    unroll = max(1, min(tuning.slabs, tuning.few_rows_bytes // row_bytes))
    turn = waves * unroll * slab
    parts = product.parts(tiles * batches, target.compute_units, 2 * turn, turn)
    output, _, then = destination(product, parts.number, in_packs=False)
    located = (product.located(factor, share, across=False) for factor in factors)
    arguments = {"product": product.arguments(located, tiles * bool(rows), parts), "output": output}
    constants = {"TILE_COLUMNS": width, "SLAB": slab, "UNROLL": unroll}
    launch = Launch("multiply_few_rows", 0)
    shared_bytes = waves * _slice_bytes(product, width)
    kernels = _kernels(product, "few_rows", launch, threads, constants, arguments, shared_bytes)
    return Plan([kernels, *then])


def few_rows_in_tiles(product: Product, target: Target) -> Plan | str:
    if (rows := product.sizes[1]) > FEW_ROWS:
        return _many_rows(rows)
    return _in_tiles(product, target, FEW_ROWS, TileTuning.of(target).tile_columns)


def small_tiles(product: Product, target: Target) -> Plan | str:
    tuning, (batches, rows, columns) = TileTuning.of(target), product.sizes
    tiles = batches * ceil_div(rows, tuning.tile_rows) * ceil_div(columns, tuning.tile_columns)
    parts = max(1, product.depth.extent // (2 * tuning.min_part_depth))
    if min(rows, columns) > _SMALL_TILE and 2 * tiles * parts > target.compute_units:
        return "it has work enough for larger ones"
    return _in_tiles(product, target, _SMALL_TILE, _SMALL_TILE)


def large_tiles(product: Product, target: Target) -> Plan:
    tuning = TileTuning.of(target)
    return _in_tiles(product, target, tuning.tile_rows, tuning.tile_columns)


def _many_rows(rows: int) -> str:
    return f"it has {rows} rows, which is more than {FEW_ROWS}"


class _Tile(NamedTuple):
    rows: int
    columns: int
    waves: int
    column_waves: int


def _tile(product: Product, rows: int, columns: int, registers: int) -> _Tile:
    """Of this size, or less if that is more than a block has registers for."""
    per_sum = 2 if product.input == F64 else 1
    per_sum += product.op.compute_type.itemsize // 4 if product.group else 0
    per_sum += (
        any(product.shifts_sums(factor) for factor in (product.rows, product.columns))
        and not product.group
    )
    wave_sums = product.target.wave_size * registers // next_power_of_two(per_sum)
    while rows * columns > _MAX_WAVES * wave_sums:
        rows, columns = (rows // 2, columns) if rows >= columns else (rows, columns // 2)
    waves = max(_MIN_WAVES, rows * columns // wave_sums)
    # Each wave reads its own rows and columns, so its part should be as square as can be.
    choices = [n for n in (8, 4, 2, 1) if n <= waves and rows * n >= 16 * waves]
    return _Tile(rows, columns, waves, min(choices, key=lambda n: rows * n // waves + columns // n))


def _in_tiles(product: Product, target: Target, tile_rows: int, tile_columns: int) -> Plan:
    tuning, step = TileTuning.of(target), step_for(product.input, target)
    (batches, rows, columns), factors = product.sizes, (product.rows, product.columns)
    across = [product.lies_across(factor) for factor in factors]
    copied = [
        step_for(S8, target) == MMA_SYNC  # which came with the copies that do not wait
        and factor.values.element == product.input
        and not (lies_across or product.is_early(factor))
        and product.packs(factor, product.quad, across=False)
        for factor, lies_across in zip(factors, across, strict=True)
    ]
    plain = all(copied) and step != FMA
    tile = _tile(product, tile_rows, tile_columns, tuning.lane_registers * (2 if plain else 1))

    line_bytes = math.gcd(tuning.line_bytes, product.group * product.input.itemsize)
    stages, lines = tuning.stages if any(copied) else 2, tile.rows + tile.columns
    budget = target.lds_bytes // tuning.resident_tiles
    line_bytes = line_bytes if stages * lines * line_bytes <= budget else MIN_LINE_BYTES
    stages = max(2, min(stages, budget // (lines * line_bytes)))
    slices = tile.waves * _slice_bytes(product, tile.columns // tile.column_waves)
    shared_bytes, depth = (
        max(stages * lines * line_bytes, slices),
        line_bytes // product.input.itemsize,
    )

    row_tiles, column_tiles = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    # Smaller tiles do less with what they load, and need more company to hide their waits.
    wanted = target.compute_units * min(
        4, tuning.tile_rows * tuning.tile_columns // (tile.rows * tile.columns)
    )
    tiles = row_tiles * column_tiles
    parts = product.parts(batches * tiles, wanted, tuning.min_part_depth, depth)
    output, pack, then = destination(product, parts.number)
    located = (product.located(f, product.quad, a) for f, a in zip(factors, across, strict=True))
    arguments = {"product": product.arguments(located, tiles, parts), "output": output}
    arguments |= {"row_tiles": row_tiles, "band_tiles": Divisor(tuning.band * column_tiles)}
    constants = {
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.columns,
        "COLUMN_WAVES": tile.column_waves,
        "DEPTH": depth,
        "STAGES": stages,
        "BAND": tuning.band,
        "VEC": pack,
        "ASYNC_COPIES": any(copied),
        "READS_AHEAD": step == MMA_SYNC and bool(tuning.reads_ahead),
    }
    launch, threads = Launch("multiply_tiles", 0, prefetches=True), tile.waves * target.wave_size
    kernels = _kernels(product, "product", launch, threads, constants, arguments, shared_bytes)
    return Plan([kernels, *then])


def _slice_bytes(product: Product, columns: int) -> int:
    return 16 * (columns + 4) * product.op.compute_type.itemsize


def _kernels(
    product: Product,
    file: str,
    launch: Launch,
    threads: int,
    constants: Mapping[str, int],
    arguments: Mapping[str, Any],
    shared_bytes: int,
) -> Kernels:
    step = step_for(product.input, product.target)
    return Kernels(
        f"tiles/{file}.hip",
        threads,
        product.op.compute_type,
        {**constants, "GROUPED": bool(product.group)},
        arguments,
        [launch._replace(tiles=arguments["product"]["all_tiles"], matrix_cores=step != FMA)],
        types={"Input": product.input.name, "Step": f"struct {step.name}"},
        shared_bytes=shared_bytes,
    )
