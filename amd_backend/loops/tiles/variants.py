"""The ways to run a Product on our own kernels."""

import math

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.loops.tiles.arithmetic import MIN_LINE_BYTES, Parts, quad_of
from amd_backend.loops.tiles.product import Product
from amd_backend.loops.tiles.results import destination
from amd_backend.loops.tiles.steps import FMA
from amd_backend.loops.tiles.tiling import MIN_WAVES, tiling
from amd_backend.loops.tiles.tuning import FewRowsTuning, TileTuning

FEW_ROWS = 16
"""As many as one matrix step has. Up to here, the order of the sums does not depend on them."""


def few_rows(product: Product, target: Target) -> Plan | str:
    tuning, (batches, rows, columns) = FewRowsTuning.of(target), product.sizes
    arithmetic, step = product.arithmetic, product.arithmetic.step
    if rows > FEW_ROWS:
        return _many_rows(rows)
    if step == FMA or any(map(product.is_early, product.factors)):
        return "there is no matrix instruction for its values as they are"
    slab = math.gcd(8 * tuning.slab_bytes // product.columns.values.element.bits, arithmetic.group)
    slab = max(slab, MIN_LINE_BYTES // product.input.itemsize)
    share = slab // step.shares
    if product.depth.extent % slab or not product.packs(product.columns, share, across=False):
        return f"its columns are not contiguous in whole slabs of {slab}"
    row_bytes = share * product.input.itemsize * step.lines
    unroll = max(1, min(tuning.slabs, tuning.few_rows_bytes // row_bytes))

    # As many waves as fill the GPU once, and have room for their sums.
    tiles = ceil_div(columns, tuning.few_rows_columns)
    slice_bytes = arithmetic.slice_bytes(tuning.few_rows_columns)
    waves = target.compute_units * tuning.few_rows_unit_waves // max(tiles * batches, 1)
    most = min(tuning.few_rows_threads // target.wave_size, target.lds_bytes // slice_bytes)
    waves = next_power_of_two(min(max(waves, MIN_WAVES), most) + 1) // 2
    turn = waves * unroll * slab
    most_parts = target.compute_units // max(tiles * batches, 1)
    parts = Parts.of(product.depth.extent, most_parts, 2 * turn, turn)

    output, _, then = destination(product, parts.number, in_packs=False)
    located = product.arguments(share, False, tiles * bool(rows), parts)
    arguments = {"product": located, "output": output}
    constants = {"TILE_COLUMNS": tuning.few_rows_columns, "SLAB": slab, "UNROLL": unroll}
    constants["MIN_BLOCKS"] = tuning.few_rows_unit_waves // waves
    rest = Launch("multiply_few_rows", 0), waves, waves * slice_bytes, constants, arguments
    return Plan([arithmetic.kernels("tiles/few_rows.hip", *rest), *then])


def few_rows_in_tiles(product: Product, target: Target) -> Plan | str:
    if (rows := product.sizes[1]) > FEW_ROWS:
        return _many_rows(rows)
    return _in_tiles(product, FEW_ROWS, TileTuning.of(target).tile_columns)


def small_tiles(product: Product, target: Target) -> Plan | str:
    tuning, (batches, rows, columns) = TileTuning.of(target), product.sizes
    tiles = batches * ceil_div(rows, tuning.tile_rows) * ceil_div(columns, tuning.tile_columns)
    parts = max(1, product.depth.extent // (2 * tuning.min_part_depth))
    if min(rows, columns) > tuning.small_tile and 2 * tiles * parts > target.compute_units:
        return "it has work enough for larger ones"
    return _in_tiles(product, tuning.small_tile, tuning.small_tile)


def large_tiles(product: Product, target: Target) -> Plan:
    tuning, (batches, rows, columns) = TileTuning.of(target), product.sizes

    def busiest_unit(width: int) -> int:
        """The columns of all its tiles."""
        tiles = batches * ceil_div(rows, tuning.tile_rows) * ceil_div(columns, width)
        return width * ceil_div(tiles, target.compute_units)

    wide = tiling(product.arithmetic, tuning.tile_rows, 2 * tuning.tile_columns)
    fits = (
        wide.constants["READS_AHEAD"] and wide.depth * product.input.itemsize == tuning.line_bytes
    )
    long = product.depth.extent * product.input.itemsize >= tuning.min_wide_line_bytes
    if fits and long and busiest_unit(wide.columns) <= busiest_unit(tuning.tile_columns):
        return _in_tiles(product, tuning.tile_rows, wide.columns)
    return _in_tiles(product, tuning.tile_rows, tuning.tile_columns)


def _many_rows(rows: int) -> str:
    return f"it has {rows} rows, which is more than {FEW_ROWS}"


def _in_tiles(product: Product, tile_rows: int, tile_columns: int) -> Plan:
    tuning, (batches, rows, columns) = TileTuning.of(product.target), product.sizes
    tile = tiling(product.arithmetic, tile_rows, tile_columns)
    row_tiles, column_tiles = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    tiles = row_tiles * column_tiles
    depth = product.depth.extent
    parts = tile.parts(product.arithmetic, depth, batches * tiles, most=depth)

    band = tuning.band * ceil_div(tile.columns, tuning.tile_columns)
    output, pack, then = destination(product, parts.number)
    arguments = {
        "product": product.arguments(quad_of(product.input), True, tiles, parts),
        "output": output,
        "row_tiles": row_tiles,
        "band_tiles": Divisor(band * column_tiles),
    }
    constants = tile.constants | {"BAND": band, "VEC": pack}
    rest = (
        Launch("multiply_tiles", 0, prefetches=True),
        tile.waves,
        tile.shared_bytes,
        constants,
        arguments,
    )
    return Plan([product.arithmetic.kernels("tiles/product.hip", *rest), *then])
