"""Binary and select."""

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.core.post_ops import BINARY
from tests.support import get, normal, plan, put, require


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


def test_select_agrees_with_pytorch_and_leaks_nothing(device):
    torch, x = require("torch"), normal(4, 6, dtype=np.float16)
    mask = np.array([True, False, True, True, False, False])
    x[:, 1] = np.nan
    y = get(device, ab.select(put(device, mask), put(device, x), -np.inf))
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, torch.where(torch.tensor(mask), torch.tensor(x), -np.inf))
