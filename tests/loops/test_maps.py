"""Binary, select, PReLU, the weighted sum and shuffle."""

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.core.post_ops import BINARY
from tests.support import BF16, assert_is_the_gradient, check, get, normal, plan, put, require


@pytest.mark.parametrize("op", BINARY)
def test_binary_agrees_with_pytorch(device, op):
    torch = require("torch")
    a, b = np.rint(2 * normal(5, 1, 8)), np.rint(2 * normal(3, 8, seed=1))
    a[0, 0, :2], b[1, 2] = (np.nan, np.inf), np.nan
    function = getattr(torch, {"max": "maximum", "min": "minimum"}.get(op, op))
    y = get(device, ab.binary(put(device, a), put(device, b), op))
    np.testing.assert_array_equal(y, function(torch.tensor(a), torch.tensor(b)).float())


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("f16", "f16", "f16"),
        ("f16", "f64", "f64"),
        ("f16", "bf16", "f32"),
        ("s32", "f16", "f64"),
        ("s8", "u8", "s32"),
        ("u8", "u8", "s64"),
        ("f8_e4m3", "bf16", "bf16"),
    ],
)
def test_the_type_of_a_mixed_result(host, a, b, result):
    for pair in (a, b), (b, a):
        executor = ab.Binary(*(ab.Layout(4, dtype) for dtype in pair), "add", device=host)
        assert executor.results["y"].dtype == result


def test_the_result_has_the_order_of_the_first_whole_input(host):
    bias, image = ab.Layout((8, 1, 1), "f32"), ab.Layout((2, 8, 4, 4), "f32", "nhwc")
    assert ab.Binary(bias, image, "add", device=host).results["y"] == image


def test_a_transposed_input_goes_through_tiles_wherever_it_stands(host):
    for line in ("a=f16:64x64 b=f16:64x64:ba", "a=f16:64x64:ba b=f16:64x64 out=f16:64x64"):
        assert plan(f"binary {line} op=add", host).plan.variant == "tiled_transpose"


def test_integers_are_scaled_exactly_and_saturate(device):
    a, b = put(device, [2**30 + 1, -7, 2**31 - 1], np.int32), put(device, [1, 3, 1], np.uint8)
    assert get(device, ab.binary(a, b, "add", b_scale=2)).tolist() == [2**30 + 3, -1, 2**31 + 1]
    y = ab.binary(a, b, "add", b_scale=2, dtype="s32")
    assert get(device, y).tolist() == [2**30 + 3, -1, 2**31 - 1]


def test_a_number_may_come_first_and_a_mask_may_multiply(host):
    x = normal(5)
    assert np.array_equal(ab.binary(1, x, "sub"), 1 - x)
    assert np.array_equal(ab.binary(x, x > 0, "mul"), x * (x > 0))
    assert ab.select(x == x, 2**24 + 1, 0, dtype="s32")[0] == 2**24 + 1


def test_a_late_f64_array_makes_the_whole_sum_f64(host):
    arrays = [np.float32([1e8]), np.float32([1]), *[np.float32([0])] * 14, np.zeros(1)]
    assert ab.weighted_sum(arrays)[0] == 1e8 + 1


def test_select_agrees_with_pytorch_and_leaks_nothing(device):
    torch, x = require("torch"), normal(4, 6, dtype=np.float16)
    mask = np.array([True, False, True, True, False, False])
    x[:, 1] = np.nan
    y = get(device, ab.select(put(device, mask), put(device, x), -np.inf))
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, torch.where(torch.tensor(mask), torch.tensor(x), -np.inf))


@pytest.mark.parametrize(
    ("shape", "axis"), [((6,), None), ((1,), None), ((6, 1, 5), None), ((3, 6, 4, 5), None)]
)
def test_prelu_agrees_with_pytorch_and_finite_differences(device, shape, axis):
    torch = require("torch")
    x, dy, slope = (
        normal(*s, dtype=float, seed=i) for i, s in enumerate([(3, 6, 4, 5)] * 2 + [shape])
    )

    def forward(x, slope):
        return get(device, ab.prelu(put(device, x), put(device, slope), axis=axis))

    grads = ab.prelu_backward(*(put(device, values) for values in (dy, x, slope)), axis=axis)
    dx, dslope = get(device, grads.dx), get(device, grads.dslope)
    assert_is_the_gradient(dx, lambda values: forward(values, slope), x, dy)
    assert_is_the_gradient(dslope, lambda values: forward(x, values), slope, dy)

    tx, weight = (torch.tensor(values, requires_grad=True) for values in (x, slope))
    y = torch.prelu(tx, weight) if slope.ndim == 1 else torch.where(tx > 0, tx, weight * tx)
    y.backward(torch.tensor(dy))
    for ours, theirs in (forward(x, slope), y.detach()), (dx, tx.grad), (dslope, weight.grad):
        np.testing.assert_allclose(ours, theirs, 1e-12)


