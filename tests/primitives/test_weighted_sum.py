"""The weighted sum."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import BF16, get, normal, put, require


def test_a_late_f64_array_makes_the_whole_sum_f64(host):
    arrays = [np.float32([1e8]), np.float32([1]), *[np.float32([0])] * 14, np.zeros(1)]
    assert ab.weighted_sum(arrays)[0] == 1e8 + 1


@pytest.mark.parametrize("count", [2, 17, 47])
def test_a_sum_of_any_number_is_rounded_once(device, count):
    """The terms are exact in f32, and their partial sums are not in bf16."""
    torch, weights = require("torch"), [(-0.5, 1, 3)[i % 3] for i in range(count)]
    values = [np.rint(40 * normal(5, 8, seed=i)).astype(BF16) for i in range(count)]
    exact = sum(w * torch.tensor(v.astype(float)) for w, v in zip(weights, values, strict=True))
    arrays = [put(device, v) for v in values]
    assert "copy_packs" in ab.explain(ab.weighted_sum, arrays, weights)
    assert np.array_equal(get(device, ab.weighted_sum(arrays, weights)), exact.numpy().astype(BF16))
    assert ab.weighted_sum(arrays, weights, out=arrays[0]) is arrays[0]
    assert np.array_equal(get(device, arrays[0]), exact.numpy().astype(BF16))


def test_the_sums_executor_takes_a_list(host):
    a, b, y = normal(3, 4), normal(3, 4, seed=1), np.empty((3, 4), np.float32)
    ab.WeightedSum([ab.Layout.of(a)] * 2, np.array([1, -1]), device=host).execute([a, b], y=y)
    assert np.array_equal(y, a - b)
