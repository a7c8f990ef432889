"""The settings of maps, measured on NVIDIA."""

from amd_backend.core.tuning import Settings, choice


class MapTuning(Settings):
    map_threads: int = choice(256, 128)
    # The 16-byte vectors that a thread has in flight, on its way straight from x to y.
    direct_vectors: int = choice(2, 1, 4)
    # With a formula to work out, more threads hide its latency better than more packs.
    formula_vectors: int = choice(1, 2, 4)
    # More packs in flight than this cost more in addresses than they bring in bytes.
    max_unroll: int = 8
    # A block that goes straight from x to y takes runs of at least a cache line from both.
    patch_bytes: int = 128
    # A gather takes a load for each element, and wider packs spread a wave's loads over more lines.
    max_gather_pack: int = 4
    # A shuffle gathers from so few lines that it can have wider ones.
    max_shuffle_pack: int = 8
    # Four tiles fit in the 64 KiB of an AMD compute unit.
    tile_bytes: int = choice(16 * 1024, 8 * 1024)
    short_tile_bytes: int = choice(8 * 1024, 16 * 1024)
    # A tile's rows are at least a cache line and at least 64 elements long, where the data allows.
    tile_row_bytes: int = 128
    tile_row_elements: int = 64
    # Rows that start at odd addresses have sectors in common with other tiles, so they are longer.
    unaligned_tile_row_elements: int = choice(128, 64)
    # From so many packs in such a row, tiles overlap by one, and then every store is aligned.
    min_overlapped_packs: int = 8
    # A ragged tiled_transpose is quicker with small tiles, unless it reads bytes at odd addresses.
    ragged_tile_elements: int = choice(4096, 8192)
    # A thread moves up to so many packs of a tile, or so many elements if that is more.
    max_tile_packs: int = 4
    max_tile_accesses: int = 16
    # A pack leaves a tile element by element, so a wider one costs registers for few stores saved.
    max_tile_write_pack: int = choice(8, 16)
    # Where aligned packs would be smaller than this, a transpose takes wide ones at any address.
    min_aligned_bytes: int = choice(8, 2, 16)
    # With shorter runs of y than this, a gather reads whole lines of x and writes in vectors.
    min_transposed_run: int = 8
    # Short runs of a multiple of this many bytes suit a square tile as well as a flat one.
    whole_run_bytes: int = 64
    # A flat tile's long rows cover at least two 32-byte sectors.
    min_span_bytes: int = 64
