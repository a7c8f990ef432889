"""Pooling, resampling and local response normalization."""

from functools import partial

import numpy as np
import pytest

import amd_backend as ab
from tests.support import assert_is_the_gradient, check, get, normal, plan, put, require


def agree(device, shape, ours, theirs, channels_last=False):
    """ours(x) gives y and a function from dy to dx. theirs(x) is PyTorch's y."""
    torch, x = require("torch"), normal(*shape, dtype=float)

    def upload(values):
        return put(
            device,
            np.moveaxis(np.moveaxis(values, 1, -1).copy(), -1, 1) if channels_last else values,
        )

    y, backward = ours(upload(x))
    dy, tensor = normal(*y.shape, dtype=float, seed=1), torch.tensor(x, requires_grad=True)
    (wanted := theirs(tensor)).backward(torch.tensor(dy))
    dx = get(device, backward(upload(dy)))
    np.testing.assert_allclose(get(device, y), wanted.detach(), 1e-12, 1e-14)
    np.testing.assert_allclose(dx, tensor.grad, 1e-12, 1e-14)
    assert_is_the_gradient(dx, lambda values: get(device, ours(upload(values))[0]), x, dy)


def trained(forward, backward, *arguments, **options):
    def ours(x):
        y, saved = forward(x, *arguments, **options)
        return y, lambda dy: backward(dy, saved).dx

    return ours


pooling = partial(trained, ab.pool_forward, ab.pool_backward)
normalizing = partial(trained, ab.lrn_forward, ab.lrn_backward)


@pytest.fixture
def functional():
    return require("torch").nn.functional


@pytest.mark.parametrize("op", ["max", "avg_include_padding", "avg_exclude_padding"])
@pytest.mark.parametrize(
    ("shape", "window", "channels_last"),
    [
        ((2, 3, 17), (4, 3, 2), False),
        ((2, 4, 9, 8), (3, 2, 1), True),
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


def test_ties_nans_and_minus_infinity_pool_as_in_pytorch(device, functional):
    torch, x = require("torch"), np.rint(normal(2, 4, 9, 8, dtype=float))
    x[0, 0], x[0, 1, :, ::2], x[1, 0, 3:5, 4], x[1, 1, 8, 6:] = -np.inf, -np.inf, np.nan, np.nan
    tensor = torch.tensor(x, requires_grad=True)
    (wanted := functional.max_pool2d(tensor, 3, 2, 1)).sum().backward()
    y, backward = pooling("max", 3, 2, 1)(put(device, x))
    np.testing.assert_array_equal(get(device, y), wanted.detach())
    np.testing.assert_array_equal(get(device, backward(put(device, np.ones(y.shape)))), tensor.grad)
    np.testing.assert_array_equal(
        get(device, ab.pool(put(device, x), "max", 3, 2, 1)), wanted.detach()
    )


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
    ("shape", "size", "channels_last"),
    [((2, 12, 5), 5, False), ((2, 8, 3, 3), 4, True), ((2, 7, 2, 2), 40, False)],
)
def test_lrn_across_channels_agrees_with_pytorch(device, functional, shape, size, channels_last):
    options = {"alpha": 0.5, "beta": 0.75 if size == 5 else 0.6, "k": 2.0}
    theirs = partial(functional.local_response_norm, size=size, **options)
    agree(device, shape, normalizing(size, **options), theirs, channels_last)


def test_lrn_within_a_channel_agrees_with_pytorch(device, functional):
    def theirs(x):
        return x * (1 + 0.5 * functional.avg_pool2d(x * x, 3, 1, 1)) ** -0.75

    agree(device, (2, 3, 6, 5), normalizing(3, alpha=0.5, mode="within_channel"), theirs)


@pytest.mark.parametrize(
    "line",
    [
        "pool_backward x=f32:0x3x4x4 op=max kernel=2",
        "pool_backward x=f32:2x3x1 op=max kernel=2 stride=1 padding=2 dilation=3",
        "pool_backward x=f32:2x3x1 op=avg_exclude_padding kernel=2 stride=1 padding=2 dilation=3",
        "resample x=f32:2x0x4x4 size=8 mode=linear",
        "lrn_backward x=f32:2x0x4 size=3",
    ],
)
def test_empty_arrays_and_windows(device, line):
    assert check(line, device).ratio <= 1


def test_long_windows_do_not_drift(device):
    x = put(device, np.full((1, 1, 200_000), 0.1, np.float32))
    average = get(device, ab.pool(x, "avg_include_padding", 199_999))
    np.testing.assert_allclose(average, 0.1, 3e-7)
    np.testing.assert_allclose(get(device, ab.resample_backward(x, 2, "nearest")), 1e4, 3e-7)


def test_options_are_checked_whatever_ran_before(host):
    x = normal(1, 2, 4, 4)
    assert ab.pool(x, "max", np.array([2, 2])).shape == (1, 2, 2, 2)
    with pytest.raises(TypeError, match=r"kernel is 2\.0"):
        ab.pool(x, "max", (2.0, 2.0))


def gradient_after(forward, backward):
    y, saved = forward
    return backward(y[:1], saved)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "op is 'avg'", lambda x: ab.pool(x, "avg", 2)),
        (ValueError, "1 to 3 more", lambda x: ab.pool(x[0, 0], "max", 2)),
        (ValueError, "the batch's", lambda x: ab.pool(x, "max", 2, axis=0)),
        (ValueError, "a list of 2", lambda x: ab.pool(x, "max", (2, 2, 2))),
        (TypeError, "kernel is 2.0", lambda x: ab.pool(x, "max", 2.0)),
        (ValueError, "stride is 0", lambda x: ab.pool(x, "max", 2, 0)),
        (ValueError, "dilation is 0", lambda x: ab.pool(x, "max", 2, dilation=0)),
        (ValueError, "padding is -1", lambda x: ab.pool(x, "max", 2, padding=-1)),
        (ValueError, "padding is 2", lambda x: ab.pool(x, "max", 2, padding=2)),
        (ValueError, "a pair", lambda x: ab.pool(x[0], "max", 3, padding=(0, 1))),
        (ValueError, "a window of 9", lambda x: ab.pool(x, "max", 9)),
        (ValueError, r"2\*\*30", lambda x: ab.pool(x, "max", 2**20, padding=2**19)),
        (
            ValueError,
            "dy has shape",
            lambda x: gradient_after(ab.pool_forward(x, "max", 2), ab.pool_backward),
        ),
        (
            ValueError,
            "from lrn_forward",
            lambda x: gradient_after(ab.lrn_forward(x, 3), ab.pool_backward),
        ),
        (ValueError, "mode is 'cubic'", lambda x: ab.resample(x, 4, "cubic")),
        (ValueError, "size is 0", lambda x: ab.resample(x, (4, 0), "linear")),
        (ValueError, "each spatial extent", lambda x: ab.resample(x[..., :0], 4, "linear")),
        (ValueError, "size is 0", lambda x: ab.lrn(x, 0)),
        (ValueError, "alpha is -1", lambda x: ab.lrn(x, 3, alpha=-1)),
        (ValueError, "mode is 'within'", lambda x: ab.lrn(x, 3, mode="within")),
        (ValueError, "out overlaps x", lambda x: ab.lrn(x, 3, out=x)),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(normal(2, 4, 8, 8))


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
