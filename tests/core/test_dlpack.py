"""Arrays of other libraries, by way of JAX."""

import gc
import os
import weakref

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.harness import harness
from tests.support import get, normal, put, require


@pytest.fixture(params=["host", "gpu"])
def place(request):
    """A device of ours, and what puts an array on JAX's counterpart of it."""
    device = request.getfixturevalue("host" if request.param == "host" else "cupy_gpu")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = require("jax")
    try:
        theirs = jax.devices("cpu" if request.param == "host" else "gpu")[0]
    except RuntimeError:
        pytest.skip("JAX sees no GPU")
    return device, lambda values: jax.device_put(values, theirs)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int8", "bool"])
def test_results_come_back_in_the_devices_own_arrays(place, dtype):
    device, to_jax = place
    values = (4 * normal(6, 16)).astype(dtype)
    y = ab.reorder(to_jax(values), "ba")
    assert type(y) is type(harness(device).buffer(1))
    assert np.array_equal(get(device, y), values)


def test_a_forward_and_backward_pass(place):
    device, to_jax = place
    x, scale, dy = normal(6, 16), normal(16, seed=1), normal(6, 16, seed=2)

    def passes(there):
        y, saved = ab.layer_norm_forward(there(x), there(scale))
        gradients = ab.layer_norm_backward(there(dy), saved)
        return [get(device, array).tolist() for array in (y, gradients.dx, gradients.dscale)]

    assert passes(to_jax) == passes(lambda values: put(device, values))


@pytest.mark.parametrize("place", ["gpu"], indirect=True)
def test_an_executor_on_a_stream_of_its_own(place):
    device, to_jax = place
    x, stream = normal(6, 16), harness(device).own_stream()
    y = put(device, np.zeros_like(x))
    ab.Reorder(ab.Layout.of(x), device=device).execute(to_jax(x) * 2, y=y, stream=stream)
    stream.synchronize()
    assert np.array_equal(get(device, y), 2 * x)


def test_they_are_never_written(place):
    _, to_jax = place
    x = to_jax(normal(6, 16))
    with pytest.raises(ValueError, match=r"out is a .* immutable"):
        ab.layer_norm(x, out=x)


def test_a_failed_export_names_the_argument(place):
    _, to_jax = place
    scale = to_jax(normal(16))
    scale.delete()
    with pytest.raises(TypeError, match="scale cannot be exported"):
        ab.layer_norm(to_jax(normal(6, 16)), scale)


@pytest.mark.parametrize("place", ["gpu"], indirect=True)
def test_a_dropped_array_outlives_the_work_on_it_and_no_more(place):
    device, to_jax = place
    x = to_jax(normal(6, 16))
    watcher, y = weakref.ref(x), ab.layer_norm(x)
    del x
    gc.collect()
    assert watcher() is not None
    get(device, y)
    ab.layer_norm(to_jax(normal(6, 16)))
    gc.collect()
    assert watcher() is None
