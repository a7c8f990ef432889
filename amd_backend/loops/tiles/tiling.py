"""Tiling: how a block's tile is divided among its waves, and buffered in shared memory."""

import math
from typing import NamedTuple

from amd_backend.core.axes import next_power_of_two
from amd_backend.core.dtypes import F64, S8
from amd_backend.loops.tiles.arithmetic import MIN_LINE_BYTES, Arithmetic, Feed, Parts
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

    def parts(
        self, arithmetic: Arithmetic, depth: int, tiles: int, most: int, unit_tiles: int = 1
    ) -> Parts:
        """Up to the `most`, to give each compute unit so many tiles, or more if they are small."""
        tuning = TileTuning.of(arithmetic.target)
        smaller = tuning.tile_rows * tuning.tile_columns // (self.rows * self.columns)
        wanted = arithmetic.target.compute_units * min(
            max(smaller, unit_tiles), tuning.unit_small_tiles
        )
        granule = tuning.line_bytes // arithmetic.input.itemsize
        return Parts.of(depth, min(wanted // max(tiles, 1), most), tuning.min_part_depth, granule)


def tiling(arithmetic: Arithmetic, rows: int, columns: int) -> Tiling:
    """For a tile of this size, or less if that is more than a block has registers for."""
    tuning, feeds = TileTuning.of(arithmetic.target), arithmetic.feeds
    roomy = arithmetic.step == MMA_SYNC and all(feed.in_packs for feed in feeds)
    registers = tuning.lane_registers * (2 if roomy and tuning.doubles_sums else 1)
    wave_sums = arithmetic.target.wave_size * registers // _registers_for_a_sum(arithmetic)
    while rows * columns > _MAX_WAVES * wave_sums:
        rows, columns = (rows // 2, columns) if rows >= columns else (rows, columns // 2)
    waves = max(MIN_WAVES, rows * columns // wave_sums)
    # Each wave reads its own rows and columns, so its part should be as square as can be.
    choices = [n for n in (8, 4, 2, 1) if n <= waves and rows * n >= 16 * waves]
    column_waves = min(choices, key=lambda n: rows * n // waves + columns // n)

    copied = [_is_copied(arithmetic, feed) for feed in feeds]
    # On its unit, where a further buffer must hide its waits.
    alone = rows * columns > tuning.tile_rows * tuning.tile_columns
    budget = arithmetic.target.lds_bytes // (1 if alone else tuning.resident_tiles)
    stages = tuning.stages + alone if any(copied) else 2
    line_bytes = math.gcd(tuning.line_bytes, arithmetic.group * arithmetic.input.itemsize)
    # Values that are loaded one by one take a register each until they are stored.
    gathers = not all(feed.in_packs for feed in feeds)
    if gathers or stages * (rows + columns) * line_bytes > budget:
        line_bytes = MIN_LINE_BYTES
    stages = max(2, min(stages, budget // ((rows + columns) * line_bytes)))
    slices = waves * arithmetic.slice_bytes(columns // column_waves)
    depth = line_bytes // arithmetic.input.itemsize
    constants = {
        "TILE_ROWS": rows,
        "TILE_COLUMNS": columns,
        "COLUMN_WAVES": column_waves,
        "DEPTH": depth,
        "STAGES": stages,
        "ASYNC_COPIES": any(copied),
        "READS_AHEAD": roomy and all(copied) and bool(tuning.reads_ahead),
    }
    shared_bytes = max(stages * (rows + columns) * line_bytes, slices)
    return Tiling(rows, columns, waves, column_waves, depth, shared_bytes, constants)


def _registers_for_a_sum(arithmetic: Arithmetic) -> int:
    """With those of its group's total, or else of the sums that make up for zero points."""
    own = 2 if arithmetic.input == F64 else 1
    if arithmetic.group:
        return next_power_of_two(own + arithmetic.compute_type.itemsize // 4)
    return own * (2 if any(map(arithmetic.shifts_sums, arithmetic.feeds)) else 1)


def _is_copied(arithmetic: Arithmetic, feed: Feed) -> bool:
    """Straight to shared memory, by the instruction that came with NVIDIA's matrix step.

    That step can also transpose 16-bit values as it reads them.
    """
    changed = feed.early or (feed.padded and arithmetic.shifts_sums(feed))
    transposable = arithmetic.input.bits == 16
    as_it_is = (
        feed.element == arithmetic.input and not changed and (transposable or not feed.across)
    )
    return as_it_is and feed.in_packs and step_for(S8, arithmetic.target) == MMA_SYNC
