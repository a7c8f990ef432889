"""Results that fit their type, though a square, a power or a partial total would not."""

import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from tests.primitives.test_reduce import reduce
from tests.support import BF16, check, get, normal, put

# In each of reduce's variants: a shape, and the axis that is reduced.
REDUCTIONS = {
    "short_columns": ((24, 8), 0),
    "whole_rows": ((8, 1000), 1),
    "split_rows": ((8, 40000), 1),
    "split_columns": ((9000, 8), 0),
}
SIZES = np.array([1e-33, 3e-24, 1e-19, 1, 3e19, 1e30, 1e33, 0])


def groups_of(axis, values):
    """`values` has a group on each row."""
    return np.ascontiguousarray(np.moveaxis(values, 1, axis), np.float32)


@pytest.mark.parametrize("p", [2, 70])
@pytest.mark.parametrize(("shape", "axis"), REDUCTIONS.values(), ids=REDUCTIONS)
def test_norms_of_any_size(device, shape, axis, p):
    unit = normal(8, shape[axis])
    unit[:, : shape[axis] // 3] = 0
    x = groups_of(axis, SIZES[:, None] * unit)
    wanted = SIZES * np.linalg.norm(np.float64(unit), p, 1)
    np.testing.assert_allclose(reduce(device, x, "norm_lp_sum", axis, p=p), wanted, 1e-6)


@pytest.mark.parametrize(
    ("values", "dtype", "options", "wanted"),
    [
        ([3e200, 4e200], np.float64, {}, 5e200),
        ([3e-200, 4e-200], np.float64, {}, 5e-200),
        ([3 * 2.0**100, 4 * 2.0**100], BF16, {}, 5 * 2.0**100),
        ([60000, 1], np.float16, {"p": 9}, 60000),
        ([200, 100], np.uint8, {"p": 1e9}, 200),
        ([4e19, 0], np.float32, {"eps": 1e38}, 17**0.5 * 1e19),
        ([1e-30, 0], np.float32, {"eps": 4}, 2),
        ([np.inf, 1e30, np.inf], np.float32, {"p": 3}, np.inf),
        ([1e30, np.nan, np.inf], np.float32, {}, np.nan),
    ],
)
def test_norms_in_other_types_and_with_eps(device, values, dtype, options, wanted):
    y = reduce(device, np.array(values, dtype), "norm_lp_sum", **options)
    np.testing.assert_allclose(y.astype(np.float64), wanted, 1e-6)


@pytest.mark.parametrize(("shape", "axis"), REDUCTIONS.values(), ids=REDUCTIONS)
def test_sums_and_means_near_the_top(device, shape, axis):
    values = np.full((8, shape[axis]), 2.0**127)
    values[1, shape[axis] // 2 + 1 :] *= -1
    values[1, 0] = 0
    values[2] = 1e-30
    x = groups_of(axis, values)
    np.testing.assert_allclose(reduce(device, x, "mean", axis), values.mean(1), 1e-6)
    assert reduce(device, x, "sum", axis)[:2].tolist() == [np.inf, 2.0**127]


def test_a_wider_result_has_its_whole_range(device):
    x = np.float32([2.0**127] * 4)
    assert reduce(device, x, "sum", dtype="f64") == 2.0**129
    assert reduce(device, x, "norm_lp_power_p_sum", dtype="f64") == 2.0**256


@pytest.mark.parametrize(("dtype", "factor"), [(np.float32, 2.0**100), (np.float64, 2.0**1000)])
@pytest.mark.parametrize("count", [4, 60000])
def test_products_that_come_back_into_range(device, dtype, factor, count):
    x = np.repeat(np.array([[factor, 1 / factor], [1 / factor, -factor]], dtype), count // 2, 1)
    x[:, 0] *= 3
    assert reduce(device, x, "mul", 1).tolist() == [3, 3]
    x[:, 1:] = factor
    x[1, -1] = 0
    assert reduce(device, x, "mul", 1).tolist() == [np.inf, 0]


@pytest.mark.parametrize("kernel", [2, 11, 22])
def test_average_pooling_near_the_top(device, kernel):
    x = np.repeat(np.float32([3e38, 1e-37, -2e38]), 22).reshape(1, 3, 22)
    y = get(device, ab.pool(put(device, x), "avg_include_padding", kernel))
    np.testing.assert_allclose(y, x[..., ::kernel], 1e-6)


@pytest.mark.parametrize("size", [5, 13])
@pytest.mark.parametrize("options", [{}, {"k": 0, "beta": 0.5}])
def test_lrn_of_any_size(device, size, options):
    x = np.float32(SIZES[:-1, None] * normal(7, 16))
    y = get(device, ab.lrn(put(device, x), size, **options))
    np.testing.assert_allclose(y, reference.lrn_forward(x, size, **options)["y"], 1e-5)


def test_softplus_of_a_large_product(device):
    x = np.float32([3e38, -3e38])
    assert get(device, ab.eltwise(put(device, x), "soft_relu", alpha=10)).tolist() == [x[0], 0]


@pytest.mark.parametrize("count", [16, 17, 47])
def test_the_result_widens_a_sum_of_any_length(device, count):
    arrays = [put(device, [value], np.float32) for value in [2**24, 1, *[0] * (count - 2)]]
    assert get(device, ab.weighted_sum(arrays, dtype="f64")) == 2**24 + 1
    assert get(device, ab.weighted_sum(arrays, out=put(device, [0], np.int32))) == 2**24 + 1


def test_a_long_sum_of_integers_is_a_float(host):
    assert ab.weighted_sum([np.uint8([200])] * 17).tolist() == [3400.0]


@pytest.mark.parametrize("kind", [np.float16, np.float32, BF16])
def test_a_numpy_scalar_near_the_default_is_not_the_default(kind):
    alpha = kind(1 / 6)
    assert ab.post.eltwise("hardswish", alpha=alpha).numbers[0] == float(alpha) != 1 / 6


@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_backward x=f32:8x300 scale=f32:300 shift=f32:300",
        "layer_norm_backward x=bf16:24x64 scale=f32:64",
        "layer_norm_backward x=f32:8x40000 scale=f32:40000",
        "rms_norm_forward x=bf16:8x300",
        "rms_norm_forward x=f32:8x70004",
        "rms_norm_backward x=f32:8x300 scale=f32:300",
        *(
            f"group_norm_{way} x=f32:{shape} groups=1 scale=f32:4"
            for way in ("forward", "backward")
            for shape in ("8x4x3", "8x4x9000")
        ),
    ],
)
@pytest.mark.parametrize("eps", [0, 1e-5])
def test_norms_of_samples_of_any_size(device, line, eps):
    shape = [int(n) for n in line.split()[1].partition(":")[2].split("x")]
    sizes = np.resize([1e-28, 3e-24, 2e-19, 1, 3e19, 1e30, 1e36, 0], shape[0])
    x = (normal(*shape).T + 2).astype(np.float64) * sizes
    dtype = BF16 if "x=bf16" in line else np.float32
    assert check(f"{line} eps={eps}", device, x=x.T.astype(dtype)).ratio <= 1


@pytest.mark.parametrize("width", [50, 50000])
def test_layer_norm_of_f64_of_any_size(device, width):
    unit = normal(2, width, dtype=np.float64)
    y = get(device, ab.layer_norm(put(device, unit * [[1e300], [1e-290]]), eps=0))
    np.testing.assert_allclose(y, reference.layer_norm_forward(unit, eps=0)["y"], 0, 1e-14)


@pytest.mark.parametrize("norm", [ab.layer_norm, ab.rms_norm, ab.batch_norm])
def test_a_deviation_whose_inverse_is_denormal(device, norm):
    x = np.float32([[3e38, -3e38], [-3e38, 3e38]])
    np.testing.assert_allclose(get(device, norm(put(device, x))), np.sign(x), 1e-6)


def test_a_tiny_running_variance(device):
    x = np.float32(2e-19 * normal(4000, 4))
    mean, variance = put(device, np.zeros(4, np.float32)), put(device, np.float32([2e-38] * 4))
    ab.batch_norm_forward(put(device, x), running_mean=mean, running_variance=variance)
    wanted = 0.9 * 2e-38 + 0.1 * np.float64(x).var(0, ddof=1)
    np.testing.assert_allclose(get(device, variance), wanted, 2e-6)


@pytest.mark.parametrize("way", ["forward", "backward"])
@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_{} x=f32:2x4",
        "layer_norm_{} x=f32:2x40000",
        "batch_norm_{} x=f32:1x2x4",
        "batch_norm_{} x=f32:1x2x40000",
        "group_norm_{} x=f32:2x2x4 groups=1",
        "group_norm_{} x=f32:2x2x40000 groups=1",
    ],
)
def test_a_deviation_beyond_the_range(device, line, way):
    shape = [int(n) for n in line.split()[1].partition(":")[2].split("x")]
    x = np.resize(np.float32([3e38, 3e38, -3e38, 3e38]), shape)
    values = {"dy": np.float32(1e20 * normal(*shape))} if way == "backward" else {}
    assert check(line.format(way), device, x=x, **values).ratio <= 1


