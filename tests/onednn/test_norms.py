"""The norms agree with oneDNN. It runs in f32, since not every CPU has its 16-bit kernels."""

import numpy as np
import pytest

from tests.onednn import oracle, ours
from tests.onednn.oracle import Memory
from tests.support import BF16, normal

pytestmark = pytest.mark.onednn

# Of a result's largest magnitude: 16 roundings of f32, between the two libraries.
TOLERANCE = 16 * np.finfo(np.float32).eps


def inputs(kind, shape, tag=None, parameters=("scale", "shift"), global_statistics=False):
    """x, dy and the options."""
    groups, width = (shape[1:2], shape[1]) if kind == "batch_norm" else (shape[:-1], shape[-1])
    options = {name: normal(width, seed=2 + index) for index, name in enumerate(parameters)}
    if global_statistics:
        options["variance"] = 2 + abs(normal(*groups, seed=4))
        if kind != "rms_norm":
            options["mean"] = normal(*groups, seed=5)
    x, dy = 2 * normal(*shape) + 0.5, normal(*shape, seed=1) + 0.25
    return Memory.of(x, tag), Memory.of(dy, tag), options


def assert_agree(got, wanted):
    assert got.keys() == wanted.keys()
    for name, theirs in wanted.items():
        mine = got[name]
        if isinstance(theirs, Memory):  # as stored, so that the order and the padding count too
            mine, theirs = mine.data.view(np.float32), theirs.data.view(np.float32)
        assert mine.shape == theirs.shape, name
        limit = TOLERANCE * abs(theirs).max()
        np.testing.assert_allclose(mine, theirs, 0, limit, equal_nan=False, err_msg=name)


def compare(device, kind, x, dy=None, **options):
    theirs = oracle.norm(kind, x, dy=dy, **options)
    if kind == "rms_norm" and dy is not None and "variance" not in options:
        # oneDNN wrongly subtracts this term: see test_differences.py.
        mean = (dy.values * options.get("scale", 1)).mean(-1, dtype=np.float64)
        term = mean / np.sqrt(theirs["variance"] + options.get("eps", 1e-5))
        theirs["dx"] = Memory.of(np.float32(theirs["dx"].values + term[..., None]), x.tag)
    assert_agree(ours.norm(device, kind, x, dy=dy, **options), theirs)


@pytest.mark.parametrize(
    ("kind", "shape", "extra"),
    [
        ("layer_norm", (5, 7, 96), {}),
        ("rms_norm", (5, 7, 96), {}),
        ("batch_norm", (4, 19, 6, 6), {"activation": "relu"}),
    ],
)
def test_training_on_every_device(device, kind, shape, extra):
    x, dy, options = inputs(kind, shape)
    compare(device, kind, x, dy, **options, **extra)


@pytest.mark.parametrize(
    ("shape", "tag", "parameters", "global_statistics"),
    [
        ((9, 1001), None, (), False),
        ((2, 3, 2, 3, 40), None, ("scale",), False),
        ((5, 7, 96), "bac", ("shift",), False),
        ((5, 7, 96), None, ("scale", "shift"), True),
        ((6, 5, 40), "abC16c", ("scale", "shift"), False),
        ((3, 19, 24), "aBc16b", ("scale",), True),
    ],
)
@pytest.mark.parametrize("kind", ["layer_norm", "rms_norm"])
def test_layer_and_rms_norm(host, kind, shape, tag, parameters, global_statistics):
    x, dy, options = inputs(kind, shape, tag, parameters, global_statistics)
    compare(host, kind, x, dy, eps=1 / 16, **options)


@pytest.mark.parametrize(
    ("shape", "tag", "parameters", "global_statistics", "activation"),
    [
        ((33, 19), None, (), False, None),
        ((4, 19, 6, 6), "acdb", ("scale", "shift"), False, "relu"),
        ((2, 8, 3, 4, 5), None, ("scale",), False, None),
        ((4, 19, 6, 6), None, ("scale", "shift"), True, None),
        ((4, 16, 6, 6), "acdb", ("shift",), True, "relu"),
        ((4, 19, 6, 6), "aBcd8b", ("scale", "shift"), False, "relu"),
        ((4, 32, 6, 6), "aBcd16b", ("scale", "shift"), False, None),
        ((4, 3, 6, 6), "aBcd16b", ("scale", "shift"), True, None),
    ],
)
def test_batch_norm(host, shape, tag, parameters, global_statistics, activation):
    x, dy, options = inputs("batch_norm", shape, tag, parameters, global_statistics)
    compare(host, "batch_norm", x, dy, eps=1 / 16, activation=activation, **options)


