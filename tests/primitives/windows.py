"""What the tests of pooling, resampling and LRN share."""

from functools import partial

import numpy as np

import amd_backend as ab
from tests.support import assert_is_the_gradient, get, normal, put, require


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
