"""Binary and select: functions of two values."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from amd_backend.core import formula
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import BOOL, NUMERIC, DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.formula import Formula
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_choice
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import BINARY, PostOp
from amd_backend.core.quantities import Quantity
from amd_backend.loops.maps.elementwise import ElementwiseOp, Inputs, Terms, add_operands


class _PairOp(ElementwiseOp):
    _: KW_ONLY
    dtype: DTypeLike = None
    a_scale: Quantity = None
    b_scale: Quantity = None
    post_ops: Sequence[PostOp] = ()

    def declare_pair(self, a: Layout | float, b: Layout | float) -> Inputs:
        scales = {"a_scale": self.a_scale, "b_scale": self.b_scale}
        given = {name: scale for name, scale in scales.items() if scale is not None}
        return Inputs(["a", "b"], add_operands(self.ports, a=a, b=b, **given))


class BinaryOp(_PairOp):
    a: Layout | float
    b: Layout | float
    op: str

    def declare_inputs(self, ports: Ports) -> Inputs:
        inputs = self.declare_pair(self.a, self.b)
        if "a" not in ports.layouts and "b" not in ports.layouts:
            raise TypeError(
                "neither a nor b is an array (for an executor, a Layout); one of them must be"
            )
        return inputs

    def formula(self, terms: Terms) -> Formula:
        op = as_choice("op", self.op, BINARY)
        return formula.binary(op, _scaled("a", terms), _scaled("b", terms))


class SelectOp(_PairOp):
    condition: Layout
    a: Layout | float
    b: Layout | float

    def declare_inputs(self, ports: Ports) -> Inputs:
        ports.add_input("condition", self.condition, types=(*NUMERIC, BOOL))
        return self.declare_pair(self.a, self.b)

    def formula(self, terms: Terms) -> Formula:
        return formula.select(terms["condition"], _scaled("a", terms), _scaled("b", terms))


def _scaled(name: str, terms: Terms) -> Formula:
    scale = terms.get(f"{name}_scale")
    return formula.binary("mul", terms[name], scale) if scale else terms[name]


class Binary(PublicExecutor, op=BinaryOp):
    """`binary`, planned for these layouts. Its result is y."""


class Select(PublicExecutor, op=SelectOp):
    """`select`, planned for these layouts. Its result is y."""


def binary(
    a: Array | float,
    b: Array | float,
    op: str,
    *,
    dtype: DTypeLike = None,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops((a_scale * a) `op` (b_scale * b)), where everything broadcasts as in NumPy.

    `op` is add, sub, mul, div, max or min, or one of ge, gt, le, lt, eq and ne, which give 0 or 1.
    """
    return _binary.run((a, b, a_scale, b_scale), (op, dtype), out, post_ops)[0]["y"]


def select(
    condition: Array,
    a: Array | float,
    b: Array | float,
    *,
    dtype: DTypeLike = None,
    a_scale: Array | float | None = None,
    b_scale: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops(a_scale * a where `condition` is not 0, and b_scale * b elsewhere).

    Everything broadcasts as in NumPy.
    """
    return _select.run((condition, a, b, a_scale, b_scale), (dtype,), out, post_ops)[0]["y"]


_binary = Function(binary, BinaryOp)
_select = Function(select, SelectOp)
