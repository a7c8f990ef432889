"""Local response normalization, whose variants are the same forward and backward."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

from amd_backend.core.arrays import Array
from amd_backend.core.axes import Axis, ceil_div, count, next_power_of_two
from amd_backend.core.dtypes import has_full_range, value_range
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.operands import Divisor, Matrix, pack_for
from amd_backend.core.options import as_axis, as_choice, as_count, as_flag, as_number
from amd_backend.core.plan import Plan
from amd_backend.core.ports import Ports
from amd_backend.core.saved import Gradients, Saved
from amd_backend.core.tuning import Settings
from amd_backend.devices import Target
from amd_backend.loops.reductions.norm import INPUT_TYPES, result_type
from amd_backend.loops.windows import variants as windows
from amd_backend.loops.windows.axes import MAX_EXTENT, Slide, spatial_axes
from amd_backend.loops.windows.planes import Planes
from amd_backend.loops.windows.variants import WindowLoop

MODES = ("across_channels", "within_channel")


class LrnTuning(Settings):
    # Across channels: the channels that a thread takes where they are not a vector...
    lrn_channels: int = 4
    # ...and the largest window whose terms it holds.
    max_held_window: int = 11


class _LrnLoop(NamedTuple):
    op: "LrnOp"
    slides: Sequence[Slide]
    """Backward, mirrored."""
    arrays: Mapping[str, tuple[str, Layout]]
    """The port and the layout of each of the kernels' operands."""

    @property
    def constants(self) -> dict[str, bool]:
        constants = {"THREE_QUARTERS": float(self.op.beta) == 0.75, "BACKWARD": "dy" in self.arrays}
        return constants | {"RESCALES": has_full_range(self.op.x.element)}

    def in_windows(self, target: Target) -> WindowLoop:
        op, constants = self.op, {**self.constants, "DILATED": False}
        arguments = {name: op.planes.view(*array) for name, array in self.arrays.items()}
        kernel = "lrn/in_windows.hip", "normalize_windows"
        loop = op.planes.loop(op, *kernel, constants, {**op.numbers, **arguments})
        return loop.along([slide.forward() for slide in self.slides], target)


def windows_in_registers(loop: _LrnLoop, target: Target) -> Plan | str:
    tuning, planes, (slide, *more) = LrnTuning.of(target), loop.op.planes, loop.slides
    if more or slide.size > tuning.max_held_window:
        return f"a thread holds only a window of up to {tuning.max_held_window} along one axis"
    rows, row = planes.planes, [Axis(slide.inputs, *planes.axes)]
    pack = pack_for(planes.x.element, slide.inputs)
    if planes.run:
        pack = math.gcd(tuning.lrn_channels, slide.inputs)
    elif pack < tuning.lrn_channels:
        rows, row, pack = (), [*row, *rows], pack_for(planes.x.element, 0)
    if pack == 1:
        return f"{slide.inputs} elements cannot be divided into packs"
    matrix = Matrix(planes.x.shape, rows, row, pack)
    views = {name: matrix.view(*array) for name, array in loop.arrays.items()}
    cut_off = count(row) % pack > 0
    constants = {"VEC": pack, "BEFORE": slide.before, "AFTER": slide.after}
    constants |= {"JOINED": len(row) > 1 or cut_off, "CUT_OFF": cut_off}
    sizes = {"channels": Divisor(slide.inputs), "width": count(row)}
    held = WindowLoop(
        file="lrn/in_registers.hip",
        kernel="normalize_channels",
        compute_type=loop.op.compute_type,
        positions=ceil_div(count(row), pack),
        packs=count(rows),
        run=planes.run,
        constants={**loop.constants, **constants},
        arguments={**loop.op.numbers, **views, **sizes},
    )
    return held.plan(planes.run or 1, 1, 1, target)


