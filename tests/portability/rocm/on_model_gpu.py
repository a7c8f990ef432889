"""test_hip_runtime.py runs these on the real runtime, through the one GPU library that is there."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.harness import harness
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.trial import check, plan
from amd_backend.core import function
from amd_backend.core.arrays import describe
from amd_backend.devices import gpu_device
from amd_backend.devices.device import Memset, Work
from amd_backend.devices.driver import Hip
from amd_backend.devices.gpu import FILL_SOURCE
from tests.portability.rocm.host_builds import model
from tests.portability.rocm.user_arrays import fetch, place, step
from tests.support import normal

rocm = gpu_device()
VALUES = normal(4000, 24)


@contextlib.contextmanager
def gpu_held():
    model.hold()
    try:
        yield
    finally:
        model.release()


def assert_is_a_step(y, values):
    np.testing.assert_allclose(fetch(rocm, y), step(values), atol=1e-4)


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
def test_every_variant(record):
    problems = {plan(p, rocm).plan.variant: p for p in record.samples}
    assert set(problems) == set(record.variants_on(rocm.target))
    for problem in problems.values():
        assert check(problem, rocm).ratio <= 1


def test_only_one_library_is_in_use():
    wanted = {"CuPy": {"cupy", "hip"}, "PyTorch": {"torch"}}[rocm.library]
    assert_is_a_step(step(place(rocm, VALUES)), VALUES)
    assert {"cupy", "hip", "torch"} & set(sys.modules) == wanted


@pytest.mark.parametrize(("given", "memsets"), [(0, 2), (1, 1), (2, 0)])
def test_a_missing_scale_or_shift_is_a_memset(given, memsets):
    parameters = [normal(24), normal(24, seed=1)][:given]
    arrays = [place(rocm, values) for values in (VALUES, *parameters)]
    before = model.count_memsets()
    y = fetch(rocm, ab.batch_norm(*arrays))
    assert model.count_memsets() - before == memsets
    np.testing.assert_allclose(y, ab.batch_norm(VALUES, *parameters), atol=1e-4)


def filling(bits, words):
    return rocm.prepare(Work([Memset(0, 4, bits, words)]))


def test_a_fill_with_the_sign_bit_set():
    x = place(rocm, np.zeros(4, np.float32))
    filling(0xBF800000, 2)([describe(x, "x")[1]], None)
    assert fetch(rocm, x).tolist() == [0, -1, -1, 0]


def test_work_is_queued_on_the_current_stream():
    """The stream does not block, so work on any other could be overtaken by the download."""
    with harness(rocm).own_stream():
        fetch(rocm, step(x := place(rocm, VALUES)))
        before = model.count_kernels()
        with gpu_held():
            y = step(x)
            assert model.count_kernels() == before
        assert_is_a_step(y, VALUES)
        assert model.count_kernels() > before + 3


def test_an_executor_is_captured_from_the_stream_that_it_is_given():
    x, y = place(rocm, VALUES), place(rocm, 0 * VALUES)
    executor = ab.BatchNormForward(ab.Layout.of(x), training=False, device="rocm")
    arrays = {"x": x, "y": y, "scratch": harness(rocm).buffer(executor.scratch_size)}
    executor.execute(**arrays | {"y": place(rocm, VALUES)})

    def queue():
        capturing = rocm.stream()
        with harness(rocm).own_stream():
            executor.execute(**arrays, stream=capturing)

    replay = harness(rocm).capture(queue, [{}])
    assert not fetch(rocm, y).any()
    replay()
    np.testing.assert_allclose(fetch(rocm, y), ab.batch_norm(VALUES), atol=1e-4)


def test_threads_with_a_stream_each():
    def work(values):
        with harness(rocm).own_stream():
            return fetch(rocm, step(place(rocm, values)))

    inputs = [normal(4000, 24, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, inputs))
    np.testing.assert_allclose(results, list(map(step, inputs)), atol=1e-4)


@pytest.mark.parametrize(("version", "memsets"), [((7, 0, 51831), 0), ((7, 1, 0), 2)])
def test_a_graph_replays_on_new_data(monkeypatch, version, memsets):
    monkeypatch.setattr(Hip, "version", version)
    monkeypatch.setattr(function, "_cache", {})
    x, results = place(rocm, VALUES), []
    before = model.count_memsets()
    fetch(rocm, ab.batch_norm(x))
    assert model.count_memsets() - before == 2  # outside a graph, on any version
    replay = harness(rocm).capture(lambda: results.append(ab.batch_norm(x)), [{}])
    for seed in (1, 2):
        ab.reorder(place(rocm, values := normal(4000, 24, seed=seed)), out=x)
        before = model.count_memsets()
        replay()
        np.testing.assert_allclose(fetch(rocm, results[0]), ab.batch_norm(values), atol=1e-4)
        assert model.count_memsets() - before == memsets


def test_a_compilers_failure_has_its_log():
    with pytest.raises(ab.BackendError, match=r"(?s)cannot compile mine for gfx.*no_such_name"):
        rocm._compile_or_explain("mine", "int n = no_such_name;")


def test_a_runtimes_failure_is_named_and_cleared():
    with pytest.raises(ab.BackendError, match="hipMemsetD32Async gave hipErrorInvalidValue"):
        filling(0, 2)([-4], None)
    with pytest.raises(ab.BackendError, match="a launch on rocm:0 failed"):
        rocm.prepare(Work((), FILL_SOURCE, [("fill_words", 1)], 4096, bytes(24)))([], None)
    assert_is_a_step(step(place(rocm, VALUES)), VALUES)
