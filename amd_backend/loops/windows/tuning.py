"""The settings of windows, measured on NVIDIA."""

from amd_backend.core.tuning import Settings, choice


class WindowTuning(Settings):
    # These kernels take many registers, and small blocks waste fewer of a compute unit's.
    window_threads: int = choice(128, 64, 256)
    # A thread finds one window for all its planes. This many load at once where they lie apart...
    window_planes: int = choice(8, 4)
    # ...and elsewhere one pack is best, unless the window is costly to find.
    costly_packs: int = 2
    # Packs that have fewer planes than this go several at a time too.
    narrow_planes: int = choice(4, 1)
    # A thread takes up to this many rounds, as long as each compute unit still has so many blocks.
    window_rounds: int = choice(4, 1)
    window_blocks_per_unit: int = 32
    # Unrolled taps load together. With more than this many, AMD's compilers spill.
    max_unrolled_taps: int = 9
