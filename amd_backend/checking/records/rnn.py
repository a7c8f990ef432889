"""The records of an RNN.

Each step rounds h, and later steps mix those errors. So a result's tolerance is relative to its
largest element, and the weights are drawn small enough that errors fade.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.problem import Problem
from amd_backend.checking.record import Record
from amd_backend.checking.tolerance import Expected, spacing
from amd_backend.core.dtypes import value_range
from amd_backend.core.nesting import flattened
from amd_backend.primitives.rnn.functions import rnn_backward, rnn_forward
from amd_backend.primitives.rnn.network import DIRECTIONS, GATES
from amd_backend.reference.norm import Values

_OPTIONS = ("x", "weights", "cell", "state", "direction", "lengths", "batch_first", "alpha")
_MOST_STEPS = 40


def _within(call: Outcome, values: Mapping[str, Values]) -> Expectations:
    """x's magnitude counts too, since a gate's sum may cancel."""
    element = call.executor.ports.layouts["x"].element
    x = _largest(call["x"])
    # A gradient on the way, in x's own type, may be this much larger than x.
    overflows = 64 * x > value_range(element)[1]
    arithmetic = call.roundings(call["x"].shape[-1]) * x

    def expected(value: Values) -> Expected:
        slack = _largest(value) * (2 * spacing(element) + arithmetic)
        return Expected(value, math.inf if overflows else slack)

    return {name: expected(value) for name, value in flattened(values).items()}


def _largest(values: Values) -> float:
    return max(float(np.max(abs(finite(values)))) if values.size else 0, 1)


def _expect(call: Outcome) -> Expectations:
    results = reference.rnn_forward(**call.pick(*_OPTIONS))
    return _within(call, {"y": results["y"], "final_state": results["state"]})


def _expect_backward(call: Outcome) -> Expectations:
    results = reference.rnn_backward(**call.pick("dy", "dstate", *_OPTIONS))
    return _within(call, results | {"dinitial_state": results["dstate"]})


def _plain(shape: Shape, dtype: str) -> str:
    return f"{dtype}:{'x'.join(map(str, shape))}"


def network(
    cell: str,
    dtype: str,
    x: Any,
    hidden: int,
    layers: int = 1,
    direction: str = "left2right",
    biases: tuple[int, ...] = (2, 3),
    array: Callable[[Any, str], str] = _plain,
) -> str:
    """The arguments of a problem that say what its weights are."""
    rows, directions = GATES[cell] * hidden, DIRECTIONS[direction]
    words = [f"x={array(x, dtype)} cell={cell} direction={direction}"]
    for index in range(layers * directions):
        inputs = x[-1] if index < directions else hidden * (2 if direction == "concat" else 1)
        shapes = (rows, inputs), (rows, hidden), (rows,), (rows,)
        words += [f"weights[{index}][{n}]={array(shapes[n], dtype)}" for n in (0, 1, *biases)]
    return " ".join(words)


def _draw(backward: bool, dice: Dice, shape: Shape) -> list[str]:
    def strided(extents: Shape, dtype: str | None = None) -> str:
        while (
            Problem.parse(f"rnn a={(text := dice.array(extents, dtype))}")
            .arguments["a"]
            .layout.is_packed
        ):
            pass
        return text

    cell, direction, layers = dice.pick([*GATES]), dice.pick([*DIRECTIONS]), dice.pick((1, 1, 2, 3))
    # In 16 bits, rounding moves some sums across ReLU's kink.
    dtype = dice.pick(("f32", "f64") if backward and cell == "relu" else FLOAT_NAMES)
    hidden, inputs = dice.pick((1, 5, 16, 32, 40, 136, 200)), dice.pick((1, 7, 16, 24))
    lines = math.prod(shape) // (16 * hidden) + bool(math.prod(shape))
    steps = min(shape[0], _MOST_STEPS, lines)
    batch, first = lines // max(steps, 1), dice.chance(0.3)
    sequence = (batch, steps) if first else (steps, batch)
    biases = dice.pick(((2, 3), (2, 3), (), (2,), (3,)))
    words = [network(cell, dtype, (*sequence, inputs), hidden, layers, direction, biases, strided)]
    words += [f"batch_first={first}", *[f"lengths={strided((batch,), 's32')}"] * dice.chance(0.5)]
    words += [f"alpha={dice.pick((0.25, -0.5))}"] * (cell == "relu" and dice.chance(0.5))
    state = layers * DIRECTIONS[direction], batch, hidden
    for name in ("state", "dstate")[: 1 + backward]:
        ports = [f"{name}[0]", f"{name}[1]"] if cell == "lstm" else [name]
        words += [
            f"{port}={strided(state, dice.pick((dtype, None)))}" for port in ports
        ] * dice.chance(0.6)
    if not backward:
        return words + ["training=False"] * dice.chance(0.5)
    y = (*sequence, hidden * (2 if direction == "concat" else 1))
    return words + [f"dy={strided(y)}"] * dice.chance(0.4) + ["params=False"] * dice.chance(0.2)


def _call(x: Any) -> Any:
    """One hidden unit."""
    y, _, saved = rnn_forward(x, [(x[0, :1], x[0, :1, :1])], "tanh")
    return y, saved


def _results(returned: Any) -> dict[str, Any]:
    if isinstance(returned, tuple):
        y, state, *saved = returned
        named = {"y": y, "final_state": state, "workspace": saved[0].workspace if saved else None}
    else:
        named = {
            "dx": returned.dx,
            "dweights": returned.dweights,
            "dinitial_state": returned.dstate,
        }
    return {name: array for name, array in flattened(named).items() if array is not None}


_SAMPLES = (
    network("lstm", "f32", (5, 3, 7), 12, 2, "concat")
    + " lengths=s32:3 state[0]=f32:4x3x12 state[1]=f32:4x3x12",
    network("gru", "f16", (3, 17, 16), 136) + " batch_first=True",
    network("vanilla_gru", "bf16", (4, 2, 16), 20, direction="sum", biases=()),
)
# The batch comes first, as the copies of a tile do.
_TALL = (network("gru", "bf16", ("{n}", 2, 512), 4) + " batch_first=True",)
FORWARD = Record(
    function=rnn_forward,
    expect=_expect,
    draw_arguments=partial(_draw, False),
    plain_call=_call,
    tall_arguments=_TALL,
    sample_arguments=(
        *_SAMPLES,
        network("relu", "f64", (3, 2, 5), 130) + " alpha=0.1 training=False",
    ),
    results_of=_results,
)
BACKWARD = Record(
    function=rnn_backward,
    expect=_expect_backward,
    draw_arguments=partial(_draw, True),
    tall_arguments=_TALL,
    sample_arguments=_SAMPLES,
    forward=FORWARD,
    results_of=_results,
)
RECORDS = (FORWARD, BACKWARD)
