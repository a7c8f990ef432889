import numpy as np
import pytest

import amd_backend as ab
from tests.support import check, get, normal, plan, put, require

# A shape and an axis for each way that threads can share a row.
ROWS = {
    "rows_in_registers": ((6, 3000), 1),
    "columns_in_registers": ((21, 8), 0),
    "few_rows": ((6, 40001), 1),
    "rows_in_cache": ((104, 40000), 1),
    "strips_in_cache": ((200, 8), 0),
    "split_rows": ((6, 270000), 1),
    "split_strips": ((3000, 8), 0),
}


def softmax(device, values, *arguments, **options):
    return get(device, ab.softmax(put(device, values), *arguments, **options))


def variant(device, shape, axis):
    return plan(f"softmax x=f32:{shape[0]}x{shape[1]} axis={axis}", device).plan.variant


@pytest.mark.parametrize("way", ROWS)
def test_masks_and_spoiled_rows_agree_with_pytorch(device, way):
    torch, (shape, axis) = require("torch"), ROWS[way]
    assert variant(device, shape, axis) == way.replace("strips", "rows")
    x = normal(*shape)
    rows = np.moveaxis(x, axis, 1)
    rows[0, :-3] = -np.inf  # whole threads and parts see nothing else
    rows[0, -3:] -= 1000
    rows[1], rows[2, 7], rows[3, -1] = -np.inf, np.nan, np.inf
    rows[4, :4] = np.finfo(np.float32).max * np.array([1, -1, 0.5, 1])
    rows[5] = np.finfo(np.float32).min
    for log in (False, True) if way in ("rows_in_registers", "few_rows") else (False,):
        wanted = (torch.log_softmax if log else torch.softmax)(torch.tensor(x).double(), axis)
        np.testing.assert_allclose(softmax(device, x, axis, log), wanted.float(), 3e-6)


@pytest.mark.parametrize("way", ["rows_in_cache", "split_rows", "split_strips"])
def test_a_top_that_keeps_rising(device, way):
    shape, axis = ROWS[way]
    x = np.sort(20 * normal(*shape), axis)
    assert check(f"softmax x=f32:{shape[0]}x{shape[1]} axis={axis}", device, x=x).ratio <= 1


@pytest.mark.parametrize("log", [False, True])
def test_backward_agrees_with_finite_differences(device, log):
    x, dy, way = (normal(3, 7, 4, dtype=np.float64, seed=seed) for seed in range(3))
    y = ab.softmax(put(device, x), 1, log)
    dx = get(device, ab.softmax_backward(put(device, dy), y, 1, log))
    above, below = (softmax(device, x + step * way, 1, log) for step in (1e-6, -1e-6))
    np.testing.assert_allclose((dx * way).sum(1), (dy * (above - below)).sum(1) / 2e-6, atol=1e-8)


@pytest.mark.parametrize("width", [40000, 50257])
def test_a_few_rows_have_the_bits_that_they_have_among_many(device, width):
    x = 3 * normal(104, width)
    assert [variant(device, (n, width), 1) for n in (104, 3)] == ["rows_in_cache", "few_rows"]
    y = softmax(device, x)
    assert np.array_equal(y[101:], softmax(device, x[101:]))
    whole, last = (ab.softmax_backward(put(device, x[n:]), put(device, y[n:])) for n in (0, 101))
    assert np.array_equal(get(device, whole)[101:], get(device, last))


@pytest.mark.parametrize("way", ["rows_in_registers", "split_rows"])
def test_a_row_does_not_depend_on_its_batch(device, way):
    x = 3 * normal(*ROWS[way][0])
    assert np.array_equal(softmax(device, x)[4:], softmax(device, x[4:]))
    few, many = (plan(f"softmax x=f32:{n}x{x.shape[1]}", device).plan.kernels[0] for n in (2, 2000))
    assert few.constants == many.constants
    if way == "split_rows":
        assert few.arguments["reduce"]["parts"] == many.arguments["reduce"]["parts"]


@pytest.mark.parametrize("x", ["f32:1", "f32:0x40", "f32:5x0", "f16:5x10:-10,-1", "f32:5x40:1,0"])
def test_awkward_layouts(device, x):
    assert check(f"softmax x={x}", device).ratio <= 1


def test_rows_of_nothing_take_no_scratch(host):
    assert ab.Softmax(ab.Layout((2**34, 0), "f32"), device=host).scratch_size == 0


def test_scales_apply_to_the_result(device):
    x = np.array([[3, 3, 3, 3], [-128, 127, 0, 5]], np.int8)
    y = softmax(device, x, dtype="u8", src_scale=0.5, dst_scale=1 / 256)
    assert y.tolist() == [[32, 32, 32, 32], [0, 128, 0, 0]]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "axis is 2", lambda x: ab.softmax(x, 2)),
        (TypeError, r"axis is \(0, 1\)", lambda x: ab.softmax(x, (0, 1))),
        (ValueError, "x has no axes", lambda x: ab.softmax(x[0, 0, ...])),
        (TypeError, "log is 1", lambda x: ab.softmax(x, log=1)),
        (TypeError, "x has type uint32", lambda x: ab.softmax(x.view(np.uint32))),
        (TypeError, "dtype is s32", lambda x: ab.softmax(x, dtype="s32")),
        (TypeError, "dst_scale is a str", lambda x: ab.softmax(x, dst_scale="dynamic")),
        (ValueError, "out overlaps x", lambda x: ab.softmax(x, out=x[::-1])),
        (ValueError, r"y has shape \(2, 8\)", lambda x: ab.softmax_backward(x, x[:2])),
        (TypeError, "y has type s8", lambda x: ab.softmax_backward(x, x.astype(np.int8))),
        (ValueError, "out overlaps y", lambda x: ab.softmax_backward(x.copy(), x, out=x)),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(normal(4, 8))


def test_the_gradient_may_have_another_type(device):
    y, dy = put(device, [0.25, 0.75], np.float32), put(device, [4, 0], np.float32)
    dx = get(device, ab.softmax_backward(dy, y, dtype="f16"))
    assert (dx.dtype, dx.tolist()) == (np.float16, [0.75, -0.75])
