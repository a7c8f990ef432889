"""Executors and Saved either copy and pickle, or say why not."""

import copy
import pickle

import numpy as np
import pytest

import amd_backend as ab
from tests.support import get, normal, put


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_an_executor_runs(device, duplicate):
    values = normal(4, 8)
    x = put(device, values)
    executor = ab.Eltwise(ab.Layout.of(x), "relu", device=device)
    for _ in ("before it has run", "after"):
        twin = duplicate(executor)
        assert twin is not executor
        for each in (twin, executor):
            each.execute(x, y=(y := put(device, np.zeros_like(values))))
            assert np.array_equal(get(device, y), np.maximum(values, 0))


def test_an_executor_says_why_it_does_not_pickle(host):
    x = normal(4, 8)
    executor = ab.Eltwise(ab.Layout.of(x), "relu", device=host)
    for _ in ("before it has run", "after"):
        with pytest.raises(
            TypeError, match=r"Eltwise cannot be pickled, because .* build it again"
        ):
            pickle.dumps(executor)
        executor.execute(x, y=x)


def test_a_copy_of_saved_shares_its_arrays(host):
    y, saved = ab.layer_norm_forward(normal(4, 8))
    twin = copy.copy(saved)
    assert twin is not saved
    assert twin.x is saved.x
    assert np.array_equal(ab.layer_norm_backward(y, twin).dx, ab.layer_norm_backward(y, saved).dx)


@pytest.mark.parametrize("store", [pickle.dumps, copy.deepcopy])
def test_saved_says_why_it_does_not_pickle(host, store):
    _, saved = ab.layer_norm_forward(normal(4, 8))
    with pytest.raises(TypeError, match=r"deep-copied, because .* call layer_norm_forward again"):
        store(saved)
