"""Pooling: the maximum or the average of each window."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import NUMERIC, S32, S64, U8, DTypeLike, has_full_range
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.options import as_choice, as_flag, hashable
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.saved import Gradients, Saved
from amd_backend.core.tuning import ProblemClass, Settings, up_to
from amd_backend.devices import Target
from amd_backend.loops.windows import variants as windows
from amd_backend.loops.windows.axes import (
    MAX_EXTENT,
    Extents,
    Padding,
    Slide,
    WindowAxis,
    adaptive_axis,
    each_axis,
    each_padding,
)
from amd_backend.loops.windows.planes import ImageOp, Planes
from amd_backend.loops.windows.strips import Strips
from amd_backend.loops.windows.variants import WindowLoop

OPS = ("max", "avg_include_padding", "avg_exclude_padding")


class PoolTuning(Settings):
    # Backward, each element of an unrolled tap is compared with the record. More spill on AMD.
    max_record_taps: int = 4


def whole_images(op: "PoolOp", target: Target) -> Plan | str:
    if not (op.slides and all(slide.is_whole for slide in op.slides)):
        return "its window is not the whole image"
    if op.record:
        return "it must record where each maximum is"
    return op.planes.reduced(op, "max" if op.op == "max" else "mean", "x", target)


def strips(op: "PoolOp | PoolBackwardOp", target: Target) -> Plan | str:
    forward, backward = (op, False) if isinstance(op, PoolOp) else (op.forward, True)
    if not forward.slides:
        return "its windows differ in size"
    has_winner = bool(forward.record) and not backward
    walk = Strips(forward.slides, backward, op.compute_type.itemsize // 4 + has_winner)
    if isinstance(pack := walk.pack(target), str):
        return pack
    loop = op.over(Planes(forward.x, forward.planes.axes, pack))
    file = loop.file.replace(".hip", "_in_strips.hip")
    loop = replace(loop, file=file, kernel=f"{loop.kernel}_in_strips")
    return walk.plan(loop, forward.axes(backward), target)


class PoolOp(ImageOp):
    x: Layout
    op: str
    kernel: Extents | None = None
    stride: Extents | None = None
    padding: Padding = 0
    dilation: Extents = 1
    _: KW_ONLY
    ceil_mode: bool = False
    output_size: Extents | None = None
    return_indices: bool = False
    post_ops: Sequence[PostOp] = ()
    training: bool = True

    variants = (whole_images, strips, *windows.VARIANTS)

    def declare(self, ports: Ports) -> None:
        ports.add_input("x", self.x, types=NUMERIC)
        as_choice("op", self.op, OPS)
        self.declare_result(self.outputs, NUMERIC)
        if as_flag("return_indices", self.return_indices):
            if self.op != "max":
                raise ValueError(f'return_indices is given with {self.op!r}; only "max" has them')
            ports.add_result("indices", self.planes.resized(self.outputs, S64))
        if self.record and not self.return_indices:
            ports.add_workspace(self.record.element.itemsize, record=self.record.nbytes)

    def problem_class(self, default: Plan) -> ProblemClass:
        return self.with_window(super().problem_class(default))

    def with_window(self, kind: ProblemClass) -> ProblemClass:
        taps = math.prod(slide.size for slide in self.slides)
        strided = ", strided" * any(slide.stride > 1 for slide in self.slides)
        return ProblemClass(f"{kind.name}, {self.op[:3]} of {up_to(taps, 4)}{strided}")

    @property
    def blends(self) -> bool:
        return self.op != "max"

    @cached_property
    def inputs(self) -> list[int]:
        return [self.x.shape[axis] for axis in self.planes.axes]

    @cached_property
    def outputs(self) -> list[int]:
        if (self.kernel is None) == (self.output_size is None):
            raise ValueError("give one of kernel and output_size, which adapts the windows to x")
        if self.output_size is None:
            return [slide.outputs for slide in self.slides]
        if (self.stride, self.padding, self.dilation, self.ceil_mode) != (None, 0, 1, False):
            raise ValueError("output_size is given with stride, padding, dilation or ceil_mode")
        if min(self.inputs) < 1 or math.prod(self.inputs) > MAX_EXTENT:
            raise ValueError(
                f"x has shape {self.x.shape}; for output_size, an image has 1 to 2**30 elements"
            )
        return each_axis("output_size", self.output_size, len(self.inputs))

    @cached_property
    def slides(self) -> list[Slide]:
        """Empty if the windows are adaptive, and not all of one size."""
        if self.kernel is not None:
            options = self.kernel, self.stride, self.padding, self.dilation
            return _slides(self.planes, *options, as_flag("ceil_mode", self.ceil_mode))
        pairs = list(zip(self.inputs, self.outputs, strict=True))
        even = not any(inputs % outputs for inputs, outputs in pairs)
        return [Slide(i, i // o, i // o) for i, o in pairs if even]

    @cached_property
    def record(self) -> Layout | None:
        """Where each maximum came from, if that is kept: the indices, or else the workspace."""
        if self.return_indices or not (as_flag("training", self.training) and self.op == "max"):
            return self.ports.layouts.get("indices")
        small = self.slides and math.prod(slide.size for slide in self.slides) <= 256
        return self.planes.unblocked(self.ports.layouts["y"].shape, U8 if small else S32)

    def in_windows(self, target: Target) -> WindowLoop:
        return self.over(self.planes).along(self.axes(backward=False), target)

    def over(self, planes: Planes) -> WindowLoop:
        """It has yet to be given its axes."""
        y = self.ports.layouts["y"]
        arguments = {"x": planes.view("x", self.x), "y": planes.view("y", y)}
        return self.pooling_loop(
            self, planes, arguments | self.epilogue.arguments(planes.matrix(y))
        )

    def pooling_loop(self, op: Op, planes: Planes, arguments: dict[str, Any]) -> WindowLoop:
        """With what is the same forward and backward."""
        backward, port = op is not self, "indices" if self.return_indices else "workspace"
        constants = {
            "MAXIMUM": self.op == "max",
            "EXCLUDED": self.op == "avg_exclude_padding",
            "DILATED": any(slide.dilation > 1 for slide in self.slides),
            "OVERHANG": self.op == "avg_include_padding" and any(s.overhang for s in self.slides),
            "BY_POSITION": bool(self.return_indices) or not self.slides,
            "BACKWARD": backward,
            "RESCALES": has_full_range(self.x.element),
        }
        arguments |= {"record": planes.view(port, self.record)} if self.record else {}
        file = (
            f"pool/{'' if self.slides else 'adaptive_'}{'backward' if backward else 'forward'}.hip"
        )
        return planes.loop(op, file, "pool" + "_gradients" * backward, constants, arguments)

    def axes(self, backward: bool) -> list[WindowAxis]:
        if not self.slides:
            extents = (self.inputs, self.outputs) if backward else (self.outputs, self.inputs)
            return [adaptive_axis(*pair, backward) for pair in zip(*extents, strict=True)]
        dilated, axes = any(slide.dilation > 1 for slide in self.slides), []
        for slide in self.slides:
            axis = slide.backward(dilated) if backward else slide.forward()
            padded = slide.before + slide.inputs + slide.after - slide.overhang
            axes.append(axis._replace(fields={**axis.fields, "padded": padded}))
        return axes


class PoolBackwardOp(BackwardOp):
    forward: PoolOp

    variants = (strips, *windows.VARIANTS)
    saved = ("workspace", "indices")

    def declare(self, ports: Ports) -> None:
        ports.add_result("dx", self.forward.x.dense())

    def problem_class(self, default: Plan) -> ProblemClass:
        return self.forward.with_window(super().problem_class(default))

    def in_windows(self, target: Target) -> WindowLoop:
        planes, axes = self.forward.planes, self.forward.axes(backward=True)
        if self.forward.record:  # comparing with it takes registers, so a thread takes less on
            many = math.prod(axis.taps for axis in axes) > PoolTuning.of(target).max_record_taps
            costly = not (many or planes.run)
            axes = [
                a._replace(fixed=a.fixed and (a is axes[-1] or not many), costly=costly)
                for a in axes
            ]
        return self.over(planes).along(axes, target)

    def over(self, planes: Planes) -> WindowLoop:
        arguments = {port: planes.view(port, self.ports.layouts[port]) for port in ("dy", "dx")}
        return self.forward.pooling_loop(self, planes, arguments)


def _slides(
    planes: Planes,
    kernel: Extents,
    stride: Extents | None,
    padding: Padding,
    dilation: Extents,
    ceil_mode: bool,
) -> list[Slide]:
    rank = len(planes.axes)
    sizes = each_axis("kernel", kernel, rank)
    if math.prod(sizes) > MAX_EXTENT:
        raise ValueError(f"kernel is {kernel}; a window may have up to 2**30 elements")
    strides = sizes if stride is None else each_axis("stride", stride, rank)
    pads = each_padding(padding, rank)
    options = zip(sizes, strides, each_axis("dilation", dilation, rank), strict=True)
    slides = [
        Slide(planes.x.shape[axis], *own, *pad)
        for axis, own, pad in zip(planes.axes, options, pads, strict=True)
    ]
    slides = [slide.rounded_up() for slide in slides] if ceil_mode else slides
    for axis, slide in zip(planes.axes, slides, strict=True):
        if max(slide.before, slide.after - slide.overhang) >= slide.span:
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


class PoolForward(PublicExecutor, op=PoolOp):
    """Pooling, planned for these layouts. When `training`, "max" also writes the workspace."""


class PoolBackward(PublicExecutor, op=PoolBackwardOp):
    """The backward pass of a PoolForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's workspace or indices, and dx.
    """


@dataclass(slots=True, eq=False)
class PoolSaved(Saved):
    workspace: Array | None = None
    """For "max", where each maximum was."""
    indices: Array | None = None
    """In its place, under `return_indices`."""


def pool(
    x: Array,
    op: str,
    kernel: Extents | None = None,
    stride: Extents | None = None,
    padding: Padding = 0,
    dilation: Extents = 1,
    *,
    ceil_mode: bool = False,
    output_size: Extents | None = None,
    return_indices: bool = False,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """post_ops of the "max", "avg_include_padding" or "avg_exclude_padding" of each window.

    x has a batch axis, channels on `axis`, and 1 to 3 spatial axes. `kernel`, `stride` (by default
    the kernel), `padding` and `dilation` are each an integer or a list with one for each spatial
    axis. In a list, a padding may be a pair: (before, after).

    `ceil_mode` adds a partial window for inputs that are left over. `output_size`, in place of all
    those, adapts the windows to x. With `return_indices` the result is (y, indices).
    """
    extents = map(hashable, (kernel, stride, padding, dilation))
    options = op, *extents, ceil_mode, hashable(output_size), return_indices, axis, dtype
    results, _ = _inference.run((x,), options, out, post_ops)
    return (results["y"], results["indices"]) if return_indices else results["y"]


def pool_forward(
    x: Array,
    op: str,
    kernel: Extents | None = None,
    stride: Extents | None = None,
    padding: Padding = 0,
    dilation: Extents = 1,
    *,
    ceil_mode: bool = False,
    output_size: Extents | None = None,
    return_indices: bool = False,
    axis: int = 1,
    dtype: DTypeLike = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> tuple[Array, PoolSaved]:
    """`pool`, and what `pool_backward` needs, which does not include x."""
    extents = map(hashable, (kernel, stride, padding, dilation))
    options = op, *extents, ceil_mode, hashable(output_size), return_indices, axis, dtype
    outcome = _forward.run((x,), options, out, post_ops)
    return PoolSaved.keep("pool_forward", outcome, out, PoolBackwardOp.saved)


def pool_backward(dy: Array, saved: PoolSaved, *, out: Out = None) -> Gradients:
    """The gradient of `pool_forward`. Of equal maxima, the first takes it all."""
    forward = Saved.forward_op(saved, "pool_forward")
    return Gradients(**_backward.run((dy, saved.workspace, saved.indices), (forward,), out)[0])


_inference = Function(pool, PoolOp, training=False)
_forward = Function(pool_forward, PoolOp)
_backward = Function(pool_backward, PoolBackwardOp)
