"""The records of eltwise."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record, on_every_variant
from amd_backend.checking.tolerance import Expected
from amd_backend.core import post_ops
from amd_backend.core.post_ops import ELTWISE
from amd_backend.primitives.eltwise import FROM_Y, eltwise, eltwise_backward


def _expect_eltwise(call: Outcome) -> Expectations:
    step = post_ops.eltwise(**call.pick("op", "alpha", "beta"))
    return call.stored(call.through(step, Expected(call["x"])))


def _expect_eltwise_backward(call: Outcome) -> Expectations:
    """The slope may be that of any value within a few roundings."""
    source, error, dy = "y" if "y" in call else "x", call.roundings(), abs(call["dy"])
    given = call.pick("dy", "op", "alpha", "beta")
    dx, *nearby = (
        reference.eltwise_backward(**given, **{source: call[source] * (1 + way * error)})["dx"]
        for way in (0, -1, 1)
    )
    moves = np.maximum(*(np.where(other == dx, 0, abs(other - dx)) for other in nearby))
    slack = np.where(np.isfinite(dx), moves + error * abs(dx) + 4096 * call.tiny * (1 + dy), 0)
    # Arithmetic may flush a denormal x, and a slope may overflow although dx would not.
    tiny = (call[source] != 0) & (abs(call[source]) < call.tiny)
    huge = finite(abs(dx)) > dy * call.huge
    return {"dx": Expected(dx, np.where(tiny | huge, np.inf, slack))}


def _draw_eltwise(dice: Dice, shape: Shape) -> list[str]:
    x, op = dice.array(shape, dice.pick(NUMERIC_NAMES)), dice.pick(sorted(ELTWISE))
    return [f"x={x}", f"op={op}", *_numbers(dice, op), *dice.result(shape)]


def _draw_eltwise_backward(dice: Dice, shape: Shape) -> list[str]:
    op, dtype = dice.pick(sorted(ELTWISE.keys() - {"round"})), dice.pick(FLOAT_NAMES)
    source = "y" if op in FROM_Y and dice.chance(0.5) else "x"
    out = dice.out(shape, dtype, 0.4)
    arrays = [f"dy={dice.array(shape)}", f"{source}={dice.array(shape, dtype)}"]
    return [*arrays, f"op={op}", *_numbers(dice, op), *out]


def _numbers(dice: Dice, op: str) -> list[str]:
    pairs = zip(("alpha", "beta"), dice.numbers(op), strict=False)
    return [f"{name}={number}" for name, number in pairs]


RECORDS = (
    Record(
        function=eltwise,
        expect=_expect_eltwise,
        draw_arguments=_draw_eltwise,
        plain_call=lambda x: eltwise(x, "gelu_erf"),
        tall_arguments=("x=bf16:{n}x1001 op=gelu_erf",),
        sample_arguments=on_every_variant(
            "x=bf16:{} op=gelu_erf out=@x",
            "x=f32:{} op=linear alpha=2 beta=1 out=s8:{} "
            "post_ops=add(f16:64)/dropout(0.25,s64:1,1000)",
            "x=u8:{} op=sqrt out=f16:{}",
            "x=f16:{} op=mish out=f16:{}",
            "x=f64:{} op=swish alpha=2 out=f64:{}",
        ),
    ),
    Record(
        function=eltwise_backward,
        expect=_expect_eltwise_backward,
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