@pytest.mark.parametrize("global_statistics", [False, True])
@pytest.mark.parametrize("kind", ["layer_norm", "rms_norm", "batch_norm"])
def test_inference(host, kind, global_statistics):
    x, _, options = inputs(kind, (5, 7, 96), global_statistics=global_statistics)
    compare(host, kind, x, **options)


@pytest.mark.parametrize("tag", [None, "acdb"])
def test_batch_norm_with_add_and_relu(host, tag):
    """No CPU kernel of oneDNN fuses these, so NumPy adds, clamps and gates round its batch norm."""
    x, dy, options = inputs("batch_norm", (4, 19, 6, 6), tag)
    residual = normal(*x.shape, seed=6)
    total = oracle.norm("batch_norm", x, **options)["y"].values + residual
    gated = Memory.of(np.where(total > 0, dy.values, 0), tag)
    theirs = oracle.norm("batch_norm", x, dy=gated, **options)
    theirs |= {"y": Memory.of(np.maximum(total, 0), tag), "dresidual": gated}
    residual = ours.upload(host, Memory.of(residual, tag))
    options |= {"residual": residual, "activation": "relu"}
    assert_agree(ours.norm(host, "batch_norm", x, dy=dy, **options), theirs)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("kind", ["layer_norm", "batch_norm"])
def test_16_bit_results_are_the_f32_ones_rounded(host, kind, dtype):
    x, _, options = inputs(kind, (5, 7, 96))
    narrow = x.values.astype(dtype)
    theirs = oracle.norm(kind, Memory.of(narrow.astype(np.float32)), **options)["y"].values
    y = ours.norm(host, kind, Memory.of(narrow), **options)["y"].values
    assert y.dtype == dtype
    slack = TOLERANCE * abs(theirs).max()
    assert np.all(((theirs - slack).astype(dtype) <= y) & (y <= (theirs + slack).astype(dtype)))


def assert_same_integers(device, kind, x, **options):
    """They may differ, by one, only where the unrounded result is next to a tie."""
    mine = ours.norm(device, kind, x, **options)["y"].values
    theirs = oracle.norm(kind, x, **options)["y"].values
    assert mine.dtype == theirs.dtype
    scales = {name: options.pop(name, 1) for name in ("src_scale", "dst_scale")}
    options.pop("dtype", None)
    wide = oracle.norm(kind, Memory.of(np.float32(x.values), x.tag), **options)["y"].values
    wide = wide * scales["src_scale"] / scales["dst_scale"]
    near_tie = abs(wide % 1 - 0.5) <= TOLERANCE * abs(wide).max()
    assert near_tie.mean() < 0.01
    assert np.all(abs(mine.astype(int) - theirs) <= near_tie)


def integers(shape, dtype, tag=None):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return Memory.of(values, tag)


@pytest.mark.parametrize(
    ("kind", "source", "result"),
    [
        ("layer_norm", np.float32, "s8"),
        ("layer_norm", np.int8, "u8"),
        ("rms_norm", np.float32, "u8"),
        ("rms_norm", np.uint8, "s8"),
    ],
)
def test_quantized_results(host, kind, source, result):
    x, _, options = inputs(kind, (5, 7, 96))
    x = x if source == np.float32 else integers(x.shape, source)
    assert_same_integers(host, kind, x, dtype=result, src_scale=0.7, dst_scale=0.013, **options)


def test_layer_norm_of_s8_to_f32(host):
    x, _, options = inputs("layer_norm", (5, 7, 96))
    compare(host, "layer_norm", integers(x.shape, np.int8), dtype="f32", src_scale=0.3, **options)


@pytest.mark.parametrize("activation", [None, "relu"])
def test_batch_norm_of_s8(host, activation):
    x, _, options = inputs("batch_norm", (4, 19, 6, 6), global_statistics=True)
    x = integers(x.shape, np.int8, "acdb")
    assert_same_integers(host, "batch_norm", x, activation=activation, **options)
