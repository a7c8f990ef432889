"""The executors and functions of an RNN."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amd_backend.core.arrays import Array
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.nesting import flattened, nested
from amd_backend.core.saved import Gradients, Saved
from amd_backend.primitives.rnn.ops import RnnBackwardOp, RnnOp

Weights = Sequence[Sequence[Array | None]]
State = Any
"""h, or for an LSTM (h, c)."""


class RnnForward(PublicExecutor, op=RnnOp):
    """`rnn`, planned for these layouts, which are nested as its arrays are.

    Its results are y and final_state. When `training`, it also writes the workspace.
    """


class RnnBackward(PublicExecutor, op=RnnBackwardOp):
    """The backward pass of an RnnForward. `dy` has the layout of its y unless given.

    `execute` takes dy, x, weights, any lengths and dstate, the workspace, and the results: dx,
    dweights and, if the forward pass had a state, dinitial_state.
    """


@dataclass(slots=True, eq=False)
class RnnSaved(Saved):
    x: Array = None
    weights: Weights = ()
    lengths: Array | None = None
    workspace: Array | None = None


@dataclass(slots=True, eq=False)
class RnnGradients(Gradients):
    dweights: Weights | None = None
    dstate: State = None


def rnn(
    x: Array,
    weights: Weights,
    cell: str,
    *,
    state: State = None,
    direction: str = "left2right",
    lengths: Array | None = None,
    batch_first: bool = False,
    alpha: float = 0.0,
    out: Out = None,
) -> tuple[Array, State]:
    """The last layer's h at every step, and every layer's final state.

    x is (steps, batch, inputs). `weights` has (w_ih, w_hh, b_ih, b_hh) for each layer and
    direction, as PyTorch's `all_weights` has. `cell` is "tanh", "relu" (with the slope `alpha`),
    "logistic", "lstm", "gru" or "vanilla_gru". `direction` is "left2right", "right2left", or for
    both, "concat" or "sum".

    `state` is h, or for "lstm" (h, c), of shape (layers * directions, batch, hidden). Past its
    entry in `lengths`, a row's y is 0 and its state stays.
    """
    options = cell, direction, batch_first, alpha
    results = nested(_inference.run_nested((x, weights, state, lengths), options, out)[0])
    return results["y"], results["final_state"]


def rnn_forward(
    x: Array,
    weights: Weights,
    cell: str,
    *,
    state: State = None,
    direction: str = "left2right",
    lengths: Array | None = None,
    batch_first: bool = False,
    alpha: float = 0.0,
    out: Out = None,
) -> tuple[Array, State, RnnSaved]:
    """`rnn`, and what `rnn_backward` needs."""
    options = cell, direction, batch_first, alpha
    flat, call = _forward.run_nested((x, weights, state, lengths), options, out)
    results = nested(flat)
    final_state = results.pop("final_state")
    kept = {"x": x, "weights": tuple(map(tuple, weights)), "lengths": lengths}
    read = [*flattened(kept), "workspace"]
    y, saved = RnnSaved.keep("rnn_forward", (results, call), out, read, **kept)
    return y, final_state, saved


def rnn_backward(
    dy: Array, saved: RnnSaved, *, dstate: State = None, params: bool = True, out: Out = None
) -> RnnGradients:
    """The gradients of `rnn_forward`, from those of its y and, in `dstate`, of its final state."""
    options = Saved.forward_op(saved, "rnn_forward"), params
    operands = dy, saved.x, saved.weights, saved.lengths, saved.workspace, dstate
    results = nested(_backward.run_nested(operands, options, out)[0])
    dweights = results.get("dweights")
    if dweights:  # with None for each bias that was None
        pairs = zip(dweights, saved.weights, strict=True)
        dweights = [(*own, None, None)[: len(given)] for own, given in pairs]
    return RnnGradients(results["dx"], dweights, results.get("dinitial_state"))


_inference = Function(rnn, RnnOp, training=False)
_forward = Function(rnn_forward, RnnOp)
_backward = Function(rnn_backward, RnnBackwardOp)
