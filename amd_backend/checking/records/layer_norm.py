"""The records of layer and RMS norm."""

from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.records import norm
from amd_backend.checking.tolerance import Expected
from amd_backend.core.dtypes import value_range
from amd_backend.primitives.layer_norm import functions
from amd_backend.reference.layer_norm import normalized_rows


def _expect_forward(rms: bool, call: Outcome) -> Expectations:
    x, options = call.got.get("x", call["x"]), {**call.pick(*norm.OPTIONS), "rms": rms}
    rows = normalized_rows(x, **options)
    values = reference.layer_norm_forward(x, **call.pick("scale", "shift"), **options)
    sizes = norm.forward_sizes(rows, call.get("scale", 1), call.get("shift", 0))
    results = call.within(values, sizes, rows.count)
    results |= call.stored(results["y"])
    if "residual" in call:
        results["x"] = call.binary("add", Expected(call["x"]), call["residual"])
    if "dst_scale" in call.got:
        y, top = results["y"], value_range(call.executor.results["y"].element)[1]
        over_rows = partial(np.max, axis=rows.axes, keepdims=True, initial=0)
        largest, slack = over_rows(abs(y.value)), over_rows(y.slack)
        # A row within its slack of 0 may or may not count as zero.
        slack = np.where((largest > 0) & (largest <= slack), np.inf, slack / top)
        results["dst_scale"] = Expected(np.where(largest == 0, 1, largest / top), slack)
        results["y"] = call.binary("div", y, call.got["dst_scale"])
    return results


def _expect_backward(rms: bool, call: Outcome) -> Expectations:
    rows = normalized_rows(**call.pick("x", *norm.OPTIONS), rms=rms)
    inputs = call.pick("dy", "x", "scale", "add_to_dx", *norm.OPTIONS)
    values = reference.layer_norm_backward(**inputs, rms=rms)
    sizes = norm.backward_sizes(rows, call["dy"], call.get("scale", 1), tuple(range(rows.axes[0])))
    sizes["dx"] = sizes["dresidual"] = sizes["dx"] + abs(call.get("add_to_dx", 0))
    return call.within(values, sizes, max(rows.count, rows.mean.size))


def _draw(rms: bool, dice: Dice, shape: Shape) -> list[str]:
    axis = dice.pick(range(len(shape))) if dice.chance(0.3) else -1
    return [
        f"axis={axis}",
        *dice.arrays(shape[axis:], 0.7, "scale"),
        *dice.arrays(shape[axis:], 0.6, "shift"),
        *dice.arrays(shape[:axis], 0.15, *(("variance",) if rms else ("mean", "variance"))),
        *dice.arrays(shape, 0.25, "residual"),
    ]


def _draw_forward(rms: bool, dice: Dice, shape: Shape) -> list[str]:
    words = norm.draw_converting(partial(_draw, rms), dice, shape, dynamic=True)
    return norm.draw_inference(dice, words, "residual", "dst_scale=dynamic")


def _draw_backward(rms: bool, dice: Dice, shape: Shape) -> list[str]:
    words = norm.draw_backward(partial(_draw, rms), dice, shape)
    return words + dice.arrays(shape, 0.25, "add_to_dx")


# Each runs forward and backward.
_LAYER_SAMPLES = (
    "x=f32:37x768 scale=f32:768 shift=f32:768",
    "x=bf16:70x64 scale=bf16:64 shift=f32:64 eps=0.01",
    "x=f16:3x5x4096 scale=f16:4096",
    "x=f64:9x1001 shift=bf16:1001",
    "x=f32:4x3x6x10:acdb axis=1 scale=f64:3x6x10 shift=f16:3x6x10:cba",
    "x=bf16:9x300 mean=f32:9 variance=f16:9 scale=f32:300 shift=f32:300",
    "x=bf16:6x512:1024,1+1 scale=bf16:512+1 shift=bf16:512",
    "x=f32:5x19x40:aBC8b16c scale=f32:40:A16a",
    "x=f32:1x64 scale=f32:64",
    "x=bf16:20x16384 scale=bf16:16384",
    "x=f32:3x70004 scale=f32:70004 shift=f32:70004",
    "x=bf16:34x40960 scale=bf16:40960 shift=bf16:40960",
    "x=bf16:2x17001 scale=bf16:17001",
    "x=f64:2x40000 mean=f64:2 variance=f64:2 scale=f64:40000",
)
_RMS_SAMPLES = (
    "x=bf16:21x4096 scale=bf16:4096",
    "x=f32:130x20 scale=f32:20 shift=f32:20",
    "x=f16:7x769",
    "x=bf16:40x1026 scale=bf16:1026",
    "x=f64:5x96 variance=f32:5 scale=f64:96",
    "x=f16:3x131072 scale=f16:131072",
)
_FORWARD_SAMPLES = (
    "x=f16:9x256 out=@x training=False",
    "x=f16:300x33 scale=f16:33 shift=f16:33 residual=f16:300x33:ba out=@x",
    "x=f32:9x40 out=f32:9x40:1,11 out.variance=f32:9:-2",
    "x=bf16:9x1024 residual=bf16:9x1024 out.x=@residual dtype=f8_e4m3 dst_scale=dynamic",
    "x=f32:3x40000 residual=f16:3x40000 dtype=s8 dst_scale=dynamic "
    "post_ops=gelu_erf/dropout(0.25,7,1000)",
    "x=s8:5x96 scale=f32:96 src_scale=0.5 dst_scale=f32:5x1 dtype=u8",
    "x=u8:5x96 residual=s16:5x96",
    "x=u8:2x70001 out=bf16:2x70001 src_scale=f16:70001 post_ops=sum(0.5)/mul(f32:2x1)/swish",
)
_BACKWARD_SAMPLES = (
    "x=f16:9x256 scale=f16:256 dy=f16:9x256 out=@dy params=False",
    "x=f32:9x2048 scale=f32:2048 dy=f32:9x2048 out=@dy",
    "x=bf16:9x40 scale=f32:40 dy=f32:9x40:ba out.dscale=f32:40:3",
    "x=bf16:9x512 scale=bf16:512 residual=f32:9x512 add_to_dx=bf16:9x512 dtype=f32",
    "x=f32:2x40000 residual=f32:2x40000 add_to_dx=f16:2x40000",
)


def _records(rms: bool) -> tuple[Record, Record]:
    samples = _RMS_SAMPLES if rms else _LAYER_SAMPLES
    tall = ("x=f16:{n}x8",) if rms else ("x=bf16:{n}x1000 scale=f32:1000", "x=f16:{n}x70004")
    forward = Record(
        function=functions.rms_norm_forward if rms else functions.layer_norm_forward,
        expect=partial(_expect_forward, rms),
        sample_arguments=(*samples, *_FORWARD_SAMPLES),
        draw_arguments=partial(_draw_forward, rms),
        tall_arguments=tall,
    )
    backward = Record(
        function=functions.rms_norm_backward if rms else functions.layer_norm_backward,
        expect=partial(_expect_backward, rms),
        sample_arguments=(*samples, *_BACKWARD_SAMPLES),
        draw_arguments=partial(_draw_backward, rms),
        tall_arguments=tall,
        forward=forward,
    )
    return forward, backward


RECORDS = (*_records(rms=False), *_records(rms=True))