@pytest.mark.parametrize("count", [2, 17, 47])
def test_a_sum_of_any_number_is_rounded_once(device, count):
    """The terms are exact in f32, and their partial sums are not in bf16."""
    torch, weights = require("torch"), [(-0.5, 1, 3)[i % 3] for i in range(count)]
    values = [np.rint(40 * normal(5, 8, seed=i)).astype(BF16) for i in range(count)]
    exact = sum(w * torch.tensor(v.astype(float)) for w, v in zip(weights, values, strict=True))
    arrays = [put(device, v) for v in values]
    assert "copy_packs" in ab.explain(ab.weighted_sum, arrays, weights)
    assert np.array_equal(get(device, ab.weighted_sum(arrays, weights)), exact.numpy().astype(BF16))
    assert ab.weighted_sum(arrays, weights, out=arrays[0]) is arrays[0]
    assert np.array_equal(get(device, arrays[0]), exact.numpy().astype(BF16))


def test_the_sums_executor_takes_a_list(host):
    a, b, y = normal(3, 4), normal(3, 4, seed=1), np.empty((3, 4), np.float32)
    ab.WeightedSum([ab.Layout.of(a)] * 2, np.array([1, -1]), device=host).execute([a, b], y=y)
    assert np.array_equal(y, a - b)


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
def test_shuffle_agrees_with_pytorch_and_backward_undoes_it(device, tag):
    torch, x = require("torch"), normal(2, 12, 4, 4)
    y = ab.shuffle(ab.reorder(put(device, x), tag), 3)
    np.testing.assert_array_equal(get(device, y), torch.channel_shuffle(torch.tensor(x), 3))
    np.testing.assert_array_equal(get(device, ab.shuffle_backward(y, 3)), x)


def test_shuffle_backward_agrees_with_finite_differences(device):
    x, dy = normal(6, 5, dtype=float), normal(6, 5, dtype=float, seed=1)
    dx = get(device, ab.shuffle_backward(put(device, dy), 2, axis=0))
    assert_is_the_gradient(dx, lambda v: get(device, ab.shuffle(put(device, v), 2, 0)), x, dy)


def test_shuffle_moves_the_bits_of_any_type(host):
    x = np.arange(6) * (1 + 2j)
    assert np.array_equal(ab.shuffle(x, 3, axis=-1), x[[0, 2, 4, 1, 3, 5]])


@pytest.mark.parametrize(
    "line",
    [
        "binary a=f32: b=f32: op=add",
        "binary a=f32:0x1 b=f32:5 op=add",
        "prelu_backward dy=f32:0x5 x=f32:0x5 slope=f32:5",
        "shuffle x=f32:2x0x3 groups=4",
        "shuffle x=f64:3x8x0x1x1 groups=4 out=f64:3x8x0x1x1:AbdcE16a16e",
    ],
)
def test_scalars_and_empty_arrays(device, line):
    assert check(line, device).ratio <= 1


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "op is 'pow'", lambda x: ab.binary(x, x, "pow")),
        (ValueError, r"b has shape \(3, 8\)", lambda x: ab.binary(x, x[:3], "add")),
        (TypeError, "neither a nor b is an array", lambda x: ab.binary(2.0, 1.0, "add")),
        (TypeError, "b is None", lambda x: ab.binary(x, None, "add")),
        (TypeError, "b is a list", lambda x: ab.binary(x, [1], "add")),
        (ValueError, r"b is 1e\+60", lambda x: ab.binary(x, 1e60, "add")),
        (ValueError, "out overlaps b", lambda x: ab.binary(x, x[0], "add", out=x)),
        (TypeError, "condition is a bool", lambda x: ab.select(True, x, x)),
        (ValueError, "give axis=1", lambda x: ab.prelu(normal(2, 8, 8), x[0])),
        (ValueError, "slope has 2 axes", lambda x: ab.prelu(x, x, axis=0)),
        (ValueError, r"slope has shape \(4, 8\)", lambda x: ab.prelu(x[0], x)),
        (TypeError, "slope is a float", lambda x: ab.prelu_backward(x, x, 0.5)),
        (TypeError, "x is a NoneType", lambda x: ab.prelu_backward(x, None, x)),
        (TypeError, "arrays is a ndarray", ab.weighted_sum),
        (ValueError, "arrays is empty", lambda x: ab.weighted_sum([])),
        (ValueError, "weights has 1 numbers", lambda x: ab.weighted_sum([x, x], [1])),
        (TypeError, r"weights\[0\] is 'a'", lambda x: ab.weighted_sum([x], ["a"])),
        (TypeError, r"arrays\[1\] is a NoneType", lambda x: ab.weighted_sum([x, None])),
        (ValueError, r"arrays\[20\] has shape", lambda x: ab.weighted_sum([x] * 20 + [x[0]])),
        (ValueError, "groups is 3", lambda x: ab.shuffle(x, 3)),
        (ValueError, "groups is 0", lambda x: ab.shuffle(x, 0)),
        (ValueError, "out overlaps x", lambda x: ab.shuffle(x, 2, out=x)),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(normal(4, 8))
