"""The executors of pooling."""

import math
from collections.abc import Sequence

from amd_backend.core.dtypes import NUMERIC, S32, U8, DTypeLike, has_full_range
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_choice, as_flag, hashable
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.promotion import window_types
from amd_backend.devices import DeviceLike
from amd_backend.primitives import tuning
from amd_backend.primitives.pool import variants
from amd_backend.primitives.training import backward_device
from amd_backend.primitives.windows.axes import MAX_EXTENT, Slide, each_axis, spatial_axes
from amd_backend.primitives.windows.planes import Planes

OPS = ("max", "avg_include_padding", "avg_exclude_padding")
Extents = int | Sequence[int]
"""One for every spatial axis, or one for each."""
Padding = int | Sequence[int | Sequence[int]]
"""Likewise, and each may be a pair: before and after."""


class PoolForward(Executor):
    """Pooling, planned for these layouts. When `training`, "max" also writes the workspace."""

    _variants = variants.FORWARD

    def __init__(
        self,
        x: Layout,
        op: str,
        kernel: Extents,
        stride: Extents | None = None,
        padding: Padding = 0,
        dilation: Extents = 1,
        *,
        axis: int = 1,
        dtype: DTypeLike = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=NUMERIC)
        element, real = window_types(ports, dtype, post_ops, as_choice("op", op, OPS) != "max")
        self._planes = planes = Planes(x, spatial_axes("x", x, axis), real)
        self._slides = slides = _slides(planes, kernel, stride, padding, dilation)
        self._training = as_flag("training", training)
        self._constants = {
            "MAXIMUM": op == "max",
            "EXCLUDED": op == "avg_exclude_padding",
            "DILATED": any(slide.dilation > 1 for slide in slides),
            "RESCALES": has_full_range(x.element),
        }
        y = ports.add_result("y", planes.resized([slide.outputs for slide in slides], element))
        epilogue = Epilogue(ports, planes.real, post_ops, {})

        self._record = None
        if self._training and op == "max":
            small = math.prod(slide.size for slide in slides) <= 256
            self._record = planes.unblocked(y.shape, U8 if small else S32)
        workspace, record = planes.workspace(ports, "record", self._record, written=True)
        problem = variants.PoolProblem(planes, slides, y, epilogue, self._constants, record)
        super().__init__(problem, ports, device, workspace)


class PoolBackward(Executor):
    """The backward pass of a PoolForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's workspace, and dx.
    """

    _variants = variants.BACKWARD

    def __init__(
        self,
        forward: PoolForward,
        dy: Layout | None = None,
        *,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        device = backward_device(forward, PoolForward, device)
        planes, y, ports = forward._planes, forward._ports.layouts["y"], Ports("dx", out)
        dy = ports.add_input("dy", y if dy is None else dy, y.shape)
        workspace, arguments = planes.workspace(ports, "record", forward._record, written=False)
        arguments["dy"] = planes.view("dy", dy)
        arguments["dx"] = planes.view("dx", ports.add_result("dx", planes.x.dense()))
        axes = [slide.backward(forward._constants["DILATED"]) for slide in forward._slides]
        if forward._record:  # comparing with it takes registers, so a thread takes less on
            many = math.prod(axis.taps for axis in axes) > tuning.MAX_RECORD_TAPS
            costly = not (many or planes.run)
            axes = [a._replace(fixed=a is axes[-1] or not many, costly=costly) for a in axes]
        problem = planes.problem(
            "pool/backward.hip", "pool_gradients", axes, forward._constants, arguments
        )
        super().__init__(problem, ports, device, workspace)


def _slides(
    planes: Planes, kernel: Extents, stride: Extents | None, padding: Padding, dilation: Extents
) -> list[Slide]:
    rank = len(planes.axes)
    sizes = each_axis("kernel", kernel, rank)
    if math.prod(sizes) > MAX_EXTENT:
        raise ValueError(f"kernel is {kernel}; a window may have up to 2**30 elements")
    strides = sizes if stride is None else each_axis("stride", stride, rank)
    pads = items if isinstance(items := hashable(padding), list | tuple) else [padding] * rank
    if len(pads) != rank:
        raise ValueError(
            f"padding is {padding}; it must be an integer, or a list of {rank}, each an integer or "
            "a pair (before, after)"
        )
    options = zip(sizes, strides, each_axis("dilation", dilation, rank), strict=True)
    slides = [
        Slide(planes.x.shape[axis], *own, *each_axis("padding", pad, 2, least=0))
        for axis, own, pad in zip(planes.axes, options, pads, strict=True)
    ]
    for axis, slide in zip(planes.axes, slides, strict=True):
        if max(slide.before, slide.after) >= slide.span:
            raise ValueError(
                f"padding is {padding}; on axis {axis} it must be less than the {slide.span} "
                "elements that a window spans"
            )
        if slide.outputs < 1 or not slide.inputs:
            raise ValueError(
                f"x has shape {planes.x.shape}; on axis {axis} it must not be empty, and with its "
                f"padding must hold a window of {slide.span}"
            )
    # Backward, an input tries each window that the stride would let it lie in.
    return [s._replace(stride=s.span) if s.is_whole else s for s in slides]
