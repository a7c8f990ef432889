"""Convolution and deconvolution beside oneDNN's, on the same values."""

from typing import NamedTuple

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.benchdnn import read_cases
from tests.onednn import oracle, ours
from tests.onednn.library import OnednnError
from tests.onednn.oracle import Memory
from tests.support import get, normal, put

pytestmark = pytest.mark.onednn

KINDS = ("convolution", "deconvolution")
each_kind = pytest.mark.parametrize("kind", KINDS)


class Case(NamedTuple):
    """In oneDNN's terms. A deconvolution runs from `windows` to `image`."""

    groups: int
    channels: int
    filters: int
    """These two are for each group."""
    image: tuple[int, ...]
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    gaps: tuple[int, ...]
    left: tuple[int, ...]
    right: tuple[int, ...]
    channels_last: bool = True

    @property
    def windows(self):
        spans = (np.array(self.taps) - 1) * (np.array(self.gaps) + 1) + 1
        padded = np.add(self.left, self.image) + self.right
        return tuple(((padded - spans) // self.strides + 1).tolist())

    @property
    def weights(self):
        return (self.groups, self.filters, self.channels, *self.taps)

    def shapes(self, kind):
        """Of x and y."""
        x, y = (self.image, self.windows)[:: 1 if kind == "convolution" else -1]
        return (2, self.groups * self.channels, *x), (2, self.groups * self.filters, *y)

    def memory(self, values):
        return Memory.of(values, f"a{'cde'[: len(self.image)]}b" if self.channels_last else None)

    def options(self, kind):
        """The same in our terms."""
        options = {
            "stride": self.strides,
            "dilation": [gap + 1 for gap in self.gaps],
            "padding": [(a, max(b, 0)) for a, b in zip(self.left, self.right, strict=True)],
            "groups": self.groups,
        }
        if kind == "deconvolution":
            options["output_padding"] = [max(-right, 0) for right in self.right]
        return options


CASES = {
    "1d": Case(1, 5, 18, (23,), (4,), (3,), (1,), (4,), (1,), channels_last=False),
    "2d": Case(1, 16, 24, (9, 8), (3, 2), (1, 2), (0, 0), (2, 1), (0, 1)),
    "3d": Case(1, 6, 7, (5, 6, 7), (2, 3, 2), (2, 1, 1), (0, 0, 2), (1, 0, 2), (0, 2, 1)),
    "groups": Case(3, 4, 6, (8, 7), (3, 3), (2, 1), (0, 1), (1, 2), (0, 1), channels_last=False),
    "depthwise": Case(16, 1, 1, (9, 10), (3, 3), (2, 1), (0, 0), (1, 0), (1, 2)),
    "left over": Case(2, 1, 3, (10, 9), (2, 1), (3, 2), (0, 0), (0, 1), (-2, -1)),
}


def each_case(*names):
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def integers(low, high, shape, dtype):
    return np.random.default_rng(abs(high)).integers(low, high, shape).astype(dtype)


def our_weights(kind, weights):
    """From oneDNN's (groups, filters, channels, *taps)."""
    weights = weights if kind == "convolution" else weights.swapaxes(1, 2)
    return np.ascontiguousarray(weights.reshape(-1, *weights.shape[2:]))


def our_post_op(device, name, first, *rest):
    if isinstance(first, np.ndarray):
        operand = put(device, first)
        return ab.post.prelu(operand) if name == "prelu" else ab.post.binary(name, operand)
    if name == "sum":
        return ab.post.sum(first, *rest)
    return ab.post.eltwise(name, alpha=first, beta=rest[0] if name == "linear" else None)


def onednn(kind, case, x, weights, bias, old, **options):
    windows = case.strides, case.gaps, case.left, case.right
    arrays = case.memory(x), Memory.of(weights), Memory.of(bias), case.memory(old)
    results = oracle.convolution(kind, *arrays, windows, **options)
    return {name: memory.values for name, memory in results.items()}


def both(device, kind, case, x, weights, bias, old, post_ops=(), **quantizers):
    """Our y and oneDNN's."""
    theirs = onednn(kind, case, x, weights, bias, old, post_ops=post_ops, **quantizers)["y"]
    if (scales := quantizers.get("weights_scale")) is not None:
        if kind == "deconvolution" and case.groups > 1:
            scales = scales.repeat(case.channels, axis=2)
        quantizers["weights_scale"] = our_weights(kind, scales)
    y = getattr(ab, kind)(
        ours.upload(device, case.memory(x)),
        put(device, our_weights(kind, weights)),
        put(device, bias),
        post_ops=[our_post_op(device, *step) for step in post_ops],
        out=ours.upload(device, case.memory(old)),
        **case.options(kind),
        **{n: put(device, q) if isinstance(q, np.ndarray) else q for n, q in quantizers.items()},
    )
    return get(device, y), theirs


def floats(kind, case):
    """x, the weights, the bias, and an array like y."""
    x, y = case.shapes(kind)
    return [normal(*shape, seed=n) for n, shape in enumerate((x, case.weights, y[1:2], y))]


def assert_close(found, wanted, name="y"):
    bound = 2e-6 * abs(wanted).max()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=bound, err_msg=name, strict=True)


@each_kind
@each_case(*CASES)
def test_f32_and_its_gradients(device, kind, case):
    x, weights, bias, dy = floats(kind, case)
    theirs = onednn(kind, case, x, weights, bias, dy, dy=case.memory(dy))
    theirs["dweights"] = our_weights(kind, theirs["dweights"])
    x, dy = (ours.upload(device, case.memory(values)) for values in (x, dy))
    parameters = put(device, our_weights(kind, weights)), put(device, bias)
    y, saved = getattr(ab, f"{kind}_forward")(x, *parameters, **case.options(kind))
    grads = getattr(ab, f"{kind}_backward")(dy, saved)
    for name in ("y", "dx", "dweights", "dbias"):
        assert_close(get(device, y if name == "y" else getattr(grads, name)), theirs[name], name)


@each_kind
@each_case("2d", "depthwise")
def test_post_ops(device, kind, case):
    *arrays, old = floats(kind, case)
    slopes, factors = (normal(1, old.shape[1], 1, 1, seed=seed) for seed in (5, 6))
    post_ops = [("sum", 0.5), ("relu", 0.25, 0), ("mul", factors), ("linear", 2, 1)]
    post_ops += [("add", normal(*old.shape, seed=7)), ("prelu", slopes)]
    assert_close(*both(device, kind, case, *arrays, old, post_ops))


@each_kind
@each_case("2d", "3d", "groups", "depthwise")
@pytest.mark.parametrize(("source", "result"), [(np.uint8, np.int32), (np.int8, np.int8)])
def test_integers_are_the_same_to_the_bit(device, kind, case, source, result):
    """Padding stands for the zero point. As in matmul's test, the weights have seven bits."""
    x_shape, y_shape = case.shapes(kind)
    x = integers(np.iinfo(source).min, np.iinfo(source).max + 1, x_shape, source)
    weights = integers(-64, 64, case.weights, np.int8)
    bias, old = np.round(8 * normal(y_shape[1])), integers(-20, 20, y_shape, result)
    options = {"src_zero_point": 120}
    if result == np.int8:
        ones = (1,) * len(case.taps)
        options = {
            "src_zero_point": integers(-9, 9, (1, x_shape[1], *ones), np.int32),
            "src_scale": 0.25,
            "weights_scale": 2 ** integers(-7, -4, (*case.weights[:2], 1, *ones), np.float32),
            "post_ops": [("sum", 0.5, 2), ("relu", 0.5, 0)],
            "dst_scale": 4,
            "dst_zero_point": 5,
        }
    found, wanted = both(device, kind, case, x, weights, bias, old, **options)
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert len(np.unique(wanted)) > 20


@each_kind
@pytest.mark.parametrize(("windows", "left"), [(2, 0), (3, 1), (3, 0), (2, None), (3, None)])
def test_the_benchdnn_reader_skips_the_windows_that_onednn_refuses(tmp_path, kind, windows, left):
    """Windows of one tap and stride 2, which leave the end of six inputs unused."""
    image, other = "io" if kind == "convolution" else "oi"
    padding = "" if left is None else f"pw{left}"
    (tmp_path / "batch").write_text(f"ic1oc1_{image}w6{other}w{windows}kw1sw2{padding}")
    (read,) = read_cases(tmp_path / "batch", kind.removesuffix("olution"))
    total = 2 * windows - 7
    left = int(total / 2) if left is None else left
    case = Case(1, 1, 1, (6,), (1,), (2,), (0,), (left,), (total - left,))
    if read.skipped:
        with pytest.raises(OnednnError, match="invalid_arguments"):
            onednn(kind, case, *floats(kind, case))
    else:
        assert np.isfinite(onednn(kind, case, *floats(kind, case))["y"]).all()
