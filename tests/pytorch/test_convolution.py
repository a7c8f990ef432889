"""enable's convolution, beyond PyTorch's own samples."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import amd_backend.torch as abt
from amd_backend.torch import dispatcher
from tests.pytorch.support import only_on_gpu, results_of
from tests.pytorch.test_enable import assert_as_stock, served

aten = torch.ops.aten
LAST = torch.channels_last


def reasons():
    return {why for row in abt.report() for why in row.reasons}


@pytest.mark.parametrize(
    "wanted", [(True, False, False), (False, True, False), (False, False, True)]
)
def test_each_gradient_alone(place, without_cudnn, wanted):
    x, weight, dy = (torch.randn(s, device=place) for s in ((2, 4, 9), (4, 1, 3), (2, 4, 7)))
    arguments = dy, x, weight, [4], [1], [0], [1], False, [0], 4, wanted
    with abt.enable(device=place):
        found = aten.convolution_backward(*arguments)
    assert served() == {"convolution_backward": 1}
    assert tuple(gradient is not None for gradient in found) == wanted
    n = wanted.index(True)
    torch.testing.assert_close(found[n], aten.convolution_backward(*arguments)[n])


@pytest.mark.parametrize("last", [0, 1], ids=["x", "weight"])
@pytest.mark.parametrize("rank", [1, 2])
def test_channels_last_on_the_cpu_is_as_stock(host, last, rank):
    inputs = [torch.randn((2, 4, 6, 5)[: rank + 2]), torch.randn((6, 4, 3, 3)[: rank + 2])]
    inputs[last] = inputs[last].movedim(1, -1).contiguous().movedim(-1, 1)
    assert_as_stock("cpu", getattr(functional, f"conv{rank}d"), *inputs)


def test_second_derivatives(place, without_cudnn):
    shapes = (2, 2, 5), (2, 1, 2), (2,)
    inputs = [torch.randn(s, dtype=torch.float64, device=place, requires_grad=True) for s in shapes]
    with abt.enable(device=place):
        assert torch.autograd.gradgradcheck(lambda *a: functional.conv1d(*a, 2, 1, 1, 2), inputs)
    assert served()["convolution_backward"] > 0 == len(reasons())


def test_every_new_size_is_served(place, without_cudnn, monkeypatch):
    monkeypatch.setitem(dispatcher.FREE_PLANS, place.upper(), 1)
    layer = nn.Conv1d(1, 1, 3, device=place)
    with abt.enable(device=place):
        [layer(torch.ones(1, 1, length, device=place)) for length in range(3, 9)]
    assert served() == {"convolution": 6}


@only_on_gpu
def test_on_nvidia_it_depends_on_cudnn(place):
    if torch.version.hip:
        pytest.skip("on ROCm every call is served")
    dense, depthwise = (nn.Conv2d(64, 64, 7, groups=groups).cuda() for groups in (1, 64))
    x = torch.randn(64, 64, 64, 64, device="cuda")
    with abt.enable():
        dense(x), depthwise(x), nn.ConvTranspose2d(64, 1, 2).cuda()(x)
        assert served() == {"convolution": 1}
        assert reasons() == {"PyTorch is faster on this convolution, with cuDNN"}
        torch._C._set_cudnn_enabled(False)
        try:
            dense(x)
        finally:
            torch._C._set_cudnn_enabled(True)
    assert served() == {"convolution": 2}


@pytest.mark.parametrize("compiled", [False, True])
@only_on_gpu
def test_a_channels_last_model_stays_so_without_cudnn(place, without_cudnn, fresh, compiled):
    """Unless it is compiled: then its graph checks for the strides of PyTorch's own kernel."""
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Tanh(), nn.ConvTranspose2d(16, 8, 2, 2))
    model = model.to(place, memory_format=LAST)
    x = torch.randn(4, 16, 9, 9, device=place).contiguous(memory_format=LAST)
    wanted = results_of(copy.deepcopy(model), x)
    if compiled:
        model.compile()
    with abt.enable(only="convolution"):
        torch.testing.assert_close(results_of(model, x), wanted, rtol=1e-4, atol=1e-4)
        assert compiled or model(x).is_contiguous(memory_format=LAST)
    assert served().keys() == {"convolution", "convolution_backward"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_has_the_convolution(place, without_cudnn):
    layer, (x, other) = nn.Conv1d(2, 2, 3, device=place), torch.randn(2, 1, 2, 7, device=place)
    with abt.enable(device=place):
        traced = torch.jit.trace(layer, x)
    assert reasons() == {"torch.jit.trace is recording it"}
    torch.testing.assert_close(traced(other), layer(other))
