"""Gradients that fit their type, though the sums of dy, or dy times a scale, do not."""

import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from tests.support import BF16, check, get, normal, plan, put

# Each backward variant, and each way in which its threads meet: x, its scale, and the variant.
PROBLEMS = [
    ("layer_norm_backward x=f32:9x100", 100, "gradient_rows_in_registers"),
    ("layer_norm_backward x=bf16:9x2048", 2048, "gradient_rows_in_registers"),
    ("layer_norm_backward x=f32:3x8192", 8192, "gradient_rows_in_registers"),
    ("layer_norm_backward x=f32:3x70000", 70000, "gradient_split_rows"),
    ("rms_norm_backward x=f32:9x1000", 1000, "gradient_rows_in_registers"),
    ("batch_norm_backward x=f32:1x3x100", 3, "gradient_channels_in_registers"),
    ("batch_norm_backward x=bf16:100x16", 16, "gradient_channels_in_cache"),
    ("batch_norm_backward x=f32:1x3x40000", 3, "gradient_split_channels_first"),
    ("batch_norm_backward x=bf16:9000x16", 16, "gradient_split_channels_last"),
    ("group_norm_backward x=f32:3x4x9000 groups=2", 4, "gradient_split_channels"),
    ("group_norm_backward x=bf16:3x8x900:axb groups=2", 8, "gradient_split_channels"),
    ("group_norm_backward x=f32:3x40x3 groups=2", 40, "gradient_groups_in_registers"),
    ("group_norm_backward x=f32:3x40x3:aBc8b groups=2", 40, "gradient_whole_groups"),
    ("layer_norm_backward x=bf16:9x8195", 8195, "gradient_rows_in_registers"),
]
# The sizes of x, of the scale and of dy.
SIZES = {
    "sums": (1, 1, 1e37),
    "sums_under_a_tiny_scale": (1, 1e-30, 1e37),
    "products": (1e30, 1e20, 1e20),
    "the_largest_products": (3e37, 1e37, 1e37),
    "dy_over_the_deviation": (1e-3, 1e-3, 1e37),
    "tiny_dy_over_the_deviation": (1e30, 1e20, 1e-20),
}


def shape_and_type(line):
    _, name, shape, *_ = line.split()[1].replace("=", ":").split(":")
    return [int(n) for n in shape.split("x")], BF16 if name == "bf16" else np.float32


@pytest.mark.parametrize(("line", "count", "variant"), PROBLEMS)
def test_the_problems_reach_their_variants(host, line, count, variant):
    assert plan(f"{line} scale=f32:{count}", host).plan.variant == variant


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
@pytest.mark.parametrize(("line", "count"), [problem[:2] for problem in PROBLEMS])
def test_gradients_of_any_size(device, line, count, sizes):
    """The second row, channel or group has a far smaller dy, which must keep its digits."""
    (shape, dtype), (x_size, scale_size, dy_size) = shape_and_type(line), sizes
    x, dy = normal(*shape) * x_size, (normal(*shape, seed=1) + 1) * dy_size
    if dy_size > 1:
        dy[(slice(None), 1) if line.startswith("batch") else 1] *= np.float32(1e-36)
    scale = np.float32(scale_size * np.linspace(0.5, 2, count))
    values = {"x": x.astype(dtype), "dy": dy.astype(dtype), "scale": scale}
    assert check(f"{line} scale=f32:{count}", device, **values).ratio <= 1


