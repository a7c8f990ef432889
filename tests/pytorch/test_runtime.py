"""Tensors on a GPU use the runtime and the compiler that came with PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn import functional

import amd_backend as ab
from amd_backend.devices import gpu_device
from tests.pytorch.support import only_on_gpu
from tests.support import run_python

pytestmark = only_on_gpu


def normalized(x):
    return functional.batch_norm(x, None, None, training=True)


def test_they_need_no_other_package_and_compile_once(place, tmp_path):
    program = """
import sys
sys.modules["cupy"] = sys.modules["hip"] = None
import torch, amd_backend as ab
from amd_backend.devices.rtc import RuntimeCompiler
if sys.argv[1] == "warm":
    del RuntimeCompiler._build
x = torch.tensor([[1.0], [3.0]], device="cuda")
assert ab.batch_norm(x, eps=0).tolist() == [[-1], [1]]
"""
    for cache in ("cold", "warm"):
        run_python("-c", program, cache, AMD_BACKEND_CACHE_DIR=tmp_path)


@pytest.mark.parametrize("call", [ab.batch_norm, ab.softmax], ids=["memset", "launch"])
def test_a_new_threads_first_call(place, call):
    x = torch.randn(40, 24, device=place)
    wanted, _ = call(x), call(x).shape  # the second leaves memory in the pool for the thread
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(call, x).result(), wanted)


def test_both_libraries_give_the_same_bits_and_share_executors(place):
    cupy = pytest.importorskip("cupy")
    x = torch.randn(400, 24, device=place)
    assert gpu_device(0, "torch").target == gpu_device(0, "cupy").target
    assert torch.equal(ab.batch_norm(x), torch.from_dlpack(ab.batch_norm(cupy.from_dlpack(x))))
    for planner in ("torch", "cupy"):
        executor = ab.Eltwise(ab.Layout.of(x), "relu", device=planner)
        executor.execute(x, y=(y := torch.empty_like(x)))
        executor.execute(cupy.from_dlpack(x), y=(other := cupy.empty(x.shape, "f4")))
        assert torch.equal(y, x.relu())
        assert torch.equal(y, torch.from_dlpack(other))


def test_results_follow_inference_mode_and_a_graphs_pool(place):
    x, graph = torch.randn(40, 24, device=place), torch.cuda.CUDAGraph()
    with torch.inference_mode():
        assert ab.batch_norm(x).is_inference()
    with torch.cuda.graph(graph):
        y = ab.batch_norm(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, normalized(x))
