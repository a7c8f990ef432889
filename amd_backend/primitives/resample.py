"""Resampling to another size, and its gradient."""

import math
from collections.abc import Sequence

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Operation, Out
from amd_backend.core.dtypes import (
    FLOATS,
    NUMERIC,
    DType,
    DTypeLike,
)
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor
from amd_backend.core.options import (
    as_choice,
    hashable,
)
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives import windows
from amd_backend.primitives.windows import (
    Planes,
    WindowAxis,
    each_axis,
    spatial_axes,
)

MODES = ("nearest", "linear")


class _Resample(Executor):
    _variants = windows.VARIANTS

    def __init__(
        self,
        ports: Ports,
        size: int | Sequence[int],
        mode: str,
        axis: int,
        element: DType,
        post_ops: Sequence[PostOp],
        device: DeviceLike,
    ) -> None:
        ((port, source),) = ports.layouts.items()
        planes = Planes(source, spatial_axes(port, source, axis))
        sources = [source.shape[axis] for axis in planes.axes]
        if not 0 < min(sources) <= max(sources) <= windows.MAX_EXTENT:
            raise ValueError(
                f"{port} has shape {source.shape}; each spatial extent must be from 1 to 2**30"
            )
        results = each_axis("size", size, len(sources))
        linear, backward = as_choice("mode", mode, MODES) == "linear", port == "dy"
        result = ports.add_result(ports.main_result, planes.resized(results, element))
        arguments = {
            "source": planes.view(port, source),
            "result": planes.view(ports.main_result, result),
            **Epilogue(ports, planes.real, post_ops, {}).arguments(planes.matrix(result)),
        }
        axes = [_scaling(*pair, linear, backward) for pair in zip(sources, results, strict=True)]
        constants = {"LINEAR": linear, "BACKWARD": backward}
        problem = planes.problem("resample/resample.hip", "resample", axes, constants, arguments)
        super().__init__(problem, ports, device)


def _scaling(sources: int, results: int, linear: bool, backward: bool) -> WindowAxis:
    inputs, outputs = (results, sources) if backward else (sources, results)
    input_step, output_step = (2 * n // math.gcd(inputs, outputs) for n in (inputs, outputs))
    taps = min(1 + linear, inputs)
    if backward:  # which depends on the sizes, so it has a few classes, and then a loop
        taps = next((n for n in (1, 2, 4) if n * inputs >= (1 + linear) * outputs), 0)
    fields = {"results": Divisor(results), "sources": sources, "unit": 1 / output_step}
    fields |= {"input_step": Divisor(input_step), "output_step": Divisor(output_step)}
    return WindowAxis(fields, taps, (inputs + 1) * output_step + input_step)


class Resample(_Resample):
    """`resample`, planned for these layouts. Its result is y."""

    def __init__(
        self,
        x: Layout,
        size: int | Sequence[int],
        mode: str,
        *,
        axis: int = 1,
        dtype: DTypeLike = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=NUMERIC)
        element = ports.result_type(dtype, x.element, NUMERIC)
        super().__init__(ports, size, mode, axis, element, post_ops, device)


class ResampleBackward(_Resample):
    """`resample_backward`, planned for these layouts. Its result is dx."""

    def __init__(
        self,
        dy: Layout,
        size: int | Sequence[int],
        mode: str,
        *,
        axis: int = 1,
        dtype: DTypeLike = None,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("dx", out)
        ports.add_input("dy", dy)
        element = ports.result_type(dtype, dy.element, FLOATS)
        super().__init__(ports, size, mode, axis, element, (), device)


_forward = Operation(Resample, "y", ("x",), ("size", "mode", "axis", "dtype"))
_backward = Operation(ResampleBackward, "dx", ("dy",), ("size", "mode", "axis", "dtype"))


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
