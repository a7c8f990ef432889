"""Resampling."""

from functools import partial

import numpy as np
import pytest

import amd_backend as ab
from tests.primitives.windows import agree
from tests.support import check, get, plan, put


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("shape", "size", "channels_last"),
    [
        ((2, 3, 6), [24], False),
        ((2, 3, 1, 1), [5, 6], False),
        ((2, 3, 5, 6), [7, 12], False),
        ((2, 4, 5, 14), [23, 3], True),
        ((1, 2, 1, 6, 7), [3, 6, 9], False),
    ],
)
def test_resampling_agrees_with_pytorch(device, functional, mode, shape, size, channels_last):
    def ours(x):
        return ab.resample(x, size, mode), lambda dy: ab.resample_backward(dy, shape[2:], mode)

    name = (
        "nearest-exact" if mode == "nearest" else ("linear", "bilinear", "trilinear")[len(size) - 1]
    )
    agree(device, shape, ours, partial(functional.interpolate, size=size, mode=name), channels_last)


def test_resampling_to_the_same_size_changes_nothing(device):
    x = np.array([[[1, np.inf, 3, np.nan, 5]]], np.float32)
    np.testing.assert_array_equal(get(device, ab.resample(put(device, x), 5, "linear")), x)


@pytest.mark.parametrize("name", ["resample x", "resample_backward dy"])
def test_places_stay_exact_where_their_products_pass_32_bits(device, name):
    line = f"{name}=f32:1x1x70001 size=50021 mode=linear"
    assert plan(line, device).plan.kernels[0].index_bits == 64
    assert check(line, device).ratio <= 1
