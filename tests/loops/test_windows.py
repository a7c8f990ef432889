"""What all windows do with empty arrays, long sums and bad input."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import check, get, normal, put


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
