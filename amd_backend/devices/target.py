"""All that planning knows about hardware."""

from collections.abc import Callable
from dataclasses import dataclass, field

from amd_backend.devices.blas import Blas

MAX_THREADS = 1024
# HIP counts a launch's threads in 32 bits, and wraps round silently.
MAX_BLOCKS = (2**32 - 1) // MAX_THREADS

Tuning = frozenset[tuple[str, int]]
"""The name and value of each setting that is not at its default: see core/tuning.py."""


def _no_blas() -> str:
    return "the host has no vendor's BLAS"


@dataclass(frozen=True)
class Target:
    """A GPU to plan for, which need not be present."""

    architecture: str
    wave_size: int
    compute_units: int
    lds_bytes: int
    """Shared memory that one block may use."""
    registers: int
    """32-bit registers in a compute unit, shared by the threads that are resident on it."""
    max_blocks: int = MAX_BLOCKS
    tuning: Tuning = frozenset()
    model: str = ""
    """What tuning's winners are stored under. Only a GPU that is present has one."""
    find_blas: Callable[[], Blas | str] = field(default=_no_blas, compare=False, repr=False)
    """Gives the vendor's BLAS, which may take a second to load, or the reason why there is none."""

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("gfx")

    def __str__(self) -> str:
        return f"{self.architecture}, wave {self.wave_size}, {self.compute_units} compute units"


_KIB = 1024
TARGETS = {
    target.architecture: target
    for target in (
        Target("gfx90a", 64, 110, 64 * _KIB, 128 * _KIB),  # MI250X, one die
        Target("gfx942", 64, 304, 64 * _KIB, 128 * _KIB),  # MI300X
        Target("gfx950", 64, 256, 160 * _KIB, 128 * _KIB),  # MI355X
        Target("gfx1030", 32, 80, 64 * _KIB, 64 * _KIB),  # RX 6900 XT
        Target("gfx1100", 32, 96, 64 * _KIB, 96 * _KIB),  # RX 7900 XTX
        Target("gfx1151", 32, 40, 64 * _KIB, 96 * _KIB),  # Strix Halo
        Target("gfx1201", 32, 64, 64 * _KIB, 96 * _KIB),  # RX 9070 XT
        Target("sm_90", 32, 132, 227 * _KIB, 64 * _KIB),  # H100
    )
}
# The smallest register file among current GPUs, whatever a runtime reports.
FEWEST_REGISTERS = 64 * _KIB
