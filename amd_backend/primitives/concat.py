"""Concat: arrays joined along an axis. It is a reorder of each into its slice of the result."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from amd_backend.core import promotion
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import (
    CONVERTIBLE,
    F32,
    S8,
    S32,
    DType,
    DTypeLike,
    integer_range,
    is_integer,
)
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Place, temporary
from amd_backend.core.options import as_axis
from amd_backend.core.plan import Plan, Step
from amd_backend.core.ports import Ports, as_list, listed_port
from amd_backend.devices import Target
from amd_backend.primitives.reorder import ReorderOp


def into_slices(op: "ConcatOp", target: Target) -> Plan | str:
    y = op.ports.layouts["y"]
    if y.is_packed:
        return "the slices of a Packed result have no layouts"
    return Plan(_reorders(op, y, Place("y"), target))


def through_a_temporary(op: "ConcatOp", target: Target) -> Plan:
    y = op.ports.layouts["y"]
    whole = Layout(y.shape, S8 if y.element.bits < 8 else y.element)
    place = temporary("whole", whole.nbytes)
    packing = ReorderOp(whole, out=y).steps(target, x=place, y=Place("y"))
    return Plan([*_reorders(op, whole, place, target), *packing])


def _reorders(op: "ConcatOp", whole: Layout, place: Place, target: Target) -> list[Step]:
    steps: list[Step] = []
    axis, start = as_axis(op.axis, len(whole.shape)), 0
    for n, x in enumerate(op.arrays):
        part, offset = whole.narrowed(axis, start, x.shape[axis])
        places = {"x": Place(listed_port(n)), "y": place._replace(offset=offset)}
        steps += ReorderOp(x, out=part).steps(target, **places) if x.size else []
        start += x.shape[axis]
    return steps


class ConcatOp(Op):
    arrays: Sequence[Layout]
    axis: int = 0
    _: KW_ONLY
    dtype: DTypeLike = None

    variants = (into_slices, through_a_temporary)
    writes_padding = True

    def declare(self, ports: Ports) -> None:
        for n, x in enumerate(as_list(self.arrays)):
            ports.add_input(listed_port(n), x, types=None)
        first = self.arrays[0]
        axis, shape = as_axis(self.axis, len(first.shape), "arrays[0]"), list(first.shape)
        for name, x in ports.layouts.items():
            shape[axis] = x.shape[axis] if len(x.shape) == len(shape) else -1
            if x.shape != tuple(shape):
                raise ValueError(
                    f"{name} has shape {x.shape}; it must match arrays[0]'s {first.shape} on every "
                    f"axis but {axis}"
                )
        element = ports.result_type(self.dtype, self._default_type(), CONVERTIBLE)
        for name, x in list(ports.layouts.items()):
            if x.element != element:
                ports.add_input(name, x, types=CONVERTIBLE)
        shape[axis] = sum(x.shape[axis] for x in self.arrays)
        like = max(self.arrays, key=lambda x: x.size > 0)  # an empty one has no memory order
        ports.add_result("y", Layout(shape, element, str(like.format)))

    def _default_type(self) -> DType:
        """The arrays' own, or one that holds the values of them all."""
        types = {x.element for x in self.arrays}
        if len(types) == 1:
            return types.pop()
        common = promotion.common_type(types := types & set(CONVERTIBLE) or {F32})
        signed = any(is_integer(element) and integer_range(element)[0] for element in types)
        return S32 if signed and is_integer(common) and not integer_range(common)[0] else common


class Concat(PublicExecutor, op=ConcatOp):
    """`concat`, planned for a list of layouts. `execute` takes the list, and the result y."""


def concat(
    arrays: Sequence[Array], axis: int = 0, *, dtype: DTypeLike = None, out: Out = None
) -> Array:
    """The arrays, one after another along `axis`. They may have any types and layouts.

    The result has the first one's memory order, and a type that holds them all unless `dtype` or
    `out` gives another.
    """
    return _concat.run(as_list(arrays), (axis, dtype), out)[0]["y"]


_concat = Function(concat, ConcatOp)
