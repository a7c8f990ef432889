"""RNNs beside oneDNN's, on the same values."""

from typing import NamedTuple

import numpy as np
import pytest

import amd_backend as ab
from tests.onednn import oracle
from tests.support import get, normal, put

pytestmark = pytest.mark.onednn

STEPS, BATCH = 5, 3
# oneDNN's primitive, and the place among its gates of each of ours.
CELLS = {
    "tanh": ("vanilla_rnn", [0]),
    "relu": ("vanilla_rnn", [0]),
    "logistic": ("vanilla_rnn", [0]),
    "lstm": ("lstm", [0, 1, 2, 3]),
    "gru": ("lbr_gru", [1, 0, 2]),
    "vanilla_gru": ("gru", [1, 0, 2]),
}


class Network(NamedTuple):
    cell: str
    direction: str
    layers: int = 1
    inputs: int = 7
    """With several layers, oneDNN needs as many inputs as hidden units."""
    hidden: int = 10
    alpha: float = 0.0

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def directions(self):
        return 2 if self.direction in ("concat", "sum") else 1

    @property
    def states(self):
        return "hc" if self.cell == "lstm" else "h"


def problem(network):
    """The inputs, and the results' gradients. Each parameter is stacked by layer and direction."""
    stack, hidden = network.layers * network.directions, network.hidden
    rows = len(CELLS[network.cell][1]) * hidden
    shapes = {"x": (STEPS, BATCH, network.inputs)}
    shapes |= {"w_ih": (stack, rows, network.inputs), "w_hh": (stack, rows, hidden)}
    shapes |= {"b_ih": (stack, rows), "b_hh": (stack, rows)}
    shapes |= dict.fromkeys(network.states, (stack, BATCH, hidden))
    inputs = {name: normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}
    for name in ("w_ih", "w_hh"):  # so that the gates do not saturate
        inputs[name] *= shapes[name][-1] ** -0.5
    results = {"y": (STEPS, BATCH, hidden * (2 if network.direction == "concat" else 1))}
    results |= {f"final_{name}": shapes[name] for name in network.states}
    return inputs, {name: normal(*s, seed=10 + n) for n, (name, s) in enumerate(results.items())}


def onednn(network, inputs, gradients):
    """oneDNN's results, from our conventions and in them."""
    primitive, gates = CELLS[network.cell]
    front = network.layers, network.directions

    def by_gate(values):  # the order of gates is its own inverse
        return values.reshape(*front, len(gates), network.hidden, *values.shape[2:])[:, :, gates]

    def stacked(values):
        return values[:, :, gates].reshape(np.prod(front), -1, *values.shape[4:])

    def by_direction(state):
        return state.reshape(*front, BATCH, network.hidden)

    b_ih, b_hh = by_gate(inputs["b_ih"]), by_gate(inputs["b_hh"])
    given = {"x": inputs["x"], "bias": b_ih + b_hh}
    if primitive == "lbr_gru":  # the candidate's two biases stay apart
        given["bias"] = np.concatenate([given["bias"][:, :, :2], b_ih[:, :, 2:], b_hh[:, :, 2:]], 2)
    given |= {name: np.moveaxis(by_gate(inputs[name]), -1, 2) for name in ("w_ih", "w_hh")}
    given |= {name: by_direction(inputs[name]) for name in network.states}
    gradients = {name: g if name == "y" else by_direction(g) for name, g in gradients.items()}

    activation = network.cell if primitive == "vanilla_rnn" else None
    results = oracle.rnn(primitive, network.direction, given, gradients, activation, network.alpha)

    dbias = results.pop("dbias")
    results["db_ih"] = stacked(dbias)
    results["db_hh"] = stacked(dbias[:, :, [0, 1, 3]] if primitive == "lbr_gru" else dbias)
    for name in ("dw_ih", "dw_hh"):
        results[name] = stacked(np.moveaxis(results[name], 2, -1))
    for name in network.states:
        for key in (f"final_{name}", f"d{name}"):
            results[key] = results[key].reshape(inputs[name].shape)
    return results


def ours(device, network, inputs, gradients):
    parameters = "w_ih", "w_hh", "b_ih", "b_hh"

    def state(arrays, prefix=""):
        parts = tuple(put(device, arrays[prefix + name]) for name in network.states)
        return parts if network.cell == "lstm" else parts[0]

    def named(state, prefix):
        parts = state if network.cell == "lstm" else [state]
        return {prefix + name: part for name, part in zip(network.states, parts, strict=True)}

    weights = [
        [put(device, inputs[name][index]) for name in parameters]
        for index in range(network.layers * network.directions)
    ]
    options = {"state": state(inputs), "direction": network.direction, "alpha": network.alpha}
    y, final, saved = ab.rnn_forward(put(device, inputs["x"]), weights, network.cell, **options)
    grads = ab.rnn_backward(put(device, gradients["y"]), saved, dstate=state(gradients, "final_"))
    arrays = {"y": y, "dx": grads.dx} | named(final, "final_") | named(grads.dstate, "d")
    results = {name: get(device, array) for name, array in arrays.items()}
    for name, each in zip(parameters, zip(*grads.dweights, strict=True), strict=True):
        results[f"d{name}"] = np.stack([get(device, array) for array in each])
    return results


def assert_close(found, wanted, name):
    assert np.isfinite(wanted).all(), name
    bound = 2e-6 * abs(wanted).max()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=bound, err_msg=name, strict=True)


@pytest.mark.parametrize(
    "network",
    [
        Network("logistic", "left2right"),
        Network("logistic", "sum"),
        Network("relu", "right2left", alpha=0.25),
        Network("relu", "concat", alpha=0.25),
        Network("tanh", "sum"),
        Network("vanilla_gru", "sum"),
        Network("vanilla_gru", "right2left", layers=2, inputs=10),
        Network("gru", "right2left"),
        Network("gru", "concat"),
        Network("lstm", "sum"),
        Network("lstm", "right2left", layers=2, inputs=10),
        # These are too wide for the all_steps kernels.
        Network("relu", "right2left", hidden=190, alpha=0.25),
        Network("vanilla_gru", "sum", hidden=110),
    ],
    ids=str,
)
def test_f32_and_its_gradients(device, network):
    arrays = problem(network)
    found, wanted = ours(device, network, *arrays), onednn(network, *arrays)
    assert found.keys() == wanted.keys()
    for name in wanted:
        assert_close(found[name], wanted[name], name)


def test_onednn_keeps_the_directions_apart_until_the_last_layer(device):
    network = Network("logistic", "sum", layers=2, inputs=10)
    inputs, gradients = problem(network)
    wanted = onednn(network, inputs, gradients)["y"]

    def y(direction, chosen):
        stacks = zip(*(inputs[n][chosen] for n in ("w_ih", "w_hh", "b_ih", "b_hh")), strict=True)
        weights = [[put(device, values) for values in each] for each in stacks]
        x, h = put(device, inputs["x"]), put(device, inputs["h"][chosen].copy())
        return get(device, ab.rnn(x, weights, network.cell, state=h, direction=direction)[0])

    assert_close(y("left2right", np.s_[0::2]) + y("right2left", np.s_[1::2]), wanted, "y")
    assert abs(y("sum", np.s_[:]) - wanted).max() > 0.1
