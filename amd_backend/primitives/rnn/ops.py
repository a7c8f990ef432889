"""The Ops of an RNN, and their variants."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

from amd_backend.core.dtypes import FLOATS, S32, DType, value_range
from amd_backend.core.layout import Layout
from amd_backend.core.nesting import flattened
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.options import as_choice, as_flag, as_number
from amd_backend.core.plan import SCRATCH_ALIGNMENT, Plan
from amd_backend.core.ports import Ports, require_layout
from amd_backend.core.tuning import ProblemClass, up_to
from amd_backend.devices import Target
from amd_backend.primitives.rnn import recurrence
from amd_backend.primitives.rnn.network import DIRECTIONS, GATES, Network
from amd_backend.primitives.rnn.passes import Passes
from amd_backend.primitives.rnn.recurrence import Division

Nested = Layout | Sequence[Any] | None


def all_steps(op: "RnnOp | RnnBackwardOp", target: Target) -> Plan | str:
    division = recurrence.in_rows(op.network, target)
    return division if isinstance(division, str) else _plan(op, division, target)


def step_by_step(op: "RnnOp | RnnBackwardOp", target: Target) -> Plan:
    return _plan(op, recurrence.in_tiles(), target)


def _plan(op: "RnnOp | RnnBackwardOp", division: Division, target: Target) -> Plan:
    passes = Passes(op.network, op.ports, division, target)
    return Plan.joined(passes.forward() if isinstance(op, RnnOp) else passes.backward())


class RnnOp(Op):
    x: Layout
    weights: Nested
    cell: str
    _: KW_ONLY
    state: Nested = None
    direction: str = "left2right"
    lengths: Layout | None = None
    batch_first: bool = False
    alpha: float = 0.0
    training: bool = True

    variants = (all_steps, step_by_step)

    def declare(self, ports: Ports) -> None:
        if len(_add_input(ports, "x", self.x).shape) != 3:
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(f"x has shape {self.x.shape}; it must be ({order}, inputs)")
        network = self.network
        for index, own in enumerate(self.parameters):
            inputs = self.x.shape[-1] if index < network.directions else network.outputs
            rows = network.gates * network.hidden
            shapes = (rows, inputs), (rows, network.hidden), (rows,), (rows,)
            for n, (layout, shape) in enumerate(zip(own, shapes, strict=False)):
                if n < 2 or layout is not None:
                    types = FLOATS if n > 1 else [network.element]
                    _add_input(ports, f"weights[{index}][{n}]", layout, shape, types)
        given = self.add_state(ports, "state", self.state, may_lack_parts=False)
        if self.lengths is not None:
            _add_input(ports, "lengths", self.lengths, (network.batch,), [S32])

        y = network.sequence(network.outputs, network.element)
        _require_strided("out", ports.add_result("y", y))
        for name in self.state_ports("state"):
            element = given[name].element if given else network.element
            final = ports.add_result(f"final_{name}", Layout(self._state_shape, element))
            _require_strided(f"final_{name}", final)
        if as_flag("training", self.training):
            kept = {
                f"{n} {k}": own for k in range(network.layers) for n, own in network.history.items()
            }
            kept |= {f"output {layer}": y for layer in range(network.layers - 1)}
            ports.add_workspace(SCRATCH_ALIGNMENT, **{n: own.nbytes for n, own in kept.items()})

    @cached_property
    def parameters(self) -> Sequence[Sequence[Any]]:
        """The weights, once they are known to be a list of lists."""
        weights, directions = (
            self.weights,
            DIRECTIONS[as_choice("direction", self.direction, DIRECTIONS)],
        )
        if not isinstance(weights, list | tuple) or not all(
            isinstance(own, list | tuple) and 2 <= len(own) <= 4 for own in weights
        ):
            raise TypeError(
                "weights must be a list that has, for each layer and direction, "
                "(w_ih, w_hh, b_ih, b_hh) or (w_ih, w_hh)"
            )
        if not weights or len(weights) % directions:
            raise ValueError(
                f"weights has {len(weights)} entries; with direction {self.direction!r} it must "
                f"have {directions} for each layer"
            )
        return weights

    def problem_class(self, default: Plan) -> ProblemClass:
        return self.class_named(self.network.cell, f"{up_to(self.network.hidden)} units")

    @cached_property
    def network(self) -> Network:
        cell, first = as_choice("cell", self.cell, GATES), as_flag("batch_first", self.batch_first)
        shape = require_layout("weights[0][1]", self.parameters[0][1]).shape
        if len(shape) != 2 or not shape[1] or shape[0] != GATES[cell] * shape[1]:
            raise ValueError(
                f"weights[0][1] has shape {shape}; for {cell!r} it must be "
                f"({GATES[cell]} * hidden, hidden), with at least one hidden unit"
            )
        alpha = as_number("alpha", self.alpha, *value_range(self.compute_type))
        if alpha and cell != "relu":
            raise ValueError(f"alpha is {alpha}, but cell is {cell!r}; only 'relu' has a slope")
        steps, batch = self.x.shape[first], self.x.shape[not first]
        sizes = len(self.parameters) // DIRECTIONS[self.direction], shape[1], steps, batch
        types = self.x.element, self.compute_type
        return Network(cell, self.direction, *sizes, first, alpha, *types, self.lengths)

    def state_ports(self, name: str) -> list[str]:
        return [f"{name}[0]", f"{name}[1]"] if self.cell == "lstm" else [name]

    def add_state(
        self, ports: Ports, name: str, state: Any, may_lack_parts: bool
    ) -> dict[str, Layout]:
        """Gives the ports that it has added."""
        parts = {} if state is None else flattened({name: state})
        if state is not None and [*parts] != self.state_ports(name):
            wanted = "a pair (h, c)" if self.cell == "lstm" else "one array"
            raise TypeError(f"{name} must be {wanted} for the cell {self.cell!r}")
        given = {n: own for n, own in parts.items() if own is not None or not may_lack_parts}
        return {n: _add_input(ports, n, own, self._state_shape) for n, own in given.items()}

    @property
    def _state_shape(self) -> tuple[int, int, int]:
        return len(self.parameters), self.network.batch, self.network.hidden


class RnnBackwardOp(BackwardOp):
    forward: RnnOp
    _: KW_ONLY
    dstate: Nested = None
    params: bool = True

    variants = (all_steps, step_by_step)
    saved = ("x", "weights", "lengths", "workspace")

    def declare(self, ports: Ports) -> None:
        forward, inputs = self.forward, self.forward.ports.layouts
        _require_strided("dy", ports.layouts["dy"])
        weights = {name: own for name, own in inputs.items() if name.startswith("weights")}
        for name, layout in weights.items():
            ports.add_input(name, layout)
        forward.add_state(ports, "dstate", self.dstate, may_lack_parts=True)
        results = {"dx": inputs["x"]}
        results |= {
            f"d{name}": own for name, own in weights.items() if as_flag("params", self.params)
        }
        results |= {f"dinitial_{n}": inputs[n] for n in forward.state_ports("state") if n in inputs}
        for name, layout in results.items():
            _require_strided(name, ports.add_result(name, layout.dense()))

    def problem_class(self, default: Plan) -> ProblemClass:
        return self.class_named(self.network.cell, f"{up_to(self.network.hidden)} units")

    @property
    def network(self) -> Network:
        return self.forward.network


def _add_input(
    ports: Ports,
    name: str,
    layout: Any,
    shape: tuple[int, ...] | None = None,
    types: Sequence[DType] = FLOATS,
) -> Layout:
    if layout is None:
        raise TypeError(f"{name} is None; it must be an array")
    return _require_strided(name, ports.add_input(name, layout, shape, types))


def _require_strided(name: str, layout: Layout) -> Layout:
    if layout.is_packed:
        raise TypeError(f"{name} is a Packed; an RNN takes plain arrays, which `reorder` makes")
    return layout
