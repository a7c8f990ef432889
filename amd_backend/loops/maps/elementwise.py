"""ElementwiseOp: any element-wise formula.

It is a map of one of the inputs, whose epilogue starts with the formula and reads the others.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from amd_backend.core import formula, promotion
from amd_backend.core.axes import memory_axes, stride_along
from amd_backend.core.dtypes import BOOL, F64, NUMERIC, DType, value_range
from amd_backend.core.formula import CARRIED, Formula
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Operand
from amd_backend.core.options import as_number, is_number, python_number
from amd_backend.core.ports import Ports
from amd_backend.core.tuning import Planner, Variant
from amd_backend.devices import Target
from amd_backend.loops.maps.loop import MapLoop
from amd_backend.loops.maps.variants import VARIANTS

Terms = Mapping[str, Formula]
"""The value of each input and number, by name."""


class Inputs(NamedTuple):
    """What there is to know of a formula's inputs, besides their ports."""

    deciding: Sequence[str]
    """Those that decide the result's type and memory order."""
    numbers: Mapping[str, float] = {}
    first_axes: Mapping[str, int] = {}
    """Places any array that does not end on the last axis. The others broadcast."""
    result_type: DType | None = None
    """If the caller cannot choose it."""


class _Declared(NamedTuple):
    operands: dict[str, Operand]
    terms: dict[str, Formula]
    result: Layout
    compute_type: DType


class ElementwiseOp(Op):
    """The result may lie over any input."""

    variants: ClassVar[Sequence[Variant | Planner]] = VARIANTS
    writes_padding = True

    def declare_inputs(self, ports: Ports) -> Inputs:
        raise NotImplementedError

    def formula(self, terms: Terms) -> Formula:
        raise NotImplementedError

    def declare(self, ports: Ports) -> None:
        ports.add_result(self.main_result, self._declared.result, list(self._declared.operands))

    @cached_property
    def _declared(self) -> _Declared:
        ports = self.ports
        (deciding, numbers, first_axes, fixed), arrays = self.declare_inputs(ports), ports.layouts
        shape = _broadcast({name: a for name, a in arrays.items() if name not in first_axes})
        operands = {n: Operand.of(n, a, shape, first_axes.get(n)) for n, a in arrays.items()}
        for name, number in numbers.items():
            check_range(name, number, F64)
        values: dict[str, Operand | float] = {**operands, **numbers}
        terms = {name: formula.read(value) for name, value in values.items()}
        integers = promotion.of_formula(self.formula(terms))
        integers = promotion.after_post_ops(integers, self.post_ops, ports)

        layouts = [arrays[name] for name in deciding if name in arrays]
        default = promotion.default_type({a.element for a in layouts} - {BOOL}, integers)
        element = ports.result_type(fixed or self.dtype, default, NUMERIC)
        like = next((a for a in (*layouts, *arrays.values()) if a.shape == shape), None)
        result = like.dense(element) if like else Layout(shape, element)
        types = [a.element for a in arrays.values()]
        compute_type = promotion.compute_type(types, element, integers)
        for name, number in numbers.items():
            check_range(name, number, compute_type)
        return _Declared(operands, terms, result, compute_type)

    @property
    def compute_type(self) -> DType:
        return self._declared.compute_type

    def loop(self, target: Target) -> MapLoop:
        layouts, (operands, terms, *_) = self.ports.layouts, self._declared
        leader = _leader(operands, layouts, layouts[self.main_result])
        return MapLoop.of(self, leader, target, self.formula(terms | {leader.port: CARRIED}))


def add_operands(ports: Ports, **inputs: Any) -> dict[str, float]:
    """Adds the inputs that are Layouts to the ports, and returns those that are numbers."""
    for name, value in inputs.items():
        if isinstance(value, Layout):
            ports.add_input(name, value, types=(*NUMERIC, BOOL))
        elif not is_number(value):
            raise TypeError(
                f"{name} is a {type(value).__name__}; it must be a number or an array (for an "
                "executor, its Layout)"
            )
    return {name: value for name, value in inputs.items() if name not in ports.layouts}


def check_range(name: str, value: float, compute_type: DType) -> None:
    """Infinities and NaN are in any."""
    if value == value and abs(python_number(value)) != math.inf:
        as_number(name, value, *value_range(compute_type))


def _broadcast(arrays: Mapping[str, Layout]) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    for name, layout in arrays.items():
        rank = max(len(shape), len(layout.shape))
        both = [(1,) * (rank - len(one)) + one for one in (shape, layout.shape)]
        if any(a != b and 1 not in (a, b) for a, b in zip(*both, strict=True)):
            raise ValueError(f"{name} has shape {layout.shape}; it must broadcast with {shape}")
        shape = tuple(b if a == 1 else a for a, b in zip(*both, strict=True))
    return shape


def _leader(operands: Mapping[str, Operand], arrays: Mapping[str, Layout], y: Layout) -> Operand:
    """The input that gains most from being the one that is reordered: a large one, transposed."""
    fastest = [axis for axis in memory_axes(y) if axis.extent > 1][:1]

    def gain(operand: Operand) -> tuple[int, int]:
        strides = [abs(stride_along(axis, operand.addressing)) for axis in fastest]
        return arrays[operand.port].size, min(2, max(strides, default=0))

    return max(operands.values(), key=gain)
