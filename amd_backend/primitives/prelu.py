"""PReLU: a leaky ReLU whose slopes are learnt. Forward it is a map, and backward a reduction."""

from dataclasses import KW_ONLY, dataclass

from amd_backend.core import formula
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import NUMERIC, DType, DTypeLike, arithmetic_type
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.formula import Formula
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.options import as_axis
from amd_backend.core.ports import Ports
from amd_backend.core.saved import Gradients
from amd_backend.devices import Target
from amd_backend.loops.maps.elementwise import ElementwiseOp, Inputs, Terms, add_operands
from amd_backend.loops.reductions import totalling


class PReluOp(ElementwiseOp):
    x: Layout
    slope: Layout | float
    _: KW_ONLY
    axis: int | None = None
    dtype: DTypeLike = None

    def declare_inputs(self, ports: Ports) -> Inputs:
        x, slope = ports.add_input("x", self.x, types=NUMERIC), self.slope
        numbers = add_operands(ports, slope=slope)
        axis = None if self.axis is None else as_axis(self.axis, len(x.shape))
        first_axes = {"slope": _first_axis(x, slope, axis)} if isinstance(slope, Layout) else {}
        return Inputs(["x"], numbers, first_axes)

    def formula(self, terms: Terms) -> Formula:
        return formula.binary("prelu", terms["x"], terms["slope"])


class PReluBackwardOp(Op):
    dy: Layout
    x: Layout
    slope: Layout
    _: KW_ONLY
    axis: int | None = None

    variants = totalling.VARIANTS
    main_result = "dx"

    def declare(self, ports: Ports) -> None:
        ports.add_input("x", self.x, ports.add_input("dy", self.dy).shape)
        _first_axis(self.x, ports.add_input("slope", self.slope), self.axis)
        ports.add_result("dx", self.x.dense(), over=["dy"])
        ports.add_result("dslope", self.slope.dense())

    @property
    def compute_type(self) -> DType:
        return arithmetic_type(self.x.element)

    def loop(self, target: Target) -> totalling.Totalling:
        first = _first_axis(self.x, self.slope, self.axis)
        kept = [axis for axis, extent in enumerate(self.slope.shape, first) if extent != 1]
        totals, types = totalling.Totals(self.x, kept, target), [self.x.element, self.dy.element]
        arguments = self.views(totals.matrix, "dy", "x", "dx")
        arguments |= self.views(totals.matrix, "slope", axis=first)
        arguments |= self.views(totals.list, "dslope", axis=first)
        loop = totals.loop(target, self.compute_type, types, {}, arguments)
        return totalling.Totalling("prelu/backward.hip", loop, 1 + loop.rescales)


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


class PRelu(PublicExecutor, op=PReluOp):
    """`prelu`, planned for these layouts. Its result is y."""


class PReluBackward(PublicExecutor, op=PReluBackwardOp):
    """`prelu_backward`, planned for these layouts. Its results are dx and dslope."""


@dataclass(slots=True, eq=False)
class PReluGradients(Gradients):
    dslope: Array


def prelu(
    x: Array,
    slope: Array | float,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """x where it is positive, and slope * x elsewhere.

    `slope` broadcasts to x as in NumPy, but a 1-D one lies along `axis`. By default that is
    whichever it fits of axis 1, as in PyTorch, and the last.
    """
    return _forward.run((x, slope), (axis, dtype), out)[0]["y"]


def prelu_backward(
    dy: Array, x: Array, slope: Array, *, axis: int | None = None, out: Out = None
) -> PReluGradients:
    """The gradients of `prelu`: dx and dslope."""
    return PReluGradients(**_backward.run((dy, x, slope), (axis,), out)[0])


_forward = Function(prelu, PReluOp)
_backward = Function(prelu_backward, PReluBackwardOp)
