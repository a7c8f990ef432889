"""Shuffle: a reorder that reads one axis as a matrix, transposed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, logical_axes
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import F32
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Operand
from amd_backend.core.options import as_axis, as_count
from amd_backend.core.plan import Plan
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike, Target
from amd_backend.primitives import tuning
from amd_backend.primitives.reorder import variants
from amd_backend.primitives.reorder.problem import ReorderProblem


class _Problem(NamedTuple):
    reorder: ReorderProblem
    source_axes: Sequence[Axis]
    """If x's addressing cannot have the shuffle in it: the reorder's loops, as x sees them."""


def whole_runs(problem: _Problem, target: Target) -> Plan | str:
    if problem.source_axes:
        return _BLOCKED
    return variants.shared_inner_axis(problem.reorder, target)


def gather(problem: _Problem, target: Target) -> Plan | str:
    reorder = problem.reorder
    if problem.source_axes:
        return _BLOCKED
    pack = min(reorder.vector_pack(reorder.y, (), reorder.axes), tuning.MAX_SHUFFLE_PACK)
    return variants.direct(reorder, reorder.axes, pack)


def gather_from_blocks(problem: _Problem, target: Target) -> Plan:
    reorder = problem.reorder
    plan = variants.direct(reorder, reorder.axes, 1)
    x = reorder.matrix((), problem.source_axes).view_of(reorder.x)
    return replace(plan, arguments={**plan.arguments, "x": x})


VARIANTS = (whole_runs, gather, gather_from_blocks)
_BLOCKED = "the shuffled axis is in blocks"


class _Shuffle(Executor):
    _variants = VARIANTS

    def __init__(
        self, x: Layout, groups: int, axis: int, out: OutLayouts, device: DeviceLike, inverse: bool
    ) -> None:
        port, ports = ("dy", Ports("dx", out)) if inverse else ("x", Ports("y", out))
        if ports.add_input(port, x, types=None).element.bits < 8:
            raise TypeError(f"{port} has type {x.dtype}; its elements must be whole bytes")
        axis, groups = as_axis(axis, len(x.shape)), as_count("groups", groups)
        size, spare = divmod(x.shape[axis], groups)
        if spare:
            raise ValueError(
                f"groups is {groups}; it must divide the {x.shape[axis]} on axis {axis}"
            )
        ports.add_result(ports.main_result, x.dense())
        problem = _problem(ports, port, axis, *((size, groups) if inverse else (groups, size)))
        self._writes_padding = not problem.source_axes
        super().__init__(problem, ports, device)


def _problem(ports: Ports, port: str, axis: int, groups: int, size: int) -> _Problem:
    """Along the axis, the result's index j * groups + g takes the source's g * size + j."""
    x, y = ports.layouts[port], ports.layouts[ports.main_result]
    source, ((_, stride), *blocks) = Operand.of(port, x, x.shape), x.digits[axis]
    if x.size and not blocks:
        digits = Digit(groups, size * stride), Digit(size, stride)
        source = source._replace(addressing={**source.addressing, axis: digits})
    epilogue = Epilogue(ports, F32, (), {})
    reorder = ReorderProblem.of(source, ports.main_result, y, epilogue, F32, moves_bits=True)
    if not (x.size and blocks):
        return _Problem(reorder, ())
    words = [a for a in reorder.axes if a.logical == len(x.shape)]
    others = logical_axes(y, set(range(len(x.shape))) - {axis})
    written = (*words, Axis(groups, axis), Axis(size, axis, groups), *others)
    read = (*words, Axis(groups, axis, size), Axis(size, axis), *others)
    return _Problem(replace(reorder, axes=written, padded_axes=()), read)


class Shuffle(_Shuffle):
    """`shuffle`, planned for these layouts. Its result is y."""

    def __init__(
        self,
        x: Layout,
        groups: int,
        axis: int = 1,
        *,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        super().__init__(x, groups, axis, out, device, inverse=False)


class ShuffleBackward(_Shuffle):
    """`shuffle_backward`, planned for these layouts. Its result is dx."""

    def __init__(
        self,
        dy: Layout,
        groups: int,
        axis: int = 1,
        *,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        super().__init__(dy, groups, axis, out, device, inverse=True)


_forward = Operation(Shuffle, "y", ("x",), ("groups", "axis"))
_backward = Operation(ShuffleBackward, "dx", ("dy",), ("groups", "axis"))


def shuffle(x: Array, groups: int, axis: int = 1, *, out: Out = None) -> Array:
    """Cuts `axis` into `groups` equal runs, and takes one element from each in turn."""
    return _forward.run((x,), (groups, axis), out)[0]["y"]


def shuffle_backward(dy: Array, groups: int, axis: int = 1, *, out: Out = None) -> Array:
    """Undoes `shuffle` with the same arguments, which is also its gradient."""
    return _backward.run((dy,), (groups, axis), out)[0]["dx"]
