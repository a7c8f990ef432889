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

WEIGHTS_AND_SUMS = "weights and sums"
Output = Callable[[Matrix], Mapping[str, Any]]
"""Gives the kernels' Output."""


def plain_output(result: Image) -> Output:
    return lambda matrix: {
        "y": matrix.view_of(result.factor.values),
        "epilogue": {"first": CARRIED},
    }


class PartialSums(NamedTuple):
    element: DType
    matrix: Matrix
    """Of the result."""
    output: Output
    target: Target
    room: int
    offset: int = 0
    """Into the temporary that they share with any copy of the weights."""

    @staticmethod
    def of_gradient(filtering: Filtering, pack: int, target: Target) -> "PartialSums":
        """As filters by their channels and taps. They may take the room of the weights' copy."""
        weights, tuning = filtering.weights, ConvolutionTuning.of(target)
        matrix = Matrix((), [weights.images], (weights.channels, *weights.pixels), pack)
        room = tuning.sums_scratch_bytes + tuning.weights_scratch_bytes + weights.layout.nbytes
        return PartialSums(filtering.compute_type, matrix, plain_output(weights), target, room)

    @property
    def most_parts(self) -> int:
        return self.room // max(self._size * self.element.itemsize, 1)

    def fields(self, parts: int, used: bool) -> dict[str, Any]:
        """The kernels' Partial. If the scratch is not `used`, the kernel stores the result."""
        rows, columns = count(self.matrix.outer), count(self.matrix.inner)
        place = self._place(parts) if used else NULL
        view = dense(self.element, place, parts * rows, columns, self.matrix.pack)
        return {"parts": view, "rows": rows if used else 0}

    def plan(self, steps: Sequence[Kernels], parts: int, used: bool) -> Plan:
        """With the step that adds the parts, or else with that in reserve for smaller sizes."""
        sums = dense(self.element, self._place(parts), parts if used else 2, self._size)
        output = self.output(self.matrix._replace(pack=1))
        adding = adding_parts(self.target, sums, count(self.matrix.inner), output)
        if used:
            return Plan([*steps, adding])
        return Plan(steps, reserve=[adding] if adding.index_bits == 32 else [])

    @property
    def _size(self) -> int:
        return count((*self.matrix.outer, *self.matrix.inner))

    def _place(self, parts: int) -> Place:
        end = self.offset + parts * self._size * self.element.itemsize
        return temporary(WEIGHTS_AND_SUMS, end)._replace(offset=self.offset)
