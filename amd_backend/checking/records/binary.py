"""The records of binary and select."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record, on_every_variant
from amd_backend.checking.tolerance import Expected
from amd_backend.core.post_ops import BINARY
from amd_backend.primitives.binary import binary, select


def _expect_binary(call: Outcome) -> Expectations:
    a, b = (call[name] * call.get(f"{name}_scale", 1) for name in "ab")
    y = call.binary(call["op"], Expected(a + np.zeros_like(call.got["y"])), b)
    if "b_scale" in call and call["op"] in ("add", "sub"):
        y = y._replace(slack=y.slack + call.roundings() * finite(abs(b)))
    return call.stored(y)


def _expect_select(call: Outcome) -> Expectations:
    y = reference.select(**call.pick("condition", "a", "b", "a_scale", "b_scale"))["y"]
    return call.stored(call.rounded(y, abs(y)))


def _draw_pair(dice: Dice, shape: Shape) -> list[str]:
    """Either of the two may be the one that has the whole shape."""
    whole, other = dice.array(shape, dice.pick(NUMERIC_NAMES)), dice.operand(shape)
    if ":" in other and dice.chance(0.3):
        whole, other = other, whole
    scales = dice.operands(shape, 0.2, "a_scale", "b_scale")
    return [f"a={whole}", f"b={other}", *scales, *dice.result(shape)]


def _draw_binary(dice: Dice, shape: Shape) -> list[str]:
    return [*_draw_pair(dice, shape), f"op={dice.pick(BINARY)}"]


def _draw_select(dice: Dice, shape: Shape) -> list[str]:
    condition = dice.array(tuple(n if dice.chance(0.7) else 1 for n in shape), "bool")
    return [f"condition={condition}", *_draw_pair(dice, shape)]


RECORDS = (
    Record(
        function=binary,
        expect=_expect_binary,
        draw_arguments=_draw_binary,
        plain_call=lambda x: binary(x, x, "mul"),
        tall_arguments=("a=f16:{n}x1000 b=f16:1000 op=add",),
        sample_arguments=[
            *on_every_variant(
                "a=f16:{0} b=f16:{0} op=mul out=@b",
                "a=s8:{} b=u8:64 op=ge a_scale=0.5 b_scale=f32:64 out=u8:{}",
                "a=f32:{1} b=f8_e4m3:{0} op=max",
                "a=f16:{1} b=bf16:{0} op=sub post_ops=relu",
                "a=s32:{} b=3 op=div",
            ),
            "a=s16:9x40 b=u8:40 op=mul post_ops=abs/clip(9,inf)/sub(7)",
        ],
    ),
    Record(
        function=select,
        expect=_expect_select,
        draw_arguments=_draw_select,
        plain_call=lambda x: select(x, x, 0),
        tall_arguments=("condition=bool:{n}x1000 a=f16:{n}x1000 b=-1",),
        sample_arguments=on_every_variant(
            "condition=bool:257 a=bf16:{} b=f32:33x1 a_scale=2",
            "condition=bool:{} a=1 b=-1 out=f32:{}",
            "condition=bool:{0} a=f16:{1} b=0",
            "condition=bool:{1} a=f32:{1} b=f32:{0}",
            "condition=u8:{0} a=f64:{0} b=f16:7",
        ),
    ),
)
