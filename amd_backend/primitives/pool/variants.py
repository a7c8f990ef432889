"""The plans of pooling."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.epilogue import Epilogue
from amd_backend.core.layout import Layout
from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.primitives.windows import variants as windows
from amd_backend.primitives.windows.axes import Slide
from amd_backend.primitives.windows.planes import Planes
from amd_backend.primitives.windows.variants import WindowProblem


class PoolProblem(NamedTuple):
    planes: Planes
    slides: Sequence[Slide]
    y: Layout
    epilogue: Epilogue
    constants: Mapping[str, int]
    record: Mapping[str, Any]
    """The kernel's argument of that name, if it has one."""

    def in_windows(self) -> WindowProblem:
        planes, axes = self.planes, [slide.forward() for slide in self.slides]
        arguments = {"x": planes.view("x", planes.x), "y": planes.view("y", self.y), **self.record}
        arguments |= self.epilogue.arguments(planes.matrix(self.y))
        return planes.problem("pool/forward.hip", "pool", axes, self.constants, arguments)


def whole_images(problem: PoolProblem, target: Target) -> Plan | str:
    if not all(slide.is_whole for slide in problem.slides):
        return "its window is not the whole image"
    if problem.record:
        return "it must record where each maximum is"
    op = "max" if problem.constants["MAXIMUM"] else "mean"
    return problem.planes.reduced(op, "x", "y", problem.y, problem.epilogue, target)


FORWARD = (whole_images, *windows.VARIANTS)
BACKWARD = windows.VARIANTS
