"""Reduce and softmax agree with oneDNN."""

import numpy as np
import pytest

import amd_backend as ab
from tests.onednn import oracle, ours
from tests.onednn.oracle import Memory
from tests.onednn.test_norms import assert_agree
from tests.support import get, normal

pytestmark = pytest.mark.onednn


@pytest.mark.parametrize("op", oracle.REDUCTIONS)
def test_reduce(device, op):
    """The sums of powers lie on both sides of eps."""
    x, options = Memory.of(normal(3, 20, 4) + 1), {"p": 2.5, "eps": 40}
    y = ab.reduce(ours.upload(device, x), op, (0, 2), keepdims=True, **options)
    np.testing.assert_allclose(get(device, y), oracle.reduce(x, op, (0, 2), **options).values, 1e-5)


@pytest.mark.parametrize("log", [False, True])
def test_softmax_with_scales(device, log):
    x = Memory.of(np.int8(3 * normal(4, 10, 6)))
    options = {"dtype": "f32", "src_scale": 0.25, "dst_scale": 3.0}
    y, theirs = (
        ab.softmax(ours.upload(device, x), 1, log, **options),
        oracle.softmax(x, 1, log, **options),
    )
    assert_agree({"y": ours.download(device, y)}, {"y": theirs})