@pytest.mark.parametrize(("size", "scale"), [(1e30, 1e-20), (1e-37, 100), (1e-37, -3e38)])
@pytest.mark.parametrize("width", [4, 40000])
def test_a_scale_over_a_deviation_that_is_out_of_range(device, width, size, scale):
    unit = np.resize(np.float32([1, -1]), (1, 2, width))
    x, scales = put(device, unit * np.float32(size)), put(device, [scale] * 2, np.float32)
    for y in (ab.batch_norm(x, scale=scales, eps=0), ab.group_norm(x, 1, scale=scales, eps=0)):
        np.testing.assert_allclose(get(device, y), unit * scale, 1e-5)


@pytest.mark.parametrize(
    ("size", "scale", "dy_size"), [(1e30, 1e-20, 1e20), (1e-3, 3e37, 1e-10), (1e33, -1e-33, 1e33)]
)
@pytest.mark.parametrize("shape", [(1, 2, 100), (1, 2, 40000), (100, 8), (9000, 8)])
def test_gradients_under_a_scale_over_a_deviation_out_of_range(device, shape, size, scale, dy_size):
    x, dy = normal(*shape) * size, normal(*shape, seed=1) * dy_size
    scales = np.full(shape[1], scale, np.float32)
    _, saved = ab.batch_norm_forward(put(device, x), put(device, scales))
    dx = get(device, ab.batch_norm_backward(put(device, dy), saved).dx)
    wanted = reference.batch_norm_backward(dy, x, scales)["dx"]
    np.testing.assert_allclose(dx, wanted, 0, 1e-6 * abs(wanted).max())


