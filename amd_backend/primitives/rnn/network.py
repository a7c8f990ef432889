"""Network: the sizes of an RNN, and the arrays that its layers pass on."""

from typing import Any, NamedTuple

from amd_backend.core.axes import IndexMap
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Place, View

GATES = {"tanh": 1, "relu": 1, "logistic": 1, "lstm": 4, "gru": 3, "vanilla_gru": 3}
"""Of each cell, in the order of hip_kernels/rnn/cells.h."""
DIRECTIONS = {"left2right": 1, "right2left": 1, "concat": 2, "sum": 2}


class Placed(NamedTuple):
    """An array of three axes: a sequence's two and its features, or a state's three."""

    place: Place
    layout: Layout

    def part(self, axis: int, start: int, length: int) -> "Placed":
        layout, offset = self.layout.narrowed(axis, start, length)
        return Placed(self.place._replace(offset=self.place.offset + offset), layout)

    @property
    def view(self) -> View:
        """Its first two axes by its last. They keep a digit each, so no size is a new kernel."""
        slow, fast, last = map(Digit, self.layout.shape, self.layout.strides)
        return View(self.place, self.layout.element, IndexMap((fast, slow)), IndexMap((last,)))


class Network(NamedTuple):
    cell: str
    direction: str
    layers: int
    hidden: int
    steps: int
    batch: int
    batch_first: bool
    alpha: float
    element: DType
    compute_type: DType
    lengths: Layout | None

    @property
    def gates(self) -> int:
        return GATES[self.cell]

    @property
    def directions(self) -> int:
        return DIRECTIONS[self.direction]

    @property
    def outputs(self) -> int:
        """The features of a layer's result."""
        return self.hidden * (2 if self.direction == "concat" else 1)

    def sequence(self, features: int, element: DType, directions: int = 1) -> Layout:
        """Row-major, with the directions one after another along its first axis."""
        slow, fast = (self.batch, self.steps) if self.batch_first else (self.steps, self.batch)
        return Layout((directions * slow, fast, features), element)

    def of_direction(self, array: Placed, direction: int) -> Placed:
        length = array.layout.shape[0] // self.directions
        return array.part(0, direction * length, length)

    @property
    def history(self) -> dict[str, Layout]:
        """What the backward pass needs of each layer besides its input: see Kept in cells.h."""
        kept = {"gates": (self.gates * self.hidden, self.compute_type)}
        kept["before"] = self.hidden, self.element
        if self.gates > 1:  # r h is a factor of a weight's gradient
            kept["memo"] = (
                self.hidden,
                self.element if self.cell == "vanilla_gru" else self.compute_type,
            )
        return {name: self.sequence(*each, self.directions) for name, each in kept.items()}

    @property
    def sequences(self) -> dict[str, Any]:
        """The kernels' Sequences."""
        step_lines, row_lines = (1, self.steps) if self.batch_first else (self.batch, 1)
        fields: dict[str, Any] = {"steps": self.steps, "batch": self.batch}
        if self.lengths:
            maps = IndexMap((Digit(1, 0),)), IndexMap(self.lengths.digits[0])
            fields["lengths"] = View(Place("lengths"), self.lengths.element, *maps)
        return fields | {"step_lines": step_lines, "row_lines": row_lines}
