"""The records of group norm."""

import math
from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.record import Expectations, Named, Record
from amd_backend.checking.records.epilogue import draw_operand, draw_post_ops, through_epilogue
from amd_backend.checking.records.norm import (
    backward_sizes,
    draw_backward,
    draw_converting,
    expected,
    forward_sizes,
    pick,
)
from amd_backend.checking.tolerance import roundings
from amd_backend.core.executor import Executor
from amd_backend.primitives.group_norm import functions
from amd_backend.reference.group_norm import OVER_THE_BATCH, NormalizedGroups
from amd_backend.reference.norm import Values

_NORMALIZING = ("x", "groups", "axis", "eps", "mean", "variance")
_FORWARD = (*_NORMALIZING, "scale", "shift", "activation")


def _forward_sizes(norm: NormalizedGroups, arguments: Named) -> dict[str, Values]:
    """The size of y is that of the activation's input, which neither activation much magnifies."""
    scale, shift = arguments.get("scale"), arguments.get("shift")
    return forward_sizes(norm, norm.per_channel(scale, 1), norm.per_channel(shift, 0))


def _expect_forward(arguments: Named, got: Named, executor: Executor) -> Expectations:
    norm = NormalizedGroups(**pick(arguments, *_NORMALIZING))
    values = reference.group_norm_forward(**pick(arguments, *_FORWARD))
    sizes = _forward_sizes(norm, arguments)
    results = expected(values, sizes | {"y": norm.ungrouped(sizes["y"])}, executor, norm.count)
    return results | {"y": through_epilogue(results["y"], arguments, executor.op.compute_type)}


def _expect_backward(arguments: Named, got: Named, executor: Executor) -> Expectations:
    norm = NormalizedGroups(**pick(arguments, *_NORMALIZING))
    values = reference.group_norm_backward(**pick(arguments, "dy", *_FORWARD))
    scale, shift, activation = map(arguments.get, ("scale", "shift", "activation"))
    samples, _, _, pixels = norm.h.shape
    terms, dy = max(norm.count, samples * pixels), norm.grouped(arguments["dy"])

    # An error in the activation's input moves SiLU's slope by up to half as much, and may flip a
    # ReLU that is within it of 0.
    z_size = _forward_sizes(norm, arguments)["y"]
    if activation == "silu":
        dy = dy * (1 + np.where(np.isfinite(z_size), z_size, 0) / 2)
    elif activation == "relu":
        share = roundings(executor.op.compute_type, terms)
        dy = np.where(abs(norm.affine(scale, shift)) < z_size * share, dy * (1 + 1 / share), dy)

    sizes = backward_sizes(norm, dy, norm.per_channel(scale, 1), OVER_THE_BATCH)
    sizes = {n: norm.ungrouped(size) if n == "dx" else size.ravel() for n, size in sizes.items()}
    return expected(values, sizes, executor, terms)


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
    words, _, has_out = draw_converting(_draw, dice, shape)
    words += [f"dst_scale={draw_operand(dice, shape)}"] if dice.chance(0.2) else []
    return words + ["training=False"] * dice.chance(0.3) + draw_post_ops(dice, shape, has_out)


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
    traffic=("x", "y"),
    sample_arguments=(
        *_SAMPLES,
        "x=f16:2x8x4x4 groups=2 out=@x post_ops=sum/prelu(f32:8x1x1) training=False",
        "x=s8:2x12x9:aBc8b groups=2 mean=f32:2x2 variance=f32:2x2 src_scale=0.5 "
        "dst_scale=f32:12x1 dtype=u8",
    ),
    draw_arguments=_draw_forward,
    tall_arguments=_TALL,
    inference=functions.group_norm,
    plain_call=partial(functions.group_norm_forward, groups=1),
)
BACKWARD = Record(
    function=functions.group_norm_backward,
    expect=_expect_backward,
    traffic=("dy", "x", "dx"),
    sample_arguments=(
        *_SAMPLES,
        "x=f32:5x600 groups=2 scale=f32:600 activation=relu dy=f32:5x600 out=@dy",
        "x=f16:4x8x4x4 groups=8 scale=f16:8 dy=f32:4x8x4x4:nhwc params=False",
    ),
    draw_arguments=partial(draw_backward, _draw),
    tall_arguments=_TALL,
    forward=FORWARD,
    own_arguments=("dy", "params", "out"),
)
RECORDS = (FORWARD, BACKWARD)
