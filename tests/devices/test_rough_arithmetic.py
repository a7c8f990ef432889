"""The host imitates AMD's reciprocal and exponential instructions, which flush denormals."""

import numpy as np

import amd_backend as ab
from amd_backend import reference
from tests.support import check, get, put


def test_a_divisor_whose_reciprocal_is_denormal(device):
    x, dy, options = np.float32([[1.2e19]]), np.float32([[1]]), {"alpha": 1, "beta": 0.1}
    _, saved = ab.lrn_forward(put(device, x), 1, **options)
    dx = get(device, ab.lrn_backward(put(device, dy), saved).dx)
    np.testing.assert_allclose(dx, reference.lrn_backward(dy, x, 1, **options)["dx"], 1e-5)


def test_sigmoid_where_it_becomes_denormal(device):
    x = np.linspace(-110, -80, 512, dtype=np.float32)
    assert check("eltwise x=f32:512 op=logistic", device, x=x).ratio <= 1
    assert check("eltwise x=f32:512 op=swish", device, x=x).ratio <= 1
