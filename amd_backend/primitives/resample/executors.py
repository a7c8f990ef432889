"""The executors of resampling."""

from collections.abc import Sequence

from amd_backend.core.dtypes import FLOATS, NUMERIC, DType, DTypeLike
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_choice
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.promotion import float_type, window_types
from amd_backend.devices import DeviceLike
from amd_backend.primitives.resample import variants
from amd_backend.primitives.windows.axes import MAX_EXTENT, each_axis, spatial_axes
from amd_backend.primitives.windows.planes import Planes

MODES = ("nearest", "linear")


class _Resample(Executor):
    def __init__(
        self,
        ports: Ports,
        size: int | Sequence[int],
        mode: str,
        axis: int,
        types: tuple[DType, DType],
        post_ops: Sequence[PostOp],
        device: DeviceLike,
    ) -> None:
        """`types` are the result's and the arithmetic's."""
        ((port, source),), (element, real) = ports.layouts.items(), types
        planes = Planes(source, spatial_axes(port, source, axis), real)
        sources = [source.shape[axis] for axis in planes.axes]
        if not 0 < min(sources) <= max(sources) <= MAX_EXTENT:
            raise ValueError(
                f"{port} has shape {source.shape}; each spatial extent must be from 1 to 2**30"
            )
        results = each_axis("size", size, len(sources))
        linear, backward = as_choice("mode", mode, MODES) == "linear", port == "dy"
        result = ports.add_result(ports.main_result, planes.resized(results, element))
        epilogue = Epilogue(ports, planes.real, post_ops, {})
        problem = variants.ResampleProblem(planes, result, epilogue, linear, backward)
        super().__init__(problem, ports, device)


class Resample(_Resample):
    """`resample`, planned for these layouts. Its result is y."""

    _variants = variants.FORWARD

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
        types = window_types(ports, dtype, post_ops, as_choice("mode", mode, MODES) == "linear")
        super().__init__(ports, size, mode, axis, types, post_ops, device)


class ResampleBackward(_Resample):
    """`resample_backward`, planned for these layouts. Its result is dx."""

    _variants = variants.BACKWARD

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
        types = element, float_type([dy.element, element])
        super().__init__(ports, size, mode, axis, types, (), device)
