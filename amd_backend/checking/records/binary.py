"""The records of binary and select."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.record import Expectations, Named, Record
from amd_backend.checking.records.epilogue import (
    NUMERIC_NAMES,
    draw_operand,
    draw_result,
    on_every_variant,
    rounded,
    through,
    through_epilogue,
)
from amd_backend.checking.records.norm import pick
from amd_backend.checking.tolerance import Expected, roundings
from amd_backend.core.executor import Executor
from amd_backend.core.post_ops import BINARY, PostOp
from amd_backend.primitives.binary import binary, select


def _expect_binary(arguments: Named, got: Named, executor: Executor) -> Expectations:
    compute_type, op = executor.op.compute_type, arguments["op"]
    a, b = (arguments[name] * arguments.get(f"{name}_scale", 1) for name in "ab")
    a = a + np.zeros_like(got["y"])
    y = through(PostOp("binary", op, (), b), Expected(a), compute_type)
    if "b_scale" in arguments and op in ("add", "sub"):
        y = y._replace(
            slack=y.slack + roundings(compute_type, 1) * np.where(np.isfinite(b), abs(b), 0)
        )
    return {"y": through_epilogue(y, arguments, compute_type)}


def _expect_select(arguments: Named, got: Named, executor: Executor) -> Expectations:
    compute_type = executor.op.compute_type
    y = reference.select(**pick(arguments, "condition", "a", "b", "a_scale", "b_scale"))["y"]
    return {"y": through_epilogue(rounded(y, abs(y), executor), arguments, compute_type)}


def _draw_pair(dice: Dice, shape: Shape, first: str, second: str) -> list[str]:
    """Either of the two may be the one that has the whole shape."""
    whole, other = dice.array(shape, dice.pick(NUMERIC_NAMES)), draw_operand(dice, shape)
    if ":" in other and dice.chance(0.3):
        whole, other = other, whole
    scales = [f"{n}_scale={draw_operand(dice, shape)}" for n in "ab" if dice.chance(0.2)]
    return [f"{first}={whole}", f"{second}={other}", *scales, *draw_result(dice, shape)]


def _draw_binary(dice: Dice, shape: Shape) -> list[str]:
    return [*_draw_pair(dice, shape, "a", "b"), f"op={dice.pick(BINARY)}"]


def _draw_select(dice: Dice, shape: Shape) -> list[str]:
    condition = dice.array(tuple(n if dice.chance(0.7) else 1 for n in shape), "bool")
    return [f"condition={condition}", *_draw_pair(dice, shape, "a", "b")]


RECORDS = (
    Record(
        function=binary,
        expect=_expect_binary,
        traffic=("a", "b", "y"),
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
        traffic=("condition", "a", "b", "y"),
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
