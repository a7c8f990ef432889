"""The settings of the tile loop, measured on NVIDIA."""

from amd_backend.core.tuning import Settings


class TileTuning(Settings):
    # Large enough that the matrix cores, and not the caches, set the pace.
    tile_rows: int = 128
    tile_columns: int = 128
    # Registers for a lane's sums. Twice as many are free if no operand passes through registers.
    lane_registers: int = 64
    # Of each line in one buffer: a whole cache line, where the shared memory allows.
    line_bytes: int = 128
    # Buffers for copies that do not wait. Two are enough when registers hold the next one.
    stages: int = 3
    # Blocks that share a compute unit, so one's barriers and stores hide behind another's work.
    resident_tiles: int = 2
    # Whether NVIDIA's waves read a step's operands during the step before. AMD's are too large.
    reads_ahead: int = 1
    # Rows of tiles that are under way together.
    band: int = 8
    # A part of k is at least this long, or its partial results would cost more than they save.
    min_part_depth: int = 512
    # Threads, and parts that each has in flight, when the parts are added.
    finish_threads: int = 256
    finish_parts: int = 8


class FewRowsTuning(Settings):
    # Each block reads all the rows, which more columns repay. But fewer make more blocks.
    few_rows_columns: int = 32
    few_rows_threads: int = 256
    # Of each column, for each wave: two whole sectors, and so many of them in flight.
    slab_bytes: int = 64
    slabs: int = 4
    # Of the rows, in flight for each lane. Narrow columns have many values of k in a slab.
    few_rows_bytes: int = 256


class VendorTuning(Settings):
    # With fewer multiply-adds than this, the host's time for the call outweighs any gain.
    min_vendor_work: int = 1 << 27
    # With shorter lines than this, a further pass over the result costs more than the vendor saves.
    min_vendor_line_bytes: int = 3072