class LrnOp(Op):
    x: Layout
    size: int
    _: KW_ONLY
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    mode: str = "across_channels"
    axis: int = 1
    training: bool = True

    variants = (windows_in_registers, *windows.VARIANTS)

    def declare(self, ports: Ports) -> None:
        ports.add_input("x", self.x, types=INPUT_TYPES)
        if as_count("size", self.size) > MAX_EXTENT:
            raise ValueError(f"size is {self.size}; the limit is 2**30")
        _ = self.numbers  # which validates them
        ports.add_result("y", self.x.dense(result_type(ports, None)))
        if as_flag("training", self.training):
            ports.add_workspace(self.compute_type.itemsize, base=self._base.nbytes)

    @cached_property
    def planes(self) -> Planes:
        x, across = self.x, as_choice("mode", self.mode, MODES) == "across_channels"
        axes = [as_axis(self.axis, len(x.shape))] if across else spatial_axes("x", x, self.axis)
        return Planes(x, axes)

    @cached_property
    def numbers(self) -> dict[str, float]:
        largest, taps = value_range(self.compute_type)[1], int(self.size) ** len(self.planes.axes)
        return {
            "k": as_number("k", self.k, 0, largest),
            "alpha_over_n": as_number("alpha", self.alpha, 0, largest) / taps,
            "beta": as_number("beta", self.beta, -largest, largest),
        }

    @cached_property
    def _base(self) -> Layout:
        return self.planes.unblocked(self.x.shape, self.compute_type)

    def loop(self, target: Target) -> _LrnLoop:
        arrays = {"x": ("x", self.x), "result": ("y", self.ports.layouts["y"])}
        arrays |= {"base": ("workspace", self._base)} if self.training else {}
        slides = [_centred(self.x.shape[axis], int(self.size)) for axis in self.planes.axes]
        return _LrnLoop(self, slides, arrays)


def _centred(inputs: int, size: int) -> Slide:
    """A window of an even size reaches further back. One that is far too large is cut down."""
    most = next_power_of_two(inputs)
    before, after = min(size // 2, most), min((size - 1) // 2, most)
    return Slide(inputs, before + 1 + after, before=before, after=after)


class LrnBackwardOp(BackwardOp):
    forward: LrnOp

    variants = LrnOp.variants
    saved = ("x", "workspace")

    def declare(self, ports: Ports) -> None:
        ports.add_result("dx", self.forward.x.dense())

    def loop(self, target: Target) -> _LrnLoop:
        op, slides, arrays = self.forward.loop(target)
        own = {"dy": ("dy", self.ports.layouts["dy"]), "result": ("dx", self.ports.layouts["dx"])}
        mirrored = [slide._replace(before=slide.after, after=slide.before) for slide in slides]
        return _LrnLoop(op, mirrored, {**arrays, **own})


class LrnForward(PublicExecutor, op=LrnOp):
    """LRN, planned for these layouts. When `training`, it also writes the workspace."""


class LrnBackward(PublicExecutor, op=LrnBackwardOp):
    """The backward pass of an LrnForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's x and workspace, and dx.
    """


@dataclass(slots=True, eq=False)
class LrnSaved(Saved):
    x: Array = None
    workspace: Array = None
    """The bracket of the formula, for each element."""


def lrn(
    x: Array,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across_channels",
    axis: int = 1,
    out: Out = None,
) -> Array:
    """x * (k + alpha / n * sum(x**2)) ** -beta, with the sum over a window of n round each element.

    With `mode` "across_channels" the window is `size` channels, along `axis`. With "within_channel"
    it is `size` along each of 1 to 3 spatial axes.
    """
    return _inference.run((x,), (size, alpha, beta, k, mode, axis), out)[0]["y"]


def lrn_forward(
    x: Array,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    mode: str = "across_channels",
    axis: int = 1,
    out: Out = None,
) -> tuple[Array, LrnSaved]:
    """`lrn`, and what `lrn_backward` needs."""
    outcome = _forward.run((x,), (size, alpha, beta, k, mode, axis), out)
    return LrnSaved.keep("lrn_forward", outcome, out, LrnBackwardOp.saved, x=x)


def lrn_backward(dy: Array, saved: LrnSaved, *, out: Out = None) -> Gradients:
    """The gradient of `lrn_forward`."""
    forward = Saved.forward_op(saved, "lrn_forward")
    return Gradients(**_backward.run((dy, saved.x, saved.workspace), (forward,), out)[0])


_inference = Function(lrn, LrnOp, training=False)
_forward = Function(lrn_forward, LrnOp)
_backward = Function(lrn_backward, LrnBackwardOp)
