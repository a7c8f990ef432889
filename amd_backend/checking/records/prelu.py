"""The records of PReLU."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record, on_every_variant
from amd_backend.primitives.prelu import prelu, prelu_backward


def _expect_forward(call: Outcome) -> Expectations:
    y = reference.prelu(**call.pick("x", "slope", "axis"))["y"]
    return {"y": call.rounded(y, abs(y), terms=16)}  # which allows for a flushed x


def _expect_backward(call: Outcome) -> Expectations:
    dy, x, given = call["dy"], call["x"], call.pick("slope", "axis")
    values = reference.prelu_backward(dy, x, **given)
    size = abs(reference.prelu_backward(abs(dy), x, **given)["dslope"])
    dx = call.rounded(values["dx"], abs(values["dx"]))
    flushed = (x > 0) & (x < call.tiny)
    return {
        "dx": dx._replace(slack=np.where(flushed, np.inf, dx.slack)),
        "dslope": call.rounded(values["dslope"], size, 16 + x.size // max(size.size, 1)),
    }


def _draw_slope(dice: Dice, shape: Shape) -> list[str]:
    axis, slope = dice.pick(range(len(shape))), dice.operand(shape)
    if ":" in slope and dice.chance(0.7):
        one_axis = "x" not in slope.split(":")[1]
        return [f"slope={slope}", *["axis=-1"] * one_axis]
    return [f"slope={dice.array(shape[axis : axis + 1])}", f"axis={axis}"]


def _draw_forward(dice: Dice, shape: Shape) -> list[str]:
    x = dice.array(shape, dice.pick(NUMERIC_NAMES))
    return [f"x={x}", *_draw_slope(dice, shape), *dice.result(shape, post_ops=False)]


def _draw_backward(dice: Dice, shape: Shape) -> list[str]:
    dtype = dice.pick(FLOAT_NAMES)
    out = dice.out(shape, dtype)
    return [f"dy={dice.array(shape)} x={dice.array(shape, dtype)}", *_draw_slope(dice, shape), *out]


RECORDS = (
    Record(
        function=prelu,
        expect=_expect_forward,
        draw_arguments=_draw_forward,
        plain_call=lambda x: prelu(x, x[0, 0], axis=2),
        tall_arguments=("x=f16:{n}x8x128 slope=f16:8 axis=1",),
        sample_arguments=on_every_variant(
            "x=f16:{} slope=f32:33 axis=0 out=@x",
            "x=bf16:{} slope=bf16:20x1x1 out=bf16:{}",
            "x=s8:{} slope=0.25 out=f16:{}",
            "x=f32:{1} slope=f16:64 axis=1 out=f32:{0}",
            "x=f64:{} slope=f64:",
        ),
    ),
    Record(
        function=prelu_backward,
        expect=_expect_backward,
        draw_arguments=_draw_backward,
        plain_call=lambda x: prelu_backward(x, x, x[0, 0], axis=2),
        tall_arguments=("dy=f16:{n}x8x128 x=f16:{n}x8x128 slope=f32:8 axis=1",),
        sample_arguments=(
            "dy=f16:3x6x8x8 x=f16:3x6x8x8 slope=f32:6 axis=1 out=@dy",
            "dy=f32:5x4x24 x=bf16:5x4x24 slope=bf16:4x24",
            "dy=f64:70x1001 x=f64:70x1001 slope=f64:1",
        ),
    ),
)
