"""A call's scales, zero points and post-ops. hip_kernels/common/epilogue.h applies them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from amd_backend.core import dropout, formula
from amd_backend.core.dtypes import CONVERTIBLE, DType, value_range
from amd_backend.core.formula import CARRIED, Formula
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Matrix, Operand, chain
from amd_backend.core.options import as_number
from amd_backend.core.ports import Ports, require_layout
from amd_backend.core.post_ops import PostOp, as_post_ops, port_of
from amd_backend.core.quantities import Quantity, as_quantity, broadcast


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
        self._post_ops = as_post_ops(post_ops)
        self._arrays = {name: q for name, q in quantities.items() if isinstance(q, Layout)}
        self._quantities = {
            name: as_quantity(name, value, self._result.shape, group, compute_type)
            for name, value in quantities.items()
            if value is not None
        }
        self._seeds: dict[str, Layout] = {}
        self._steps = [self._step(index, op) for index, op in enumerate(self._post_ops)]

    def __bool__(self) -> bool:
        return bool(self._quantities or self._steps)

    def declare(self, ports: Ports) -> None:
        ports.post_ops = self._post_ops
        for name, layout in self._arrays.items():
            ports.add_input(name, layout, types=CONVERTIBLE)
        for name, layout in self._seeds.items():
            ports.add_input(name, layout, types=None)

    def arguments(self, matrix: Matrix, first: Formula = CARRIED) -> dict[str, Any]:
        """The kernels' `epilogue`, and any zero points. `first` comes before all its steps."""
        arguments = {name: formula.located(q, matrix) for name, q in self._quantities.items()}
        post_ops = chain([step(matrix) for step in self._steps])
        epilogue = {"first": formula.located(first, matrix), "post_ops": post_ops}
        epilogue |= {name: arguments.pop(name, None) for name in ("src_scale", "dst_scale")}
        return {**arguments, "epilogue": epilogue}

    @property
    def _result(self) -> Layout:
        return self._ports.layouts[self._ports.main_result]

    def _step(self, index: int, op: PostOp) -> Callable[[Matrix], Formula]:
        port, seed = port_of(index), None
        if op.kind != "dropout":
            return partial(formula.located, self._formula(port, op))
        if op.operand is not None:
            self._seeds[port] = require_layout(port, op.operand)
            seed = dropout.seed_view(port, op.operand)
        return partial(dropout.step, self._post_ops[: index + 1], seed)

    def _formula(self, port: str, op: PostOp) -> Formula:
        for number in filter(math.isfinite, op.numbers):
            as_number(f"a number of {port}", number, *value_range(self._compute_type))
        if op.kind == "eltwise":
            return formula.eltwise(op.algorithm, op.numbers)
        if op.kind == "sum":
            old = Operand.of(self._ports.main_result, self._result, self._result.shape)
            return Formula("SumOp", (), (old, *op.numbers))
        operand = op.numbers[0] if op.numbers else self._array(port, op.operand)
        return formula.binary(op.algorithm, CARRIED, formula.read(operand))

    def _array(self, name: str, layout: Layout) -> Operand:
        self._arrays[name] = layout
        return broadcast(name, layout, self._result.shape)
