"""The records of pooling."""

import math
from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.records.windows import image, listed, resized, summed
from amd_backend.checking.tolerance import Expected
from amd_backend.loops.windows.axes import MAX_EXTENT, Slide
from amd_backend.primitives.pool import OPS, pool_backward, pool_forward
from amd_backend.reference.windows import each, spatial

_POOL = ("op", "kernel", "stride", "padding", "dilation", "ceil_mode", "output_size", "axis")
_MAX_WHOLE_WINDOW = 4096  # the reference takes a step for each tap


def _pool_taps(call: Outcome) -> int:
    """A bound on those of a window, and on the windows that an input lies in."""
    if "output_size" in call:
        x = call["x"]
        axes = spatial(x, call.get("axis", 1))
        pairs = zip((x.shape[a] for a in axes), each(call["output_size"], len(axes)), strict=True)
        return math.prod(max(pair) // min(pair) + 2 for pair in pairs)
    return math.prod(np.broadcast_to(call["kernel"], call["x"].ndim - 2).tolist())


def _expect_pool(call: Outcome) -> Expectations:
    x, options = call["x"], call.pick(*_POOL)
    results = reference.pool_forward(x, **options, **call.pick("return_indices"))
    y, exact = results.pop("y"), {name: Expected(v, 0.0) for name, v in results.items()}
    size = 0 if options["op"] == "max" else reference.pool_forward(abs(x), **options)["y"]
    return exact | call.stored(summed(call, y, size + np.zeros_like(y), _pool_taps(call)))


def _expect_pool_backward(call: Outcome) -> Expectations:
    dy, options = call["dy"], call.pick("x", *_POOL)
    dx, size = (reference.pool_backward(g, **options)["dx"] for g in (dy, abs(dy)))
    return {"dx": summed(call, dx, size, _pool_taps(call))}


def _draw_slides(dice: Dice, extents: list[int]) -> tuple[list[str], list[int]]:
    """The options, and y's extents."""
    slides, ceil_mode = [], dice.chance(0.25)
    for inputs in extents:
        size = dice.pick((1, 2, 2, 3, 3, 3, 4, 5, 17 if len(extents) < 3 else 2))
        slide = Slide(inputs, size, dice.pick((1, 2, 2, 3, size)), dice.pick((1, 1, 1, 2, 3)))
        before, after = (int(dice.pick((0, 0, 0.34, 0.5, 0.99)) * slide.span) for _ in "ba")
        slides.append(slide._replace(before=before, after=max(after, slide.span - inputs - before)))
    if dice.chance(0.15) and math.prod(extents) <= _MAX_WHOLE_WINDOW:
        slides = [Slide(inputs, inputs) for inputs in extents]
    words = [
        listed("kernel", (slide.size for slide in slides)),
        listed("stride", (slide.stride for slide in slides)),
        listed("padding", ((slide.before, slide.after) for slide in slides)),
        listed("dilation", (slide.dilation for slide in slides)),
        f"ceil_mode={ceil_mode}",
    ]
    return words, [(slide.rounded_up() if ceil_mode else slide).outputs for slide in slides]


def _draw_pool(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    shape, axis, axes = image(dice, shape)
    dtype, op = dice.pick(FLOAT_NAMES if backward else NUMERIC_NAMES), dice.pick(("max", *OPS))
    words, outputs = _draw_slides(dice, extents := [shape[a] for a in axes])
    if dice.chance(0.2) and math.prod(extents) <= MAX_EXTENT:
        outputs = [math.ceil(n * dice.pick((0.2, 0.3, 0.5, 0.7, 1, 1.5))) for n in extents]
        words = [listed("output_size", outputs)]
    words += [f"x={dice.array(shape, dtype)} op={op} axis={axis}"]
    words += ["return_indices=True"] * (op == "max" and dice.chance(0.3))
    y = resized(shape, axes, outputs)
    if backward:
        return words + dice.arrays(y, 0.4, "dy") + dice.out(shape, dtype)
    return words + ["training=False"] * dice.chance(0.5) + dice.result(y)


# Each runs forward and backward.
_POOL_SAMPLES = (
    "x=f16:2x16x9x11:nhwc op=max kernel=3 stride=2 padding=1",
    "x=f32:2x9x4x7x6 op=avg_exclude_padding kernel=2,3,2 padding=(1,0),1,0 dilation=1,2,1 stride=2",
    "x=bf16:2x30x20:aBC4b8c op=avg_include_padding kernel=5 stride=2 padding=2 axis=-1",
    "x=f64:1x3x20x21 op=max kernel=17 stride=3 dilation=1,2 padding=6",
    "x=bf16:2x16x9x10:nhwc op=max kernel=3 stride=2 ceil_mode=True return_indices=True",
    "x=f32:2x3x9x10 op=avg_include_padding kernel=3 stride=2 padding=1 ceil_mode=True",
    "x=f16:2x8x9x3:nhwc op=avg_include_padding output_size=4,5",
    "x=f32:2x3x17 op=max output_size=5",
)
_TALL_POOL = ("x=f16:{n}x8x20x20 op=max kernel=3 stride=2 padding=1",)
FORWARD = Record(
    function=pool_forward,
    expect=_expect_pool,
    moves_workspace=True,
    draw_arguments=partial(_draw_pool, False),
    plain_call=lambda x: pool_forward(x, "max", 2),
    tall_arguments=_TALL_POOL,
    sample_arguments=(
        *_POOL_SAMPLES,
        "x=f32:2x24x7x7 op=avg_include_padding kernel=7 post_ops=relu",
        "x=f16:2x3x11x9 op=max kernel=3 stride=1 padding=1",
        "x=s64:2x3x9 op=max kernel=40 stride=3 padding=20",
        "x=s8:3x7x9x9 op=max kernel=2 training=False dtype=f16 post_ops=mul(f32:7x1x1)",
    ),
)
BACKWARD = Record(
    function=pool_backward,
    expect=_expect_pool_backward,
    moves_workspace=True,
    draw_arguments=partial(_draw_pool, True),
    tall_arguments=_TALL_POOL,
    sample_arguments=_POOL_SAMPLES,
    forward=FORWARD,
)
RECORDS = (FORWARD, BACKWARD)
