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


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("nearest_floor", {"size": (7, 4)}),
        ("nearest_floor", {"scale_factor": (1.75, 0.75)}),
        ("linear", {"scale_factor": 1.3}),
        ("linear", {"size": (9, 1), "align_corners": True}),
    ],
)
def test_pytorchs_other_places(device, functional, mode, options):
    def ours(x):
        y, again = ab.resample(x, mode=mode, **options), options | {"size": (5, 6)}
        return y, lambda dy: ab.resample_backward(dy, mode=mode, **again)

    name = "bilinear" if mode == "linear" else "nearest"
    agree(device, (2, 3, 5, 6), ours, partial(functional.interpolate, mode=name, **options))


@pytest.mark.parametrize(
    ("tag", "variant"), [("nchw", "plane_by_plane"), ("nhwc", "planes_in_packs")]
)
def test_a_single_pixel_is_planned_for_its_results_order(host, tag, variant):
    x = ab.Layout((8, 256, 1, 1), "f32", tag)
    assert ab.Resample(x, 63, device="host").plan.variant == variant


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 8, "align_corners": True}, 'only "linear" has it'),
        ({"size": 9, "scale_factor": 2}, r"takes \[4\] to \[8\]"),
        ({"scale_factor": (2, 2)}, "a list of 1"),
        ({"scale_factor": 0.1}, "the size that scale_factor gives"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        ab.resample(np.ones((1, 2, 4), np.float32), **options)
