"""Integer inputs give true values: whole and exact, or else in a float type."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from amd_backend.core.post_ops import BINARY, ELTWISE
from tests.support import get, plan, put

INTEGERS = ("s8", "u8", "s16", "u16", "s32", "s64")
PAST_F64 = np.array([2**62 + 1, 2**62 + 3, -(2**63), 2**63 - 1, 2**53 + 1, -5, 0, 7])


def extremes(dtype, count=8):
    info = np.iinfo(dtype)
    return np.resize(np.array([info.min, info.max, 0, 1, info.max - 1, 3, 100], dtype), count)


def default_type(line, host):
    return plan(line, host).results["y"].dtype


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    "line",
    [
        "batch_norm_forward x={}:4x8",
        "layer_norm_forward x={}:4x8",
        "rms_norm_forward x={}:4x8 src_scale=3",
        "group_norm_forward x={}:4x8 groups=2",
        "softmax x={}:4x8",
        "lrn_forward x={}:4x8 size=3",
        "reduce x={}:4x8 op=mean",
        "reduce x={}:4x8 op=norm_lp_sum",
        "reduce x={}:4x8 op=sum post_ops=sqrt",
        "reduce x={}:4x8 op=max post_ops=mul(0.5)",
        "binary a={0}:8 b={0}:8 op=div",
        "binary a={}:8 b=2.0 op=mul",
        "binary a={}:8 b=f32:8 op=max",
        "binary a={0}:8 b={0}:8 op=add b_scale=0.5",
        "binary a={0}:8 b={0}:8 op=max post_ops=add(f32:8)",
        "select condition=bool:8 a={}:8 b=0.5",
        "weighted_sum arrays={0}:8/{0}:8",
        "prelu x={}:8 slope=0.25",
        "eltwise x={}:8 op=logistic",
        "eltwise x={}:8 op=relu alpha=0.1",
        "eltwise x={}:8 op=clip alpha=0.5 beta=9",
        "pool_forward x={}:1x2x8 op=max kernel=2 post_ops=tanh",
        "resample x={}:1x2x8 size=4 mode=nearest post_ops=div(3)",
    ],
)
def test_a_fraction_is_a_float(host, line, dtype):
    assert default_type(line.format(dtype), host) == ("f64" if dtype in ("s32", "s64") else "f32")


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    "line",
    [
        "reduce x={}:4x8 op=min",
        "pool_forward x={}:1x2x8 op=max kernel=2 post_ops=relu",
        "pool_forward x={}:1x2x8 op=avg_include_padding kernel=2",
        "resample x={}:1x2x8 size=5 mode=linear",
        "shuffle x={}:1x4 groups=2",
        "reorder x={}:8 src_scale=0.5",
        "eltwise x={}:8 op=relu",
        "eltwise x={}:8 op=round",
        "eltwise x={}:8 op=clip alpha=0 beta=6",
        "binary a={0}:8 b={0}:8 op=max",
        "binary a={}:8 b=0.5 op=gt",
        "binary a={}:8 b=bool:8 op=mul",
        "binary a={0}:8 b={0}:8 op=add post_ops=clip(0,100)",
        "select condition=bool:8 a={}:8 b=0",
        "softmax x={}:8 dst_scale=0.01",
        "layer_norm_forward x={}:4x8 dst_scale=f32:4x1",
        "group_norm_forward x={}:4x8 groups=2 dst_scale=0.1",
        "batch_norm_forward x={0}:4x8 out={0}:4x8",
        "lrn_forward x={0}:4x8 size=3 out={0}:4x8",
        "reduce x={0}:4x8 op=sum dtype={0}",
    ],
)
def test_what_keeps_its_type(host, line, dtype):
    assert default_type(line.format(dtype), host) == dtype


@pytest.mark.parametrize(("dtype", "result"), [("s8", "s8"), ("u8", "f32")])
def test_only_s8_batch_norm_is_quantized_by_given_statistics(host, dtype, result):
    line = f"batch_norm_forward x={dtype}:4x8 mean=f32:8 variance=f32:8 training=False"
    assert default_type(line, host) == result


@pytest.mark.parametrize("op", ELTWISE)
def test_every_activation_of_s8(host, op):
    x = np.arange(-128, 80, dtype=np.int8)
    with np.errstate(all="ignore"):
        wanted = reference.eltwise(x, op)["y"]
    np.testing.assert_allclose(ab.eltwise(x, op), wanted, 1e-4, 1e-30)


@pytest.mark.parametrize("op", BINARY)
def test_every_function_of_two_bytes(host, op):
    a, b = extremes(np.uint8)[:, None], extremes(np.uint8) | 1
    y = ab.binary(a, b, op)
    np.testing.assert_allclose(y, reference.binary(a, b, op)["y"], 1e-7 if op == "div" else 0)
    assert (y.dtype.kind == "f") == (op == "div")


@pytest.mark.parametrize(
    ("call", "formula"),
    [
        (lambda x: ab.binary(x, 2**60 + 1, "sub"), lambda x: x - (2**60 + 1)),
        (lambda x: ab.binary(x, 2**62 + 1, "eq"), lambda x: x == 2**62 + 1),
        (lambda x: ab.binary(x, x, "mul"), lambda x: x * x),
        (lambda x: ab.select(x, x, -1), lambda x: np.where(x, x, -1)),
        (lambda x: ab.eltwise(x, "clip", alpha=-3), lambda x: np.maximum(x, -3)),
        (lambda x: ab.reduce(x, "sum", post_ops=[ab.post.binary("add", 2**55 + 1)]),
         lambda x: x.sum() + 2**55 + 1),
        (lambda x: ab.reduce(x.reshape(8, 1), "max", 1), lambda x: x),
        (lambda x: ab.reduce(x.reshape(8, 1), "min", 1), lambda x: x),
        (lambda x: ab.pool(x.reshape(1, 1, 8), "max", 2)[0, 0], lambda x: x.reshape(4, 2).max(1)),
        (lambda x: ab.resample(x.reshape(1, 1, 8), 24, "nearest")[0, 0], lambda x: x.repeat(3)),
    ],
)  # fmt: skip
def test_s64_keeps_every_digit(device, call, formula):
    y = get(device, call(put(device, PAST_F64)))
    assert y.dtype == np.int64
    assert np.array_equal(y, formula(PAST_F64))


def test_numbers_that_the_type_cannot_hold(device):
    x = put(device, [0, 255], np.uint8)
    assert get(device, ab.binary(x, 2**24 + 1, "max")).tolist() == [2**24 + 1] * 2
    assert get(device, ab.select(x, x, -1)).tolist() == [-1, 255]
    assert get(device, ab.prelu(put(device, [-128, 5], np.int8), 3)).tolist() == [-384, 5]


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [(np.uint8, (3, 200001), 1), (np.int16, (3000, 16), 0), (np.int32, (20, 8), 0)],
)
def test_sums_and_products_are_numpys(device, dtype, shape, axis):
    x = extremes(dtype, np.prod(shape)).reshape(shape) | 1  # odd, so no product wraps to 0
    for op, function in (("sum", np.sum), ("mul", np.prod)):
        y = get(device, ab.reduce(put(device, x), op, axis))
        assert y.dtype == np.int64
        assert np.array_equal(y, function(x, axis, np.int64))


def test_a_total_is_exact_before_it_is_narrowed(device):
    x = put(device, np.full(200001, 127, np.int8))
    assert get(device, ab.reduce(x, "sum", dtype="s32")) == 25400127
    assert get(device, ab.reduce(x, "mul", dtype="s32")) == 2**31 - 1
    total = put(device, np.array(2**60 + 1))
    ab.reduce(x, "sum", post_ops=[ab.post.sum()], out=total)
    assert get(device, total) == 2**60 + 1 + 25400127


def test_s64_is_rounded_once(device):
    """Each is just above a tie, which it would become on the way through f64."""
    for dtype, half_unit in ((np.float32, 2**36), (ml_dtypes.bfloat16, 2**52)):
        x = np.array([1, -1]) * (2**60 + half_unit + 1)
        y = get(device, ab.reorder(put(device, x), dtype=dtype))
        assert y.astype(np.float64).tolist() == [s * (2**60 + 2 * half_unit) for s in (1, -1)]


@pytest.mark.parametrize("width", [40, 70000])
def test_an_integer_residual_does_not_saturate(device, width):
    x = extremes(np.uint8, 2 * width).reshape(2, width)
    y, saved = ab.layer_norm_forward(put(device, x), residual=put(device, x))
    assert np.array_equal(get(device, saved.x), 2.0 * x)
    np.testing.assert_allclose(get(device, y), reference.layer_norm_forward(2.0 * x)["y"], 1e-5)


def test_batch_norm_converts_and_still_has_gradients(device):
    x = np.float16([[1, 5], [3, 9]])
    y, saved = ab.batch_norm_forward(put(device, x), eps=0, dtype="f32")
    assert (y.dtype, get(device, y).tolist()) == (np.float32, [[-1, -1], [1, 1]])
    assert ab.batch_norm_backward(y, saved).dx.dtype == np.float16


def test_any_byte_but_0_is_true(device):
    mask, x = put(device, np.uint8([0, 1, 2, 255]).view(bool)), put(device, np.float32([3] * 4))
    assert get(device, ab.binary(mask, x, "mul")).tolist() == [0, 3, 3, 3]
    assert get(device, ab.binary(x, x, "add", b_scale=mask)).tolist() == [3, 6, 6, 6]
    assert get(device, ab.binary(mask, mask[1:2], "eq")).tolist() == [0, 1, 1, 1]


def test_a_layout_pickled_before_s64_had_a_name():
    stored = b"camd_backend\nLayout\n((I4\ntcnumpy\ndtype\n(Vi8\ntRVa\ntR."
    assert pickle.loads(stored) == ab.Layout(4, "int64") == ab.Layout(4, "s64")


@pytest.mark.parametrize("value", [np.int16(4097), np.uint16(65535), np.int32(2**31 - 1)])
def test_a_product_is_exact_on_the_way_to_a_comparison(device, value):
    x, square = put(device, [value] * 3), int(value) ** 2
    near = put(device, [square - 1, square, square + 1], np.int64)
    y = ab.binary(x, x, "mul", post_ops=[ab.post.binary("gt", square - 1)])
    assert get(device, y).tolist() == [1, 1, 1]
    y = ab.binary(x, x, "mul", post_ops=[ab.post.binary("eq", near)])
    assert get(device, y).tolist() == [0, 1, 0]


def test_post_ops_that_come_back_into_the_type(device):
    x, steps = put(device, [1, 255], np.uint8), [ab.post.binary(op, 2**30) for op in ("add", "sub")]
    for y in (ab.eltwise(x, "relu", post_ops=steps), ab.reorder(x, post_ops=steps)):
        assert get(device, y).tolist() == [1, 255]


def test_a_bound_keeps_every_digit(device):
    y = ab.eltwise(put(device, PAST_F64), "clip", alpha=0, beta=2**60 - 1)
    assert np.array_equal(get(device, y), PAST_F64.clip(0, 2**60 - 1))


def test_a_reorder_wraps_round_only_into_s64(device):
    x, steps = put(device, [2**62], np.int64), [ab.post.binary("mul", 4)]
    found = [get(device, ab.reorder(x, dtype=t, post_ops=steps))[0] for t in ("f32", "s32", "s64")]
    assert found == [2.0**64, 2**31 - 1, 0]
