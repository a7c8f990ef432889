"""The record of reduce."""

from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import Dice, Shape
from amd_backend.checking.record import Expectations, Named, Record
from amd_backend.checking.records.epilogue import (
    INPUT_NAMES,
    NUMERIC_NAMES,
    draw_post_ops,
    through_epilogue,
)
from amd_backend.checking.records.norm import pick
from amd_backend.checking.tolerance import Expected, limits, roundings
from amd_backend.core.dtypes import S64, DType
from amd_backend.core.executor import Executor
from amd_backend.loops.reductions.totalling import NORMS
from amd_backend.primitives import reduce as functions
from amd_backend.primitives.reduce import OPS
from amd_backend.reference.norm import Values


def _expect(arguments: Named, got: Named, executor: Executor) -> Expectations:
    compute_type, x, op = executor.op.compute_type, arguments["x"], arguments["op"]
    options = pick(arguments, "axis", "keepdims", "p", "eps")
    y = reference.reduce(x, op, **options)["y"]
    return {
        "y": through_epilogue(
            Expected(y, _slack(x, y, op, options, compute_type)), arguments, compute_type
        )
    }


def _slack(x: Values, y: Values, op: str, options: Named, compute_type: DType) -> Values:
    def over(values: Values, op: str) -> Values:
        return reference.reduce(values, op, **options)["y"]

    (eps, tiny, huge), members = limits(compute_type), x.size // max(y.size, 1)
    share = roundings(compute_type, members)
    size = np.where(np.isfinite(x), abs(x), 0)  # the others decide the result by themselves
    denormals = np.where(size < tiny, size, 0)  # which arithmetic may flush
    if op in ("max", "min"):
        return np.where(abs(y) < tiny, tiny, 0.0)
    if op == "mul":  # every factor rounds
        slack = np.where(np.isfinite(y), abs(y), 0) * members * eps + tiny
        wraps = (compute_type == S64) & (abs(y) > huge)
        return np.where(wraps | (over(denormals, "sum") > 0), np.inf, slack)
    if op not in NORMS:
        return over(size, op) * share + over(denormals, op) + tiny

    p, total = options.get("p", 2), over(size, op)
    if "power_p" not in op:
        return total * (share / p + roundings(compute_type, 1)) + over(denormals, "sum") + tiny
    if p not in (1, 2):  # p is rounded, which matters as much as the logarithm is large
        share = share + eps * abs(np.log(np.maximum(total, tiny) / max(members, 1)))
    return total * share + (members + 1) * tiny


def _draw(dice: Dice, shape: Shape) -> list[str]:
    rank, keepdims, has_out = len(shape), dice.chance(0.3), dice.chance(0.4)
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
        words += [
            f"p={dice.pick((1, 2, 2, 3, 1.7, 70 if 'power_p' not in op else 4))}",
            f"eps={dice.pick((0, 0.5, 40))}",
        ]
    out = f"out={dice.array(reduced, result, written=True)}"
    words += [out] if has_out else [f"dtype={result}"] * dice.chance(0.6)
    return [*words, *draw_post_ops(dice, reduced, has_out)]


RECORDS = (
    Record(
        function=functions.reduce,
        expect=_expect,
        traffic=("x", "y"),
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
