"""The records of resampling."""

import math
from functools import partial

from amd_backend import reference
from amd_backend.checking.dice import NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.records.windows import image, listed, resized, summed
from amd_backend.primitives.resample import MODES, resample, resample_backward

_OPTIONS = ("size", "mode", "axis", "scale_factor", "align_corners")
_MAX_SCALED = 2**16


def _expect_resample(call: Outcome) -> Expectations:
    x, options = call["x"], call.pick(*_OPTIONS)
    y, size = (reference.resample(values, **options)["y"] for values in (x, abs(x)))
    return call.stored(call.rounded(y, size))


def _expect_resample_backward(call: Outcome) -> Expectations:
    dy, options = call["dy"], call.pick(*_OPTIONS)
    dx, size = (reference.resample_backward(g, **options)["dx"] for g in (dy, abs(dy)))
    taps = math.prod(2 * max(1, o / i) for o, i in zip(dy.shape, dx.shape, strict=True) if o != i)
    return {"dx": summed(call, dx, size, taps)}


def _draw_resample(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    shape, axis, spatial = image(dice, shape)
    factors = 0.1, 0.5, 0.5, 0.7, 1, 1.3, 2, 2, 2, 3, 4
    size = [math.ceil(shape[a] * dice.pick(factors)) for a in spatial]
    size = [1] * len(size) if dice.chance(0.1) else size
    mode = dice.pick(("linear", *MODES))
    words = [listed("size", size), f"mode={mode} axis={axis}"]
    words += ["align_corners=True"] * (mode == "linear" and dice.chance(0.3))
    if (
        dice.chance(0.25) and max(shape) < _MAX_SCALED
    ):  # factors that leave a part of an output over
        pairs = (
            (shape[a], n)[:: -1 if backward else 1] for a, n in zip(spatial, size, strict=True)
        )
        words.append(
            listed("scale_factor", ((outputs + 0.4) / inputs for inputs, outputs in pairs))
        )
    result = resized(shape, spatial, size)
    if backward:
        return [f"dy={dice.array(shape)}", *words, *dice.arrays(result, 0.4, "out", written=True)]
    return [f"x={dice.array(shape, dice.pick(NUMERIC_NAMES))}", *words, *dice.result(result)]


_RESAMPLE_SAMPLES = (
    "=f16:2x16x5x6:nhwc size=10,12 mode=linear",
    "=f32:2x9x4x7x20 size=6,7,3 mode=linear",
    "=bf16:2x3x40 size=17 mode=nearest",
    "=bf16:2x3x40 size=17 mode=nearest_floor",
    "=f16:2x16x5x6:nhwc size=10,12 mode=linear align_corners=True",
)
RECORDS = (
    Record(
        function=resample,
        expect=_expect_resample,
        draw_arguments=partial(_draw_resample, False),
        plain_call=lambda x: resample(x, 24, "linear"),
        tall_arguments=("x=u8:{n}x8x20x20 size=15,23 mode=linear",),
        sample_arguments=(
            *(f"x{line}" for line in _RESAMPLE_SAMPLES),
            "x=s64:2x3x12 size=24 mode=nearest",
            "x=bf16:2x3x41 scale_factor=0.7 mode=nearest",
            "x=f16:2x3x5x12 size=7,24 mode=linear",
            "x=u8:1x9x7x3 size=4,12 mode=linear axis=-1 out=f32:1x4x12x3 post_ops=sum(0.5)",
        ),
    ),
    Record(
        function=resample_backward,
        expect=_expect_resample_backward,
        draw_arguments=partial(_draw_resample, True),
        plain_call=lambda x: resample_backward(x, 512, "nearest"),
        tall_arguments=("dy=f16:{n}x8x20x20 size=15,11 mode=linear",),
        sample_arguments=(
            *(f"dy{line}" for line in _RESAMPLE_SAMPLES),
            "dy=f32:2x8x9x9 size=1 mode=linear",
            "dy=f32:1x4x700 size=2 mode=linear",
        ),
    ),
)
