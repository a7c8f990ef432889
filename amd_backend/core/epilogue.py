"""A call's scales, zero points and post-ops. hip_kernels/common/epilogue.h applies them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from amd_backend.core import formula
from amd_backend.core.axes import ceil_div
from amd_backend.core.dtypes import CONVERTIBLE, DType, value_range
from amd_backend.core.formula import CARRIED, Formula
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Matrix, Operand, chain
from amd_backend.core.options import as_number, is_number
from amd_backend.core.ports import Ports, require_layout
from amd_backend.core.post_ops import PostOp, as_post_ops, port_of

Quantity = Layout | float | None
"""A scale or a zero point, as an executor's constructor takes it."""


class Epilogue:
    """Validates the steps, once `ports` has the main result.

    With a `group`, one entry of a quantity's array serves that many elements along each axis.
    """

    def __init__(
        self,
        ports: Ports,
        compute_type: DType,
        post_ops: Sequence[PostOp],
        quantities: Mapping[str, Quantity],
        group: Sequence[int] = (),
    ) -> None:
        self._ports, self._compute_type = ports, compute_type
        self._post_ops, self._arrays = as_post_ops(post_ops), dict[str, Layout]()
        self._quantities = {
            name: self._quantity(name, value, group)
            for name, value in quantities.items()
            if value is not None
        }
        self._steps = [self._step(port_of(index), op) for index, op in enumerate(self._post_ops)]

    def __bool__(self) -> bool:
        return bool(self._quantities or self._steps)

    def declare(self, ports: Ports) -> None:
        ports.post_ops = self._post_ops
        for name, layout in self._arrays.items():
            ports.add_input(name, layout, types=CONVERTIBLE)

    def arguments(self, matrix: Matrix, first: Formula = CARRIED) -> dict[str, Any]:
        """The kernels' `epilogue`, and any zero points. `first` comes before all its steps."""
        arguments = {name: formula.located(q, matrix) for name, q in self._quantities.items()}
        steps = {"first": first, "post_ops": chain(self._steps)}
        epilogue = {name: formula.located(step, matrix) for name, step in steps.items()}
        epilogue |= {name: arguments.pop(name, None) for name in ("src_scale", "dst_scale")}
        return {**arguments, "epilogue": epilogue}

    @property
    def _result(self) -> Layout:
        return self._ports.layouts[self._ports.main_result]

    def _step(self, port: str, op: PostOp) -> Formula:
        for number in filter(math.isfinite, op.numbers):
            self._number(f"a number of {port}", number)
        if op.kind == "eltwise":
            return formula.eltwise(op.algorithm, op.numbers)
        if op.kind == "sum":
            old = Operand.of(self._ports.main_result, self._result, self._result.shape)
            return Formula("SumOp", (), (old, *op.numbers))
        operand = op.numbers[0] if op.numbers else self._array(port, op.operand, ())
        return formula.binary(op.algorithm, CARRIED, formula.read(operand))

    def _quantity(self, name: str, value: Any, group: Sequence[int]) -> Operand | Instance:
        if isinstance(value, Layout):
            return self._array(name, value, group)
        if not is_number(value):
            raise TypeError(
                f"{name} is a {type(value).__name__}; it must be a number or an array (for an "
                "executor, its Layout)"
            )
        number = self._number(name, value)
        if name == "dst_scale" and not self._compute_type.numpy.type(number):
            raise ValueError(
                f"dst_scale is {value}; the result is divided by it, so it cannot be 0"
            )
        return Instance("Number", (), (number,))

    def _number(self, name: str, value: Any) -> float:
        return as_number(name, value, *value_range(self._compute_type))

    def _array(self, name: str, layout: Layout, group: Sequence[int]) -> Operand:
        self._arrays[name] = require_layout(name, layout)
        shape = self._result.shape
        wanted = tuple(map(ceil_div, shape, group)) if group else shape
        pairs = zip(reversed(layout.shape), reversed(wanted), strict=False)
        if len(layout.shape) > len(wanted) or any(n not in (1, full) for n, full in pairs):
            groups = f", which is {shape} in groups of {tuple(group)}" if group else ""
            raise ValueError(
                f"{name} has shape {layout.shape}; it must broadcast to {wanted}{groups}"
            )
        return Operand.of(name, layout, shape, group=group)
