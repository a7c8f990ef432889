"""The settings of convolution, measured on NVIDIA."""

from amd_backend.core.tuning import Settings, choice


class ConvolutionTuning(Settings):
    # Of the scratch: copies of images, sums of parts of k, and what a copy of the weights may grow
    # by when its channels are filled out. Together they stay within the limit.
    image_scratch_bytes: int = 176 << 20
    sums_scratch_bytes: int = 48 << 20
    weights_scratch_bytes: int = 31 << 20
    # Copies take this many threads, each with so many packs in flight, and runs of up to so many.
    copy_threads: int = 256
    copy_unroll: int = 4
    copy_packs: int = 8
    # A copy with its taps folded into its channels takes up to so many packs for each source pixel.
    max_folded_packs: int = 4
    # What a tile costs besides its own lines, counted in lines. It weighs a few wide tiles that
    # overhang against more narrow ones.
    tile_overhead: int = 20
    # The other side of a tile that has at most half the usual lines on one.
    long_tile: int = choice(256, 128)
    # Tiles of the weights' gradient for each compute unit.
    gradient_unit_tiles: int = choice(2, 1, 4)


class DirectTuning(Settings):
    # Channels times filters in a group, up to which a tile would be mostly empty. Channels-first,
    # each filter loads its sources again.
    max_direct_pairs_across: int = 64
    max_direct_pairs: int = 32
    direct_threads: int = choice(128, 64, 256)
    # Positions and channels of a thread. Each source that it loads serves several positions.
    span: int = choice(8, 4)
    span_across: int = choice(4, 2, 8)
    direct_pack: int = choice(8, 4)
    # With more products than this in a result, arithmetic sets the pace, and spans are all long.
    max_light_products: int = 16
    # Taps at a time, or twice as many of single channels, and the registers for their sources.
    direct_taps: int = 8
    source_registers: int = 64
    # The same for the weights' gradient, whose sums take registers too.
    gradient_threads: int = 256
    gradient_pack: int = 4
    gradient_span_across: int = 4
    gradient_registers: int = 128
    # Threads that take neighbouring packs, so that they cover whole sectors.
    gradient_lanes: int = 8
    # Blocks for each compute unit, and the spans that repay a thread's share of a block's totals.
    gradient_unit_blocks: int = choice(4, 2, 8)
    min_thread_spans: int = 4
