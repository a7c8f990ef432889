"""RNN: its gradients, lengths and states, its memory and its kernels."""

import copy
import re

import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from amd_backend.checking.problem import Problem
from amd_backend.checking.records.rnn import network
from amd_backend.checking.trial import Trial
from amd_backend.core.nesting import flattened, nested
from amd_backend.core.tuning import tuned
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from amd_backend.primitives.rnn.network import GATES
from tests.support import assert_is_the_gradient, check, get, normal, plan, put, require

H100 = HostDevice(TARGETS["sm_90"])


def weights_of(cell, inputs, hidden, count=1, dtype=np.float64):
    rows = GATES[cell] * hidden
    shapes = (rows, inputs), (rows, hidden), (rows,), (rows,)
    return [
        [normal(*shape, dtype=dtype, seed=4 * index + n) / 2 for n, shape in enumerate(shapes)]
        for index in range(count)
    ]


def on(device, **arrays):
    return nested({name: put(device, array) for name, array in flattened(arrays).items()})


def fetched(device, *arrays):
    return [get(device, array) for array in flattened({"all": arrays}).values()]


@pytest.mark.parametrize("cell", GATES)
def test_finite_differences(device, cell):
    """Of every input, through two layers of both directions, from y and the final state."""
    h, c = normal(2, 4, 3, 5, dtype=np.float64, seed=1)
    inputs = {"x": normal(4, 3, 5, dtype=np.float64), "weights": weights_of(cell, 5, 5, 4)}
    inputs = flattened(inputs | {"state": (h, c) if cell == "lstm" else h})
    options = {"cell": cell, "direction": "sum", "lengths": put(device, [4, 0, 2], np.int32)}
    options |= {"alpha": 0.25} if cell == "relu" else {}
    y, final, saved = ab.rnn_forward(**on(device, **inputs), **options)
    gradients = ab.rnn_backward(y, saved, dstate=final)
    found = flattened({"x": gradients.dx, "weights": gradients.dweights, "state": gradients.dstate})
    assert found.keys() == inputs.keys()
    for name, gradient in found.items():

        def with_another(array, name=name):
            return np.stack(
                fetched(device, *ab.rnn(**on(device, **inputs | {name: array}), **options))
            )

        dy = np.stack(fetched(device, y, final))
        assert_is_the_gradient(get(device, gradient), with_another, inputs[name], dy)


@pytest.mark.parametrize(("cell", "name"), [("lstm", "LSTM"), ("gru", "GRU"), ("tanh", "RNN")])
def test_it_takes_pytorchs_weights(device, cell, name):
    torch = require("torch")
    module = getattr(torch.nn, name)(5, 5, 2, bidirectional=True, dtype=torch.float64)
    x, weights = normal(4, 3, 5, dtype=np.float64), module.requires_grad_(False).all_weights
    arrays = on(device, x=x, weights=[[tensor.numpy() for tensor in own] for own in weights])
    found = fetched(device, *ab.rnn(**arrays, cell=cell, direction="concat"))
    wanted = flattened({"all": module(torch.from_numpy(x))}).values()
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-13)


@pytest.mark.parametrize("cell", ["lstm", "gru", "vanilla_gru", "logistic"])
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_each_cell_step_by_step(device, cell, way):
    other = copy.copy(device)
    other.target = tuned(device.target, max_block_weight_bytes=0)
    line = f"rnn_{way} {network(cell, 'f32', (3, 18, 8), 20, direction='concat')} lengths=s32:18"
    trial = Trial(Problem.parse(line), other)
    assert trial.verify().ratio <= 1
    assert trial.executor.plan.variant == "step_by_step"


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_90", "gfx1201", "gfx90a"])
@pytest.mark.parametrize("hidden", [40, 200])
def test_the_other_targets_steps(architecture, hidden):
    problem = Problem.parse(f"rnn_backward {network('lstm', 'f16', (3, 18, 8), hidden)}")
    assert Trial(problem, HostDevice(TARGETS[architecture])).verify().ratio <= 1


def test_what_lies_past_a_length_changes_nothing(device):
    x, weights = normal(4, 3, 5, dtype=np.float64), weights_of("vanilla_gru", 5, 5, 4)
    lengths = np.array([9, -1, 2], np.int32)

    def outcome(filler):
        x[:, 1], x[2:, 2] = filler, filler
        arrays = on(device, x=x, weights=weights, lengths=lengths)
        y, final, saved = ab.rnn_forward(**arrays, cell="vanilla_gru", direction="sum")
        gradients = ab.rnn_backward(arrays["x"], saved)
        return fetched(device, y, final, gradients.dx, gradients.dweights)

    clean = outcome(0)
    assert all(map(np.array_equal, clean, outcome(np.nan)))
    assert not clean[0][2:, 1:].any()
    assert clean[0][:, 0].all()


def test_a_nan_leaves_dx_zero_past_the_length(device):
    x, weights = normal(4, 1, 5, dtype=np.float64), weights_of("lstm", 5, 5)
    x[0, 0, 0], dy, lengths = np.nan, np.ones_like(x), np.int32([2])
    _, _, saved = ab.rnn_forward(**on(device, x=x, weights=weights, lengths=lengths), cell="lstm")
    dx = get(device, ab.rnn_backward(put(device, dy), saved).dx)
    assert np.isnan(dx[:2]).all()
    assert not dx[2:].any()
    wanted = reference.rnn_backward(dy, x, weights, "lstm", lengths=lengths)["dx"]
    np.testing.assert_array_equal(dx, wanted)


