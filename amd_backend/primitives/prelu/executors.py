"""The executors of PReLU."""

from amd_backend.core import formula
from amd_backend.core.dtypes import NUMERIC, DTypeLike
from amd_backend.core.executor import Executor
from amd_backend.core.formula import Formula
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_axis
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike
from amd_backend.primitives.elementwise.map import Map, Terms, declare
from amd_backend.primitives.reduce import variants


class PRelu(Map):
    """`prelu`, planned for these layouts. Its result is y."""

    def __init__(
        self,
        x: Layout,
        slope: Layout | float,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=NUMERIC)
        numbers = declare(ports, slope=slope)
        axis = None if axis is None else as_axis(axis, len(x.shape))
        first_axes = {"slope": _first_axis(x, slope, axis)} if isinstance(slope, Layout) else {}

        def compute(terms: Terms) -> Formula:
            return formula.binary("prelu", terms["x"], terms["slope"])

        super().__init__(ports, ["x"], compute, numbers, dtype, (), device, first_axes)


class PReluBackward(Executor):
    """`prelu_backward`, planned for these layouts. Its results are dx and dslope."""

    _variants = variants.VARIANTS

    def __init__(
        self,
        dy: Layout,
        x: Layout,
        slope: Layout,
        *,
        axis: int | None = None,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("dx", out)
        ports.add_input("x", x, ports.add_input("dy", dy).shape)
        first = _first_axis(x, ports.add_input("slope", slope), axis)
        groups = variants.ReducedGroups(x, [a for a, n in enumerate(slope.shape, first) if n != 1])
        view = groups.matrix.view
        arguments = {
            "dy": view("dy", dy),
            "x": view("x", x),
            "slope": view("slope", slope, first),
            "dx": view("dx", ports.add_result("dx", x.dense(), over=["dy"])),
            "dslope": groups.list.view("dslope", ports.add_result("dslope", slope.dense()), first),
        }
        problem = groups.problem([x.element, dy.element], {}, arguments)
        super().__init__(variants.Reduction("prelu/backward.hip", problem), ports, device)


def _first_axis(x: Layout, slope: Layout, axis: int | None) -> int:
    """The axis of x on which the slope's first lies."""
    rank = len(slope.shape)
    if axis is not None and rank > 1:
        raise ValueError(f"axis is {axis}, but slope has {rank} axes; it places a slope of one")
    if axis is None and rank == 1 and len(x.shape) > 2 and 1 != slope.size == x.shape[1]:
        if slope.size == x.shape[-1]:
            raise ValueError(
                f"slope has shape {slope.shape}, which fits both the channels and the last axis of "
                f"{x.shape}; give axis=1 or axis=-1"
            )
        axis = 1
    first = len(x.shape) - rank if axis is None else as_axis(axis, len(x.shape))
    wanted = x.shape[max(first, 0) :][:rank]
    if first < 0 or any(n not in (1, full) for n, full in zip(slope.shape, wanted, strict=True)):
        raise ValueError(f"slope has shape {slope.shape}; it must broadcast to {wanted}")
    return first
