"""The record of reorder."""

import operator
from typing import Any

import numpy as np

from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.tolerance import Expected
from amd_backend.core.dtypes import CONVERTIBLE, arithmetic_type, as_dtype, value_range
from amd_backend.primitives import reorder as functions
from amd_backend.reference.reorder import dynamic_scale, largest_sharing, ungrouped

_QUANTITIES = ("src_scale", "src_zero_point", "dst_scale", "dst_zero_point")

# In an order that keeps each within its domain and makes none of them constant.
_EVERY_ELTWISE = (
    "post_ops=relu(0.5)/linear(4,1)/round/clip(-9,9)/clip_v2(-8,8)/elu/gelu_erf/gelu_tanh/mish/swish"
    "/hardswish/abs/sqrt/soft_relu/log/square/pow(1,0.7)/tanh/exp/logistic/hardsigmoid"
)
_EVERY_BINARY = (
    "post_ops=ge(f32:50)/sub(f32:6x1)/gt(0)/mul(f32:50)/le(0)/add(f16:6x50)/lt(1)/eq(1)/ne(1)"
    "/div(f32:50)/min(2)/max(-2)/prelu(0.25)"
)


def _expect(call: Outcome) -> Expectations:
    call |= {n: ungrouped(call.get(n), call.get("group"), call["x"].shape) for n in _QUANTITIES}
    moves_bits = call.executor.plan.kernels[-1].constants["MOVES_BITS"]
    results = {}
    if "dst_scale" in call.got:
        results["dst_scale"] = _dynamic_scales(call)
        call["dst_scale"] = ungrouped(call.got["dst_scale"], call.get("group"), call["x"].shape)
    saturates = call.get("saturate", True) and not moves_bits
    return {**results, "y": _result(call)._replace(saturates=saturates)}


def _result(call: Outcome) -> Expected:
    if not call.get("post_ops"):
        return Expected(_step_by_step(call), exact=True)
    y = Expected(call["x"])
    if call["src_zero_point"] is not None:
        y = call.binary("add", y, -call["src_zero_point"])
    y = call.stored(y)["y"]
    return y if call["dst_zero_point"] is None else call.binary("add", y, call["dst_zero_point"])


def _dynamic_scales(call: Outcome) -> Expected:
    y, scales = call.executor.results["y"], call.executor.results["dst_scale"]
    unscaled = call | {"dst_scale": None, "dst_zero_point": None}
    values = _result(Outcome(unscaled, call.got, call.executor))

    def scale(largest: Any) -> Any:
        largest = np.asarray(largest, call.compute_type.numpy)
        return dynamic_scale(largest, y.element, scales.element, call["dst_zero_point"])

    least, largest, most = (
        largest_sharing(abs(values.value) + way, scales.shape, call.get("group"))
        for way in (-values.slack, 0, values.slack)
    )
    if values.exact:
        return Expected(scale(largest), exact=True)
    # Values that are within their slack of 0 may or may not count as zeros.
    unknown = (least == 0) | (most > call.huge) | (np.isnan(least) & ~np.isnan(largest))
    slack = np.maximum(scale(most) - scale(largest), scale(largest) - scale(least))
    return Expected(scale(largest), np.where(unknown, np.inf, slack))


def _step_by_step(call: Outcome) -> Any:
    """Each operation correctly rounded in the arithmetic type: the bits that every device owes."""
    steps = {
        "src_zero_point": operator.sub,
        "src_scale": operator.mul,
        "dst_scale": operator.truediv,
        "dst_zero_point": operator.add,
    }
    y, dtype = call["x"].astype(arithmetic_type(call.compute_type).numpy), call.compute_type.numpy
    for name, step in steps.items():
        if (value := call[name]) is not None:
            y = step(y, value.astype(dtype) if np.ndim(value) else dtype.type(value))
    return y.astype(np.float64)


