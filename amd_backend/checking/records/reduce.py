"""The record of reduce."""

from functools import partial
from typing import Any

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import INPUT_NAMES, NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record
from amd_backend.checking.tolerance import Expected
from amd_backend.loops.reductions.totalling import NORMS
from amd_backend.primitives import reduce as functions
from amd_backend.primitives.reduce import OPS
from amd_backend.reference.norm import Values


def _expect(call: Outcome) -> Expectations:
    options = call.pick("axis", "keepdims", "p", "eps")
    y = reference.reduce(call["x"], call["op"], **options)["y"]
    return call.stored(Expected(y, _slack(call, y, options)))


def _slack(call: Outcome, y: Values, options: dict[str, Any]) -> Values:
    def over(values: Values, op: str) -> Values:
        return reference.reduce(values, op, **options)["y"]

    x, op, eps, tiny = call["x"], call["op"], call.eps, call.tiny
    error = call.roundings(members := x.size // max(y.size, 1))
    size = finite(abs(x))  # the others decide the result by themselves
    denormals = np.where(size < tiny, size, 0)  # which arithmetic may flush
    if op in ("max", "min"):
        return np.where(abs(y) < tiny, tiny, 0.0)
    if op == "mul":  # every factor rounds
        slack = finite(abs(y)) * members * eps + tiny
        return np.where(call.wraps(y) | (over(denormals, "sum") > 0), np.inf, slack)
    if op not in NORMS:
        return over(size, op) * error + over(denormals, op) + tiny

    p, total = options.get("p", 2), over(size, op)
    if "power_p" not in op:
        return total * (error / p + call.roundings()) + over(denormals, "sum") + tiny
    if p not in (1, 2):  # p is rounded, which matters as much as the logarithm is large
        error = error + eps * abs(np.log(np.maximum(total, tiny) / max(members, 1)))
    return total * error + (members + 1) * tiny


def _draw(dice: Dice, shape: Shape) -> list[str]:
    rank, keepdims = len(shape), dice.chance(0.3)
    axes = dice.order(rank)[: dice.pick((1, 1, 1, *range(rank + 1)))]
    empty = any(shape[axis] == 0 for axis in axes)
    op = dice.pick(("sum", "sum", *OPS))
    op = "sum" if empty and op in ("max", "min") else op
    reduced = tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdims or a not in axes)
    source = dice.pick(INPUT_NAMES)
    result = dice.pick(NUMERIC_NAMES) if dice.chance(0.5) else source
    words = [f"x={dice.array(shape, source)}", f"op={op}", f"keepdims={keepdims}"]
    words += [f"axis=({''.join(f'{axis},' for axis in axes)})"] * (len(axes) < rank)
    if op in NORMS:
        p = dice.pick((1, 2, 2, 3, 1.7, 70 if "power_p" not in op else 4))
        words += [f"p={p}", f"eps={dice.pick((0, 0.5, 40))}"]
    out = dice.out(reduced, result, 0.4)
    words += out or [f"dtype={result}"] * dice.chance(0.6)
    return words + dice.post_ops(reduced, bool(out))


RECORDS = (
    Record(
        function=functions.reduce,
        expect=_expect,
        sample_arguments=(
            "x=bf16:37x1000 op=sum axis=-1 dtype=f32",
            "x=f32:3x5x24 op=mul axis=1 keepdims=True post_ops=add(f32:24)",
            "x=f16:2x40x9x9:nhwc op=mean axis=(2,3) out=f16:2x40:ba post_ops=sum(0.5)/relu",
            "x=f32:70x1001 op=max",
            "x=bf16:2100x72 op=min axis=0",
            "x=f32:20x3x16x16:nhwc op=norm_lp_sum axis=(0,2,3) eps=0.5",
            "x=f64:5x19x10:aBc8b op=norm_lp_max axis=(0,2) p=2.5 eps=400",
            "x=s8:300x10 op=norm_lp_power_p_max axis=1 p=1 eps=600 dtype=s32",
            "x=s32:2x9000 op=norm_lp_power_p_sum axis=1 eps=3 dtype=f64",
            "x=u8:2x70000 op=sum axis=1",
            "x=s16:4x24 op=mul axis=0",
        ),
        draw_arguments=_draw,
        tall_arguments=("x=bf16:{n}x1000 op=sum axis=1", "x=f16:{n}x3x64 op=max axis=1"),
        plain_call=partial(functions.reduce, op="sum", axis=-1),
    ),
)
