"""The steps of one layer, on hip_kernels/rnn/steps.hip."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Divisor, View, temporary
from amd_backend.core.plan import REPEAT, Kernels, Launch, Step
from amd_backend.core.tuning import Settings, choice
from amd_backend.devices import Target
from amd_backend.loops.tiles.results import dense
from amd_backend.loops.tiles.steps import FMA, input_type, step_for
from amd_backend.primitives.reorder import ReorderOp
from amd_backend.primitives.rnn.network import GATES, Network, Placed

_STEP_LINES = 16
_LINE_GRANULE = 32
"""Any matrix step's slab of k divides this."""
_MAX_SHARED_BYTES = 48 << 10


class RnnTuning(Settings):
    # Up to here, a block reads all of a direction's recurrent weights sooner than a launch starts.
    max_block_weight_bytes: int = choice(128 << 10, 512 << 10)
    # Backward, k is several times as long, and a launch for one step has twice as many.
    recurrence_threads: int = 256
    # For the loads that a lane has in flight. Backward it has half as many.
    recurrence_registers: int = choice(128, 64)


class Division(NamedTuple):
    """How blocks divide a step's rows and units."""

    rows: int
    units: int
    all_units: bool


def in_tiles() -> Division:
    return Division(_STEP_LINES, _STEP_LINES, all_units=False)


def in_rows(network: Network, target: Target) -> Division | str:
    tuning, units = RnnTuning.of(target), _padded(network)
    nbytes = network.gates * units * units * _input(network, target).itemsize
    if nbytes > tuning.max_block_weight_bytes or units > tuning.recurrence_threads:
        return f"a direction's recurrent weights, filled out, take {nbytes} bytes"
    return Division(
        min(tuning.recurrence_threads // units, _STEP_LINES // 2), units, all_units=True
    )


class Layer(NamedTuple):
    """The arrays of its steps."""

    y: Placed
    """Or dy. If it has only one direction's features, both share them."""
    weights: Sequence[Placed]
    """Each direction's recurrent ones."""
    biases: Sequence[View | None]
    states: Mapping[str, Placed]
    history: Mapping[str, Placed]


def steps(
    network: Network, layer: Layer, division: Division, backward: bool, target: Target
) -> list[Step]:
    """A copy of the weights in the kernel's form, and then the kernel."""
    element, padded, directions = _input(network, target), _padded(network), network.directions
    stages = 2 if network.cell == "vanilla_gru" else 1
    weights, copying = _copied_weights(network, layer.weights, backward, target)
    states: dict[str, Any] = {name: state.view for name, state in layer.states.items()}
    operands = None
    if not division.all_units:
        rows, line = (
            2 * directions * network.batch,
            (network.gates if backward else stages) * padded,
        )
        operands = View.of_list(
            temporary("operands", rows * line * element.itemsize), element, rows * line
        )
        carried = temporary("state", rows * network.hidden * network.compute_type.itemsize)
        states["carried"] = dense(network.compute_type, carried, rows, network.hidden)

    groups = padded // division.units, ceil_div(network.batch, division.rows)
    tiles = directions * groups[0] * groups[1]
    arguments = {
        "sequences": network.sequences,
        "states": states,
        "history": {name: _lines(array) for name, array in layer.history.items()},
        "y": layer.y.view,
        "weights": weights,
        "operands": operands,
        **dict(zip(("bias", "other_bias"), layer.biases, strict=False)),
        "alpha": network.alpha,
        "hidden": network.hidden,
        "padded": padded,
        "directions": directions,
        "reversed": int(network.direction == "right2left"),
        "direction_units": layer.y.layout.shape[-1] - network.hidden,
        "unit_groups": Divisor(groups[0]),
        "row_groups": Divisor(groups[1]),
        "tiles": tiles,
        "turn": REPEAT,
    }
    threads, constants = _waves(network, division, backward, target)
    constants |= {
        "CELL": [*GATES].index(network.cell),
        "GATES": network.gates,
        "BACKWARD": backward,
    }
    constants |= {"TRAINING": "before" in layer.history, "OVERSIZED": tiles > target.max_blocks}
    step, turns = step_for(element, target), (network.steps + 1) * stages
    kernel = Kernels(
        "rnn/steps.hip",
        threads,
        network.compute_type,
        constants,
        arguments,
        [Launch("recur", tiles, matrix_cores=step != FMA)],
        largest_derived=turns,
        types={"Input": element.name, "Step": f"struct {step.name}"},
        repeats=1 if division.all_units else turns,
    )
    return [*copying, kernel]


def _input(network: Network, target: Target) -> DType:
    return input_type([network.element], target)


def _padded(network: Network) -> int:
    return ceil_div(network.hidden, _LINE_GRANULE) * _LINE_GRANULE


def _lines(array: Placed) -> View:
    slow, fast, features = array.layout.shape
    return dense(array.layout.element, array.place, slow * fast, features)


def _waves(
    network: Network, division: Division, backward: bool, target: Target
) -> tuple[int, dict[str, int]]:
    """The threads, and how their waves divide k."""
    tuning, wave, element = RnnTuning.of(target), target.wave_size, _input(network, target)
    step, (rows, units, all_units) = step_for(element, target), division
    sums, doubled = 1 if backward else network.gates, 2 if backward and not all_units else 1
    most_waves = doubled * tuning.recurrence_threads // wave
    registers = tuning.recurrence_registers // (2 if backward else 1)
    slabs = (
        network.gates
        // sums
        * _padded(network)
        * element.itemsize
        // (step.shares * step.share_bytes)
    )
    part_bytes = sums * rows * (units + 4) * network.compute_type.itemsize
    operand_bytes = all_units * rows * network.gates * units * element.itemsize
    tiles = units // _STEP_LINES
    most = min(
        most_waves // tiles,
        (_MAX_SHARED_BYTES - operand_bytes) // part_bytes,
    )
    k_waves = next_power_of_two(max(min(most, slabs), 1) + 1) // 2

    columns = 2 if wave == 32 and step.lines > 1 else 1
    slab_registers = (step.lines + sums * columns) * step.share_bytes // 4
    unroll = max(1, min(ceil_div(slabs, k_waves), registers // slab_registers))
    waves = max(ceil_div(rows * units, wave), min(k_waves * tiles, most_waves))
    constants = {"ROWS": rows, "UNITS": units, "ALL_UNITS": all_units}
    return waves * wave, constants | {"K_WAVES": k_waves, "UNROLL": unroll}


def _copied_weights(
    network: Network, weights: Sequence[Placed], backward: bool, target: Target
) -> tuple[View, list[Step]]:
    """As gates by units by k, or backward as units by gates by k, with k filled out with zeros."""
    hidden, element = network.hidden, _input(network, target)
    shape = (hidden, network.gates, hidden) if backward else (network.gates, hidden, hidden)
    copy = Layout(shape, element, f"abC{_LINE_GRANULE}c")
    whole, copying = temporary("recurrent weights", len(weights) * copy.nbytes), list[Step]()
    for direction, (place, layout) in enumerate(weights):
        row, column = layout.strides
        strides = (column, hidden * row, row) if backward else (hidden * row, row, column)
        reorder = ReorderOp(Layout(shape, layout.element, strides=strides), out=copy)
        copying += reorder.steps(target, x=place, y=whole._replace(offset=direction * copy.nbytes))
    return View.of_list(whole, element, len(weights) * copy.nbytes // element.itemsize), copying
