"""The executors of local response normalization."""

from amd_backend.core.dtypes import arithmetic_type, has_full_range, value_range
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_axis, as_choice, as_count, as_flag, as_number
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.devices import DeviceLike
from amd_backend.primitives.geometry import next_power_of_two
from amd_backend.primitives.lrn.variants import VARIANTS, LrnProblem
from amd_backend.primitives.norm import INPUT_TYPES, result_type
from amd_backend.primitives.training import backward_device
from amd_backend.primitives.windows.axes import MAX_EXTENT, Slide, spatial_axes
from amd_backend.primitives.windows.planes import Planes

MODES = ("across_channels", "within_channel")


class LrnForward(Executor):
    """LRN, planned for these layouts. When `training`, it also writes the workspace."""

    _variants = VARIANTS

    def __init__(
        self,
        x: Layout,
        size: int,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        mode: str = "across_channels",
        axis: int = 1,
        out: OutLayouts = None,
        training: bool = True,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=INPUT_TYPES)
        across = as_choice("mode", mode, MODES) == "across_channels"
        axes = [as_axis(axis, len(x.shape))] if across else spatial_axes("x", x, axis)
        planes = Planes(x, axes, arithmetic_type(x.element))
        self._training = as_flag("training", training)
        size, largest = as_count("size", size), value_range(planes.real)[1]
        if size > MAX_EXTENT:
            raise ValueError(f"size is {size}; the limit is 2**30")
        numbers = {
            "k": as_number("k", k, 0, largest),
            "alpha_over_n": as_number("alpha", alpha, 0, largest) / size ** len(axes),
            "beta": as_number("beta", beta, -largest, largest),
        }
        y = ports.add_result("y", x.dense(result_type(ports, None)))
        arrays = {"x": ("x", x), "result": ("y", y)}
        base = planes.unblocked(x.shape, planes.real) if self._training else None
        workspace, _ = planes.workspace(ports, "base", base, written=True)
        arrays |= {"base": ("workspace", base)} if base else {}
        slides = [_centred(x.shape[axis], size) for axis in axes]
        constants = {"THREE_QUARTERS": numbers["beta"] == 0.75, "BACKWARD": False}
        constants["RESCALES"] = has_full_range(x.element)
        self._problem = LrnProblem(planes, slides, arrays, constants, numbers)
        super().__init__(self._problem, ports, device, workspace)


def _centred(inputs: int, size: int) -> Slide:
    """A window of an even size reaches further back. One that is far too large is cut down."""
    before, after = (
        min(reach, next_power_of_two(inputs)) for reach in (size // 2, (size - 1) // 2)
    )
    return Slide(inputs, before + 1 + after, before=before, after=after)


class LrnBackward(Executor):
    """The backward pass of an LrnForward. `dy` has the layout of its y unless given.

    `execute` takes dy, the forward's x and workspace, and dx.
    """

    _variants = VARIANTS

    def __init__(
        self,
        forward: LrnForward,
        dy: Layout | None = None,
        *,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        device = backward_device(forward, LrnForward, device)
        theirs, ports = forward._problem, Ports("dx", out)
        x, (_, y), (_, base) = theirs.planes.x, theirs.arrays["result"], theirs.arrays["base"]
        arrays = {
            "dy": ("dy", ports.add_input("dy", y if dy is None else dy, x.shape)),
            "x": ("x", ports.add_input("x", x)),
            "base": ("workspace", base),
            "result": ("dx", ports.add_result("dx", x.dense())),
        }
        workspace, _ = theirs.planes.workspace(ports, "base", base, written=False)
        problem = theirs._replace(
            slides=[s._replace(before=s.after, after=s.before) for s in theirs.slides],
            arrays=arrays,
            constants={**theirs.constants, "BACKWARD": True},
        )
        super().__init__(problem, ports, device, workspace)
