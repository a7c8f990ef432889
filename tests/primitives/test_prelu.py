"""PReLU."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import assert_is_the_gradient, get, normal, put, require


@pytest.mark.parametrize(
    ("shape", "axis"), [((6,), None), ((1,), None), ((6, 1, 5), None), ((3, 6, 4, 5), None)]
)
def test_prelu_agrees_with_pytorch_and_finite_differences(device, shape, axis):
    torch = require("torch")
    x, dy, slope = (
        normal(*s, dtype=float, seed=i) for i, s in enumerate([(3, 6, 4, 5)] * 2 + [shape])
    )

    def forward(x, slope):
        return get(device, ab.prelu(put(device, x), put(device, slope), axis=axis))

    grads = ab.prelu_backward(*(put(device, values) for values in (dy, x, slope)), axis=axis)
    dx, dslope = get(device, grads.dx), get(device, grads.dslope)
    assert_is_the_gradient(dx, lambda values: forward(values, slope), x, dy)
    assert_is_the_gradient(dslope, lambda values: forward(x, values), slope, dy)

    tx, weight = (torch.tensor(values, requires_grad=True) for values in (x, slope))
    y = torch.prelu(tx, weight) if slope.ndim == 1 else torch.where(tx > 0, tx, weight * tx)
    y.backward(torch.tensor(dy))
    for ours, theirs in (forward(x, slope), y.detach()), (dx, tx.grad), (dslope, weight.grad):
        np.testing.assert_allclose(ours, theirs, 1e-12)
