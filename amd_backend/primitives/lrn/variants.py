"""The plans of local response normalization."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amd_backend.core.axes import Axis, count
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Matrix
from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import pack_for
from amd_backend.primitives.windows import variants as windows
from amd_backend.primitives.windows.axes import Slide
from amd_backend.primitives.windows.planes import Planes
from amd_backend.primitives.windows.variants import WindowProblem


class LrnProblem(NamedTuple):
    planes: Planes
    slides: Sequence[Slide]
    """Backward, mirrored."""
    arrays: Mapping[str, tuple[str, Layout]]
    """The port and the layout of each of the kernels' operands."""
    constants: Mapping[str, int]
    numbers: Mapping[str, float]

    def in_windows(self) -> WindowProblem:
        views = {name: self.planes.view(*array) for name, array in self.arrays.items()}
        axes = [slide.forward() for slide in self.slides]
        constants, arguments = {**self.constants, "DILATED": False}, {**self.numbers, **views}
        file = "lrn/in_windows.hip"
        return self.planes.problem(file, "normalize_windows", axes, constants, arguments)


def windows_in_registers(problem: LrnProblem, target: Target) -> Plan | str:
    planes, (slide, *more) = problem.planes, problem.slides
    if more or slide.size > tuning.MAX_HELD_WINDOW:
        return f"a thread holds only a window of up to {tuning.MAX_HELD_WINDOW} along one axis"
    pack = pack_for(planes.x.element, slide.inputs)
    if planes.run:
        pack = math.gcd(tuning.LRN_CHANNELS, slide.inputs)
    if pack == 1:
        return f"{slide.inputs} elements cannot be shared out in packs"
    matrix = Matrix(planes.x.shape, planes.planes, [Axis(slide.inputs, *planes.axes)], pack)
    views = {name: matrix.view(*array) for name, array in problem.arrays.items()}
    held = WindowProblem(
        file="lrn/in_registers.hip",
        kernel="normalize_channels",
        real=planes.real,
        positions=slide.inputs // pack,
        packs=count(planes.planes),
        run=planes.run,
        constants={**problem.constants, "VEC": pack, "BEFORE": slide.before, "AFTER": slide.after},
        arguments={**problem.numbers, **views},
    )
    return held.plan(planes.run or 1, 1, 1, target)


VARIANTS = (windows_in_registers, *windows.VARIANTS)
