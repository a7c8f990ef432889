"""Resampling: spatial axes stretched or shrunk, to the nearest value or a linear blend."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, cast

from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, ceil_div, count, next_power_of_two
from amd_backend.core.dtypes import FLOATS, NUMERIC, DType, DTypeLike
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor, Matrix, pack_for
from amd_backend.core.options import as_choice, as_flag, as_number, hashable
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.tuning import Settings, choice
from amd_backend.devices import Target
from amd_backend.loops.windows import variants as windows
from amd_backend.loops.windows.axes import MAX_EXTENT, WindowAxis, each_axis
from amd_backend.loops.windows.planes import ImageOp
from amd_backend.loops.windows.variants import WindowLoop

MODES = ("nearest", "nearest_floor", "linear")
_MAX_FIXED_TAPS = 4  # backward they depend on the sizes, and each number needs a module
_FACTORS = (2, 4, 8)  # a pack must be a whole number of them


_MAX_DENOMINATOR = 2**20  # of the fraction that a scale factor is taken for

Size = int | Sequence[int] | None
Factors = float | Sequence[float] | None


class Places(NamedTuple):
    """Output o takes the input at or before (o * input_step + origin) / output_step.

    A linear blend takes the next one too.
    """

    input_step: int
    output_step: int
    origin: int


class ResampleTuning(Settings):
    # A pack of a stretched row has few inputs, so a thread loads for this many.
    stretched_packs: int = choice(2, 1, 4)


class _ResampleLoop:
    """Backward, the source is dy."""

    def __init__(self, op: "_Resampling") -> None:
        self.op, self.planes, self.result = op, op.planes, op.ports.layouts[op.main_result]
        self.linear, self.backward = op.mode == "linear", op.main_result == "dx"
        self.constants = {"LINEAR": self.linear, "BACKWARD": self.backward}

    def arguments(self, reading: Matrix, writing: Matrix) -> dict[str, Any]:
        source = reading.view("dy" if self.backward else "x", self.planes.x)
        result = writing.view(self.op.main_result, self.result)
        return {"source": source, "result": result, **self.op.epilogue.arguments(writing)}

    def scaling(self, axis: int) -> WindowAxis:
        sources, results = self.planes.x.shape[axis], self.result.shape[axis]
        inputs = results if self.backward else sources
        input_step, output_step, origin = self.op.places[axis]
        taps = min(1 + self.linear, inputs)
        if self.backward:
            taps = next_power_of_two(ceil_div((1 + self.linear) * output_step, input_step))
        fields = {"results": Divisor(results), "sources": sources, "unit": 1 / output_step}
        fields |= {"input_step": Divisor(input_step), "output_step": Divisor(output_step)}
        reach = (inputs + 1) * output_step + 2 * input_step
        fixed = taps <= _MAX_FIXED_TAPS
        return WindowAxis(fields | {"origin": origin}, taps, fixed, reach, self.backward)

    def in_windows(self, target: Target) -> WindowLoop:
        planes = self.planes
        arguments = self.arguments(planes.matrix(planes.x), planes.matrix(self.result))
        loop = planes.loop(self.op, "resample/gather.hip", "resample", self.constants, arguments)
        return loop.along([self.scaling(axis) for axis in planes.axes], target)


def stretched_rows(loop: _ResampleLoop, target: Target) -> Plan | str:
    planes, y, (*others, last) = loop.planes, loop.result, loop.planes.axes
    factor, spare = divmod(y.shape[last], planes.x.shape[last])
    input_step, output_step, _ = loop.op.places[last]
    evenly = not spare and output_step == factor * input_step and not loop.op.align_corners
    if planes.run or not evenly or factor not in _FACTORS:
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


class _Resampling(ImageOp):
    """The same forward and backward, where the source is dy and `size` is x's."""

    _: KW_ONLY
    align_corners: bool = False
    scale_factor: Factors = None

    size = cast(Size, None)  # a subclass makes these two fields, in their places
    mode = ""

    def declare_resampling(self, port: str, source: Layout, types: Sequence[DType]) -> None:
        self.ports.add_input(port, source, types=types)
        sources = [source.shape[axis] for axis in self.planes.axes]
        if not 0 < min(sources) <= max(sources) <= MAX_EXTENT:
            raise ValueError(
                f"{port} has shape {source.shape}; each spatial extent must be from 1 to 2**30"
            )
        as_choice("mode", self.mode, MODES)
        if as_flag("align_corners", self.align_corners) and self.mode != "linear":
            raise ValueError(f'align_corners is given with {self.mode!r}; only "linear" has it')
        if self.size is None and self.scale_factor is not None and port == "x":
            results = each_axis(
                "the size that scale_factor gives", self._scaled(sources), len(sources)
            )
        else:
            results = each_axis("size", self.size, len(sources))
        inputs, outputs = (sources, results) if port == "x" else (results, sources)
        if self.scale_factor is not None and (scaled := self._scaled(inputs)) != outputs:
            raise ValueError(
                f"scale_factor is {self.scale_factor}, which takes {inputs} to {scaled}; it must "
                f"take them to {outputs}"
            )
        self.declare_result(results, types)

    @cached_property
    def _factors(self) -> list[float]:
        given, rank = hashable(self.scale_factor), len(self.planes.axes)
        factors = given if isinstance(given, list | tuple) else [given] * rank
        if len(factors) != rank:
            raise ValueError(f"scale_factor is {given}; it must be a number, or a list of {rank}")
        return [as_number("scale_factor", f, 1 / _MAX_DENOMINATOR, MAX_EXTENT) for f in factors]

    def _scaled(self, inputs: Sequence[int]) -> list[int]:
        return [math.floor(n * factor) for n, factor in zip(inputs, self._factors, strict=True)]

    @cached_property
    def places(self) -> dict[int, Places]:
        """By axis."""
        source, result = self.planes.x, self.ports.layouts[self.main_result]
        x, y = (source, result) if self.main_result == "y" else (result, source)
        found = {}
        for n, axis in enumerate(self.planes.axes):
            inputs, outputs = x.shape[axis], y.shape[axis]
            stretch = Fraction(outputs, inputs)
            if self.align_corners and min(inputs, outputs) > 1:
                stretch = Fraction(outputs - 1, inputs - 1)
            elif self.scale_factor is not None and not self.align_corners:
                # The factor is rounded, and the outputs must not pass the last input.
                stretch = max(
                    Fraction(self._factors[n]).limit_denominator(_MAX_DENOMINATOR), stretch
                )
            output_step, input_step = stretch.as_integer_ratio()
            origin = input_step - output_step * (self.mode == "linear")
            from_corner = self.align_corners or self.mode == "nearest_floor"
            found[axis] = Places(2 * input_step, 2 * output_step, 0 if from_corner else origin)
        return found

    def loop(self, target: Target) -> _ResampleLoop:
        return _ResampleLoop(self)


