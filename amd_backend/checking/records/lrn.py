"""The records of local response normalization."""

from functools import partial

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, INPUT_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.records.windows import image, summed
from amd_backend.primitives.lrn import MODES, lrn_backward, lrn_forward
from amd_backend.reference.lrn import Neighbourhoods

_LRN = ("x", "size", "alpha", "beta", "k", "mode", "axis")


def _expect_lrn(call: Outcome) -> Expectations:
    near, y = Neighbourhoods(**call.pick(*_LRN)), reference.lrn_forward(**call.pick(*_LRN))["y"]
    return {"y": summed(call, y, abs(y) * _magnified(near), near.windows.size)}


def _expect_lrn_backward(call: Outcome) -> Expectations:
    near, dy = Neighbourhoods(**call.pick(*_LRN)), call["dy"]
    dx = reference.lrn_backward(dy, **call.pick(*_LRN))["dx"]
    size = sum(map(abs, near.gradient_terms(abs(dy), abs(near.x))))
    return {"dx": summed(call, dx, size * (1 + _magnified(near)), near.windows.size)}


def _magnified(near: Neighbourhoods) -> float:
    """A power multiplies the relative error of its base."""
    return max(1, abs(near.beta))


def _draw_lrn(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    mode, dtype = dice.pick(MODES), dice.pick(FLOAT_NAMES if backward else INPUT_NAMES)
    axis, size = dice.pick(range(len(shape))), dice.pick((1, 2, 3, 4, 5, 5, 5, 9, 20))
    if mode == "within_channel":
        (shape, axis, _), size = image(dice, shape), min(size, 5)
    words = [f"x={dice.array(shape, dtype)} size={size} mode={mode} axis={axis}"]
    words += ["alpha=0.3 k=2"] * dice.chance(0.7) + dice.out(shape, dtype)
    words += [f"beta={dice.pick((0.5, 1))}"] * dice.chance(0.3)
    own = dice.arrays(shape, 0.4, "dy") if backward else ["training=False"] * dice.chance(0.5)
    return words + own


_LRN_SAMPLES = (
    "x=f32:2x24x5x5 size=5 alpha=0.3",
    "x=bf16:2x16x3x5:nhwc size=4 alpha=0.3 beta=0.6 k=2",
    "x=f16:2x8x6x7:nhwc size=3 alpha=0.3 mode=within_channel",
    "x=f16:7 size=3 alpha=0.3 axis=0",
    "x=f64:9x40 size=15 alpha=0.3",
)
_TALL_LRN = ("x=f16:{n}x16x9x9 size=5 alpha=0.3",)
FORWARD = Record(
    function=lrn_forward,
    expect=_expect_lrn,
    moves_workspace=True,
    draw_arguments=partial(_draw_lrn, False),
    plain_call=lambda x: lrn_forward(x, 5, axis=2),
    tall_arguments=[f"{line} training=False" for line in _TALL_LRN],
    sample_arguments=(*_LRN_SAMPLES, "x=f16:2x6x5x5 size=3 alpha=1 training=False"),
)
BACKWARD = Record(
    function=lrn_backward,
    expect=_expect_lrn_backward,
    moves_workspace=True,
    draw_arguments=partial(_draw_lrn, True),
    tall_arguments=_TALL_LRN,
    sample_arguments=_LRN_SAMPLES,
    forward=FORWARD,
)
RECORDS = (FORWARD, BACKWARD)
