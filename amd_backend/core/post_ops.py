"""Post-ops, as callers state them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from amd_backend.core.arrays import is_array
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_choice, as_number, is_number, python_number

MAX_POST_OPS = 32

# Each algorithm's defaults for alpha and beta, as far as it has them.
ELTWISE: dict[str, tuple[float, ...]] = {
    "abs": (),
    "clip": (-math.inf, math.inf),
    "clip_v2": (-math.inf, math.inf),
    "elu": (1,),
    "exp": (),
    "gelu_erf": (),
    "gelu_tanh": (),
    "hardsigmoid": (1 / 6, 1 / 2),
    "hardswish": (1 / 6, 1 / 2),
    "linear": (1, 0),
    "log": (),
    "logistic": (),
    "mish": (),
    "pow": (1, 1),
    "relu": (0,),
    "round": (),
    "soft_relu": (1,),
    "sqrt": (),
    "square": (),
    "swish": (1,),
    "tanh": (),
}
COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")
BINARY = ("add", "sub", "mul", "div", "max", "min", *COMPARISONS)


@dataclass(frozen=True, eq=False)
class PostOp:
    """Made by the functions of `ab.post`."""

    kind: str
    algorithm: str
    numbers: tuple[float, ...]
    operand: Any = None
    """An array, or for an executor's constructor its Layout."""

    @property
    def signature(self) -> tuple[str, str, tuple[float, ...], str]:
        """All but the array. The text tells 0.0 from -0.0, which are equal as numbers.

        Dropout's numbers are left out too, since each call brings its own.
        """
        if self.kind == "dropout":
            return self.kind, self.algorithm, (), ""
        return self.kind, self.algorithm, self.numbers, repr(self.numbers)


def eltwise(op: str, *, alpha: float | None = None, beta: float | None = None) -> PostOp:
    """One of oneDNN's 21 algorithms. `alpha` and `beta` have the algorithm's customary defaults."""
    defaults = ELTWISE[as_choice("op", op, ELTWISE)]
    numbers = [*map(float, defaults), 0.0, 0.0][:2]
    for index, (name, value) in enumerate({"alpha": alpha, "beta": beta}.items()):
        if value is None or (is_number(value) and python_number(value) == numbers[index]):
            continue
        numbers[index] = _exact(name, value)
        if index >= len(defaults):
            raise ValueError(f"{name} is {value}, but {op} has no {name}; leave it out")
    if op.startswith("clip") and numbers[0] > numbers[1]:
        raise ValueError(f"alpha is {alpha} and beta is {beta}; {op} needs alpha <= beta")
    if op == "soft_relu" and not numbers[0]:
        raise ValueError("alpha is 0; soft_relu divides by it")
    return PostOp("eltwise", op, tuple(numbers))


def binary(op: str, array: Any) -> PostOp:
    """result `op` array, where the array broadcasts as in NumPy. It may also be a number."""
    return _with_operand(as_choice("op", op, BINARY), "array", array)


def prelu(slope: Any) -> PostOp:
    """Multiplies negative results by `slope`: a number, or an array that broadcasts as in NumPy."""
    return _with_operand("prelu", "slope", slope)


def sum(scale: float = 1.0, zero_point: float = 0) -> PostOp:
    """Adds scale * (old - zero_point), where `old` is what `out` held before the call."""
    return PostOp("sum", "sum", (as_number("scale", scale), as_number("zero_point", zero_point)))


def dropout(p: float, seed: Any, offset: int = 0) -> PostOp:
    """Zeroes each element with probability `p`, and multiplies the others by 1 / (1 - p).

    `seed`, `offset` and an element's row-major index decide which, so the same step on dy is the
    backward pass. `seed` is an integer, or an array of one integer, which the kernel reads.
    """
    p, offset = as_number("p", p, 0, 1), _as_64_bits("offset", offset, "an integer")
    if type(seed) is not int and (is_array(seed) or isinstance(seed, Layout)):
        return PostOp("dropout", "dropout", (p, 0, offset), seed)
    seed = _as_64_bits("seed", seed, "an integer, or an array of one")
    return PostOp("dropout", "dropout", (p, seed, offset))


def _as_64_bits(name: str, value: Any, wanted: str) -> int:
    """A negative number gives its two's complement."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} is {value!r}; it must be {wanted}")
    if not -(2**63) <= int(value) < 2**64:
        raise ValueError(f"{name} is {value}; it must fit in 64 bits")
    return int(value) % 2**64


def _with_operand(algorithm: str, name: str, operand: Any) -> PostOp:
    if is_array(operand) or isinstance(operand, Layout):
        return PostOp("binary", algorithm, (), operand)
    if not is_number(operand):
        raise TypeError(f"{name} is a {type(operand).__name__}; it must be an array or a number")
    return PostOp("binary", algorithm, (_exact(name, operand),))


def _exact(name: str, value: Any) -> float:
    """As a float, unless it is an integer that a float would round."""
    number, exact = as_number(name, value), python_number(value)
    return exact if type(exact) is int and exact != number else number


def as_post_ops(post_ops: Any) -> tuple[PostOp, ...]:
    wanted = "made by ab.post.eltwise, binary, prelu, sum or dropout"
    if isinstance(post_ops, str) or not isinstance(post_ops, Sequence):
        raise TypeError(
            f"post_ops is a {type(post_ops).__name__}; it must be a list of steps {wanted}"
        )
    for index, op in enumerate(post_ops):
        if not isinstance(op, PostOp):
            raise TypeError(f"{port_of(index)} is a {type(op).__name__}; it must be {wanted}")
    if len(post_ops) > MAX_POST_OPS:
        raise ValueError(f"post_ops has {len(post_ops)} steps; the limit is {MAX_POST_OPS}")
    return tuple(post_ops)


def port_of(index: int) -> str:
    """The name of a post-op's array."""
    return f"post_ops[{index}]"


def operands_of(post_ops: Sequence[PostOp]) -> dict[str, Any]:
    return {port_of(i): op.operand for i, op in enumerate(post_ops) if op.operand is not None}
