"""Train a small classifier without a framework: linear, batch norm + ReLU, layer norm, linear."""

from typing import Any

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

Array = Any
SAMPLES, FEATURES, HIDDEN, CLASSES = 64, 8, 32, 4
STEPS, LEARNING_RATE = 40, 0.3


def loss_and_gradients(p: dict[str, Array], x: Array, target: Array) -> tuple[float, list[Array]]:
    """The cross entropy, and its gradients in the order of `p`."""
    a, bn_saved = ab.batch_norm_forward(x @ p["w1"], p["scale1"], p["shift1"], activation="relu")
    b, ln_saved = ab.layer_norm_forward(a, p["scale2"], p["shift2"])
    logits = b @ p["w2"]
    logits -= logits.max(axis=1, keepdims=True)
    log_probability = logits - xp.log(xp.exp(logits).sum(axis=1, keepdims=True))
    loss = -float((target * log_probability).sum()) / SAMPLES

    dlogits = (xp.exp(log_probability) - target) / SAMPLES
    ln = ab.layer_norm_backward(dlogits @ p["w2"].T, ln_saved)
    bn = ab.batch_norm_backward(ln.dx, bn_saved)  # goes back through the ReLU too
    return loss, [x.T @ bn.dx, bn.dscale, bn.dshift, ln.dscale, ln.dshift, b.T @ dlogits]


def main() -> None:
    print(f"arrays: {xp.__name__}")
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((SAMPLES, FEATURES))
    labels = 2 * (samples[:, 0] * samples[:, 1] > 0) + (samples[:, 2] > 0)
    x, target = xp.asarray(samples, "float32"), xp.asarray(np.eye(CLASSES)[labels], "float32")
    parameters = {
        "w1": xp.asarray(0.3 * rng.standard_normal((FEATURES, HIDDEN)), "float32"),
        "scale1": xp.ones(HIDDEN, "float32"),
        "shift1": xp.zeros(HIDDEN, "float32"),
        "scale2": xp.ones(HIDDEN, "float32"),
        "shift2": xp.zeros(HIDDEN, "float32"),
        "w2": xp.asarray(0.1 * rng.standard_normal((HIDDEN, CLASSES)), "float32"),
    }

    losses = []
    for step in range(STEPS + 1):
        loss, gradients = loss_and_gradients(parameters, x, target)
        for parameter, gradient in zip(parameters.values(), gradients, strict=True):
            parameter -= LEARNING_RATE * gradient
        losses.append(loss)
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss:.4f}")
    if not losses[-1] < losses[0] / 5:
        raise SystemExit("the loss did not fall")


if __name__ == "__main__":
    main()
