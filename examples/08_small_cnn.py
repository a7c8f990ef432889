"""Train a small CNN without a framework, to tell which way a stroke runs in a noisy image."""

from typing import Any

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

Array = Any
SAMPLES, SIZE, STROKE, NARROW, WIDE = 32, 10, 5, 8, 16
DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
STEPS, LEARNING_RATE = 40, 0.1


def strokes(rng: np.random.Generator) -> tuple[Array, Array]:
    """Images shaped (N, 1, H, W), and their one-hot classes."""
    images = rng.normal(0, 0.2, (SAMPLES, 1, SIZE, SIZE))
    labels = rng.integers(len(DIRECTIONS), size=SAMPLES)
    reach = STROKE // 2
    for image, label in zip(images, labels, strict=True):
        row, column = rng.integers(reach, SIZE - reach, 2).tolist()
        down, across = DIRECTIONS[label]
        for k in range(-reach, reach + 1):
            image[0, row + k * down, column + k * across] = 1
    return xp.asarray(images, "float32"), xp.asarray(np.eye(len(DIRECTIONS))[labels], "float32")


def loss_and_gradients(p: dict[str, Array], x: Array, target: Array) -> tuple[float, list[Array]]:
    """The cross entropy, and its gradients in the order of `p`."""
    a, conv1_saved = ab.convolution_forward(x, p["w1"], padding="same")
    b, norm_saved = ab.batch_norm_forward(a, p["scale"], p["shift"], activation="relu")
    c, conv2_saved = ab.convolution_forward(b, p["w2"], p["bias2"], stride=2, padding=1)
    d, pool_saved = ab.pool_forward(ab.eltwise(c, "relu"), "max", output_size=1)
    features = d.reshape(SAMPLES, WIDE)
    log_probability = ab.softmax(ab.matmul(features, p["w3"]), axis=1, log=True)
    dlog_probability = ab.binary(target, -SAMPLES, "div")
    loss = ab.reduce(ab.binary(log_probability, dlog_probability, "mul"), "sum")

    dlogits = ab.softmax_backward(dlog_probability, log_probability, axis=1, log=True)
    dd = ab.matmul(dlogits, p["w3"].T).reshape(d.shape)
    dc = ab.eltwise_backward(ab.pool_backward(dd, pool_saved).dx, c, "relu")
    conv2 = ab.convolution_backward(dc, conv2_saved)
    norm = ab.batch_norm_backward(conv2.dx, norm_saved)  # goes back through the ReLU too
    conv1 = ab.convolution_backward(norm.dx, conv1_saved, data=False)  # the images need no gradient
    dw3 = ab.matmul(features.T, dlogits)
    return float(loss), [conv1.dweights, norm.dscale, norm.dshift, conv2.dweights, conv2.dbias, dw3]


def main() -> None:
    print(f"arrays: {xp.__name__}")
    rng = np.random.default_rng(0)
    parameters = {
        "w1": xp.asarray(rng.normal(0, 0.3, (NARROW, 1, 3, 3)), "float32"),
        "scale": xp.ones(NARROW, "float32"),
        "shift": xp.zeros(NARROW, "float32"),
        "w2": xp.asarray(rng.normal(0, 0.1, (WIDE, NARROW, 3, 3)), "float32"),
        "bias2": xp.zeros(WIDE, "float32"),
        "w3": xp.asarray(rng.normal(0, 0.1, (WIDE, len(DIRECTIONS))), "float32"),
    }

    losses = []
    for step in range(STEPS + 1):
        # Each step has new images, so the loss is on ones that the network has not seen.
        loss, gradients = loss_and_gradients(parameters, *strokes(rng))
        for parameter, gradient in zip(parameters.values(), gradients, strict=True):
            ab.weighted_sum([parameter, gradient], [1, -LEARNING_RATE], out=parameter)
        losses.append(loss)
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss:.4f}")
    if not losses[-1] < losses[0] / 5:
        raise SystemExit("the loss did not fall")


if __name__ == "__main__":
    main()
