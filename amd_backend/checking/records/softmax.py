"""The records of softmax."""

from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record
from amd_backend.checking.records import norm
from amd_backend.primitives import softmax as functions
from amd_backend.reference.norm import Values
from amd_backend.reference.softmax import row_sums


def _size_of_power(exponent: Values) -> Values:
    """An exponent is rounded a few times, and e^x is off by as much as x is."""
    return np.exp(exponent) * (1 + abs(finite(exponent)) / 4)


def _expect_forward(call: Outcome) -> Expectations:
    x, axis, log = call["x"], call.get("axis", -1), call.get("log", False)
    logarithm = reference.softmax(x, axis, log=True)["y"]
    size = 1 + abs(logarithm) if log else _size_of_power(logarithm)
    sizes = {"y": finite(size)}  # -inf and NaN must be just that
    return call.stored(call.within(reference.softmax(x, axis, log), sizes, x.shape[axis])["y"])


def _expect_backward(call: Outcome) -> Expectations:
    g, y, axis = abs(call["dy"]), call["y"], call.get("axis", -1)
    if call.get("log", False):
        size = g + _size_of_power(y) * row_sums(g, axis)
    else:
        size = abs(y) * (g + row_sums(g * abs(y), axis))
    values = reference.softmax_backward(**call.pick("dy", "y", "axis", "log"))
    return call.within(values, {"dx": size}, y.shape[axis])


def _draw(dice: Dice, shape: Shape) -> list[str]:
    axis = dice.pick(range(len(shape))) if dice.chance(0.6) else -1
    return [f"axis={axis}", f"log={dice.chance(0.4)}"]


def _draw_backward(dice: Dice, shape: Shape) -> list[str]:
    dtype = dice.pick(FLOAT_NAMES)
    out = dice.out(shape, dtype)
    return [f"dy={dice.array(shape)}", f"y={dice.array(shape, dtype)}", *_draw(dice, shape), *out]


def _backward(array: str, options: str = "") -> str:
    return f"dy={array} y={array} {options}"


FORWARD = Record(
    function=functions.softmax,
    expect=_expect_forward,
    sample_arguments=(
        "x=bf16:5x4096 out=@x",
        "x=f64:37x197 log=True",
        "x=f16:2x32000 dtype=f32",
        "x=f32:2x21x12x10 axis=1 post_ops=mul(f32:21x1x1)/sqrt/dropout(0.25,7)",
        "x=s8:5x19x10:aBc8b axis=1 dtype=u8 src_scale=0.5 dst_scale=0.002",
        "x=bf16:2x70001 out=@x",
        "x=f16:3x150x40 axis=1 log=True",
        "x=f32:1x270000",
        "x=f32:2500x12 axis=0 dst_scale=f32:12",
    ),
    draw_arguments=partial(norm.draw_converting, _draw),
    tall_arguments=("x=bf16:{n}x1000", "x=f16:{n}x5x64 axis=1", "x=f16:{n}x70004 log=True"),
)
BACKWARD = Record(
    function=functions.softmax_backward,
    expect=_expect_backward,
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
