"""Resampling: spatial axes stretched or shrunk, to the nearest value or a linear blend."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, ceil_div, count, next_power_of_two
from amd_backend.core.dtypes import FLOATS, NUMERIC, DType, DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor, Matrix, pack_for
from amd_backend.core.options import as_choice, hashable
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.tuning import Settings
from amd_backend.devices import Target
from amd_backend.loops.windows import variants as windows
from amd_backend.loops.windows.axes import MAX_EXTENT, WindowAxis, each_axis
from amd_backend.loops.windows.planes import ImageOp
from amd_backend.loops.windows.variants import WindowLoop

MODES = ("nearest", "linear")
_MAX_FIXED_TAPS = 4  # backward they depend on the sizes, and each number needs a module
_FACTORS = (2, 4, 8)  # a pack must be a whole number of them


class ResampleTuning(Settings):
    # A pack of a stretched row has few inputs, so a thread loads for this many.
    stretched_packs: int = 2


class _ResampleLoop:
    """Backward, the source is dy."""

    def __init__(self, op: "ResampleOp | ResampleBackwardOp") -> None:
        self.op, self.planes, self.result = op, op.planes, op.ports.layouts[op.main_result]
        self.linear, self.backward = op.mode == "linear", op.main_result == "dx"
        self.constants = {"LINEAR": self.linear, "BACKWARD": self.backward}

    def arguments(self, reading: Matrix, writing: Matrix) -> dict[str, Any]:
        source = reading.view("dy" if self.backward else "x", self.planes.x)
        result = writing.view(self.op.main_result, self.result)
        return {"source": source, "result": result, **self.op.epilogue.arguments(writing)}

    def scaling(self, axis: int) -> WindowAxis:
        sources, results = self.planes.x.shape[axis], self.result.shape[axis]
        inputs, outputs = (results, sources) if self.backward else (sources, results)
        input_step, output_step = (2 * n // math.gcd(inputs, outputs) for n in (inputs, outputs))
        taps = min(1 + self.linear, inputs)
        if self.backward:
            taps = next_power_of_two(ceil_div((1 + self.linear) * outputs, inputs))
        fields = {"results": Divisor(results), "sources": sources, "unit": 1 / output_step}
        fields |= {"input_step": Divisor(input_step), "output_step": Divisor(output_step)}
        reach = (inputs + 1) * output_step + input_step
        return WindowAxis(fields, taps, taps <= _MAX_FIXED_TAPS, reach, self.backward)

    def in_windows(self, target: Target) -> WindowLoop:
        planes = self.planes
        arguments = self.arguments(planes.matrix(planes.x), planes.matrix(self.result))
        loop = planes.loop(self.op, "resample/gather.hip", "resample", self.constants, arguments)
        return loop.along([self.scaling(axis) for axis in planes.axes], target)


def stretched_rows(loop: _ResampleLoop, target: Target) -> Plan | str:
    planes, y, (*others, last) = loop.planes, loop.result, loop.planes.axes
    factor, spare = divmod(y.shape[last], planes.x.shape[last])
    if planes.run or spare or factor not in _FACTORS:
        return "it does not make contiguous rows 2, 4 or 8 times as long"
    pack = max(pack_for(y.element, y.shape[last]), factor)

    def matrix(layout: Layout, pack: int) -> Matrix:
        rows = [Axis(layout.shape[axis], axis) for axis in reversed(others)]
        return Matrix(layout.shape, rows, [Axis(layout.shape[last], last), *planes.planes], pack)

    lanes = y.shape[last] // pack
    rows = WindowLoop(
        file="resample/stretch_rows.hip",
        kernel="stretch_rows",
        compute_type=loop.op.compute_type,
        packs=lanes * count(planes.planes),
        run=lanes,
        constants={**loop.constants, "VEC": pack, "FACTOR": factor},
        arguments=loop.arguments(matrix(planes.x, pack // factor), matrix(y, pack)),
    )
    unroll = math.gcd(count(planes.planes), ResampleTuning.of(target).stretched_packs)
    return rows.along([loop.scaling(a) for a in others], target).plan(lanes, unroll, 1, target)


def whole_images(loop: _ResampleLoop, target: Target) -> Plan | str:
    if any(loop.result.shape[axis] != 1 for axis in loop.planes.axes):
        return "dx has more than one pixel"
    return loop.planes.reduced(loop.op, "sum", "dy", target)


class ResampleOp(ImageOp):
    x: Layout
    size: int | Sequence[int]
    mode: str
    _: KW_ONLY
    post_ops: Sequence[PostOp] = ()

    variants = (stretched_rows, *windows.VARIANTS)

    def declare(self, ports: Ports) -> None:
        _declare(self, "x", self.x, NUMERIC)

    @property
    def blends(self) -> bool:
        return self.mode == "linear"

    def loop(self, target: Target) -> _ResampleLoop:
        return _ResampleLoop(self)


class ResampleBackwardOp(ImageOp):
    dy: Layout
    size: int | Sequence[int]
    mode: str

    variants = (whole_images, *windows.VARIANTS)
    main_result = "dx"

    def declare(self, ports: Ports) -> None:
        _declare(self, "dy", self.dy, FLOATS)

    def loop(self, target: Target) -> _ResampleLoop:
        return _ResampleLoop(self)


def _declare(
    op: ResampleOp | ResampleBackwardOp, port: str, x: Layout, types: Sequence[DType]
) -> None:
    op.ports.add_input(port, x, types=types)
    sources = [x.shape[axis] for axis in op.planes.axes]
    if not 0 < min(sources) <= max(sources) <= MAX_EXTENT:
        raise ValueError(f"{port} has shape {x.shape}; each spatial extent must be from 1 to 2**30")
    as_choice("mode", op.mode, MODES)
    op.declare_result(each_axis("size", op.size, len(sources)), types)


class Resample(PublicExecutor, op=ResampleOp):
    """`resample`, planned for these layouts. Its result is y."""


class ResampleBackward(PublicExecutor, op=ResampleBackwardOp):
    """`resample_backward`, planned for these layouts. Its result is dx."""


def resample(
    x: Array,
    size: int | Sequence[int],
    mode: str,
    *,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops of x, stretched to `size` along its spatial axes, by "nearest" or "linear".

    x has a batch axis, channels on `axis`, and 1 to 3 spatial axes. The modes are PyTorch's
    "nearest-exact", and its linear ones with align_corners=False.
    """
    return _forward.run((x,), (hashable(size), mode, axis, dtype), out, post_ops)[0]["y"]


def resample_backward(
    dy: Array,
    size: int | Sequence[int],
    mode: str,
    *,
    axis: int = 1,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """The gradient of `resample`. Here too `size` is the result's: the spatial extents of x."""
    return _backward.run((dy,), (hashable(size), mode, axis, dtype), out)[0]["dx"]


_forward = Function(resample, ResampleOp)
_backward = Function(resample_backward, ResampleBackwardOp)
