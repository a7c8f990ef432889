"""The records of eltwise, binary, select and the weighted sum."""

from typing import Any

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Primitive
from amd_backend.checking.records.epilogue import (
    NUMERIC_NAMES,
    draw_numbers,
    draw_operand,
    draw_result,
    rounded,
    through,
    through_epilogue,
)
from amd_backend.checking.records.norm import pick
from amd_backend.checking.tolerance import Expected, roundings
from amd_backend.core import post_ops
from amd_backend.core.executor import Executor
from amd_backend.core.post_ops import BINARY, ELTWISE, PostOp
from amd_backend.primitives.elementwise.binary import Binary, Select, binary, select
from amd_backend.primitives.elementwise.eltwise import (
    FROM_Y,
    Eltwise,
    EltwiseBackward,
    eltwise,
    eltwise_backward,
)
from amd_backend.primitives.elementwise.weighted_sum import MAX_ARRAYS, WeightedSum, weighted_sum
from amd_backend.primitives.reorder.variants import VARIANTS

Named = dict[str, Any]


def _expect_eltwise(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    real, step = (
        executor._choice.plan.real,
        post_ops.eltwise(**pick(arguments, "op", "alpha", "beta")),
    )
    return {"y": through_epilogue(through(step, Expected(arguments["x"]), real), arguments, real)}


def _expect_eltwise_backward(
    arguments: Named, got: Named, executor: Executor
) -> dict[str, Expected]:
    """The slope may be that of any value within a few roundings."""
    real, source = executor._choice.plan.real, "y" if "y" in arguments else "x"
    given, share = pick(arguments, "dy", "op", "alpha", "beta"), roundings(real, 1)
    dx, *nearby = (
        reference.eltwise_backward(**given, **{source: arguments[source] * (1 + way * share)})["dx"]
        for way in (0, -1, 1)
    )
    moves = np.maximum(*(np.where(other == dx, 0, abs(other - dx)) for other in nearby))
    flushed = 4096 * float(np.finfo(real.numpy).smallest_normal) * (1 + abs(arguments["dy"]))
    slack = np.where(np.isfinite(dx), moves + share * abs(dx) + flushed, 0)
    # Arithmetic may flush a denormal x, and a slope may overflow although dx would not.
    tiny = (arguments[source] != 0) & (abs(arguments[source]) < np.finfo(real.numpy).tiny)
    huge = np.isfinite(dx) & (abs(dx) > abs(arguments["dy"]) * float(np.finfo(real.numpy).max) / 2)
    return {"dx": Expected(dx, np.where(tiny | huge, np.inf, slack))}


def _expect_binary(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    real, op = executor._choice.plan.real, arguments["op"]
    a, b = (arguments[name] * arguments.get(f"{name}_scale", 1) for name in "ab")
    a = a + np.zeros_like(got["y"])
    y = through(PostOp("binary", op, (), b), Expected(a), real)
    if "b_scale" in arguments and op in ("add", "sub"):
        y = y._replace(slack=y.slack + roundings(real, 1) * np.where(np.isfinite(b), abs(b), 0))
    return {"y": through_epilogue(y, arguments, real)}


def _expect_select(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    real = executor._choice.plan.real
    y = reference.select(**pick(arguments, "condition", "a", "b", "a_scale", "b_scale"))["y"]
    return {"y": through_epilogue(rounded(y, abs(y), executor), arguments, real)}


def _expect_sum(arguments: Named, got: Named, executor: Executor) -> dict[str, Expected]:
    arrays, weights = arguments["arrays"], arguments.get("weights")
    size = reference.weighted_sum([abs(a) for a in arrays], weights and [abs(w) for w in weights])
    return {"y": rounded(reference.weighted_sum(arrays, weights)["y"], size["y"], executor)}


def _draw_eltwise(dice: Dice, shape: Shape) -> list[str]:
    x, op = dice.array(shape, dice.pick(NUMERIC_NAMES)), dice.pick(sorted(ELTWISE))
    return [f"x={x}", f"op={op}", *_numbers(dice, op), *draw_result(dice, shape)]


def _draw_eltwise_backward(dice: Dice, shape: Shape) -> list[str]:
    op, dtype = dice.pick(sorted(ELTWISE.keys() - {"round"})), dice.pick(FLOAT_NAMES)
    source = "y" if op in FROM_Y and dice.chance(0.5) else "x"
    out = [f"out={dice.array(shape, dtype, written=True)}"] * dice.chance(0.4)
    arrays = [f"dy={dice.array(shape)}", f"{source}={dice.array(shape, dtype)}"]
    return [*arrays, f"op={op}", *_numbers(dice, op), *out]


def _numbers(dice: Dice, op: str) -> list[str]:
    return [
        f"{name}={n}" for name, n in zip(("alpha", "beta"), draw_numbers(dice, op), strict=False)
    ]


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


def _draw_sum(dice: Dice, shape: Shape) -> list[str]:
    count = dice.pick((1, 2, 2, 2, 3, 3, 5, MAX_ARRAYS))
    arrays = "/".join(dice.array(shape, dice.pick(NUMERIC_NAMES)) for _ in range(count))
    weights = "".join(f"{dice.pick((1, -1, 0.3, 2.5, 0))}," for _ in range(count))
    given = [f"weights={weights}"] * dice.chance(0.7)
    return [f"arrays={arrays}", *given, *draw_result(dice, shape, post_ops=False)]


def on_every_variant(*lines: str) -> list[str]:
    """Each line with a shape and two layouts, from one to the other of which is a new variant."""
    layouts = (
        ("33x257", "33x257"),
        ("3x20x5x64", "3x20x5x64:acbd"),
        ("2x3x20x20", "2x3x20x20:nhwc"),
        ("2x64x9x9", "2x64x9x9:nhwc"),
        ("5x6x7:84,14,2", "5x6x7"),
    )
    return [line.format(*pair) for line, pair in zip(lines, layouts, strict=True)]


RECORDS = (
    Primitive(
        function=eltwise,
        executor=Eltwise,
        variants=VARIANTS,
        expect=_expect_eltwise,
        traffic=("x", "y"),
        draw_arguments=_draw_eltwise,
        plain_call=lambda x: eltwise(x, "gelu_erf"),
        tall_arguments=("x=bf16:{n}x1001 op=gelu_erf",),
        sample_arguments=on_every_variant(
            "x=bf16:{} op=gelu_erf out=@x",
            "x=f32:{} op=linear alpha=2 beta=1 out=s8:{} post_ops=add(f16:64)",
            "x=u8:{} op=sqrt out=f16:{}",
            "x=f16:{} op=mish out=f16:{}",
            "x=f64:{} op=swish alpha=2 out=f64:{}",
        ),
    ),
    Primitive(
        function=eltwise_backward,
        executor=EltwiseBackward,
        variants=VARIANTS,
        expect=_expect_eltwise_backward,
        traffic=("dy", "x", "y", "dx"),
        draw_arguments=_draw_eltwise_backward,
        plain_call=lambda x: eltwise_backward(x, x, "swish"),
        tall_arguments=("dy=f16:{n}x1000 x=f16:{n}x1000 op=swish",),
        sample_arguments=on_every_variant(
            "dy=f16:{0} x=f16:{0} op=gelu_erf out=@dy",
            "dy=f32:{0} y=f64:{0} op=elu alpha=0.5 out=f64:{1}",
            "dy=bf16:{0} x=bf16:{0} op=swish out=bf16:{1}",
            "dy=f32:{0} x=f32:{1} op=mish",
            "dy=f32:{0} y=f32:{0} op=tanh",
        ),
    ),
    Primitive(
        function=binary,
        executor=Binary,
        variants=VARIANTS,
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
    Primitive(
        function=select,
        executor=Select,
        variants=VARIANTS,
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
    Primitive(
        function=weighted_sum,
        executor=WeightedSum,
        variants=VARIANTS,
        expect=_expect_sum,
        traffic=(*(f"arrays[{index}]" for index in range(MAX_ARRAYS)), "y"),
        draw_arguments=_draw_sum,
        plain_call=lambda x: weighted_sum([x, x], [1, 2]),
        tall_arguments=("arrays=f16:{n}x1000/f16:{n}x1000 weights=2,-1",),
        sample_arguments=on_every_variant(
            "arrays=f16:{0}/f16:{0}/f32:{0} weights=1,-2,0.01 out=@arrays[2]",
            "arrays=bf16:{} out=bf16:{}",
            "arrays=f32:{1}/s8:{0} weights=1,0.1",
            "arrays=f16:{1}/f16:{0}/f16:2x64x9x9:nChw16c",
            "arrays=f64:{0}/f32:{0} weights=2,3",
        ),
    ),
)
