"""The records of softmax."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Expectations, Named, Record
from amd_backend.checking.records.epilogue import (
    INPUT_NAMES,
    draw_operand,
    draw_post_ops,
    through_epilogue,
)
from amd_backend.checking.records.norm import expected, pick
from amd_backend.core.dtypes import EIGHT_BIT, FLOATS
from amd_backend.core.executor import Executor
from amd_backend.primitives import softmax as functions
from amd_backend.reference.norm import Values
from amd_backend.reference.softmax import row_sums


def _size_of_power(exponent: Values) -> Values:
    """An exponent is rounded a few times, and e^x is off by as much as x is."""
    return np.exp(exponent) * (1 + abs(np.where(np.isfinite(exponent), exponent, 0)) / 4)


def _expect_forward(arguments: Named, got: Named, executor: Executor) -> Expectations:
    x, axis, log = arguments["x"], arguments.get("axis", -1), arguments.get("log", False)
    logarithm = reference.softmax(x, axis, log=True)["y"]
    size = 1 + abs(logarithm) if log else _size_of_power(logarithm)
    sizes = {"y": np.where(np.isfinite(size), size, 0)}  # -inf and NaN must be just that
    y = expected(reference.softmax(x, axis, log), sizes, executor, x.shape[axis])["y"]
    return {"y": through_epilogue(y, arguments, executor.op.compute_type)}


def _expect_backward(arguments: Named, got: Named, executor: Executor) -> Expectations:
    g, y, axis = abs(arguments["dy"]), arguments["y"], arguments.get("axis", -1)
    if arguments.get("log", False):
        size = g + _size_of_power(y) * row_sums(g, axis)
    else:
        size = abs(y) * (g + row_sums(g * abs(y), axis))
    values = reference.softmax_backward(**pick(arguments, "dy", "y", "axis", "log"))
    return expected(values, {"dx": size}, executor, y.shape[axis])


def _draw(dice: Dice, shape: Shape) -> list[str]:
    axis = dice.pick(range(len(shape))) if dice.chance(0.6) else -1
    return [f"axis={axis}", f"log={dice.chance(0.4)}"]


def _draw_forward(dice: Dice, shape: Shape) -> list[str]:
    source = result = dice.pick(INPUT_NAMES)
    if dice.chance(0.4):
        result = dice.pick([element.name for element in (*FLOATS, *EIGHT_BIT)])
    has_out = dice.chance(0.4)
    words = [f"x={dice.array(shape, source)}", *_draw(dice, shape)]
    words.append(f"out={dice.array(shape, result, written=True)}" if has_out else f"dtype={result}")
    for name in ("src_scale", "dst_scale"):
        words += [f"{name}={draw_operand(dice, shape)}"] if dice.chance(0.2) else []
    return words + draw_post_ops(dice, shape, has_out)


def _draw_backward(dice: Dice, shape: Shape) -> list[str]:
    dtype = dice.pick(FLOAT_NAMES)
    out = [f"out={dice.array(shape, dtype, written=True)}"] if dice.chance(0.3) else []
    return [f"dy={dice.array(shape)}", f"y={dice.array(shape, dtype)}", *_draw(dice, shape), *out]


def _backward(array: str, options: str = "") -> str:
    return f"dy={array} y={array} {options}"


FORWARD = Record(
    function=functions.softmax,
    expect=_expect_forward,
    traffic=("x", "y"),
    sample_arguments=(
        "x=bf16:5x4096 out=@x",
        "x=f64:37x197 log=True",
        "x=f16:2x32000 dtype=f32",
        "x=f32:2x21x12x10 axis=1 post_ops=mul(f32:21x1x1)/sqrt",
        "x=s8:5x19x10:aBc8b axis=1 dtype=u8 src_scale=0.5 dst_scale=0.002",
        "x=bf16:2x50257 out=@x",
        "x=f16:3x150x40 axis=1 log=True",
        "x=f32:1x270000",
        "x=f32:2500x12 axis=0 dst_scale=f32:12",
    ),
    draw_arguments=_draw_forward,
    tall_arguments=("x=bf16:{n}x1000", "x=f16:{n}x5x64 axis=1", "x=f16:{n}x70004 log=True"),
)
BACKWARD = Record(
    function=functions.softmax_backward,
    expect=_expect_backward,
    traffic=("dy", "y", "dx"),
    sample_arguments=(
        _backward("bf16:5x4096", "out=@dy"),
        "dy=f32:37x10:ba y=f64:37x10 log=True",
        _backward("f32:2x21x12x10", "axis=1"),
        _backward("f16:2x40000", "log=True out=@dy"),
        _backward("bf16:3x150x40", "axis=1"),
        _backward("f32:1x140000"),
        _backward("f32:2500x12", "axis=0 log=True"),
    ),
    draw_arguments=_draw_backward,
    tall_arguments=(_backward("bf16:{n}x1000"),),
    plain_call=lambda x: functions.softmax_backward(x, x),
)
RECORDS = (FORWARD, BACKWARD)
