"""The plans of resampling."""

import math
from typing import Any, NamedTuple

from amd_backend.core.axes import Axis, count
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor, Matrix
from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import ceil_div, next_power_of_two, pack_for
from amd_backend.primitives.windows import variants as windows
from amd_backend.primitives.windows.axes import WindowAxis, along
from amd_backend.primitives.windows.planes import Planes
from amd_backend.primitives.windows.variants import WindowProblem

_MAX_FIXED_TAPS = 4  # backward they depend on the sizes, and each number needs a module
_FACTORS = (2, 4, 8)  # a pack must be a whole number of them


class ResampleProblem(NamedTuple):
    planes: Planes
    """Of the source."""
    result: Layout
    epilogue: Epilogue
    linear: bool
    backward: bool

    @property
    def constants(self) -> dict[str, bool]:
        return {"LINEAR": self.linear, "BACKWARD": self.backward}

    def arguments(self, reading: Matrix, writing: Matrix) -> dict[str, Any]:
        source, result = ("dy", "dx") if self.backward else ("x", "y")
        views = {
            "source": reading.view(source, self.planes.x),
            "result": writing.view(result, self.result),
        }
        return views | self.epilogue.arguments(writing)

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

    def in_windows(self) -> WindowProblem:
        planes, axes = self.planes, [self.scaling(axis) for axis in self.planes.axes]
        arguments = self.arguments(planes.matrix(planes.x), planes.matrix(self.result))
        return planes.problem("resample/gather.hip", "resample", axes, self.constants, arguments)


def stretched_rows(problem: ResampleProblem, target: Target) -> Plan | str:
    planes, y, (*others, last) = problem.planes, problem.result, problem.planes.axes
    factor, spare = divmod(y.shape[last], planes.x.shape[last])
    if planes.run or spare or factor not in _FACTORS:
        return "it does not make contiguous rows 2, 4 or 8 times as long"
    pack = max(pack_for(y.element, y.shape[last]), factor)

    def matrix(layout: Layout, pack: int) -> Matrix:
        rows = [Axis(layout.shape[axis], axis) for axis in reversed(others)]
        return Matrix(layout.shape, rows, [Axis(layout.shape[last], last), *planes.planes], pack)

    positions, constants, arguments = along([problem.scaling(axis) for axis in others])
    lanes = y.shape[last] // pack
    rows = WindowProblem(
        file="resample/stretch_rows.hip",
        kernel="stretch_rows",
        real=planes.real,
        positions=positions,
        packs=lanes * count(planes.planes),
        run=lanes,
        constants={**problem.constants, **constants, "VEC": pack, "FACTOR": factor},
        arguments=arguments | problem.arguments(matrix(planes.x, pack // factor), matrix(y, pack)),
    )
    batch = math.gcd(count(planes.planes), tuning.STRETCHED_PACKS)
    return rows.plan(lanes, batch, 1, target)


def whole_images(problem: ResampleProblem, target: Target) -> Plan | str:
    planes = problem.planes
    if any(problem.result.shape[axis] != 1 for axis in planes.axes):
        return "dx has more than one pixel"
    return planes.reduced("sum", "dy", "dx", problem.result, problem.epilogue, target)


FORWARD = (stretched_rows, *windows.VARIANTS)
BACKWARD = (whole_images, *windows.VARIANTS)
