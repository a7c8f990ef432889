"""Map: the executor of any element-wise formula.

It is a reorder of one of the inputs, whose epilogue starts with the formula and reads the others.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from amd_backend.core import formula, promotion
from amd_backend.core.axes import memory_axes, stride_along
from amd_backend.core.dtypes import BOOL, F64, NUMERIC, DType, DTypeLike, value_range
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.formula import CARRIED, Formula
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Operand
from amd_backend.core.options import as_number, is_number, python_number
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.reorder import variants
from amd_backend.primitives.reorder.problem import ReorderProblem

Terms = Mapping[str, Formula]
"""The value of each input and number, by name."""


class Map(Executor):
    """`ports` has the input arrays, which broadcast. Those named in `values` decide the result's
    type and memory order, and it may lie over them. `first_axes` places any that does not end on
    the last axis.
    """

    _variants = variants.VARIANTS
    _writes_padding = True

    def __init__(
        self,
        ports: Ports,
        values: Sequence[str],
        compute: Callable[[Terms], Formula],
        numbers: Mapping[str, float],
        dtype: DTypeLike,
        post_ops: Sequence[PostOp],
        device: DeviceLike,
        first_axes: Mapping[str, int] | None = None,
    ) -> None:
        arrays, first_axes = dict(ports.layouts), first_axes or {}
        shape = _broadcast({name: a for name, a in arrays.items() if name not in first_axes})
        operands = {n: Operand.of(n, a, shape, first_axes.get(n)) for n, a in arrays.items()}
        for name, number in numbers.items():
            check_range(name, number, F64)
        terms = {name: formula.read(operand) for name, operand in operands.items()}
        terms |= {name: formula.read(number) for name, number in numbers.items()}
        whole = promotion.after_post_ops(promotion.of_formula(compute(terms)), post_ops, ports)

        deciding = [arrays[name] for name in values if name in arrays]
        default = promotion.default_type({a.element for a in deciding} - {BOOL}, whole)
        element = ports.result_type(dtype, default, NUMERIC)
        like = next((a for a in (*deciding, *arrays.values()) if a.shape == shape), None)
        layout = like.dense(element) if like else Layout(shape, element)
        y = ports.add_result(ports.main_result, layout, over=list(arrays))

        real = promotion.compute_type([a.element for a in arrays.values()], element, whole)
        for name, number in numbers.items():
            check_range(name, number, real)
        leader = _leader(operands, arrays, y)
        terms[leader.port] = CARRIED
        epilogue = Epilogue(ports, real, post_ops, {}, first=compute(terms))
        problem = ReorderProblem.of(leader, ports.main_result, y, epilogue, real)
        super().__init__(problem, ports, device)


def declare(ports: Ports, **inputs: Any) -> dict[str, float]:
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


def required(name: str, value: Any) -> Any:
    """For an argument that may be a number or an array, which a call would leave out if None."""
    if value is None:
        raise TypeError(f"{name} is None; it must be a number or an array")
    return value


def check_range(name: str, value: float, real: DType) -> None:
    """Infinities and NaN are in any."""
    if value == value and abs(python_number(value)) != math.inf:
        as_number(name, value, *value_range(real))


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
