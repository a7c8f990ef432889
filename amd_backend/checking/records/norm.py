"""The sizes of the terms in the norms' formulas, which their tolerances are relative to."""

from collections.abc import Callable

import numpy as np

from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Expectations, Named
from amd_backend.checking.records.epilogue import INPUT_NAMES, draw_operand
from amd_backend.checking.tolerance import Expected, roundings
from amd_backend.core.dtypes import EIGHT_BIT, FLOATS
from amd_backend.core.executor import Executor
from amd_backend.reference.norm import Normalized, Values

Draw = Callable[[Dice, Shape], list[str]]


def pick(arguments: Named, *names: str) -> Named:
    return {name: arguments[name] for name in names if name in arguments}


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


def expected(
    values: dict[str, Values], sizes: dict[str, Values], executor: Executor, terms: int
) -> Expectations:
    compute_type = executor.op.compute_type
    flushed = float(np.finfo(compute_type.numpy).smallest_normal)  # arithmetic may flush denormals
    share = roundings(compute_type, terms)
    return {name: Expected(value, sizes[name] * share + flushed) for name, value in values.items()}


def _size_of_h(norm: Normalized) -> Values:
    """A given mean is rounded to the arithmetic type, which moves h by that over the deviation."""
    stored = abs(norm.mean) * norm.inverse_deviation / 8 if norm.given else 0
    return abs(norm.h) + 1 + stored


def draw_converting(
    draw: Draw, dice: Dice, shape: Shape, src_scale: bool = True
) -> tuple[list[str], str, bool]:
    """A forward pass up to its src_scale, the type of its result, and whether it has `out`."""
    source = result = dice.pick(INPUT_NAMES)
    if dice.chance(0.4):
        result = dice.pick([element.name for element in (*FLOATS, *EIGHT_BIT)])
    has_out = dice.chance(0.4)
    words = [f"x={dice.array(shape, source)}", *draw(dice, shape)]
    words.append(f"out={dice.array(shape, result, written=True)}" if has_out else f"dtype={result}")
    words += [f"src_scale={draw_operand(dice, shape)}"] if src_scale and dice.chance(0.15) else []
    return words, result, has_out


def draw_backward(draw: Draw, dice: Dice, shape: Shape) -> list[str]:
    """`draw` gives the arguments of the forward pass, besides x."""
    dtype = dice.pick(FLOAT_NAMES)
    out = [f"out={dice.array(shape, dtype, written=True)}"] if dice.chance(0.3) else []
    params = ["params=False"] if dice.chance(0.2) else []
    x = f"x={dice.array(shape, dtype)}"
    return [x, *draw(dice, shape), *dice.arrays(shape, 0.4, "dy"), *params, *out]
