"""The settings of maps, measured on NVIDIA."""

from amd_backend.core.tuning import Settings


class MapTuning(Settings):
    threads: int = 256
    # The 16-byte vectors that a thread has in flight, on its way straight from x to y.
    direct_vectors: int = 2
    # With a formula to work out, more threads hide its latency better than more packs.
    formula_vectors: int = 1
    # More packs in flight than this cost more in addresses than they bring in bytes.
    max_unroll: int = 8
    # A block that goes straight from x to y takes runs of at least a cache line from both.
    patch_bytes: int = 128
    # A gather takes a load for each element, and wider packs spread a wave's loads over more lines.
    max_gather_pack: int = 4
    # A shuffle gathers from so few lines that it can have wider ones.
    max_shuffle_pack: int = 8
    # Four tiles fit in the 64 KiB of an AMD compute unit.
    tile_bytes: int = 16 * 1024
    # A tile's rows are at least a cache line and at least 64 elements long, where the data allows.
    tile_row_bytes: int = 128
    tile_row_elements: int = 64
    # Rows that start at odd addresses have sectors in common with other tiles, so they are longer.
    unaligned_tile_row_elements: int = 128
    max_tile_accesses: int = 16
    # A pack leaves a tile element by element, so a wider one costs registers for few stores saved.
    max_tile_write_pack: int = 8
    # Where aligned packs would be smaller than this, a transpose takes wide ones at any address.
    min_aligned_bytes: int = 8
    # With shorter runs of y than this, a gather reads whole lines of x and writes in vectors.
    min_transposed_run: int = 8
    # Short runs of a multiple of this many bytes suit a square tile as well as a flat one.
    whole_run_bytes: int = 64
    # A flat tile's long rows cover at least two 32-byte sectors.
    min_span_bytes: int = 64
