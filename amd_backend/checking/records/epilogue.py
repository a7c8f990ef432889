"""What the scales and post-ops should give, and random ones."""

import numpy as np

from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Named
from amd_backend.checking.tolerance import Expected, limits, roundings
from amd_backend.core.dtypes import INTEGERS, NUMERIC, S64, DType
from amd_backend.core.executor import Executor
from amd_backend.core.post_ops import BINARY, ELTWISE, PostOp
from amd_backend.reference.norm import Values, f64
from amd_backend.reference.post_ops import post_op

NUMERIC_NAMES = (*FLOAT_NAMES, *FLOAT_NAMES, *(element.name for element in NUMERIC))
INPUT_NAMES = (*FLOAT_NAMES * 4, "s8", "u8", *(element.name for element in INTEGERS))


def rounded(value: Values, size: Values, executor: Executor, terms: int = 1) -> Expected:
    """A sum of so many terms, whose magnitudes add up to `size`."""
    compute_type = executor.op.compute_type
    slack = np.where(np.isfinite(size), size, 0) * roundings(compute_type, terms)
    wraps = (compute_type == S64) & (abs(value) > limits(compute_type).huge)
    return Expected(value, np.where(wraps, np.inf, slack + limits(compute_type).tiny * terms))


def through_epilogue(expected: Expected, arguments: Named, compute_type: DType) -> Expected:
    """Follows a value and its slack through src_scale, the post-ops and dst_scale."""
    steps = [*arguments.get("post_ops", ())]
    if arguments.get("src_scale") is not None:
        steps.insert(0, PostOp("binary", "mul", (), arguments["src_scale"]))
    if not isinstance(arguments.get("dst_scale"), str | None):
        steps.append(PostOp("binary", "div", (), arguments["dst_scale"]))
    out = arguments.get("out")
    for step in steps:
        expected = through(
            step, expected, compute_type, out.get("y") if isinstance(out, dict) else out
        )
    return expected


def through(step: PostOp, expected: Expected, compute_type: DType, out: Values = None) -> Expected:
    """A step may be given anything within the slack, and then rounds a few times itself."""
    (_, tiny, huge), share = limits(compute_type), roundings(compute_type, 1)
    x = expected.value
    slack = expected.slack + share * np.where(np.isfinite(x), abs(x), 0)
    slack = slack + np.where(abs(x) < tiny, abs(x), 0)  # it may be flushed to 0
    y = post_op(step, x, out)
    moved = [post_op(step, x + way * slack, out) for way in (-1, 1)]
    moves = np.maximum(
        *(np.where((m == y) | (np.isnan(m) & np.isnan(y)), 0, abs(m - y)) for m in moved)
    )
    if step.algorithm in ("eq", "ne"):
        other = step.numbers[0] if step.numbers else f64(step.operand)
        moves = np.where(abs(x - other) <= slack, 1.0, moves)
    total = moves + share * np.where(np.isfinite(y), abs(y), 0) + 256 * tiny
    if step.kind == "sum":
        total = total + share * abs(step.numbers[0] * step.numbers[1])
    # Where the slack reaches past the domain or the range of the arithmetic, anything goes.
    unknown = np.isnan(total) | np.isinf(expected.slack) | (np.isfinite(y) & (abs(y) > huge))
    return Expected(y, np.where(unknown, np.inf, total))


def draw_operand(dice: Dice, shape: Shape, dtype: str | None = None) -> str:
    """A number, or an array that broadcasts to `shape`."""
    if dice.chance(0.25):
        return str(dice.pick((0.3, 0.5, 2, 3.0)))
    kept = shape[dice.pick(range(len(shape) + 1)) :] if dice.chance(0.3) else shape
    return dice.array(tuple(n if dice.chance(0.5) else 1 for n in kept), dtype)


def draw_numbers(dice: Dice, algorithm: str) -> tuple[str, ...]:
    return ("0.5", "2")[: len(ELTWISE[algorithm])] if dice.chance(0.5) else ()


def draw_result(dice: Dice, shape: Shape, post_ops: bool = True) -> list[str]:
    """`out` or `dtype` or neither, and perhaps post-ops."""
    dtype, has_out = dice.pick(NUMERIC_NAMES), dice.chance(0.4)
    words = [f"dtype={dtype}"] * dice.chance(0.3)
    words = [f"out={dice.array(shape, dtype, written=True)}"] if has_out else words
    return words + (draw_post_ops(dice, shape, has_out) if post_ops else [])


def draw_post_ops(dice: Dice, shape: Shape, has_out: bool) -> list[str]:
    def step() -> str:
        kind = dice.pick(("eltwise", "eltwise", "binary", "prelu", *(["sum"] * has_out)))
        if kind == "eltwise":
            name = dice.pick(sorted(ELTWISE))
            return f"{name}({','.join(draw_numbers(dice, name))})"
        if kind == "sum":
            return dice.pick(("sum()", "sum(0.5,3)"))
        return f"{dice.pick(BINARY) if kind == 'binary' else kind}({draw_operand(dice, shape)})"

    count = dice.pick((0, 0, 0, 0, 0, 1, 2, 3))
    return [f"post_ops={'/'.join(step() for _ in range(count))}"] if count else []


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