@pytest.mark.parametrize(("line", "count"), [problem[:2] for problem in PROBLEMS])
def test_products_that_cancel_in_the_sums(device, line, count):
    shape, dtype = shape_and_type(line)
    along = 0 if line.startswith("batch") and len(shape) == 2 else -1
    signs = np.indices(shape)[along]
    x, dy = (-1.0) ** signs * 2.0**100, (-1.0) ** (signs // 2) * 2.0**70
    values = {"x": x.astype(dtype), "dy": dy.astype(dtype), "scale": np.full(count, 2.0**70, "f")}
    assert check(f"{line} scale=f32:{count}", device, **values).ratio <= 1


@pytest.mark.parametrize("line", ["batch_norm_backward", "group_norm_backward groups=1"])
@pytest.mark.parametrize("width", [8, 40000])
def test_parameter_gradients_whose_partial_totals_overflow(device, line, width):
    dy = np.repeat(np.float32([2.0**127, -(2.0**127)]), width // 2).reshape(1, 1, width)
    dy[..., -1] = 0
    x = np.resize(np.float32([4, -4]), dy.shape)
    name, *options = line.split()
    words = [name, f"x=f32:1x1x{width}", "scale=f32:1", "shift=f32:1", *options]
    assert check(" ".join(words), device, x=x, dy=dy, scale=np.float32([1])).ratio <= 1


@pytest.mark.parametrize("norm", ["layer", "rms"])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("rows", "width"), [(6, 100), (600, 100), (40, 2048), (6, 70000)])
def test_columns_whose_terms_and_partial_totals_overflow(device, norm, in_place, rows, width):
    """Pairs of rows nearly cancel. Every third column has a tiny dy, which must keep its digits."""
    x = np.tile(normal(rows // 2, width), (2, 1))
    dy = np.repeat(np.float32([3e38, -2.9997e38]), rows // 2)[:, None] * np.ones(width, "f")
    dy[:, ::3] = normal(rows, width, seed=1)[:, ::3] * 1e-36
    line = f"{norm}_norm_backward x=f32:{rows}x{width} scale=f32:{width} shift=f32:{width}"
    line += f" dy=f32:{rows}x{width} out=@dy" if in_place else ""
    assert check(line, device, x=x, dy=dy, scale=np.full(width, 1e-3, "f")).ratio <= 1


@pytest.mark.parametrize(("rows", "width"), [(4, 3), (40, 600), (2**19, 2), (64, 40000)])
@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e38), ("f8", 1.7e308)])
def test_columns_whose_partial_sums_are_far_out_of_range(device, rows, width, dtype, size):
    """The first half of the rows is cancelled exactly by the second, in every other column."""
    x, dy = np.resize(np.array([-1, 1, 0.5], dtype), (1, width)), np.ones((rows, width), dtype)
    dy[:, ::2] = np.repeat([1, -1], rows // 2)[:, None] * 2.0 ** np.floor(np.log2(size))
    ones = put(device, np.ones(width, dtype))
    _, saved = ab.layer_norm_forward(put(device, x.repeat(rows, 0)), ones, ones)
    dy = put(device, dy)
    grads = ab.layer_norm_backward(dy, saved, out=dy)
    np.testing.assert_array_equal(get(device, grads.dshift), np.arange(width) % 2 * rows)
    dscale, h = get(device, grads.dscale), (x[0] - x.mean()) / x.std()
    np.testing.assert_allclose(dscale[1::2], h[1::2] * rows, 1e-4)
    assert np.abs(dscale[::2]).max() <= size * (np.finfo(dtype).eps * rows)


@pytest.mark.parametrize("size", [1e14, 1.5e26, 1.6e26, -1e33, 1.1e38])
def test_a_large_column_sum_loses_at_most_its_last_bit(device, size):
    dy = np.float32([[size, np.inf, -np.inf, np.nan], [2 * size, 1, np.inf, 1]])
    ones = put(device, np.ones(4, "f"))
    _, saved = ab.layer_norm_forward(put(device, normal(2, 4)), ones, ones)
    dshift = get(device, ab.layer_norm_backward(put(device, dy), saved).dshift)
    np.testing.assert_allclose(dshift, [3 * size, np.inf, np.nan, np.nan], 2.0**-21)


def test_columns_of_a_huge_h_under_global_statistics(device):
    x, dy = np.float32([[1e30], [1e30], [1e30]]), np.float32([[1e10], [-1e10], [1e8]])
    given = {"mean": put(device, np.zeros(3, "f")), "variance": put(device, np.ones(3, "f"))}
    _, saved = ab.layer_norm_forward(put(device, x), put(device, np.ones(1, "f")), eps=0, **given)
    dscale = get(device, ab.layer_norm_backward(put(device, dy), saved).dscale)
    np.testing.assert_allclose(dscale, [1e38], 1e-4)


@pytest.mark.parametrize("size", [1.3e-38, 1.3e-37, 1.3e-36, 1.3e-35])
@pytest.mark.parametrize("rows", [15, 1023, 4096, 300000])
def test_columns_of_a_tiny_dy_keep_their_digits(device, rows, size):
    """Every row's dy rounds the same way."""
    line = f"layer_norm_backward x=f32:{rows}x2 scale=f32:2 shift=f32:2"
    values = {"dy": np.full((rows, 2), size, "f"), "scale": np.full(2, 1e10, "f")}
    assert check(line, device, **values).ratio <= 1


@pytest.mark.parametrize(("deviation", "size"), [(1e15, 1e20), (1e-15, 1e-25)])
def test_gradients_under_global_statistics(device, deviation, size):
    x, dy = normal(2, 4, 4), np.float32(normal(2, 4, 4, seed=1) * size)
    scale, wanted = put(device, [size] * 4, np.float32), np.float64(dy) * size / deviation
    for forward, backward, shape, groups in [
        (ab.layer_norm_forward, ab.layer_norm_backward, (2, 4), ()),
        (ab.batch_norm_forward, ab.batch_norm_backward, (4,), ()),
        (ab.group_norm_forward, ab.group_norm_backward, (2, 2), (2,)),
    ]:
        given = {"mean": np.zeros(shape), "variance": np.full(shape, deviation**2)}
        given = {name: put(device, values, np.float32) for name, values in given.items()}
        _, saved = forward(put(device, x), *groups, scale=scale, eps=0, **given)
        np.testing.assert_allclose(get(device, backward(put(device, dy), saved).dx), wanted, 2e-6)


def test_f64_gradients_of_any_size(device):
    x, dy = normal(2, 300, dtype=np.float64), normal(2, 300, dtype=np.float64, seed=1) + 1
    wanted, huge = reference.layer_norm_backward(dy, x, eps=0)["dx"], 2.0**1020
    _, saved = ab.layer_norm_forward(put(device, x * huge), put(device, [huge] * 300), eps=0)
    dx = get(device, ab.layer_norm_backward(put(device, dy * huge), saved).dx)
    np.testing.assert_allclose(dx / huge, wanted, 0, 1e-14)


def test_a_wide_dy_of_a_narrow_x(device):
    line = "batch_norm_backward x=f16:300x4 dy=f32:300x4 scale=f32:4"
    values = {"dy": (normal(300, 4) + 1) * 1e37, "scale": np.full(4, 1e-36, np.float32)}
    assert check(line, device, **values).ratio <= 1


@pytest.mark.parametrize("width", [20, 2048])
def test_a_large_row_in_place_changes_no_bit_of_its_neighbours(device, width):
    x, dy = put(device, normal(9, width)), normal(9, width, seed=1) + 1
    _, saved = ab.layer_norm_forward(x)
    plain = get(device, ab.layer_norm_backward(put(device, dy), saved).dx)
    factors = np.float32([1, 2.0**124, *[1] * 7])[:, None]
    both = put(device, dy * factors)
    ab.layer_norm_backward(both, saved, out=both)
    np.testing.assert_allclose(get(device, both)[1], plain[1] * factors[1], 0, 2.0**104)
    np.testing.assert_array_equal(np.delete(get(device, both), 1, 0), np.delete(plain, 1, 0))


@pytest.mark.parametrize(("line", "count"), [problem[:2] for problem in PROBLEMS[5:]])
def test_a_nan_in_x_leaves_dshift_right(device, line, count):
    shape, dtype = shape_and_type(line)
    x, dy = normal(*shape, dtype=dtype), (normal(*shape, seed=1) * 1e-32).astype(dtype)
    x.flat[0] = np.nan
    assert check(f"{line} shift=f32:{count}", device, x=x, dy=dy).ratio <= 1


def test_a_zero_scale_under_global_statistics(device):
    zeros = put(device, np.zeros(4, np.float32))
    dy = put(device, np.full((4, 4), 1e37, np.float32))
    _, saved = ab.layer_norm_forward(dy, zeros, mean=zeros, variance=zeros)
    assert not get(device, ab.layer_norm_backward(dy, saved).dx).any()


def test_a_huge_scale_leaves_the_rest_of_its_group_alone(device):
    x, dy = normal(3, 4, 9000) * 1e30, normal(3, 4, 9000, seed=1) * 1e30
    dy[:, 0] = 1e-20
    values = {"x": x, "dy": dy, "scale": np.float32([1e30, 1e-20, 1e-20, 1e-20])}
    line = "group_norm_backward x=f32:3x4x9000 groups=2 scale=f32:4"
    assert check(line, device, **values).ratio <= 1


def test_a_slope_above_one_of_the_largest_dy(device):
    x, dy = normal(1, 1, 9000) * 1e3, np.full((1, 1, 9000), 3.3e38, np.float32)
    line = "group_norm_backward x=f32:1x1x9000 groups=1 activation=silu"
    assert check(line, device, x=x, dy=dy).ratio <= 1


@pytest.mark.parametrize(("line", "count"), [problem[:2] for problem in PROBLEMS])
def test_gradients_where_dy_times_h_overflows_before_a_tiny_scale(device, line, count):
    shape, dtype = shape_and_type(line)
    dy, scale = (normal(*shape, seed=1) + 1) * 5e37, np.full(count, 1e-33, np.float32)
    values = {"x": normal(*shape, dtype=dtype), "dy": dy.astype(dtype), "scale": scale}
    assert check(f"{line} scale=f32:{count} shift=f32:{count}", device, **values).ratio <= 1


def test_a_tiny_h_under_a_huge_dy(device):
    x, dy = normal(20, 64) * np.float32(1e-36), np.full((20, 64), 1e30, np.float32)
    _, saved = ab.rms_norm_forward(put(device, x), put(device, np.ones(64, "f")), eps=1)
    dscale = get(device, ab.rms_norm_backward(put(device, dy), saved).dscale)
    np.testing.assert_allclose(dscale, (np.float64(x) * 1e30).sum(0), 0, 2e-8 * 1e-3)


@pytest.mark.parametrize("given", ["", "mean=f32:1x1 variance=f32:1x1"])
@pytest.mark.parametrize("width", [4, 9000])
def test_a_flat_slope_where_dy_times_the_scale_overflows(device, width, given):
    x, dy = np.resize(np.float32([-1, 1]), (1, 1, width)), np.ones((1, 1, width), "f")
    dy[..., ::2] = 1e20
    statistics = {"mean": np.float32([[0]]), "variance": np.float32([[1]])} if given else {}
    arrays = {name: put(device, array) for name, array in statistics.items()}
    scale = put(device, np.float32([1e20]))
    _, saved = ab.group_norm_forward(put(device, x), 1, scale, activation="silu", **arrays)
    dx = get(device, ab.group_norm_backward(put(device, dy), saved).dx)
    np.testing.assert_allclose(dx[..., ::2], 0, atol=1e16)


@pytest.mark.parametrize(("dtype", "scale", "eps"), [("f2", 1e34, 1e-5), ("f4", 1.1, 1e-12)])
def test_a_constant_dy_cancels_exactly_in_batch_norm(device, dtype, scale, eps):
    x, dy = (put(device, np.full((4, 1), value, dtype)) for value in (1, 1000.77))
    _, saved = ab.batch_norm_forward(x, put(device, np.float32([scale])), eps=eps)
    assert not get(device, ab.batch_norm_backward(dy, saved).dx).any()


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 2), 1), ((3, 500), 1), ((4, 8), 0), ((150, 8), 0), ((2, 140000), 1)]
)
def test_softmax_gradients_near_the_top(device, shape, axis, log):
    """The second row has a tiny dy, which must keep its digits."""
    weights = np.exp(normal(*shape, dtype=float) / 50)
    weights /= weights.sum(axis, keepdims=True)
    dy = np.full(shape, 3e38)
    if not log:
        np.moveaxis(dy, axis, 0)[0] *= -1
    np.moveaxis(dy, axis, 1)[1] = 1e-25
    array = f"f32:{shape[0]}x{shape[1]}"
    values = {"dy": np.float32(dy), "y": np.float32(np.log(weights) if log else weights)}
    line = f"softmax_backward dy={array} y={array} axis={axis} log={log}"
    assert check(line, device, **values).ratio <= 1


