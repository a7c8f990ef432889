"""The records of pooling, resampling and local response normalization.

A short window is summed term by term, so its tolerance grows with the square root of its size.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Primitive
from amd_backend.checking.records.epilogue import (
    INPUT_NAMES,
    NUMERIC_NAMES,
    draw_result,
    rounded,
    through_epilogue,
)
from amd_backend.checking.records.norm import pick
from amd_backend.checking.tolerance import Expected
from amd_backend.core.executor import Executor
from amd_backend.primitives.lrn import executors as lrn_executors
from amd_backend.primitives.lrn import variants as lrn_variants
from amd_backend.primitives.lrn.functions import lrn, lrn_backward, lrn_forward
from amd_backend.primitives.pool import variants as pool_variants
from amd_backend.primitives.pool.executors import OPS, PoolBackward, PoolForward
from amd_backend.primitives.pool.functions import pool, pool_backward, pool_forward
from amd_backend.primitives.resample import variants as resample_variants
from amd_backend.primitives.resample.executors import MODES, Resample, ResampleBackward
from amd_backend.primitives.resample.functions import resample, resample_backward
from amd_backend.primitives.tuning import MAX_SHORT_TAPS
from amd_backend.primitives.windows.axes import Slide
from amd_backend.reference.norm import Values
from amd_backend.reference.windows import Neighbourhoods

Named = dict[str, Any]
_POOL = ("op", "kernel", "stride", "padding", "dilation", "axis")
_MAX_WHOLE_WINDOW = 4096  # the reference takes a step for each tap
_LRN = ("x", "size", "alpha", "beta", "k", "mode", "axis")


def _summed(value: Values, size: Values, executor: Executor, taps: float) -> Expected:
    return rounded(value, size * (1 + math.sqrt(min(taps, MAX_SHORT_TAPS)) / 8), executor)


def _pool_taps(arguments: Named) -> int:
    return math.prod(np.broadcast_to(arguments["kernel"], arguments["x"].ndim - 2).tolist())


def _expect_pool(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    x, options = arguments["x"], pick(arguments, *_POOL)
    y = reference.pool_forward(x, **options)["y"]
    size = 0 if options["op"] == "max" else reference.pool_forward(abs(x), **options)["y"]
    summed = _summed(y, size + np.zeros_like(y), executor, _pool_taps(arguments))
    return {"y": through_epilogue(summed, arguments, executor._choice.plan.real)}


def _expect_pool_backward(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    dy, options = arguments["dy"], pick(arguments, "x", *_POOL)
    dx, size = (reference.pool_backward(g, **options)["dx"] for g in (dy, abs(dy)))
    return {"dx": _summed(dx, size, executor, _pool_taps(arguments))}


def _expect_resample(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    x, options = arguments["x"], pick(arguments, "size", "mode", "axis")
    y, size = (reference.resample(values, **options)["y"] for values in (x, abs(x)))
    return {
        "y": through_epilogue(rounded(y, size, executor), arguments, executor._choice.plan.real)
    }


def _expect_resample_backward(
    arguments: Named, got: Named, executor: Executor
) -> dict[str, Expected]:
    dy, options = arguments["dy"], pick(arguments, "size", "mode", "axis")
    dx, size = (reference.resample_backward(g, **options)["dx"] for g in (dy, abs(dy)))
    taps = math.prod(2 * max(1, o / i) for o, i in zip(dy.shape, dx.shape, strict=True) if o != i)
    return {"dx": _summed(dx, size, executor, taps)}


def _expect_lrn(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    near, y = (
        Neighbourhoods(**pick(arguments, *_LRN)),
        reference.lrn_forward(**pick(arguments, *_LRN))["y"],
    )
    return {"y": _summed(y, abs(y) * _magnified(near), executor, near.windows.size)}


def _expect_lrn_backward(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    near, dy = Neighbourhoods(**pick(arguments, *_LRN)), arguments["dy"]
    dx = reference.lrn_backward(dy, **pick(arguments, *_LRN))["dx"]
    size = sum(map(abs, near.gradient_terms(abs(dy), abs(near.x))))
    return {"dx": _summed(dx, size * (1 + _magnified(near)), executor, near.windows.size)}


def _magnified(near: Neighbourhoods) -> float:
    """A power multiplies the relative error of its base."""
    return max(1, abs(near.beta))


def _image(dice: Dice, shape: Shape) -> tuple[Shape, int, list[int]]:
    """A shape with spatial axes, none of them empty or past the limit; its `axis`; and those."""
    shape = (*shape, 1, 1)[: max(len(shape), 3)]
    axis = dice.pick((1, 1, len(shape) - 1))
    spatial = [other for other in range(1, len(shape)) if other != axis]
    limited = (min(max(n, 1), 2**28) if a in spatial else n for a, n in enumerate(shape))
    return tuple(limited), axis, spatial


def _resized(shape: Shape, spatial: list[int], extents: list[int]) -> Shape:
    new = dict(zip(spatial, extents, strict=True))
    return tuple(new.get(axis, extent) for axis, extent in enumerate(shape))


def _listed(name: str, values: Any) -> str:
    return f"{name}={''.join(f'{value},' for value in values)}".replace(" ", "")


def _draw_gradient(dice: Dice, x: Shape, y: Shape, dtype: str) -> list[str]:
    out = [f"out={dice.array(x, dtype, written=True)}"] * dice.chance(0.3)
    return [*dice.arrays(y, 0.4, "dy"), *out]


def _draw_pool(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    shape, axis, spatial = _image(dice, shape)
    slides, dtype = [], dice.pick(FLOAT_NAMES if backward else NUMERIC_NAMES)
    for inputs in (shape[a] for a in spatial):
        size = dice.pick((1, 2, 2, 3, 3, 3, 4, 5, 17 if len(spatial) < 3 else 2))
        slide = Slide(inputs, size, dice.pick((1, 2, 2, 3, size)), dice.pick((1, 1, 1, 2, 3)))
        before, after = (int(dice.pick((0, 0, 0.34, 0.5, 0.99)) * slide.span) for _ in "ba")
        slides.append(slide._replace(before=before, after=max(after, slide.span - inputs - before)))
    if dice.chance(0.15) and math.prod(shape[a] for a in spatial) <= _MAX_WHOLE_WINDOW:
        slides = [Slide(shape[a], shape[a]) for a in spatial]
    words = [
        f"x={dice.array(shape, dtype)} op={dice.pick(('max', *OPS))} axis={axis}",
        _listed("kernel", (slide.size for slide in slides)),
        _listed("stride", (slide.stride for slide in slides)),
        _listed("padding", ((slide.before, slide.after) for slide in slides)),
        _listed("dilation", (slide.dilation for slide in slides)),
    ]
    y = _resized(shape, spatial, [slide.outputs for slide in slides])
    if backward:
        return words + _draw_gradient(dice, shape, y, dtype)
    return words + ["training=False"] * dice.chance(0.5) + draw_result(dice, y)


def _draw_resample(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    shape, axis, spatial = _image(dice, shape)
    size = [
        math.ceil(shape[a] * dice.pick((0.1, 0.5, 0.5, 0.7, 1, 1.3, 2, 2, 2, 3, 4)))
        for a in spatial
    ]
    size = [1] * len(size) if dice.chance(0.1) else size
    words = [_listed("size", size), f"mode={dice.pick(MODES)} axis={axis}"]
    result = _resized(shape, spatial, size)
    if backward:
        return [f"dy={dice.array(shape)}", *words, *dice.arrays(result, 0.4, "out", written=True)]
    return [f"x={dice.array(shape, dice.pick(NUMERIC_NAMES))}", *words, *draw_result(dice, result)]


def _draw_lrn(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    mode, dtype = (
        dice.pick(lrn_executors.MODES),
        dice.pick(FLOAT_NAMES if backward else INPUT_NAMES),
    )
    axis, size = dice.pick(range(len(shape))), dice.pick((1, 2, 3, 4, 5, 5, 5, 9, 20))
    if mode == "within_channel":
        (shape, axis, _), size = _image(dice, shape), min(size, 5)
    words = [f"x={dice.array(shape, dtype)} size={size} mode={mode} axis={axis}"]
    words += ["alpha=0.3 k=2"] * dice.chance(0.7) + [f"beta={dice.pick((0.5, 1))}"] * dice.chance(
        0.3
    )
    if backward:
        return words + _draw_gradient(dice, shape, shape, dtype)
    out = [f"out={dice.array(shape, dtype, written=True)}"] * dice.chance(0.3)
    return words + ["training=False"] * dice.chance(0.5) + out


# Each runs forward and backward.
_POOL_SAMPLES = (
    "x=f16:2x16x9x11:nhwc op=max kernel=3 stride=2 padding=1",
    "x=f32:2x9x4x7x6 op=avg_exclude_padding kernel=2,3,2 padding=(1,0),1,0 dilation=1,2,1 stride=2",
    "x=bf16:2x30x20:aBC4b8c op=avg_include_padding kernel=5 stride=2 padding=2 axis=-1",
    "x=f64:1x3x20x21 op=max kernel=17 stride=3 dilation=1,2 padding=6",
)
_RESAMPLE_SAMPLES = (
    "=f16:2x16x5x6:nhwc size=10,12 mode=linear",
    "=f32:2x9x4x7x20 size=6,7,3 mode=linear",
    "=bf16:2x3x40 size=17 mode=nearest",
)
_LRN_SAMPLES = (
    "x=f32:2x24x5x5 size=5 alpha=0.3",
    "x=bf16:2x16x3x5:nhwc size=4 alpha=0.3 beta=0.6 k=2",
    "x=f16:2x8x6x7:nhwc size=3 alpha=0.3 mode=within_channel",
    "x=f64:9x40 size=15 alpha=0.3",
)
_TALL_POOL = ("x=f16:{n}x8x20x20 op=max kernel=3 stride=2 padding=1",)
_TALL_LRN = ("x=f16:{n}x16x9x9 size=5 alpha=0.3",)

_POOL_FORWARD = Primitive(
    function=pool_forward,
    executor=PoolForward,
    variants=pool_variants.FORWARD,
    expect=_expect_pool,
    traffic=("x", "y", "workspace"),
    draw_arguments=partial(_draw_pool, False),
    plain_call=lambda x: pool_forward(x, "max", 2),
    tall_arguments=_TALL_POOL,
    sample_arguments=(
        *_POOL_SAMPLES,
        "x=f32:2x24x7x7 op=avg_include_padding kernel=7 post_ops=relu",
        "x=s64:2x3x9 op=max kernel=40 stride=3 padding=20",
        "x=s8:3x7x9x9 op=max kernel=2 training=False dtype=f16 post_ops=mul(f32:7x1x1)",
    ),
    inference=pool,
)
_LRN_FORWARD = Primitive(
    function=lrn_forward,
    executor=lrn_executors.LrnForward,
    variants=lrn_variants.VARIANTS,
    expect=_expect_lrn,
    traffic=("x", "y", "workspace"),
    draw_arguments=partial(_draw_lrn, False),
    plain_call=lambda x: lrn_forward(x, 5, axis=2),
    tall_arguments=[f"{line} training=False" for line in _TALL_LRN],
    sample_arguments=(*_LRN_SAMPLES, "x=f16:2x6x5x5 size=3 alpha=1 training=False"),
    inference=lrn,
)
RECORDS = (
    _POOL_FORWARD,
    Primitive(
        function=pool_backward,
        executor=PoolBackward,
        variants=pool_variants.BACKWARD,
        expect=_expect_pool_backward,
        traffic=("dy", "workspace", "dx"),
        draw_arguments=partial(_draw_pool, True),
        tall_arguments=_TALL_POOL,
        sample_arguments=_POOL_SAMPLES,
        forward=_POOL_FORWARD,
        own_arguments=("dy", "out"),
    ),
    Primitive(
        function=resample,
        executor=Resample,
        variants=resample_variants.FORWARD,
        expect=_expect_resample,
        traffic=("x", "y"),
        draw_arguments=partial(_draw_resample, False),
        plain_call=lambda x: resample(x, 24, "linear"),
        tall_arguments=("x=u8:{n}x8x20x20 size=15,23 mode=linear",),
        sample_arguments=(
            *(f"x{line}" for line in _RESAMPLE_SAMPLES),
            "x=s64:2x3x12 size=24 mode=nearest",
            "x=f16:2x3x5x12 size=7,24 mode=linear",
            "x=u8:1x9x7x3 size=4,12 mode=linear axis=-1 out=f32:1x4x12x3 post_ops=sum(0.5)",
        ),
    ),
    Primitive(
        function=resample_backward,
        executor=ResampleBackward,
        variants=resample_variants.BACKWARD,
        expect=_expect_resample_backward,
        traffic=("dy", "dx"),
        draw_arguments=partial(_draw_resample, True),
        plain_call=lambda x: resample_backward(x, 512, "nearest"),
        tall_arguments=("dy=f16:{n}x8x20x20 size=15,11 mode=linear",),
        sample_arguments=(
            *(f"dy{line}" for line in _RESAMPLE_SAMPLES),
            "dy=f32:2x8x9x9 size=1 mode=linear",
            "dy=f32:1x4x700 size=2 mode=linear",
        ),
    ),
    _LRN_FORWARD,
    Primitive(
        function=lrn_backward,
        executor=lrn_executors.LrnBackward,
        variants=lrn_variants.VARIANTS,
        expect=_expect_lrn_backward,
        traffic=("dy", "x", "workspace", "dx"),
        draw_arguments=partial(_draw_lrn, True),
        tall_arguments=_TALL_LRN,
        sample_arguments=_LRN_SAMPLES,
        forward=_LRN_FORWARD,
        own_arguments=("dy", "out"),
    ),
)