def test_the_cell_state_is_not_rounded_between_steps(device):
    """With i = f = 1, c gains g at each step, which in bf16 would stop at 256 times that."""
    bias = np.float32([30, 30, np.arctanh(1 / 64), 0])
    zeros = put(device, np.zeros((4, 1)), "bfloat16")
    x = put(device, np.zeros((1024, 1, 1)), "bfloat16")
    _, (_, c) = ab.rnn(x, [(zeros, zeros, put(device, bias))], "lstm")
    assert get(device, c).item() == 16


@pytest.mark.parametrize("shape", [(0, 3, 7), (4, 0, 7), (4, 3, 0)], ids=str)
def test_empty_axes(device, shape):
    state = f"state=f32:2x{shape[1]}x5"
    for way in ("forward", "backward"):
        assert check(f"rnn_{way} {network('gru', 'f32', shape, 5, 2)} {state}", device).ratio <= 1


@pytest.mark.parametrize("hidden", [64, 512])
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_no_batch_or_length_needs_another_kernel(way, first, hidden):
    def sources(steps, batch):
        x = (batch, steps, 80) if first else (steps, batch, 80)
        line = f"{network('lstm', 'f16', x, hidden, 2, 'concat')} batch_first={first}"
        program = plan(f"rnn_{way} {line} lengths=s32:{batch}", H100).program
        return {module.source for module in (*program.modules, *program.reserve)}

    sizes = (1, 1), (1, 9), (33, 1), (7, 17), (300, 64)
    assert [size for size in sizes if sources(*size) != sources(2, 2)] == []


def test_a_step_is_one_launch_for_both_directions():
    line = f"rnn_forward {network('lstm', 'f16', (50, 8, 80), 512, direction='concat')}"
    assert [s.repeats for s in plan(line, H100).plan.kernels if "rnn" in s.file] == [51]


@pytest.mark.parametrize("hidden", [12, 600])
def test_only_kernels_read_the_lengths(host, hidden):
    """A plan is made before any array exists, so the host has nothing to wait for."""
    line = f"rnn_forward {network('gru', 'f32', (9, 3, 8), hidden)} lengths=s32:3"
    program = plan(line, host).program
    assert len(program.plan.kernels) == len(program.plan.steps)
    assert "lengths" in {place[0] for module in program.modules for _, place in module.holes}


def test_the_workspace_is_in_proportion_and_inference_keeps_none():
    def workspace(steps, batch, more=""):
        line = f"rnn_forward {network('lstm', 'f16', (steps, batch, 4000), 256)} {more}"
        return plan(line, H100).workspace_size

    assert workspace(100, 64) == 100 * 64 * 256 * 22 == 6400 * workspace(1, 1)
    assert workspace(100, 64, "training=False") == 0


def test_the_parts_of_the_workspace_are_aligned_and_written_in_full(host):
    trial = Trial(Problem.parse(f"rnn_forward {network('logistic', 'f32', (3, 3, 1), 1)}"), host)
    trial.execute()
    assert list(trial.executor.partition.values()) == [(0, 36), (48, 36)]
    assert np.isfinite(np.frombuffer(trial.bits()["workspace"], np.float32)).sum() == 18


def test_executors_and_explain_take_lists(host):
    x, weights = normal(4, 3, 5, dtype=np.float64), weights_of("lstm", 5, 5)
    layouts = [[ab.Layout.of(array) for array in own] for own in weights]
    executor = ab.RnnForward(ab.Layout.of(x), layouts, "lstm", training=False, device=host)
    y, state = np.empty_like(x), (np.empty((1, 3, 5)), np.empty((1, 3, 5)))
    scratch = np.empty(executor.scratch_size, np.uint8)
    executor.execute(x, weights=weights, y=y, final_state=state, scratch=scratch)
    assert all(map(np.array_equal, (y, *state), fetched(host, *ab.rnn(x, weights, "lstm"))))
    assert "variant    all_steps" in ab.explain(
        ab.rnn, x, weights, "lstm", out={"final_state": state}
    )


X, (W,) = np.ones((4, 3, 5)), weights_of("lstm", 5, 2)
H = np.ones((1, 3, 2))


@pytest.mark.parametrize(
    ("error", "changes", "message"),
    [
        (ValueError, {"x": X[0]}, "it must be (steps, batch, inputs)"),
        (ValueError, {"cell": "LSTM"}, "cell is 'LSTM'"),
        (ValueError, {"cell": "gru"}, "for 'gru' it must be (3 * hidden, hidden)"),
        (TypeError, {"weights": W}, "weights must be a list that has, for each layer"),
        (ValueError, {"direction": "concat"}, "it must have 2 for each layer"),
        (
            ValueError,
            {"weights": [W, W]},
            "weights[1][0] has shape (8, 5); it must have shape (8, 2)",
        ),
        (TypeError, {"x": X.astype("f4")}, "weights[0][0] has type f64"),
        (TypeError, {"weights": [(None, W[1])]}, "weights[0][0] is None"),
        (TypeError, {"state": H}, "state must be a pair (h, c)"),
        (ValueError, {"state": (H, H[:, :1])}, "state[1] has shape (1, 1, 2)"),
        (TypeError, {"lengths": np.ones(3, "i8")}, "lengths has type s64"),
        (TypeError, {"lengths": [1, 2, 3]}, "lengths is a list"),
        (ValueError, {"weights": []}, "weights has 0 entries"),
        (TypeError, {"weights": None}, "weights must be a list"),
        (TypeError, {"state": ()}, "state must be a pair (h, c)"),
        (ValueError, {"alpha": 0.1}, "only 'relu' has a slope"),
    ],
)
def test_bad_input(host, error, changes, message):
    with pytest.raises(error, match=re.escape(message)):
        ab.rnn(**{"x": X, "weights": [W], "cell": "lstm"} | changes)
