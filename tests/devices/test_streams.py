"""Streams and graphs, which only a GPU has."""

import concurrent.futures

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.harness import harness
from tests.support import get, normal, put


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def step(x):
    y, saved = ab.batch_norm_forward(x, activation="relu")
    return ab.reorder(ab.layer_norm(ab.batch_norm_backward(y, saved).dx), "ba")


def test_functions_in_a_graph_under_a_private_pool(gpu, cupy):
    """Capturing also proves that they use the current stream and never synchronize."""
    x, fresh = put(gpu, normal(500, 64)), normal(500, 64, seed=1)
    wanted = get(gpu, step(put(gpu, fresh)))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        result = step(x)
        graph = stream.end_capture()
    x.set(fresh)
    graph.launch()
    assert np.array_equal(get(gpu, result), wanted)


@pytest.mark.parametrize("by_handle", [False, True])
def test_an_executor_uses_the_stream_that_it_is_given(gpu, cupy, by_handle):
    x, y = put(gpu, normal(500, 64)), put(gpu, np.zeros((500, 64), np.float32))
    wanted = get(gpu, ab.batch_norm(x))
    executor = ab.BatchNormForward(ab.Layout.of(x), training=False)
    scratch = put(gpu, np.full(executor.scratch_size, 0xFF, np.uint8))
    stream = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    executor.execute(x, y=y, scratch=scratch, stream=stream.ptr if by_handle else stream)
    graph = stream.end_capture()
    assert not get(gpu, y).any()
    assert (get(gpu, scratch) == 0xFF).all()
    graph.launch()
    assert np.array_equal(get(gpu, y), wanted)


def test_many_threads_each_with_a_stream(gpu, cupy):
    inputs = [put(gpu, normal(5000, 64, seed=seed)) for seed in range(8)]
    wanted = [get(gpu, step(x)).tobytes() for x in inputs]

    def work(x):
        with cupy.cuda.Stream(non_blocking=True):
            return {get(gpu, result).tobytes() for result in [step(x) for _ in range(20)]}

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, inputs)) == [{bits} for bits in wanted]


def test_a_new_threads_first_call_may_be_a_fill(gpu):
    x, y = put(gpu, normal(50, 8)), put(gpu, np.zeros((50, 8), np.float32))
    executor = ab.BatchNormForward(ab.Layout.of(x), training=False)
    scratch = harness(gpu).buffer(executor.scratch_size)
    executor.execute(x, y=put(gpu, normal(50, 8)), scratch=scratch)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(executor.execute, x, y=y, scratch=scratch).result()
    assert np.array_equal(get(gpu, y), get(gpu, ab.batch_norm(x)))
