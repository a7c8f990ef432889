"""Binary and select: functions of two values."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core import formula
from amd_backend.core.arrays import Array, is_array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import BOOL, NUMERIC, DTypeLike
from amd_backend.core.epilogue import Quantity
from amd_backend.core.formula import Formula
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_choice, is_number
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import BINARY, PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.elementwise.map import Map, Terms, declare, required


class Binary(Map):
    """`binary`, planned for these layouts. Its result is y."""

    def __init__(
        self,
        a: Layout | float,
        b: Layout | float,
        op: str,
        *,
        dtype: DTypeLike = None,
        a_scale: Quantity = None,
        b_scale: Quantity = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        if not (isinstance(a, Layout) or isinstance(b, Layout)):
            raise TypeError("neither a nor b is a Layout; one of them must be")
        numbers = declare(ports, a=a, b=b, **_given(a_scale=a_scale, b_scale=b_scale))
        as_choice("op", op, BINARY)

        def compute(terms: Terms) -> Formula:
            return formula.binary(op, _scaled("a", terms), _scaled("b", terms))

        super().__init__(ports, ["a", "b"], compute, numbers, dtype, post_ops, device)


class Select(Map):
    """`select`, planned for these layouts. Its result is y."""

    def __init__(
        self,
        condition: Layout,
        a: Layout | float,
        b: Layout | float,
        *,
        dtype: DTypeLike = None,
        a_scale: Quantity = None,
        b_scale: Quantity = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("condition", condition, types=(*NUMERIC, BOOL))
        numbers = declare(ports, a=a, b=b, **_given(a_scale=a_scale, b_scale=b_scale))

        def compute(terms: Terms) -> Formula:
            return formula.select(terms["condition"], _scaled("a", terms), _scaled("b", terms))

        super().__init__(ports, ["a", "b"], compute, numbers, dtype, post_ops, device)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _scaled(name: str, terms: Terms) -> Formula:
    scale = terms.get(f"{name}_scale")
    return formula.binary("mul", terms[name], scale) if scale else terms[name]


_binary = Operation(Binary, "y", ("a",), ("op", "dtype"))
_binary_of_number = Operation(Binary, "y", ("b",), ("op", "dtype"))
_select = Operation(Select, "y", ("condition",), ("dtype",))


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
    operation, array, other = _binary, a, {"b": required("b", b)}
    if not is_array(a) and is_number(a):
        operation, array, other = _binary_of_number, b, {"a": a}
    quantities = {**other, "a_scale": a_scale, "b_scale": b_scale}
    return operation.run((array,), (op, dtype), out, post_ops, quantities)[0]["y"]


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
    quantities = {"a": required("a", a), "b": required("b", b)}
    quantities |= {"a_scale": a_scale, "b_scale": b_scale}
    return _select.run((condition,), (dtype,), out, post_ops, quantities)[0]["y"]