def _draw(dice: Dice, shape: Shape) -> list[str]:
    types = [*FLOAT_NAMES, *(element.name for element in CONVERTIBLE)]
    source = dice.pick(types)
    result = source if dice.chance(0.3) else dice.pick(types)
    words = [f"x={dice.array(shape, source)}", f"out={dice.array(shape, result, written=True)}"]
    dynamic = as_dtype(result).bits <= 8 and dice.chance(0.4)
    names = [name for name in _QUANTITIES[: 2 if dynamic else 4] if dice.chance(0.15)]
    if names or dynamic:
        group = [dice.pick((1, 1, 2, 3, 8, 32)) if dice.chance(0.3) else 1 for _ in shape]
        groups = tuple(-(-n // size) for n, size in zip(shape, group, strict=True))
        words.append(f"group={','.join(map(str, group))},")
        words += [f"{name}={dice.operand(groups, dice.pick(types))}" for name in names]
        words += _draw_dynamic(dice, groups, result) if dynamic else []
    words += ["saturate=False"] if result.startswith("f8") and dice.chance(0.3) else []
    return words + dice.post_ops(shape, has_out=True)


def _draw_dynamic(dice: Dice, groups: Shape, result: str) -> list[str]:
    shape = tuple(n if dice.chance(0.6) else 1 for n in groups)[dice.pick((0, 0, 0, 1)) :]
    words = ["dst_scale=dynamic", f"out.dst_scale={dice.array(shape, written=True)}"]
    low, high = value_range(as_dtype(result))
    zero_point = dice.pick((low, 3, (low + high + 1) / 2))
    return words + [f"dst_zero_point={zero_point}"] * dice.chance(0.3)


RECORDS = (
    Record(
        function=functions.reorder,
        expect=_expect,
        draw_arguments=_draw,
        tall_arguments=(
            "x=u8:{n}x1001 dtype=s8 src_zero_point=128",
            "x=u8:{n}x20x72 layout=acb",
            "x=u8:{n}x6x5x16 layout=acbd",
            "x=u8:{n}x3x50 layout=acb",
        ),
        sample_arguments=(
            "x=f32:33x257 dtype=bf16",
            "x=f16:9000+1 dtype=f64",
            "x=f16:40x50 out=@x dtype=f16",
            "x=bf16:3x20x5x64 layout=acbd",
            "x=f64:7x30:40,1 dtype=f16",
            "x=f32:2x72x12x12 layout=nhwc",
            "x=f16:3x128x7x7 layout=nhwc",
            "x=bf16:3x136x7x7:nhwc dtype=f32",
            "x=s8:144x272:ba",
            "x=f16:2x40x33x33 layout=nhwc",
            "x=f64:67x131:ba dtype=f32",
            "x=u8:2x131x17x19 layout=nhwc",
            "x=u8:2x3x35x35 layout=nhwc",
            "x=f32:6x4x5x3x4x12 layout=fbdcea",
            "x=f32:2x3x20x20 layout=nhwc dtype=f16",
            "x=u8:5x6x7:-84,0,2 out=u8:5x6x7:1,-40,5",
            "x=u8:2x3x24x24:nhwc dtype=f16 src_scale=f32:3x1x1 src_zero_point=f32:3x1x1",
            "x=f32:2x20x6x6 layout=nChw16c dtype=s8 dst_scale=f32:20x1x1 dst_zero_point=3",
            "x=f16:2x20x6x6:nChw16c dtype=f8_e4m3fnuz",
            "x=f32:2x50x3x3:nChw24c layout=nChw16c dtype=f8_e5m2 saturate=False",
            "x=s8:40x72 layout=BA8a4b",
            "x=f32:19x35x3x3 layout=OIhw4i16o4i dtype=s32 dst_scale=0.001",
            "x=bf16:7x301 dtype=s4 group=1,128 dst_scale=f16:7x3",
            "x=u4:32x256 dtype=f8_e5m2fnuz group=1,32 src_scale=f32:32x8 src_zero_point=u4:32x8",
            "x=bf16:328x24:ba layout=ba dtype=s4 group=128,1 dst_scale=dynamic "
            "out.dst_scale=f16:3x24",
            "x=f32:9000x8 dtype=u8 src_zero_point=f32:8 post_ops=swish dst_zero_point=128 "
            "dst_scale=dynamic out.dst_scale=f32:8",
            "x=f32:999 src_scale=0.3 dst_scale=3 data=edges",
            "x=f32:999 src_scale=0.3 dst_zero_point=0.7",
            "x=f32:999 dtype=s8 data=edges",
            "x=s4:48x64:ba dtype=u4",
            "x=s64:9x40 dtype=bf16",
            "x=u16:9x40 dtype=s16",
            "x=f8_e4m3:9x40 out=s32:9x40 post_ops=sum(0.5,3)/max(s8:40)",
            "x=s32:6x50 dtype=f32 src_scale=1e-9 " + _EVERY_ELTWISE,
            "x=f32:6x50 " + _EVERY_ELTWISE,
            "x=f32:6x50 " + _EVERY_BINARY,
        ),
    ),
)
