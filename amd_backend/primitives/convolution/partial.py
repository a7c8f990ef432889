"""How a convolution's sums reach its result: straight from its kernel, or by way of scratch.

One kernel does either, as the sizes require. hip_kernels/convolution/partial.h is the other half.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.axes import count
from amd_backend.core.dtypes import DType
from amd_backend.core.formula import CARRIED
from amd_backend.core.operands import NULL, Matrix, Place, temporary
from amd_backend.core.plan import Kernels, Plan
from amd_backend.devices import Target
from amd_backend.loops.tiles.results import adding_parts, dense
from amd_backend.primitives.convolution.geometry import Filtering, Image
from amd_backend.primitives.convolution.tuning import ConvolutionTuning

Output = Callable[[Matrix], Mapping[str, Any]]
"""Gives the kernels' Output."""


def plain_output(result: Image) -> Output:
    return lambda matrix: {
        "y": matrix.view_of(result.factor.values),
        "epilogue": {"first": CARRIED},
    }


def gradient_matrix(filtering: Filtering, pack: int = 1) -> Matrix:
    """The weights, as filters by their channels and taps."""
    weights = filtering.weights
    return Matrix((), [weights.images], (weights.channels, *weights.pixels), pack)


class PartialSums(NamedTuple):
    element: DType
    matrix: Matrix
    """Of the result."""
    output: Output
    target: Target

    @property
    def most_parts(self) -> int:
        """That there is room for."""
        return ConvolutionTuning.of(self.target).sums_scratch_bytes // max(self._part_bytes, 1)

    def fields(self, parts: int, always: bool = False) -> dict[str, Any]:
        """The kernels' Partial. One part needs no scratch, unless it `always` goes there."""
        rows, columns = count(self.matrix.outer), count(self.matrix.inner)
        used = always or parts > 1
        place = self._place(parts) if used else NULL
        view = dense(self.element, place, parts * rows, columns, self.matrix.pack)
        return {"parts": view, "rows": rows if used else 0}

    def plan(self, steps: Sequence[Kernels], parts: int, always: bool = False) -> Plan:
        """With the step that adds the parts, or else with that in reserve for other sizes."""
        rows, columns = count(self.matrix.outer), count(self.matrix.inner)
        used = always or parts > 1
        sums = dense(self.element, self._place(parts), parts if used else 2, rows * columns)
        adding = adding_parts(self.target, sums, columns, self.output(self.matrix._replace(pack=1)))
        return Plan([*steps, adding]) if used else Plan(steps, reserve=[adding])

    @property
    def _part_bytes(self) -> int:
        return count((*self.matrix.outer, *self.matrix.inner)) * self.element.itemsize

    def _place(self, parts: int) -> Place:
        return temporary("sums", parts * self._part_bytes)
