"""The settings that all reductions share, measured on NVIDIA."""

from amd_backend.core.tuning import Settings, choice


class ReductionTuning(Settings):
    # AMD's advice for memory-bound kernels, and as good as any on NVIDIA.
    threads: int = choice(256, 128)

    # The most data registers for a thread: half of what it has in a block of 1024 on NVIDIA.
    max_held_registers: int = choice(32, 16)
    # A compute unit runs about this many at once.
    unit_threads: int = 2048
    # A team's accesses should cover two whole 32-byte sectors, unless its packs are so narrow that
    # this would leave each thread too little to do.
    min_team_bytes: int = 64
    min_team_lanes: int = 8

    # From this width, rows whose own packs would be under 8 bytes take wide ones, unaligned. NVIDIA
    # pieces those together, which only wide rows repay. On AMD they halve the instructions.
    min_ragged_width: int = choice(8192, 512, 1 << 30)
    min_ragged_word_width: int = choice(32768, 8192)  # for packs of 4 bytes
    min_amd_ragged_width: int = choice(512, 8192, 1 << 30)
    # Whole segments go to blocks if there is one for this fraction of the compute units...
    min_blocks_per_unit: float = 0.7
    # ...or if each has so little to read that two more launches would cost more than idle units.
    quick_block_bytes: int = 1 << 17
    # Past this much for each block, hardly any of a second read comes from the caches.
    max_cached_bytes: int = 1 << 20
    # Up to this size launches matter more than coalescing, so strips are only one sector wide.
    small_input_bytes: int = 1 << 20
    small_strip_bytes: int = 32
    # Batch norm gains from those strips up to this much x, if x and dy have this few rows in all.
    small_batch_bytes: int = 1 << 24
    small_batch_rows: int = 4096
    # With more rows than this, such a strip takes a block of twice the threads, and fuller ones.
    min_deep_strip_rows: int = 1024

    # Bytes that a thread has in flight: with four blocks resident, enough to cover memory latency.
    round_bytes: int = choice(64, 32, 128)
    # Batch norm's sums, and its passes across channels, gain from fewer and fuller threads.
    large_round_bytes: int = choice(128, 64)
    # More packs in flight than this cost more in addresses than they bring in bytes.
    max_unroll: int = 8
    # A reducing pass has this many blocks for each compute unit, all resident from start to end.
    reducing_blocks_per_unit: int = choice(4, 2, 8)
    # Across segments it has fewer, since each block leaves a whole strip of partial results.
    across_blocks_per_unit: int = choice(2, 1, 3)
    # A writing pass has blocks of one round, which balance best. But across segments a thread
    # starts by loading coefficients for a whole pack, and needs more rounds to repay that.
    across_writing_rounds: int = choice(4, 2, 8)
    # Backward it takes half as many, if it would leave a compute unit fewer blocks than this.
    min_writing_blocks: int = 5
    max_column_lanes: int = 128
    # Rounds in one part of a split row. If it depended on the number of rows, so would their bits.
    row_part_rounds: int = choice(4, 2, 8)
    # Strips are this many packs wide: whole cache lines, and many rows to each block.
    channel_lanes: int = choice(16, 8, 32)
    column_lanes: int = choice(32, 16)
    # Under this many rows, strips are twice as wide: too little is read to pay for much combining.
    short_column_rows: int = 256

    # Finishing is bound by latency, so few lanes go across segments and many down their parts.
    finish_lanes: int = 4
    finish_unroll: int = 4
    # The parameter gradients have enough partial sums for coalescing to matter.
    gradient_finish_lanes: int = 16
    # From this many segments, finishing fills the GPU even with several to a block.
    many_segments: int = 1024