class ResampleOp(_Resampling):
    x: Layout
    size: Size = None
    mode: str = "nearest"
    _: KW_ONLY
    post_ops: Sequence[PostOp] = ()

    variants = (stretched_rows, *windows.VARIANTS)

    def declare(self, ports: Ports) -> None:
        self.declare_resampling("x", self.x, NUMERIC)

    @property
    def blends(self) -> bool:
        return self.mode == "linear"


class ResampleBackwardOp(_Resampling):
    dy: Layout
    size: Size = None
    mode: str = "nearest"

    variants = (whole_images, *windows.VARIANTS)
    main_result = "dx"

    def declare(self, ports: Ports) -> None:
        self.declare_resampling("dy", self.dy, FLOATS)


class Resample(PublicExecutor, op=ResampleOp):
    """`resample`, planned for these layouts. Its result is y."""


class ResampleBackward(PublicExecutor, op=ResampleBackwardOp):
    """`resample_backward`, planned for these layouts. Its result is dx."""


def resample(
    x: Array,
    size: Size = None,
    mode: str = "nearest",
    *,
    scale_factor: Factors = None,
    align_corners: bool = False,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops of x, stretched along its spatial axes to `size`, or by `scale_factor`.

    x has a batch axis, channels on `axis`, and 1 to 3 spatial axes. The modes are "nearest"
    (PyTorch's "nearest-exact"), "nearest_floor" (PyTorch's "nearest") and "linear".
    """
    options = hashable(size), mode, hashable(scale_factor), align_corners, axis, dtype
    return _forward.run((x,), options, out, post_ops)[0]["y"]


def resample_backward(
    dy: Array,
    size: int | Sequence[int],
    mode: str = "nearest",
    *,
    scale_factor: Factors = None,
    align_corners: bool = False,
    axis: int = 1,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """The gradient of `resample`. Here too `size` is the result's: the spatial extents of x."""
    options = hashable(size), mode, hashable(scale_factor), align_corners, axis, dtype
    return _backward.run((dy,), options, out)[0]["dx"]


_forward = Function(resample, ResampleOp)
_backward = Function(resample_backward, ResampleBackwardOp)
