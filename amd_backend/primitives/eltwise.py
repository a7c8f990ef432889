"""Eltwise: one of oneDNN's functions of one value, and its gradient."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from amd_backend.core import formula
from amd_backend.core import post_ops as post
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import NUMERIC, DTypeLike, arithmetic_type
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.formula import Formula
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.loops.maps.elementwise import ElementwiseOp, Inputs, Terms, check_range

FROM_Y = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")
FLAT_IN_PLACES = ("clip", "clip_v2", "hardsigmoid", "hardswish", "relu")


class EltwiseOp(ElementwiseOp):
    x: Layout
    op: str
    _: KW_ONLY
    alpha: float | None = None
    beta: float | None = None
    dtype: DTypeLike = None
    post_ops: Sequence[PostOp] = ()

    def declare_inputs(self, ports: Ports) -> Inputs:
        ports.add_input("x", self.x, types=NUMERIC)
        return Inputs(["x"])

    def formula(self, terms: Terms) -> Formula:
        numbers = _numbers(self.op, self.alpha, self.beta, self.x)
        return formula.eltwise(self.op, numbers, terms["x"])


class EltwiseBackwardOp(ElementwiseOp):
    dy: Layout
    x: Layout | None = None
    op: str = ""
    _: KW_ONLY
    y: Layout | None = None
    alpha: float | None = None
    beta: float | None = None

    main_result = "dx"

    def declare_inputs(self, ports: Ports) -> Inputs:
        given = ports.add_inputs(ports.add_input("dy", self.dy).shape, x=self.x, y=self.y)
        if len(given) != 1:
            raise ValueError(
                f"{'both x and y are' if given else 'neither x nor y is'} given; give one"
            )
        return Inputs(given, result_type=ports.layouts[given[0]].element)

    def formula(self, terms: Terms) -> Formula:
        op, source = self.op, "x" if self.x else "y"
        numbers = _numbers(op, self.alpha, self.beta, self.ports.layouts[source])
        if op == "round":
            raise ValueError('op is "round", which has no backward pass')
        if source == "y" and op not in FROM_Y:
            raise ValueError(f"y is given, but {op} needs x; y serves {', '.join(FROM_Y)}")
        if source == "y" and op in ("elu", "relu") and numbers[0] < 0:
            raise ValueError(f"alpha is {self.alpha}, so y does not tell the sign of x; give x")
        slope = formula.eltwise(f"{op}_slope_from_{source}", numbers, terms[source])
        return formula.binary("chain_rule" if op in FLAT_IN_PLACES else "mul", terms["dy"], slope)


def _numbers(op: str, alpha: float | None, beta: float | None, x: Layout) -> tuple[float, ...]:
    numbers = post.eltwise(op, alpha=alpha, beta=beta).numbers
    compute_type = arithmetic_type(x.element)
    if op == "soft_relu" and abs(numbers[0]) < np.finfo(compute_type.numpy).smallest_normal:
        raise ValueError(f"alpha is {alpha}, which is 0 in {compute_type}; soft_relu divides by it")
    for name, number in zip(("alpha", "beta"), numbers, strict=True):
        check_range(name, number, compute_type)
    return numbers


class Eltwise(PublicExecutor, op=EltwiseOp):
    """`eltwise`, planned for these layouts. Its result is y."""


class EltwiseBackward(PublicExecutor, op=EltwiseBackwardOp):
    """`eltwise_backward`, planned for these layouts. Its result is dx."""


def eltwise(
    x: Array,
    op: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops(op(x)), for one of oneDNN's 21 algorithms, such as "relu" or "gelu_erf".

    `alpha` and `beta` have the algorithm's customary defaults.
    """
    return _forward.run((x,), (op, alpha, beta, dtype), out, post_ops)[0]["y"]


def eltwise_backward(
    dy: Array,
    x: Array | None = None,
    op: str = "",
    *,
    y: Array | None = None,
    alpha: float | None = None,
    beta: float | None = None,
    out: Out = None,
) -> Array:
    """dy times the slope of `op` at x.

    For clip_v2, elu, exp, logistic, relu, sqrt and tanh, the result `y` may stand in for x:
    eltwise_backward(dy, op="relu", y=y).
    """
    return _backward.run((dy, x, y), (op, alpha, beta), out)[0]["dx"]


_forward = Function(eltwise, EltwiseOp)
_backward = Function(eltwise_backward, EltwiseBackwardOp)
