"""Train an LSTM without a framework to predict a text's next character, and let it recite."""

from typing import Any

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

Array = Any
TEXT = "the tide lifts the boats, the wind fills the sails, and the gulls follow them home. "
PROMPT = "the tide"
ALPHABET = sorted(set(TEXT))
BATCH, WINDOW, HIDDEN = 4, 24, 32
STEPS, LEARNING_RATE, MOMENTUM = 160, 1.0, 0.9


def one_hot(texts: list[str]) -> Array:
    """Texts of one length, shaped (characters, texts, alphabet)."""
    codes = np.array([[ALPHABET.index(character) for character in text] for text in texts])
    return xp.asarray(np.eye(len(ALPHABET))[codes.T], "float32")


def windows(rng: np.random.Generator) -> tuple[Array, Array]:
    """Random pieces of the text, read as a loop, and the same pieces one character on."""
    starts = rng.integers(len(TEXT), size=BATCH).tolist()
    pieces = one_hot([(TEXT + TEXT)[start : start + WINDOW + 1] for start in starts])
    return pieces[:-1], pieces[1:].reshape(-1, len(ALPHABET))


def lstm_weights(p: dict[str, Array]) -> list[list[Array]]:
    return [[p["w_ih"], p["w_hh"], p["bias"]]]  # one layer, without the second bias


def loss_and_gradients(p: dict[str, Array], x: Array, target: Array) -> tuple[float, list[Array]]:
    """The cross entropy for each character, and its gradients in the order of `p`."""
    y, _, saved = ab.rnn_forward(x, lstm_weights(p), "lstm")
    features = y.reshape(-1, HIDDEN)
    log_probability = ab.softmax(ab.matmul(features, p["w_out"]), axis=1, log=True)
    dlog_probability = ab.binary(target, -len(target), "div")
    loss = ab.reduce(ab.binary(log_probability, dlog_probability, "mul"), "sum")

    dlogits = ab.softmax_backward(dlog_probability, log_probability, axis=1, log=True)
    lstm = ab.rnn_backward(ab.matmul(dlogits, p["w_out"].T).reshape(y.shape), saved)
    assert lstm.dweights is not None
    return float(loss), [*lstm.dweights[0], ab.matmul(features.T, dlogits)]


def generate(p: dict[str, Array], text: str, length: int) -> str:
    """Continues a text with the likeliest characters. Only the state remembers the earlier ones."""
    unread, state = text, None
    while len(text) < length:
        y, state = ab.rnn(one_hot([unread]), lstm_weights(p), "lstm", state=state)
        logits = ab.matmul(y[-1], p["w_out"])[0].tolist()
        unread = ALPHABET[logits.index(max(logits))]
        text += unread
    return text


def main() -> None:
    print(f"arrays: {xp.__name__}")
    rng = np.random.default_rng(0)
    parameters = {
        "w_ih": xp.asarray(rng.normal(0, 1, (4 * HIDDEN, len(ALPHABET))), "float32"),
        "w_hh": xp.asarray(rng.normal(0, 0.1, (4 * HIDDEN, HIDDEN)), "float32"),
        "bias": xp.zeros(4 * HIDDEN, "float32"),
        "w_out": xp.asarray(rng.normal(0, 0.1, (HIDDEN, len(ALPHABET))), "float32"),
    }
    velocities = [xp.zeros_like(parameter) for parameter in parameters.values()]

    for step in range(STEPS + 1):
        loss, gradients = loss_and_gradients(parameters, *windows(rng))
        for parameter, velocity, gradient in zip(
            parameters.values(), velocities, gradients, strict=True
        ):
            ab.weighted_sum([velocity, gradient], [MOMENTUM, 1], out=velocity)
            ab.weighted_sum([parameter, velocity], [1, -LEARNING_RATE], out=parameter)
        if step % (STEPS // 4) == 0:
            print(f"step {step:3}: loss {loss:.4f}")

    # Five different words follow "the ", so the last few characters are not enough to go by.
    sample = generate(parameters, PROMPT, len(TEXT))
    print(f"sample: {sample}")
    if sample != TEXT:
        raise SystemExit("the model did not learn the text")


if __name__ == "__main__":
    main()
