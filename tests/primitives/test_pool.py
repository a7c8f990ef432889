"""Pooling."""

from functools import partial

import numpy as np
import pytest

import amd_backend as ab
from tests.primitives.windows import agree, pooling
from tests.support import check, get, normal, plan, put, require


@pytest.mark.parametrize("op", ["max", "avg_include_padding", "avg_exclude_padding"])
@pytest.mark.parametrize(
    ("shape", "window", "channels_last"),
    [
        ((2, 3, 17), (4, 3, 2), False),
        ((2, 4, 9, 8), (3, 2, 1), True),
        ((3, 3, 80, 9), (13, 1, 6), False),
        ((1, 2, 5, 6, 7), ([2, 3, 3], [1, 2, 4], [1, 0, 1]), False),
    ],
)
def test_pooling_agrees_with_pytorch(device, functional, op, shape, window, channels_last):
    theirs = getattr(functional, f"{op[:3]}_pool{len(shape) - 2}d")
    options = {} if op == "max" else {"count_include_pad": "include" in op}
    agree(
        device, shape, pooling(op, *window), lambda x: theirs(x, *window, **options), channels_last
    )


def test_dilated_pooling_agrees_with_pytorch(device, functional):
    window = (3, 2), (2, 1), 1, (2, 3)
    agree(
        device, (2, 3, 9, 8), pooling("max", *window), lambda x: functional.max_pool2d(x, *window)
    )


def test_uneven_padding_is_pytorchs_ceil_mode(device, functional):
    theirs = partial(functional.avg_pool2d, kernel_size=3, stride=2, ceil_mode=True)
    agree(device, (2, 4, 8, 9), pooling("avg_exclude_padding", 3, 2, [(0, 1), 0]), theirs, True)


def test_pooling_a_whole_image_is_a_reduction(device):
    line = "pool_forward x=f32:2x4x7x7 op=avg_exclude_padding kernel=7 stride=1"
    assert plan(line, device).plan.variant == "whole_images"
    ours = pooling("avg_exclude_padding", 7, 1)
    agree(device, (2, 4, 7, 7), ours, lambda x: x.mean((2, 3), keepdim=True))


@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2)])
def test_ties_nans_and_minus_infinity_pool_as_in_pytorch(device, functional, window):
    torch, x = require("torch"), np.rint(normal(2, 4, 9, 8, dtype=float))
    x[0, 0], x[0, 1, :, ::2], x[1, 0, 3:5, 4], x[1, 1, 8, 6:] = -np.inf, -np.inf, np.nan, np.nan
    tensor = torch.tensor(x, requires_grad=True)
    (wanted := functional.max_pool2d(tensor, *window)).sum().backward()
    y, backward = pooling("max", *window)(put(device, x))
    np.testing.assert_array_equal(get(device, y), wanted.detach())
    np.testing.assert_array_equal(get(device, backward(put(device, np.ones(y.shape)))), tensor.grad)
    np.testing.assert_array_equal(
        get(device, ab.pool(put(device, x), "max", *window)), wanted.detach()
    )


def test_a_mean_of_integers_is_rounded_as_a_quotient_is(device):
    """Its kernel multiplies by a reciprocal, which alone would miss ties."""
    x = np.random.default_rng(0).integers(0, 256, (1, 64, 30, 42), np.uint8)
    for kernel in ((2, 3), (2, 7), (6, 7), (10, 3)):
        sums = x.reshape(1, 64, -1, kernel[0], 42 // kernel[1], kernel[1]).sum((3, 5))
        y = ab.pool(put(device, x), "avg_include_padding", kernel, dtype="f32")
        np.testing.assert_array_equal(
            get(device, y), np.float32(sums) / np.float32(np.prod(kernel))
        )


@pytest.mark.parametrize("op", ["max", "avg_exclude_padding"])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("stride", [1, 3])
def test_padding_takes_no_time(device, op, dilation, stride):
    """Going through it would take hours. The same windows with less of it give the same results."""
    x = put(device, normal(2, 64, 9))

    def results(padding):
        y, saved = ab.pool_forward(x, op, 2 * padding // dilation, stride, padding, dilation)
        return get(device, y), get(device, ab.pool_backward(y, saved).dx)

    for found, wanted in zip(results(2**29), results(20), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6, 1e-6)
    line = f"x=f32:2x64x9 op={op} kernel={40 // dilation} padding=20"
    assert check(f"pool_backward {line} stride={stride} dilation={dilation}", device).ratio <= 1


@pytest.mark.parametrize("op", ["max", "avg_include_padding", "avg_exclude_padding"])
def test_ceil_mode_adds_only_windows_that_start_before_the_padding(device, functional, op):
    window, theirs = ([3, 2], 2, 1), getattr(functional, f"{op[:3]}_pool2d")
    options = {"ceil_mode": True} | ({} if op == "max" else {"count_include_pad": "include" in op})
    ours = pooling(op, *window, ceil_mode=True)
    agree(device, (2, 3, 8, 5), ours, lambda x: theirs(x, *window, **options))


@pytest.mark.parametrize(("op", "channels_last"), [("max", False), ("avg_include_padding", True)])
def test_adaptive_windows_agree_with_pytorch(device, functional, op, channels_last):
    theirs = partial(getattr(functional, f"adaptive_{op[:3]}_pool2d"), output_size=(4, 5))
    agree(device, (2, 4, 9, 3), pooling(op, output_size=(4, 5)), theirs, channels_last)


def test_indices_count_through_an_image_and_serve_backward(device):
    x = put(device, [[[[1, 9, 2, 2], [3, 4, 2, 2]], [[0, 0, 5, 6], [8, 0, 7, 1]]]], np.float32)
    y, saved = ab.pool_forward(x, "max", 2, return_indices=True)
    indices = get(device, ab.pool(x, "max", 2, return_indices=True)[1])
    assert indices.dtype == np.int64
    assert indices.tolist() == get(device, saved.indices).tolist() == [[[[1, 2]], [[4, 6]]]]
    dx = get(device, ab.pool_backward(y, saved).dx).reshape(2, 8)
    assert dx.tolist() == [[0, 9, 2, 0, 0, 0, 0, 0], [0, 0, 0, 0, 8, 0, 7, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of kernel and output_size"),
        ({"kernel": 2, "output_size": 2}, "one of kernel and output_size"),
        ({"output_size": 2, "padding": 1}, "output_size is given with"),
        ({"output_size": 0}, "output_size is 0"),
        ({"kernel": 2, "return_indices": True}, 'only "max" has them'),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        ab.pool(normal(1, 2, 4), "avg_include_padding", **options)


def test_inference_returns_its_indices(device):
    check("pool_forward x=f32:3x4x8 op=max kernel=2 return_indices=True training=False", device)