@pytest.mark.parametrize(("shape", "axis"), [((6, 8), 1), ((3, 600), 0), ((3, 70000), 0)])
def test_a_slopes_gradient_whose_terms_overflow(device, shape, axis):
    """Half of each slope's terms nearly cancel the others. The second has only tiny ones."""
    x, dy = np.full(shape, -4, np.float32), np.full(shape, 3e38, np.float32)
    np.moveaxis(dy, axis, 0)[:, shape[1 - axis] // 2 :] *= np.float32(-0.999999)
    np.moveaxis(dy, axis, 0)[1] = 1e-30
    array = f"f32:{shape[0]}x{shape[1]}"
    line = f"prelu_backward dy={array} x={array} slope=f32:{shape[axis]} axis={axis}"
    assert check(line, device, x=x, dy=dy, slope=np.full(shape[axis], 0.5, "f")).ratio <= 1


def test_a_slopes_gradient_at_an_infinite_x(device):
    dy, x, slope = (put(device, v, np.float32) for v in ([1e-20, 1], [-np.inf, -1], [1]))
    assert get(device, ab.prelu_backward(dy, x, slope).dslope).tolist() == [-np.inf]


def test_a_softmax_that_sums_to_more_than_one(device):
    values = {"dy": np.full(3, 3.4e38, "f"), "y": np.full(3, 1 / 3, BF16)}
    assert check("softmax_backward dy=f32:3 y=bf16:3", device, **values).ratio <= 1


@pytest.mark.parametrize(("x", "dy", "scale"), [(-5e-19, 1e-25, 1e20), (1, 1.5e-38, 1e30)])
def test_a_tiny_dy_through_a_slope_and_a_huge_scale(device, x, dy, scale):
    values = {"scale": [scale], "mean": [[0]], "variance": [[1]]}
    arrays = {name: put(device, value, np.float32) for name, value in values.items()}
    x, dy = np.float32([[[x]]]), np.float32([[[dy]]])
    _, saved = ab.group_norm_forward(put(device, x), 1, activation="silu", eps=0, **arrays)
    given = {name: np.float32(value) for name, value in values.items()}
    wanted = reference.group_norm_backward(dy, x, 1, activation="silu", eps=0, **given)["dx"]
    np.testing.assert_allclose(
        get(device, ab.group_norm_backward(put(device, dy), saved).dx), wanted, 1e-4
    )
