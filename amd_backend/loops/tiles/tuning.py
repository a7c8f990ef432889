"""The settings of the tile loop, measured on NVIDIA."""

from amd_backend.core.tuning import Settings, choice


class TileTuning(Settings):
    # Large enough that the matrix cores, and not the caches, set the pace.
    tile_rows: int = choice(128, 64)
    tile_columns: int = choice(128, 64)
    # From this long a line, a block that has a unit to itself and twice the columns is quicker.
    min_wide_line_bytes: int = 4096
    # For a product that would leave units idle. Such tiles do less with what they load, so k is
    # divided until each unit has several, to hide one another's waits.
    small_tile: int = choice(64, 32)
    unit_small_tiles: int = 4
    # Registers for a lane's sums. NVIDIA's operands are smaller, and leave room for twice as many.
    lane_registers: int = choice(64, 32)
    doubles_sums: int = 1
    # With the registers that no loader needs, a wave reads a step's operands a step early.
    reads_ahead: int = choice(1, 0)
    # Of each line in one buffer: a whole cache line, where the shared memory allows.
    line_bytes: int = choice(128, 64)
    # Buffers for copies that do not wait. Two are enough when registers hold the next one.
    stages: int = choice(3, 2)
    # Blocks that share a compute unit, so one's barriers and stores hide behind another's work.
    resident_tiles: int = choice(2, 1)
    # Rows of tiles that are under way together.
    band: int = choice(8, 4, 16)
    # A part of k is at least this long, or its partial results would cost more than they save.
    min_part_depth: int = choice(512, 256, 2048)
    # Threads, and parts that each has in flight, when the parts are added.
    finish_threads: int = 256
    finish_parts: int = 16


class FewRowsTuning(Settings):
    # Each block reads all the rows, which more columns repay. But fewer make more blocks.
    few_rows_columns: int = choice(32, 16, 64)
    # Waves for each compute unit, which are all that it has registers for, and the largest block.
    few_rows_unit_waves: int = choice(16, 8)
    few_rows_threads: int = 512
    # Of each column, for each wave: two whole sectors, and so many of them in flight.
    slab_bytes: int = 64
    slabs: int = choice(2, 1, 4)
    # Of the rows, in flight for each lane. Narrow columns have many values of k in a slab.
    few_rows_bytes: int = 64


class VendorTuning(Settings):
    # With fewer multiply-adds than this, the host's time for the call outweighs any gain.
    min_vendor_work: int = 1 << 27
    # With shorter lines than this, a further pass over the result costs more than the vendor saves.
    min_vendor_line_bytes: int = 3072
