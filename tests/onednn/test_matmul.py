"""Matmul beside oneDNN's, on the same bytes."""

import numpy as np
import pytest

import amd_backend as ab
from tests.onednn import oracle, ours
from tests.onednn.oracle import Memory
from tests.support import get, normal, put

pytestmark = pytest.mark.onednn

DEPTH, COLUMNS = 256, 40
each_height = pytest.mark.parametrize("rows", [3, 70])


def integers(low, high, *shape, dtype):
    return np.random.default_rng(abs(high)).integers(low, high, shape).astype(dtype)


def both(device, x, weights, dtype, group=None, **quantizers):
    bias = Memory.of(np.round(8 * normal(1, COLUMNS)))
    theirs = oracle.matmul(x, weights, bias, dtype, group, **quantizers).values
    given = {n: put(device, q) if isinstance(q, np.ndarray) else q for n, q in quantizers.items()}
    arrays = (ours.upload(device, memory) for memory in (x, weights, bias))
    y = ab.matmul(*arrays, dtype=dtype, group=group and (group, 1), **given)
    return get(device, y), theirs


@each_height
@pytest.mark.parametrize("tag", ["ab", "ba"])
def test_f32(device, rows, tag):
    x, weights = Memory.of(normal(rows, DEPTH)), Memory.of(normal(DEPTH, COLUMNS, seed=1), tag)
    np.testing.assert_allclose(*both(device, x, weights, "f32"), rtol=1e-5, atol=1e-4)


@each_height
@pytest.mark.parametrize("dtype", ["s32", "s8"])
def test_integers_are_the_same_to_the_bit(device, rows, dtype):
    """The weights have seven bits, since oneDNN's AVX2 kernels saturate pairs of products in 16."""
    x = Memory.of(integers(0, 256, rows, DEPTH, dtype=np.uint8))
    weights = Memory.of(integers(-64, 64, DEPTH, COLUMNS, dtype=np.int8), "ba")
    quantizers = {"src_zero_point": 120, "weights_zero_point": np.int32([[3]])}
    if dtype == "s8":
        scales = 2.0 ** integers(-6, -3, 1, COLUMNS, dtype=np.float32)
        quantizers |= {
            "src_scale": 0.25,
            "weights_scale": scales,
            "dst_scale": 4,
            "dst_zero_point": 5,
        }
    np.testing.assert_array_equal(*both(device, x, weights, dtype, **quantizers), strict=True)


@each_height
@pytest.mark.parametrize("dtype", ["u8", "u4", "s4"])
def test_grouped_weights(device, rows, dtype):
    weights = oracle.reorder(Memory.of(8 * normal(DEPTH, COLUMNS, seed=1)), "ba", dtype)
    scales = 1 + normal(DEPTH // 64, COLUMNS, seed=2) ** 2
    zero_points = integers(0, 8, DEPTH // 64, COLUMNS, dtype=np.int8)
    quantizers = {"weights_scale": scales, "weights_zero_point": zero_points}
    found = both(device, Memory.of(normal(rows, DEPTH)), weights, "f32", 64, **quantizers)
    np.testing.assert_allclose(*found, rtol=0, atol=2e-6 * abs(found[1]).max())
