"""The records of group norm."""

import math
from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record
from amd_backend.checking.records import norm
from amd_backend.primitives.group_norm import functions
from amd_backend.reference.group_norm import OVER_THE_BATCH, NormalizedGroups
from amd_backend.reference.norm import Values

_NORMALIZING = ("x", "groups", *norm.OPTIONS)
_FORWARD = (*_NORMALIZING, "scale", "shift", "activation")


def _forward_sizes(groups: NormalizedGroups, call: Outcome) -> dict[str, Values]:
    """The size of y is that of the activation's input, which neither activation much magnifies."""
    scale, shift = call.get("scale"), call.get("shift")
    return norm.forward_sizes(groups, groups.per_channel(scale, 1), groups.per_channel(shift, 0))


def _expect_forward(call: Outcome) -> Expectations:
    groups = NormalizedGroups(**call.pick(*_NORMALIZING))
    values = reference.group_norm_forward(**call.pick(*_FORWARD))
    sizes = _forward_sizes(groups, call)
    results = call.within(values, sizes | {"y": groups.ungrouped(sizes["y"])}, groups.count)
    return results | call.stored(results["y"])


def _expect_backward(call: Outcome) -> Expectations:
    groups = NormalizedGroups(**call.pick(*_NORMALIZING))
    scale, shift, activation = map(call.get, ("scale", "shift", "activation"))
    samples, _, _, pixels = groups.h.shape
    terms, dy = max(groups.count, samples * pixels), groups.grouped(call["dy"])

    # An error in the activation's input moves SiLU's slope by up to half as much, and may flip a
    # ReLU that is within it of 0.
    z_size, error = _forward_sizes(groups, call)["y"], call.roundings(terms)
    if activation == "silu":
        dy = dy * (1 + finite(z_size) / 2)
    elif activation == "relu":
        dy = np.where(abs(groups.affine(scale, shift)) < z_size * error, dy * (1 + 1 / error), dy)

    sizes = norm.backward_sizes(groups, dy, groups.per_channel(scale, 1), OVER_THE_BATCH)
    sizes = {n: groups.ungrouped(size) if n == "dx" else size.ravel() for n, size in sizes.items()}
    return call.within(reference.group_norm_backward(**call.pick("dy", *_FORWARD)), sizes, terms)


def _draw(dice: Dice, shape: Shape) -> list[str]:
    axis = dice.pick(range(1, len(shape))) if dice.chance(0.3) else 1
    channels = shape[axis]
    divisor = math.gcd(channels, dice.pick((1, 2, 3, 4, 6, 8, 32, 40)))
    groups = max(channels // divisor, 1) if dice.chance(0.4) else divisor
    return [
        f"groups={groups}",
        f"axis={axis}",
        f"activation={dice.pick(('None', 'silu', 'relu'))}",
        *dice.arrays((channels,), 0.7, "scale"),
        *dice.arrays((channels,), 0.6, "shift"),
        *dice.arrays((shape[0], groups), 0.15, "mean", "variance"),
    ]


def _draw_forward(dice: Dice, shape: Shape) -> list[str]:
    return norm.draw_inference(dice, norm.draw_converting(_draw, dice, shape))


# Each runs forward and backward.
_SAMPLES = (
    "x=f32:3x12x7x7 groups=3 scale=f32:12 shift=f32:12 activation=silu",
    "x=f16:1x4x136x256 groups=2 scale=f16:4 shift=f32:4 activation=relu",
    "x=bf16:2x40x9x9:nChw8c groups=4 scale=f32:40 shift=bf16:40 activation=silu",
    "x=f64:70x20x3:aBc8b groups=2 scale=f64:20 shift=f16:20 eps=0.01",
    "x=f32:2x5x6x24 axis=-1 groups=3 mean=f32:2x3 variance=f16:2x3:ba scale=f32:24",
)
_TALL = (
    "x=f16:{n}x8x24x24 groups=2 scale=f32:8",
    "x=bf16:{n}x24x24x24:nhwc groups=4 shift=f32:24 activation=silu",
    "x=f16:{n}x24x3 groups=3",
)

FORWARD = Record(
    function=functions.group_norm_forward,
    expect=_expect_forward,
    sample_arguments=(
        *_SAMPLES,
        "x=f16:2x8x4x4 groups=2 out=@x post_ops=sum/prelu(f32:8x1x1) training=False",
        "x=s8:2x12x9:aBc8b groups=2 mean=f32:2x2 variance=f32:2x2 src_scale=0.5 "
        "dst_scale=f32:12x1 dtype=u8",
    ),
    draw_arguments=_draw_forward,
    tall_arguments=_TALL,
    plain_call=partial(functions.group_norm_forward, groups=1),
)
BACKWARD = Record(
    function=functions.group_norm_backward,
    expect=_expect_backward,
    sample_arguments=(
        *_SAMPLES,
        "x=f32:5x600 groups=2 scale=f32:600 activation=relu dy=f32:5x600 out=@dy",
        "x=f16:4x8x4x4 groups=8 scale=f16:8 dy=f32:4x8x4x4:nhwc params=False",
    ),
    draw_arguments=partial(norm.draw_backward, _draw),
    tall_arguments=_TALL,
    forward=FORWARD,
)
RECORDS = (FORWARD, BACKWARD)
