"""The matrix steps of hip_kernels/tiles/step.h, and which of them a GPU has for a type."""

from collections.abc import Iterable
from typing import NamedTuple

from amd_backend.core.dtypes import BF16, F16, F32, S8, DType, is_integer
from amd_backend.devices import Target


class MatrixStep(NamedTuple):
    name: str
    shares: int
    """The lanes that divide a line between them."""
    lines: int = 1
    """The rows of which each lane holds a share."""
    share_bytes: int = 16
    """The least of a line that a lane loads at once."""


MFMA, MMA_SYNC = MatrixStep("Mfma", 4), MatrixStep("MmaSync", 4, lines=2)
WMMA_GFX11, WMMA_GFX12 = MatrixStep("WmmaGfx11", 1, share_bytes=32), MatrixStep("WmmaGfx12", 2)
FMA = MatrixStep("Fma", 1, lines=4)

_USUAL = ("f16", "bf16", "s8")
_OCP, _FNUZ = ("f8_e4m3", "f8_e5m2"), ("f8_e4m3fnuz", "f8_e5m2fnuz")
# By how the architectures' names begin. NVIDIA's fp8 instructions are left out, since on some GPUs
# they sum with fewer digits than f32 has. So is gfx90a's for f16, which takes denormals as 0.
_INSTRUCTIONS = {
    ("gfx90a",): (MFMA, ("bf16", "s8", "f32")),
    ("gfx942",): (MFMA, (*_USUAL, "f32", *_FNUZ)),
    ("gfx950",): (MFMA, (*_USUAL, "f32", *_OCP)),
    ("gfx110", "gfx115"): (WMMA_GFX11, _USUAL),
    ("gfx120",): (WMMA_GFX12, (*_USUAL, *_OCP)),
    ("sm_8", "sm_9", "sm_1"): (MMA_SYNC, _USUAL),
}


def step_for(element: DType, target: Target) -> MatrixStep:
    for names, (step, types) in _INSTRUCTIONS.items():
        if target.architecture.startswith(names) and element.name in types:
            return step
    return FMA


def input_type(elements: Iterable[DType], target: Target) -> DType:
    """The quickest type of a step that holds all values of these types."""
    types = set(elements)
    wide = {element for element in types if element.bits > 8}
    if all(map(is_integer, types)):
        return S8
    if wide - {F16, BF16} or len(wide) > 1:
        return max((F32, *wide), key=lambda element: element.bits)
    choices = [*wide] or [*(types if len(types) == 1 else ()), BF16]
    return next((each for each in choices if step_for(each, target) != FMA), F32)
