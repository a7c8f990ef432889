"""What the records of windows have in common.

A short window is summed term by term, so its tolerance grows with the square root of its size.
"""

import math
from typing import Any

from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.outcome import Outcome
from amd_backend.checking.tolerance import Expected
from amd_backend.loops.windows.variants import MAX_SHORT_TAPS
from amd_backend.reference.norm import Values


def summed(call: Outcome, value: Values, size: Values, taps: float) -> Expected:
    return call.rounded(value, size * (1 + math.sqrt(min(taps, MAX_SHORT_TAPS)) / 8))


def image(dice: Dice, shape: Shape) -> tuple[Shape, int, list[int]]:
    """A shape with spatial axes, none of them empty or past the limit; its `axis`; and those."""
    shape = (*shape, 1, 1)[: max(len(shape), 3)]
    axis = dice.pick((1, 1, len(shape) - 1))
    spatial = [other for other in range(1, len(shape)) if other != axis]
    limited = (min(max(n, 1), 2**28) if a in spatial else n for a, n in enumerate(shape))
    return tuple(limited), axis, spatial


def resized(shape: Shape, spatial: list[int], extents: list[int]) -> Shape:
    new = dict(zip(spatial, extents, strict=True))
    return tuple(new.get(axis, extent) for axis, extent in enumerate(shape))


def listed(name: str, values: Any) -> str:
    return f"{name}={''.join(f'{value},' for value in values)}".replace(" ", "")