@pytest.mark.parametrize(("dtype", "large"), [(np.float32, 3e38), (np.float64, 1e308)])
def test_a_huge_scale_of_constant_data(device, dtype, large):
    x = np.full((1, 1, 4), large, dtype)
    scale, shift = put(device, [large], dtype), put(device, [5], dtype)
    y = ab.batch_norm(put(device, x), scale=scale, shift=shift)
    assert get(device, y).ravel().tolist() == [5] * 4
    x[..., 1] = np.nextafter(x[..., 1], 0)
    statistics = {"mean": scale, "variance": put(device, [1], dtype)}
    y = ab.batch_norm(put(device, x), scale=scale, shift=shift, **statistics)
    assert get(device, y).ravel().tolist() == [5, -np.inf, 5, 5]


@pytest.mark.parametrize("scale", [2.0**50, 2.0**100])
def test_a_shift_that_brings_y_back_into_range(device, scale):
    values = {"scale": scale, "shift": -(2.0**127), "mean": 0, "variance": 1}
    arrays = {name: put(device, [value], np.float32) for name, value in values.items()}
    x = put(device, [[2.5 * 2.0**127 / scale]], np.float32)
    for norm in (ab.batch_norm, ab.layer_norm):
        np.testing.assert_allclose(get(device, norm(x, eps=0, **arrays)), 1.5 * 2.0**127, 1e-6)


def test_a_denormal_deviation_counts_as_none(device):
    y = ab.layer_norm(put(device, [1e-37, 1.01e-37, 1.02e-37], np.float32), eps=0)
    assert get(device, y).tolist() == [0, 0, 0]


@pytest.mark.parametrize("size", [5, 13])
def test_lrn_gradients_of_any_size(device, size):
    sizes, options = np.array([3e-25, 1e-19, 1, 3e20, 1e22, 1e30])[:, None], {"k": 0, "beta": 0.5}
    x, dy = np.float32(sizes * normal(6, 16)), normal(6, 16, seed=1)
    _, saved = ab.lrn_forward(put(device, x), size, **options)
    dx = get(device, ab.lrn_backward(put(device, dy), saved).dx)
    wanted = reference.lrn_backward(dy, x, size, **options)["dx"]
    np.testing.assert_allclose(dx * sizes, wanted * sizes, 1e-4, 1e-3)


def test_lrn_whose_power_underflows_or_whose_squares_do_not_count(device):
    x, dy = np.float32([[1e36, 2e36, 3e36]]), np.float32([[1e30] * 3])
    dx = ab.lrn_backward(put(device, dy), ab.lrn_forward(put(device, x), 3)[1]).dx
    np.testing.assert_allclose(get(device, dx), reference.lrn_backward(dy, x, 3)["dx"], 1e-3)
    np.testing.assert_allclose(get(device, ab.lrn(put(device, x), 3, alpha=0)), x, 1e-6)
