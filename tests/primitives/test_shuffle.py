"""Shuffle."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import assert_is_the_gradient, get, normal, put, require


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw8c"])
def test_shuffle_agrees_with_pytorch_and_backward_undoes_it(device, tag):
    torch, x = require("torch"), normal(2, 12, 4, 4)
    y = ab.shuffle(ab.reorder(put(device, x), tag), 3)
    np.testing.assert_array_equal(get(device, y), torch.channel_shuffle(torch.tensor(x), 3))
    np.testing.assert_array_equal(get(device, ab.shuffle_backward(y, 3)), x)


def test_shuffle_backward_agrees_with_finite_differences(device):
    x, dy = normal(6, 5, dtype=float), normal(6, 5, dtype=float, seed=1)
    dx = get(device, ab.shuffle_backward(put(device, dy), 2, axis=0))
    assert_is_the_gradient(dx, lambda v: get(device, ab.shuffle(put(device, v), 2, 0)), x, dy)


def test_shuffle_moves_the_bits_of_any_type(host):
    x = np.arange(6) * (1 + 2j)
    assert np.array_equal(ab.shuffle(x, 3, axis=-1), x[[0, 2, 4, 1, 3, 5]])
