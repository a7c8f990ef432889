import copy
import dataclasses

import numpy as np
import pytest

import amd_backend as ab
from tests.support import get, normal, plan, put


def reduce(device, values, *arguments, **options):
    return get(device, ab.reduce(put(device, values), *arguments, **options))


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, -1, 1, (0, 2), (2, -2), ()], ids=str)
def test_axes_are_numpys(device, axis, keepdims):
    x = np.rint(8 * normal(3, 5, 8))  # whole numbers, which sum exactly
    y, wanted = reduce(device, x, "sum", axis, keepdims=keepdims), x.sum(axis, keepdims=keepdims)
    assert y.dtype == wanted.dtype
    assert np.array_equal(y, wanted)


@pytest.mark.parametrize(
    ("op", "options", "formula"),
    [
        ("max", {}, lambda x: x.max(1)),
        ("min", {}, lambda x: x.min(1)),
        ("mul", {}, lambda x: x.prod(1)),
        ("mean", {}, lambda x: x.mean(1)),
        ("norm_lp_sum", {}, lambda x: np.linalg.norm(x, axis=1)),
        ("norm_lp_max", {"p": 3, "eps": 8}, lambda x: np.maximum(np.linalg.norm(x, 3, 1), 2)),
        ("norm_lp_power_p_sum", {"p": 1, "eps": 2}, lambda x: abs(x).sum(1) + 2),
    ],
)
def test_ops_agree_with_numpy(device, op, options, formula):
    x = normal(9, 8)
    np.testing.assert_allclose(reduce(device, x, op, 1, **options), formula(np.float64(x)), 2e-6)


@pytest.mark.parametrize(("shape", "axis"), [((3, 30000), 1), ((2000, 16), 0), ((5, 16), 0)])
def test_extremes_of_one_sign_and_nan(device, shape, axis):
    x = -1 - abs(normal(*shape))
    x[2, 1] = np.nan
    assert np.array_equal(reduce(device, x, "max", axis), x.max(axis), equal_nan=True)


def test_a_long_product(device):
    x = 1 + normal(3, 30000) / 100
    np.testing.assert_allclose(reduce(device, x, "mul", 1), np.float64(x).prod(1), 1e-4)


def test_infinities_survive_a_long_sum(device):
    x = normal(4, 30000)
    x[0, 5], x[1, 5], x[2, [5, 20000]] = np.inf, -np.inf, (np.inf, -np.inf)
    y = reduce(device, x, "sum", 1)
    assert np.array_equal(y[:3], [np.inf, -np.inf, np.nan], equal_nan=True)
    assert np.isfinite(y[3])


def test_the_error_of_a_sum_does_not_grow_with_a_threads_share(device):
    """With one compute unit, each thread adds 1024 packs."""
    small = copy.copy(device)
    small.target = dataclasses.replace(device.target, compute_units=1)
    x, y = put(device, np.full((4, 2**20), 0.1, np.float32)), put(device, normal(4))
    ab.Reduce(ab.Layout.of(x), "mean", 1, device=small).execute(x, y=y)
    np.testing.assert_allclose(get(device, y), np.float32(0.1), 4 * np.finfo(np.float32).eps)


@pytest.mark.parametrize(("op", "value"), [("sum", 0), ("mul", 1), ("mean", np.nan)])
def test_empty_reductions(device, op, value):
    x = np.empty((3, 0), np.float32)
    assert np.array_equal(reduce(device, x, op, 1), [value] * 3, equal_nan=True)
    assert reduce(device, x, op, 0).shape == (0,)


def test_an_array_without_axes(device):
    assert reduce(device, np.float32(3), "sum").tolist() == 3


def test_integers_are_exact_and_saturate(device):
    x = np.array([[2**30 + 1, 2**30 - 4], [2**30, 2**30], [-(2**31), -1]], np.int32)
    assert reduce(device, x, "sum", [1]).tolist() == [2**31 - 3, 2**31, -(2**31) - 1]
    assert reduce(device, x, "sum", [1], dtype="s32").tolist() == [2**31 - 3, 2**31 - 1, -(2**31)]


def test_the_result_keeps_the_memory_order(host):
    x = normal(2, 6, 5, 8).transpose(0, 3, 1, 2)
    assert ab.Layout.of(ab.reduce(x, "sum", 2)).tag == "acb"


def test_small_or_many_groups_take_one_launch(device):
    for line in ("x=f32:20000", "x=f32:8192x65536 axis=1", "x=f32:9999x3x64 axis=1"):
        assert len(plan(f"reduce {line} op=sum", device).plan.kernels[0].grid(device.target)) == 1


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "op is 'prod'", {"op": "prod"}),
        (ValueError, "axis is 3", {"axis": (0, 3)}),
        (ValueError, "each axis at most once", {"axis": (1, -2)}),
        (TypeError, "axis is True", {"axis": True}),
        (TypeError, r"axis is \(True,\)", {"axis": (True,)}),
        (TypeError, r"axis is \[1.0\]", {"axis": [1.0]}),
        (ValueError, "max needs an element", {"op": "max", "axis": 2}),
        (ValueError, "p is 0.5", {"p": 0.5}),
        (ValueError, "p is inf", {"p": np.inf}),
        (ValueError, "eps is -1", {"eps": -1}),
        (TypeError, "keepdims is 0", {"keepdims": 0}),
        (TypeError, "dtype is s4", {"dtype": "s4"}),
        (ValueError, r"must have shape \(2, 0\)", {"out": normal(2, 1, 0)}),
        (ValueError, r"broadcast to \(2, 0\)", {"post_ops": [ab.post.prelu(normal(3, 1))]}),
    ],
)
def test_bad_input(host, error, message, arguments):
    x, good = normal(2, 3, 0), {"op": "sum", "axis": (1,)}
    ab.reduce(x, **good)  # which the cache must not take the bad call for
    with pytest.raises(error, match=message):
        ab.reduce(x, **good | arguments)
