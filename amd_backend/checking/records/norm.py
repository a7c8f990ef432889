"""The sizes of the terms in the norms' formulas, which their tolerances are relative to."""

from collections.abc import Callable, Sequence

import numpy as np

from amd_backend.checking.dice import FLOAT_NAMES, INPUT_NAMES, Dice, Shape
from amd_backend.core.dtypes import EIGHT_BIT, FLOATS, as_dtype
from amd_backend.reference.norm import Normalized, Values

Draw = Callable[[Dice, Shape], list[str]]
SCALES = ("src_scale", "dst_scale")
OPTIONS = ("axis", "eps", "mean", "variance")


def forward_sizes(norm: Normalized, scale: Values, shift: Values) -> dict[str, Values]:
    h = _size_of_h(norm)
    return {
        "y": abs(scale) * h + abs(shift),
        "mean": (abs(norm.mean) + np.sqrt(abs(norm.variance))).squeeze(norm.axes),
        "variance": abs(norm.variance).squeeze(norm.axes),
    }


def backward_sizes(
    norm: Normalized, dy: Values, scale: Values, summed: tuple[int, ...]
) -> dict[str, Values]:
    h, g = _size_of_h(norm), abs(dy * scale)
    terms = g if norm.given else g + norm.average(g) + h * norm.average(g * h)
    return {
        "dx": terms * norm.inverse_deviation,
        "dscale": (abs(dy) * h).sum(summed),
        "dshift": abs(dy).sum(summed),
    }


def _size_of_h(norm: Normalized) -> Values:
    """A given mean is rounded to the arithmetic type, which moves h by that over the deviation."""
    stored = abs(norm.mean) * norm.inverse_deviation / 8 if norm.given else 0
    return abs(norm.h) + 1 + stored


def draw_converting(
    draw: Draw, dice: Dice, shape: Shape, scales: Sequence[str] = SCALES, dynamic: bool = False
) -> list[str]:
    """A forward pass, and perhaps each of these scales. `draw` gives its own arguments."""
    source = result = dice.pick(INPUT_NAMES)
    if dice.chance(0.4):
        result = dice.pick([element.name for element in (*FLOATS, *EIGHT_BIT)])
    out = dice.out(shape, result, 0.4)
    words = [f"x={dice.array(shape, source)}", *draw(dice, shape), *(out or [f"dtype={result}"])]
    if dynamic and as_dtype(result) in EIGHT_BIT and dice.chance(0.5):
        words, scales = [*words, "dst_scale=dynamic"], ["src_scale"]
    return words + dice.operands(shape, 0.2, *scales) + dice.post_ops(shape, bool(out))


def draw_inference(dice: Dice, words: list[str], *training_only: str) -> list[str]:
    """Perhaps adds training=False, unless one of the words starts with any of those."""
    needs_training = any(word.startswith(training_only) for word in words)
    return words + ["training=False"] * (not needs_training and dice.chance(0.3))


def draw_backward(draw: Draw, dice: Dice, shape: Shape) -> list[str]:
    """`draw` gives the arguments of the forward pass, besides x."""
    dtype = dice.pick(FLOAT_NAMES)
    words = [f"x={dice.array(shape, dtype)}", *draw(dice, shape), *dice.arrays(shape, 0.4, "dy")]
    return words + ["params=False"] * dice.chance(0.2) + dice.out(shape, dtype)
