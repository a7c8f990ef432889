"""Eltwise: one of oneDNN's functions of one value, and its gradient."""

from collections.abc import Sequence

import numpy as np

from amd_backend.core import formula
from amd_backend.core import post_ops as steps
from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import NUMERIC, DTypeLike, arithmetic_type
from amd_backend.core.formula import Formula
from amd_backend.core.layout import Layout
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.elementwise.map import Map, Terms, check_range

FROM_Y = ("clip_v2", "elu", "exp", "logistic", "relu", "sqrt", "tanh")
FLAT_IN_PLACES = ("clip", "clip_v2", "hardsigmoid", "hardswish", "relu")


class Eltwise(Map):
    """`eltwise`, planned for these layouts. Its result is y."""

    def __init__(
        self,
        x: Layout,
        op: str,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        dtype: DTypeLike = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        numbers = _numbers(op, alpha, beta, ports.add_input("x", x, types=NUMERIC))

        def compute(terms: Terms) -> Formula:
            return formula.eltwise(op, numbers, terms["x"])

        super().__init__(ports, ["x"], compute, {}, dtype, post_ops, device)


class EltwiseBackward(Map):
    """`eltwise_backward`, planned for these layouts. Its result is dx."""

    def __init__(
        self,
        dy: Layout,
        x: Layout | None = None,
        op: str = "",
        *,
        y: Layout | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("dx", out)
        given = ports.add_inputs(ports.add_input("dy", dy).shape, x=x, y=y)
        if len(given) != 1:
            raise ValueError(
                f"{'both x and y are' if given else 'neither x nor y is'} given; give one"
            )
        ((source, layout),) = given
        numbers = _numbers(op, alpha, beta, layout)
        if op == "round":
            raise ValueError('op is "round", which has no backward pass')
        if source == "y" and op not in FROM_Y:
            raise ValueError(f"y is given, but {op} needs x; y serves {', '.join(FROM_Y)}")
        if source == "y" and op in ("elu", "relu") and numbers[0] < 0:
            raise ValueError(f"alpha is {alpha}, so y does not tell the sign of x; give x")

        def compute(terms: Terms) -> Formula:
            slope = formula.eltwise(f"{op}_slope_from_{source}", numbers, terms[source])
            return formula.binary(
                "chain_rule" if op in FLAT_IN_PLACES else "mul", terms["dy"], slope
            )

        super().__init__(ports, [source], compute, {}, layout.element, (), device)


def _numbers(op: str, alpha: float | None, beta: float | None, x: Layout) -> tuple[float, ...]:
    numbers, real = steps.eltwise(op, alpha=alpha, beta=beta).numbers, arithmetic_type(x.element)
    if op == "soft_relu" and abs(numbers[0]) < np.finfo(real.numpy).smallest_normal:
        raise ValueError(f"alpha is {alpha}, which is 0 in {real}; soft_relu divides by it")
    for name, number in zip(("alpha", "beta"), numbers, strict=True):
        check_range(name, number, real)
    return numbers


_forward = Operation(Eltwise, "y", ("x",), ("op", "alpha", "beta", "dtype"))
_backward = Operation(EltwiseBackward, "dx", ("dy", "x", "y"), ("op", "alpha", "beta"))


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
