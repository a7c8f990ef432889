"""The records of eltwise."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Expectations, Named, Record
from amd_backend.checking.records.epilogue import (
    NUMERIC_NAMES,
    draw_numbers,
    draw_result,
    on_every_variant,
    through,
    through_epilogue,
)
from amd_backend.checking.records.norm import pick
from amd_backend.checking.tolerance import Expected, roundings
from amd_backend.core import post_ops
from amd_backend.core.executor import Executor
from amd_backend.core.post_ops import ELTWISE
from amd_backend.primitives.eltwise import (
    FROM_Y,
    eltwise,
    eltwise_backward,
)


def _expect_eltwise(arguments: Named, got: Named, executor: Executor) -> Expectations:
    compute_type, step = (
        executor.op.compute_type,
        post_ops.eltwise(**pick(arguments, "op", "alpha", "beta")),
    )
    return {
        "y": through_epilogue(
            through(step, Expected(arguments["x"]), compute_type), arguments, compute_type
        )
    }


def _expect_eltwise_backward(arguments: Named, got: Named, executor: Executor) -> Expectations:
    """The slope may be that of any value within a few roundings."""
    compute_type, source = executor.op.compute_type, "y" if "y" in arguments else "x"
    given, share = pick(arguments, "dy", "op", "alpha", "beta"), roundings(compute_type, 1)
    dx, *nearby = (
        reference.eltwise_backward(**given, **{source: arguments[source] * (1 + way * share)})["dx"]
        for way in (0, -1, 1)
    )
    moves = np.maximum(*(np.where(other == dx, 0, abs(other - dx)) for other in nearby))
    flushed = (
        4096 * float(np.finfo(compute_type.numpy).smallest_normal) * (1 + abs(arguments["dy"]))
    )
    slack = np.where(np.isfinite(dx), moves + share * abs(dx) + flushed, 0)
    # Arithmetic may flush a denormal x, and a slope may overflow although dx would not.
    tiny = (arguments[source] != 0) & (abs(arguments[source]) < np.finfo(compute_type.numpy).tiny)
    huge = np.isfinite(dx) & (
        abs(dx) > abs(arguments["dy"]) * float(np.finfo(compute_type.numpy).max) / 2
    )
    return {"dx": Expected(dx, np.where(tiny | huge, np.inf, slack))}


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


RECORDS = (
    Record(
        function=eltwise,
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
    Record(
        function=eltwise_backward,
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
)
