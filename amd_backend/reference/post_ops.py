"""The post-ops, and the rest of what comes between a primitive's arithmetic and its store."""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from amd_backend.core.post_ops import PostOp
from amd_backend.reference.norm import Values, f64

_WORD = 2**32 - 1


def sigmoid(x: Values) -> Values:
    return 1 / (1 + np.exp(-x))


def gated(x: Values, gate: Values) -> Values:
    """A gate of 0 wins even over an infinite x."""
    return np.where((gate == 0) & ~np.isnan(x), 0.0, x * gate)


def normal_cdf(x: Values) -> Values:
    """The fraction of a standard normal distribution that is below x."""
    erfc: Any = np.vectorize(math.erfc, otypes=[np.float64])
    if type(x).__module__ == "cupy":
        erfc = importlib.import_module("cupyx.scipy.special").erfc
    return erfc(-x / math.sqrt(2)) / 2


ELTWISE: dict[str, Callable[[Values, float, float], Values]] = {
    "abs": lambda x, a, b: abs(x),
    "clip": np.clip,
    "clip_v2": np.clip,
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "exp": lambda x, a, b: np.exp(x),
    "gelu_erf": lambda x, a, b: gated(x, normal_cdf(x)),
    "gelu_tanh": lambda x, a, b: gated(x, sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: gated(x, np.clip(a * x + b, 0, 1)),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: np.log(x),
    "logistic": lambda x, a, b: sigmoid(x),
    "mish": lambda x, a, b: gated(x, np.tanh(np.logaddexp(0, x))),
    "pow": lambda x, a, b: np.where(np.isnan(x), x, a * np.power(x, b)),
    "relu": lambda x, a, b: np.where(x > 0, x, gated(x, a)),
    "round": lambda x, a, b: np.rint(x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "square": lambda x, a, b: x * x,
    "swish": lambda x, a, b: gated(x, sigmoid(a * x)),
    "tanh": lambda x, a, b: np.tanh(x),
}
BINARY: dict[str, Callable[[Values, Values], Values]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "prelu": lambda x, slope: np.where(x > 0, x, gated(x, slope)),
}


def philox(counter: Sequence[Any], key: int) -> list[Any]:
    """Philox4x32-10. The counter's four words, and the result's, are held in uint64 or int."""
    a, b, c, d = counter
    for turn in range(10):
        key_low, key_high = key + turn * 0x9E3779B9, (key >> 32) + turn * 0xBB67AE85
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b = (second >> 32) ^ b ^ (key_low & _WORD), second & _WORD
        c, d = (first >> 32) ^ d ^ (key_high & _WORD), first & _WORD
    return [a, b, c, d]


def dropout(x: Values, p: float, seed: int, offset: int) -> Values:
    """The element at row-major index i has word i % 4 of a counter that is made of i - i % 4."""
    ones = np.ones_like(x, np.uint64, shape=(-(-x.size // 4),))
    starts = 4 * (ones.cumsum() - 1)
    low, high = starts & _WORD, starts >> 32
    if offset:
        words = philox((offset & _WORD, offset >> 32, low, high), seed)
    else:
        words = philox((low, low + 1, low + 2, (low + 3) ^ high), seed ^ (seed & _WORD) << 32)
    random = f64(np.stack(words, -1).ravel()[: x.size].reshape(x.shape))
    return np.where(random > _WORD * float(np.float32(p)), x / (1 - p) if p < 1 else 0.0, 0.0)


def post_op(op: PostOp, x: Values, out: Any = None) -> Values:
    """One step. `out` is what the result held before, for a sum."""
    if op.kind == "eltwise":
        return ELTWISE[op.algorithm](x, *op.numbers)
    if op.kind == "sum":
        scale, zero_point = op.numbers
        return x + scale * (f64(out) - zero_point) if scale else x
    if op.kind == "dropout":
        p, seed, offset = op.numbers
        return dropout(x, p, int(seed if op.operand is None else op.operand.item()), int(offset))
    return f64(BINARY[op.algorithm](x, op.numbers[0] if op.numbers else f64(op.operand)))


def epilogue(
    x: Values,
    src_scale: Any = None,
    post_ops: Sequence[PostOp] = (),
    dst_scale: Any = None,
    out: Any = None,
) -> Values:
    """post_ops(src_scale * x) / dst_scale: what a primitive then converts and stores."""
    x = f64(src_scale, 1) * x
    for op in post_ops:
        x = post_op(op, x, out)
    return x / f64(dst_scale, 1)
