"""Dynamic scales: the reduction that finds each from the elements that share it."""

from collections.abc import Sequence
from typing import Any

from amd_backend.core.axes import Axis, ceil_div, count, logical_axes, memory_axes, stride_along
from amd_backend.core.dtypes import F32, FLOATS, DType, smallest_kept, value_range
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Matrix, Operand, chain, pack_for
from amd_backend.core.options import as_number, is_number
from amd_backend.core.padding import bound, clearing_steps
from amd_backend.core.plan import Plan, Step
from amd_backend.core.ports import Ports, out_label
from amd_backend.core.quantities import broadcast
from amd_backend.devices import Target
from amd_backend.loops.reductions import totalling
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.tuning import ReductionTuning


def declare(ports: Ports, group: Sequence[int], zero_point: Any) -> None:
    """Adds the result dst_scale, after y. Unless `out` has it, it is one for each row or group."""
    y = ports.layouts["y"]
    if y.element.bits > 8:
        raise TypeError(
            f'dst_scale is "dynamic" and the result is {y.dtype}; give an 8-bit or 4-bit dtype'
        )
    _largest_result(y.element, zero_point)
    rows = (*y.shape[:-1], 1) if y.shape else ()
    shape = tuple(map(ceil_div, y.shape, group)) if group else rows
    scales, label = ports.requested("dst_scale") or Layout(shape, F32), out_label("dst_scale", "y")
    if scales.element not in FLOATS:
        names = ", ".join(map(str, FLOATS))
        raise TypeError(f"{label} has type {scales.dtype}; it must be one of {names}")
    broadcast(label, scales, y.shape, group)
    ports.add_result("dst_scale", scales)
    ports.unreturned.append("dst_scale")


def steps(op: Op, group: Sequence[int], zero_point: Any, target: Target) -> list[Step]:
    """Those that write dst_scale, from x and the Op's epilogue."""
    loop = totalling.Totalling("reorder/dynamic_scales.hip", _loop(op, group, zero_point, target))
    answers = (variant(loop, target) for variant in totalling.VARIANTS)
    plan = next(answer for answer in answers if isinstance(answer, Plan))
    return [*plan.steps, *clearing_steps({"dst_scale": op.ports.layouts["dst_scale"]})]


def _largest_result(element: DType, zero_point: Any) -> float:
    """How far y's type reaches on both sides of the zero point, or above it if it is the lowest."""
    low, high = value_range(element)
    if zero_point is None:
        return high
    if not is_number(zero_point):
        raise TypeError('dst_zero_point is not a number; with dst_scale="dynamic" it must be one')
    zero = as_number("dst_zero_point", zero_point, *value_range(F32))
    if not low <= zero < high:
        raise ValueError(
            f'dst_zero_point is {zero_point}; with dst_scale="dynamic" and a result in {element} '
            f"it must be at least {low:g} and less than {high:g}"
        )
    return high - zero if zero == low else min(high - zero, zero - low)


def _loop(op: Op, group: Sequence[int], zero_point: Any, target: Target) -> ReductionLoop:
    x, y, scales = (op.ports.layouts[port] for port in ("x", "y", "dst_scale"))
    source, result = Operand.of("x", x, x.shape), broadcast("dst_scale", scales, x.shape, group)
    segments, members = _axes(x, scales, group)
    across = count(segments) > 1 and _fastest_axis(x, source) not in {a.logical for a in members}
    inner, outer = (segments, members) if across else (members, segments)
    matrix = Matrix(x.shape, (), (*inner, *outer), pack_for(x.element, count(inner)))
    while matrix.view_of(source).access != "VECTOR":
        matrix = matrix._replace(pack=matrix.pack // 2)

    ragged = [a.logical for a in segments if x.shape[a.logical] % a.weight]
    epilogue, types = op.epilogue.arguments(matrix), (scales.element, op.compute_type)
    arguments = {
        "x": matrix.view_of(source),
        "src_zero_point": epilogue.get("src_zero_point"),
        "epilogue": epilogue["epilogue"],
        "bounds": chain([bound(matrix, axis, x.shape[axis]) for axis in ragged]),
        "scales": matrix.list_along(segments).view_of(result),
        "largest_result": _largest_result(y.element, zero_point),
        "smallest_scale": max(map(smallest_kept, types)),
        "largest_scale": min(value_range(element)[1] for element in types),
    }
    sizes, tuning = (count(segments), count(members), matrix.pack), ReductionTuning.of(target)
    constants = {"ACROSS": across, "FOLDED": False}
    return ReductionLoop(*sizes, op.compute_type, [x.element], constants, arguments, tuning)


def _axes(x: Layout, scales: Layout, group: Sequence[int]) -> tuple[list[Axis], list[Axis]]:
    """The loops from scale to scale, and those over the elements that share one, in x's order."""
    extents = (1,) * (len(x.shape) - len(scales.shape)) + scales.shape
    segments, members = [], []
    for extent, logical, _ in logical_axes(x, range(len(x.shape))):
        sharing = extent if extents[logical] == 1 else group[logical] if group else 1
        if sharing != 1:
            members.append(Axis(sharing, logical))
        if extents[logical] != 1:
            segments.append(Axis(extents[logical], logical, sharing))
    return segments, members


def _fastest_axis(x: Layout, source: Operand) -> int | None:
    moving = (a for a in memory_axes(x) if a.extent > 1 and stride_along(a, source.addressing))
    return next((axis.logical for axis in moving), None)
