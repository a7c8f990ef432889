"""Tiling: how a block's tile is divided among its waves, and buffered in shared memory."""

import math
from typing import NamedTuple

from amd_backend.core.axes import next_power_of_two
from amd_backend.core.dtypes import F64, S8
from amd_backend.loops.tiles.product import MIN_LINE_BYTES, Factor, Product
from amd_backend.loops.tiles.steps import MMA_SYNC, step_for
from amd_backend.loops.tiles.tuning import TileTuning

MIN_WAVES, _MAX_WAVES = 4, 8


class Tiling(NamedTuple):
    rows: int
    columns: int
    waves: int
    column_waves: int
    depth: int
    """Of k, in each buffer."""
    shared_bytes: int
    constants: dict[str, int]


def tiling(product: Product, rows: int, columns: int) -> Tiling:
    """For a tile of this size, or less if that is more than a block has registers for."""
    tuning, factors = TileTuning.of(product.target), product.factors
    in_packs = [bool(product.packs(f, product.quad, product.lies_across(f))) for f in factors]
    roomy = product.step == MMA_SYNC and all(in_packs)
    registers = tuning.lane_registers * (2 if roomy else 1)
    wave_sums = product.target.wave_size * registers // _registers_for_a_sum(product)
    while rows * columns > _MAX_WAVES * wave_sums:
        rows, columns = (rows // 2, columns) if rows >= columns else (rows, columns // 2)
    waves = max(MIN_WAVES, rows * columns // wave_sums)
    # Each wave reads its own rows and columns, so its part should be as square as can be.
    choices = [n for n in (8, 4, 2, 1) if n <= waves and rows * n >= 16 * waves]
    column_waves = min(choices, key=lambda n: rows * n // waves + columns // n)

    copied = [packed and _may_copy(product, f) for f, packed in zip(factors, in_packs, strict=True)]
    alone = columns > tuning.tile_columns  # on its unit, where a further buffer must hide its waits
    budget = product.target.lds_bytes // (1 if alone else tuning.resident_tiles)
    stages = tuning.stages + alone if any(copied) else 2
    line_bytes = math.gcd(tuning.line_bytes, product.group * product.input.itemsize)
    line_bytes = line_bytes if stages * (rows + columns) * line_bytes <= budget else MIN_LINE_BYTES
    stages = max(2, min(stages, budget // ((rows + columns) * line_bytes)))
    slices = waves * product.slice_bytes(columns // column_waves)
    depth = line_bytes // product.input.itemsize
    constants = {
        "TILE_ROWS": rows,
        "TILE_COLUMNS": columns,
        "COLUMN_WAVES": column_waves,
        "DEPTH": depth,
        "STAGES": stages,
        "ASYNC_COPIES": any(copied),
        # With the registers that no loader needs, a wave reads a step's operands a step early.
        "READS_AHEAD": roomy and all(copied),
    }
    shared_bytes = max(stages * (rows + columns) * line_bytes, slices)
    return Tiling(rows, columns, waves, column_waves, depth, shared_bytes, constants)


def _registers_for_a_sum(product: Product) -> int:
    """With those of its group's total, or else of the sums that make up for zero points."""
    own = 2 if product.input == F64 else 1
    if product.group:
        return next_power_of_two(own + product.op.compute_type.itemsize // 4)
    return own * (2 if any(map(product.shifts_sums, product.factors)) else 1)


def _may_copy(product: Product, factor: Factor) -> bool:
    """Straight to shared memory, by the instruction that came with NVIDIA's matrix step."""
    changed = product.is_early(factor) or product.lies_across(factor)
    as_it_is = factor.values.element == product.input and not changed
    return as_it_is and step_for(S8, product.target) == MMA_SYNC
