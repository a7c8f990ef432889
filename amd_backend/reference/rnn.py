"""RNN, LSTM and GRU, a step at a time. A state is a list: [h], or for an LSTM [h, c]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from amd_backend.reference.norm import Values, f64

State = list[Values]
# From the gradient of the new state: that of the old one, of the gates' x, and of w_hh and b_hh.
Back = Callable[[State], tuple[State, Values, Values, Values]]


def _logistic(x: Values) -> Values:
    return (1 + np.tanh(x / 2)) / 2


def _simple(
    cell: str, alpha: float, x: Values, state: State, w: Values, b: Values
) -> tuple[State, Back]:
    s = x + state[0] @ w.T + b
    y = np.tanh(s) if cell == "tanh" else _logistic(s)
    slope = 1 - y * y if cell == "tanh" else y * (1 - y)
    if cell == "relu":
        y, slope = (
            np.where(s > 0, s, alpha * s if alpha else np.maximum(s, 0)),
            np.where(s > 0, 1, alpha),
        )

    def back(d: State) -> tuple[State, Values, Values, Values]:
        ds = d[0] * slope
        return [ds @ w], ds, ds.T @ state[0], ds.sum(0)

    return [y], back


def _lstm(
    cell: str, alpha: float, x: Values, state: State, w: Values, b: Values
) -> tuple[State, Back]:
    (h, c), s = state, np.split(x + state[0] @ w.T + b, 4, axis=1)
    i, f, g, o = _logistic(s[0]), _logistic(s[1]), np.tanh(s[2]), _logistic(s[3])
    new = f * c + i * g

    def back(d: State) -> tuple[State, Values, Values, Values]:
        dc = d[1] + d[0] * o * (1 - np.tanh(new) ** 2)
        parts = dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g * g)
        ds = np.concatenate([*parts, d[0] * np.tanh(new) * o * (1 - o)], axis=1)
        return [ds @ w, dc * f], ds, ds.T @ h, ds.sum(0)

    return [o * np.tanh(new), new], back


def _gru(
    cell: str, alpha: float, x: Values, state: State, w: Values, b: Values
) -> tuple[State, Back]:
    (h,), s, x, wn = (
        state,
        np.split(state[0] @ w.T + b, 3, axis=1),
        np.split(x, 3, axis=1),
        np.split(w, 3)[2],
    )
    r, z = _logistic(x[0] + s[0]), _logistic(x[1] + s[1])
    # One applies r to the projection of h, and the other to h.
    before, after = (1, r) if cell == "gru" else (r, 1)
    projected = (before * h) @ wn.T + b[-h.shape[1] :]
    n = np.tanh(x[2] + after * projected)

    def back(d: State) -> tuple[State, Values, Values, Values]:
        dn = d[0] * (1 - z) * (1 - n * n)
        dr = dn * projected if cell == "gru" else (dn @ wn) * h
        drz = np.concatenate([dr * r * (1 - r), d[0] * (h - n) * z * (1 - z)], axis=1)
        dh = d[0] * z + drz @ w[: drz.shape[1]] + (dn * after) @ wn * before
        dw = np.concatenate([drz.T @ h, (dn * after).T @ (before * h)])
        return [dh], np.concatenate([drz, dn], 1), dw, np.concatenate([drz, dn * after], 1).sum(0)

    return [(1 - z) * n + z * h], back


_CELLS = {"lstm": _lstm, "gru": _gru, "vanilla_gru": _gru}


class _Direction:
    """Runs one direction of one layer, whose x is (steps, batch, inputs)."""

    def __init__(
        self,
        x: Values,
        weights: Sequence[Any],
        state: State,
        active: Values,
        reverse: bool,
        cell: str,
        alpha: float,
    ) -> None:
        self._w, recurrent, bias, other = map(f64, (*weights, None, None)[:4])
        self._x, self._active, self._like = np.where(active, x, 0), active, recurrent
        other = other + np.zeros_like(recurrent[:, 0])
        self.y, self._backs = np.zeros_like(x, shape=(*x.shape[:2], recurrent.shape[1])), []
        for t in range(len(x))[:: -1 if reverse else 1]:
            projected = self._x[t] @ self._w.T + bias
            new, back = _CELLS.get(cell, _simple)(cell, alpha, projected, state, recurrent, other)
            state = [np.where(active[t], *pair) for pair in zip(new, state, strict=True)]
            self.y[t] = np.where(active[t], new[0], 0)
            self._backs.append((t, back))
        self.state = state

    def gradients(self, dy: Values, dstate: State) -> tuple[Values, list[Values], State]:
        """Of x, the four weights and the initial state."""
        gates = np.zeros_like(dy, shape=(*dy.shape[:2], len(self._w)))
        dw, db = np.zeros_like(self._like), np.zeros_like(self._like[:, 0])
        for t, back in reversed(self._backs):
            incoming = [np.where(self._active[t], d, 0) for d in (dstate[0] + dy[t], *dstate[1:])]
            old, gates[t], *more = back(incoming)
            dstate = [np.where(self._active[t], *pair) for pair in zip(old, dstate, strict=True)]
            dw, db = dw + more[0], db + more[1]
        dweights = [np.tensordot(gates, self._x, ((0, 1), (0, 1))), dw, gates.sum((0, 1)), db]
        return np.where(self._active, gates @ self._w, 0), dweights, dstate


class _Network:
    def __init__(
        self,
        x: Any,
        weights: Sequence[Sequence[Any]],
        cell: str,
        state: Any = None,
        direction: str = "left2right",
        lengths: Any = None,
        batch_first: bool = False,
        alpha: float = 0.0,
    ) -> None:
        self._cell, self._direction, self._axis = cell, direction, int(batch_first)
        x, directions = self.swapped(f64(x)), 2 if direction in ("concat", "sum") else 1
        self._zeros = np.zeros_like(x, shape=(len(weights), x.shape[1], weights[0][1].shape[1]))
        times = np.cumsum(np.ones_like(x, shape=(*x.shape[:2], 1)), axis=0)
        active = times <= (len(x) if lengths is None else f64(lengths)[:, None])
        self.layers: list[list[_Direction]] = []
        for first in range(0, len(weights), directions):
            backwards = [direction == "right2left", True][:directions]
            layer = [
                _Direction(x, weights[n], self.of(state, n), active, reverse, cell, alpha)
                for n, reverse in enumerate(backwards, first)
            ]
            ys = [each.y for each in layer]
            x = ys[0] + ys[1] if direction == "sum" else np.concatenate(ys, axis=2)
            self.layers.append(layer)
        self.y = self.swapped(x)

    def swapped(self, sequence: Values) -> Values:
        return sequence.swapaxes(0, self._axis)

    def of(self, state: Any, index: int) -> State:
        """One direction's part of an argument."""
        parts = (state or (None, None)) if self._cell == "lstm" else [state]
        return [(self._zeros + f64(part))[index] for part in parts]

    def joined(self, states: Sequence[State]) -> Any:
        parts = tuple(np.stack(each) for each in zip(*states, strict=True))
        return parts if self._cell == "lstm" else parts[0]

    def gradients(self, dy: Values, dstate: Any) -> dict[str, Any]:
        dy, found = self.swapped(f64(dy)), list[Any]()
        for number, layer in reversed(list(enumerate(self.layers))):
            shares = np.split(dy, 2, axis=2) if self._direction == "concat" else [dy, dy]
            own = [
                each.gradients(shares[n], self.of(dstate, number * len(layer) + n))
                for n, each in enumerate(layer)
            ]
            dy, found = sum(each[0] for each in own), own + found
        _, dweights, dstates = zip(*found, strict=True)
        return {"dx": self.swapped(dy), "dweights": dweights, "dstate": self.joined(dstates)}


def rnn_forward(
    x: Any, weights: Sequence[Sequence[Any]], cell: str, **options: Any
) -> dict[str, Any]:
    """y and the final state. The options are the function's."""
    network = _Network(x, weights, cell, **options)
    states = [each.state for layer in network.layers for each in layer]
    return {"y": network.y, "state": network.joined(states)}


def rnn_backward(
    dy: Any,
    x: Any,
    weights: Sequence[Sequence[Any]],
    cell: str,
    *,
    dstate: Any = None,
    **options: Any,
) -> dict[str, Any]:
    """dx, dweights with both biases', and the gradient of the initial state."""
    return _Network(x, weights, cell, **options).gradients(dy, dstate)
