"""The norms on data that breaks naive statistics."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import check, get, normal, put

# Six groups each, in every variant of both norms. The axis is that of the groups.
ARRANGEMENTS = {
    "rows_in_registers": ("layer_norm", (6, 1000), 0),
    "split_rows": ("layer_norm", (6, 70004), 0),
    "channels_in_registers": ("batch_norm", (10, 6, 100), 1),
    "channels_in_cache": ("batch_norm", (1000, 6), 1),
    "split_channels_first": ("batch_norm", (2, 6, 30000), 1),
    "split_channels_last": ("batch_norm", (9000, 6), 1),
    "split_folded": ("batch_norm", (8000, 6, 6), 1),
}


@pytest.fixture(params=ARRANGEMENTS)
def arrangement(request):
    return Arrangement(request.param, *ARRANGEMENTS[request.param])


class Arrangement:
    """Lays a matrix with a group on each row into the input of one variant."""

    def __init__(self, variant, norm, shape, axis):
        self.variant, self.norm, self.shape, self.axis = variant, norm, shape, axis
        self.members = int(np.prod(shape)) // 6

    def lay(self, groups):
        others = [n for axis, n in enumerate(self.shape) if axis != self.axis]
        laid = np.moveaxis(groups.reshape(6, *others), 0, self.axis)
        return np.ascontiguousarray(laid, np.float32)

    def check(self, groups, device, eps=1e-5):
        for way in ("forward", "backward"):
            line = f"{self.norm}_{way} x=f32:{'x'.join(map(str, self.shape))} eps={eps}"
            assert check(line, device, x=self.lay(groups)).ratio <= 1

    def run(self, groups, device, **options):
        function, x = getattr(ab, f"{self.norm}_forward"), put(device, self.lay(groups))
        assert f"variant    {self.variant} " in ab.explain(function, x)
        y, saved = function(x, **options)
        y = np.moveaxis(get(device, y), self.axis, 0).reshape(6, -1)
        return y, get(device, saved.mean), get(device, saved.variance)


@pytest.mark.parametrize("rows", [6, 40])
def test_large_mean_in_the_parameter_gradients(device, rows):
    """A few rows are summed by blocks of their own, which must correct the rounded mean too."""
    x = normal(rows, 4096) + np.float32([0, 1e5, 1, -1e6] * 10)[:rows, None]
    line = f"layer_norm_backward x=f32:{rows}x4096 scale=f32:4096 shift=f32:4096"
    assert check(line, device, x=x).ratio <= 1


@pytest.mark.parametrize("start", [0.5, 1.4, 1.7, 2.4, 1e4])
def test_a_row_that_starts_far_from_its_mean(device, start):
    """Its first elements are the guess at the mean. Its neighbours in the wave guess well."""
    x = normal(8, 64)
    clean = get(device, ab.layer_norm(put(device, x)))
    x[3, :4] = start
    assert check("layer_norm_forward x=f32:8x64", device, x=x).ratio <= 1
    y = get(device, ab.layer_norm(put(device, x)))
    assert np.array_equal(np.delete(y, 3, 0), np.delete(clean, 3, 0))


@pytest.mark.parametrize("share", [0.16, 0.3])
def test_skewed_rows_that_start_with_the_rare_value(device, share):
    x = np.float32(np.random.default_rng(0).random((400, 127)) < share) * np.float32(0.7)
    x[:, :4] = 0.7
    assert check("layer_norm_forward x=f32:400x127", device, x=x).ratio <= 1


def test_variances_near_the_top_of_the_type(device):
    x = normal(256, 1001) * np.float32(1.5e19)
    assert check("layer_norm_forward x=f32:256x1001", device, x=x).ratio <= 1


def test_variances_near_the_bottom_of_the_type(arrangement, device):
    spreads = np.array([1.3e-19, 2e-19, 1e-18, 1e-17, 1e-15, 1e-12])[:, None]
    groups = np.float32(spreads * normal(6, arrangement.members))
    groups[3, : arrangement.members // 2] = 0
    groups[4] = np.resize([2e-19, -2e-19], arrangement.members)
    _, _, variance = arrangement.run(groups, device)
    np.testing.assert_allclose(variance, np.float64(groups).var(1), 2e-6)


@pytest.mark.parametrize("eps", [0, 1e-5])
def test_variances_that_do_not_fit_the_type(arrangement, device, eps):
    spreads = np.array([1e-30, 1e-22, 1e20, 1e30, 1e37, 1])[:, None]
    groups = spreads * (normal(6, arrangement.members) + 1)
    groups[5] *= np.geomspace(1e-30, 1e30, arrangement.members)
    arrangement.check(groups, device, eps)


def test_large_mean(arrangement, device):
    means = np.array([1e3, -1e4, 1e5, 1e6, -1e7, 1e15])[:, None]
    spreads = np.array([1, 1, 1, 1, 10, 1e10])[:, None]
    arrangement.check(means + spreads * normal(6, arrangement.members), device)


@pytest.mark.parametrize("outlier", [1e8, -1e20])
def test_one_huge_outlier_anywhere(arrangement, device, outlier):
    """The square of 1e20 does not fit in f32, but the variance does."""
    groups = normal(6, arrangement.members) + 3
    groups[range(6), [0, 1, 4, 257, arrangement.members // 2, -1]] = outlier
    arrangement.check(groups, device)


@pytest.mark.parametrize("eps", [1e-5, 0])
def test_constant_groups(arrangement, device, eps):
    constants = np.float32([0, 0.1, 1000.1, -7e12, 1e30, 3e38])
    groups = np.repeat(constants[:, None], arrangement.members, 1)
    y, mean, variance = arrangement.run(groups, device, eps=eps)
    assert np.array_equal(mean, constants)
    assert not variance.any()
    assert not y.any()


@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_nan_spoils_only_its_own_group(arrangement, device, spoiler):
    groups = normal(6, arrangement.members)
    clean, _, _ = arrangement.run(groups, device)
    groups[1, 0] = groups[4, -1] = spoiler
    y, _, variance = arrangement.run(groups, device)
    assert np.isnan(y[[1, 4]]).all()
    assert np.isnan(variance[[1, 4]]).all()
    assert np.array_equal(y[[0, 2, 3, 5]], clean[[0, 2, 3, 5]])


@pytest.mark.parametrize("width", [1000, 70004])
def test_rms_norm_of_values_whose_squares_overflow(device, width):
    x = normal(2, width)
    x[0, 0] = x[1, -1] = 1e20
    assert check(f"rms_norm_forward x=f32:2x{width}", device, x=x).ratio <= 1


def test_an_infinity_spoils_the_mean_wherever_it_is(device):
    x = np.float16(normal(2, 200))
    x[0, 0] = x[1, 99] = np.inf
    assert np.isnan(get(device, ab.layer_norm_forward(put(device, x))[1].mean)).all()
