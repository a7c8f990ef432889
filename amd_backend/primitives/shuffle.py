"""Shuffle: a reorder that reads one axis as a matrix, transposed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, logical_axes
from amd_backend.core.dtypes import F32, DType
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.op import Op
from amd_backend.core.operands import Operand
from amd_backend.core.options import as_axis, as_count
from amd_backend.core.padding import clearing_steps
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.devices import Target
from amd_backend.loops.maps import variants as maps
from amd_backend.loops.maps.loop import MapLoop

_BLOCKED = "the shuffled axis is in blocks"


class _ShuffleLoop(NamedTuple):
    loop: MapLoop
    source_axes: Sequence[Axis]
    """If x's addressing cannot have the shuffle in it: the map's axes, as x sees them."""


def whole_runs(shuffle: _ShuffleLoop, target: Target) -> Plan | str:
    return _BLOCKED if shuffle.source_axes else maps.shared_inner_axis(shuffle.loop, target)


def gather(shuffle: _ShuffleLoop, target: Target) -> Plan | str:
    loop = shuffle.loop
    if shuffle.source_axes:
        return _BLOCKED
    pack = min(loop.vector_pack(loop.y, (), loop.axes), loop.tuning.max_shuffle_pack)
    return maps.direct(loop, loop.axes, pack)


def gather_from_blocks(shuffle: _ShuffleLoop, target: Target) -> Plan:
    loop = shuffle.loop
    (step,) = maps.direct(loop, loop.axes, 1).kernels
    x = loop.matrix((), shuffle.source_axes or loop.axes).view_of(loop.x)
    step = replace(step, arguments={**step.arguments, "x": x})
    return Plan([step, *clearing_steps(loop.op.ports.results)])


class _AnyShuffleOp(Op):
    variants = (whole_runs, gather, gather_from_blocks)
    writes_padding = True

    @property
    def arguments(self) -> tuple[str, Layout, int, int]:
        """The source's port and layout, `groups` and `axis`."""
        port, fields = "x" if self.main_result == "y" else "dy", vars(self)
        return port, fields[port], fields["groups"], fields["axis"]

    def declare(self, ports: Ports) -> None:
        port, x, groups, axis = self.arguments
        if ports.add_input(port, x, types=None).element.bits < 8:
            raise TypeError(f"{port} has type {x.dtype}; its elements must be whole bytes")
        axis = as_axis(axis, len(x.shape))
        if x.shape[axis] % as_count("groups", groups):
            raise ValueError(
                f"groups is {groups}; it must divide the {x.shape[axis]} on axis {axis}"
            )
        ports.add_result(self.main_result, x.dense())

    @property
    def compute_type(self) -> DType:
        return F32

    def loop(self, target: Target) -> _ShuffleLoop:
        """Along the axis, the result's index j * groups + g takes the source's g * size + j."""
        port, x, groups, axis = self.arguments
        axis, groups, size = int(axis) % len(x.shape), int(groups), x.shape[axis] // int(groups)
        if port == "dy":
            groups, size = size, groups
        source, ((_, stride), *blocks) = Operand.of(port, x, x.shape), x.digits[axis]
        if x.size and not blocks:
            digits = Digit(groups, size * stride), Digit(size, stride)
            source = source._replace(addressing={**source.addressing, axis: digits})
        loop = MapLoop.of(self, source, target, moves_bits=True)
        if not (x.size and blocks):
            return _ShuffleLoop(loop, ())
        words = [a for a in loop.axes if a.logical == len(x.shape)]
        y = self.ports.layouts[self.main_result]
        others = logical_axes(y, set(range(len(x.shape))) - {axis})
        written = (*words, Axis(groups, axis), Axis(size, axis, groups), *others)
        read = (*words, Axis(groups, axis, size), Axis(size, axis), *others)
        return _ShuffleLoop(replace(loop, axes=written, padded_axes=()), read)


class ShuffleOp(_AnyShuffleOp):
    x: Layout
    groups: int
    axis: int = 1


class ShuffleBackwardOp(_AnyShuffleOp):
    dy: Layout
    groups: int
    axis: int = 1

    main_result = "dx"


class Shuffle(PublicExecutor, op=ShuffleOp):
    """`shuffle`, planned for these layouts. Its result is y."""


class ShuffleBackward(PublicExecutor, op=ShuffleBackwardOp):
    """`shuffle_backward`, planned for these layouts. Its result is dx."""


def shuffle(x: Array, groups: int, axis: int = 1, *, out: Out = None) -> Array:
    """Cuts `axis` into `groups` equal runs, and takes one element from each in turn."""
    return _forward.run((x,), (groups, axis), out)[0]["y"]


def shuffle_backward(dy: Array, groups: int, axis: int = 1, *, out: Out = None) -> Array:
    """Undoes `shuffle` with the same arguments, which is also its gradient."""
    return _backward.run((dy,), (groups, axis), out)[0]["dx"]


_forward = Function(shuffle, ShuffleOp)
_backward = Function(shuffle_backward, ShuffleBackwardOp)
