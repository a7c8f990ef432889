"""The records of layer and RMS norm."""

from functools import partial
from typing import Any

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.record import Primitive
from amd_backend.checking.records.norm import (
    backward_sizes,
    draw_backward,
    draw_forward,
    expected,
    forward_sizes,
    pick,
)
from amd_backend.checking.tolerance import Expected
from amd_backend.core.dtypes import DType
from amd_backend.primitives.layer_norm import functions, variants
from amd_backend.primitives.layer_norm.executors import LayerNormBackward, LayerNormForward
from amd_backend.reference.layer_norm import normalized_rows

_OPTIONS = ("axis", "eps", "mean", "variance")


def _expect_forward(rms: bool, arguments: dict[str, Any], real: DType) -> dict[str, Expected]:
    rows = normalized_rows(**pick(arguments, "x", *_OPTIONS), rms=rms)
    values = reference.layer_norm_forward(
        **pick(arguments, "x", "scale", "shift", *_OPTIONS), rms=rms
    )
    sizes = forward_sizes(rows, arguments.get("scale", 1), arguments.get("shift", 0))
    return expected(values, sizes, real, rows.count)


def _expect_backward(rms: bool, arguments: dict[str, Any], real: DType) -> dict[str, Expected]:
    rows = normalized_rows(**pick(arguments, "x", *_OPTIONS), rms=rms)
    values = reference.layer_norm_backward(
        **pick(arguments, "dy", "x", "scale", *_OPTIONS), rms=rms
    )
    leading = tuple(range(rows.axes[0]))
    sizes = backward_sizes(rows, arguments["dy"], arguments.get("scale", 1), leading)
    return expected(values, sizes, real, max(rows.count, rows.mean.size))


def _draw(rms: bool, dice: Dice, shape: Shape) -> list[str]:
    axis = dice.pick(range(len(shape))) if dice.chance(0.3) else -1
    return [
        f"axis={axis}",
        *dice.arrays(shape[axis:], 0.7, "scale"),
        *dice.arrays(shape[axis:], 0.6, "shift"),
        *dice.arrays(shape[:axis], 0.15, *(("variance",) if rms else ("mean", "variance"))),
    ]


# Each runs forward and backward.
_LAYER_SAMPLES = (
    "x=f32:37x768 scale=f32:768 shift=f32:768",
    "x=bf16:70x64 scale=bf16:64 shift=f32:64 eps=0.01",
    "x=f16:3x5x4096 scale=f16:4096",
    "x=f64:9x1001 shift=bf16:1001",
    "x=f32:4x3x6x10:acdb axis=1 scale=f64:3x6x10 shift=f16:3x6x10:cba",
    "x=bf16:9x300 mean=f32:9 variance=f16:9 scale=f32:300 shift=f32:300",
    "x=bf16:6x512:1024,1+1 scale=bf16:512+1 shift=bf16:512",
    "x=f32:3x70004 scale=f32:70004 shift=f32:70004",
    "x=bf16:18x40960 scale=bf16:40960 shift=bf16:40960",
    "x=bf16:2x17001 scale=bf16:17001",
    "x=f64:2x40000 mean=f64:2 variance=f64:2 scale=f64:40000",
)
_RMS_SAMPLES = (
    "x=bf16:21x4096 scale=bf16:4096",
    "x=f32:130x20 scale=f32:20 shift=f32:20",
    "x=f16:7x769",
    "x=f64:5x96 variance=f32:5 scale=f64:96",
    "x=f16:3x131072 scale=f16:131072",
)
_FORWARD_SAMPLES = ("x=f16:9x256 out=@x", "x=f32:9x40 out=f32:9x40:1,11 out.variance=f32:9:-2")
_BACKWARD_SAMPLES = (
    "x=f16:9x256 scale=f16:256 dy=f16:9x256 out=@dy params=False",
    "x=bf16:9x40 scale=f32:40 dy=f32:9x40:ba out.dscale=f32:40:3",
)


def _records(rms: bool) -> tuple[Primitive, Primitive]:
    samples = _RMS_SAMPLES if rms else _LAYER_SAMPLES
    forward = Primitive(
        function=functions.rms_norm_forward if rms else functions.layer_norm_forward,
        executor=partial(LayerNormForward, rms=rms),
        variants=variants.FORWARD,
        expect=partial(_expect_forward, rms),
        traffic=("x", "y"),
        sample_arguments=(*samples, *_FORWARD_SAMPLES),
        draw_arguments=partial(draw_forward, partial(_draw, rms)),
    )
    backward = Primitive(
        function=functions.rms_norm_backward if rms else functions.layer_norm_backward,
        executor=LayerNormBackward,
        variants=variants.BACKWARD,
        expect=partial(_expect_backward, rms),
        traffic=("dy", "x", "dx"),
        sample_arguments=(*samples, *_BACKWARD_SAMPLES),
        draw_arguments=partial(draw_backward, partial(_draw, rms)),
        forward=forward,
        own_arguments=("dy", "params", "out"),
    )
    return forward, backward


RECORDS = (*_records(rms=False), *_records(rms=True))
