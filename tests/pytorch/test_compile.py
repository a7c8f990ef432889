"""Under torch.compile, and in graphs."""

import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from amd_backend.torch import batch_norm_operators as batch
from amd_backend.torch import distributed, operators
from amd_backend.torch import group_norm_operators as group
from amd_backend.torch import layer_norm_operators as layer
from tests.pytorch.support import assert_same, only_on_gpu, resnet, with_converted


def every_norm():
    instance = nn.InstanceNorm2d(8, affine=True, track_running_stats=True)
    stem, block = resnet()[:3], resnet()[3]
    stem[1].momentum = None
    return nn.Sequential(stem, block, instance, nn.GroupNorm(2, 8), nn.LayerNorm(6), nn.RMSNorm(6))


def samples(place):
    def tensor(*shape):
        return torch.randn(shape, device=place, requires_grad=True)

    x, w, b, row = tensor(4, 8, 6, 6), tensor(8), tensor(8), tensor(6)
    last = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    plain, weight, ones = last.detach(), w.detach(), torch.ones(8, device=place)
    _, mean, variance, workspace = batch.batch_norm(plain, *[None] * 5, 1e-5, True, True)
    rows = layer.layer_norm(plain, None, None, 3, 1e-5, False, x.dtype)[1:]
    groups = group.group_norm(plain, None, None, 2, 1e-5, x.dtype)[1:]
    moments = distributed.local_moments(plain)[None]
    kept = plain, plain, weight, None, workspace, None, None, None
    return [
        (layer.layer_norm, (x, row, tensor(6), 3, 1e-5, False, torch.float32)),
        (layer.layer_norm, (last, row, None, 3, 1e-5, True, torch.float32)),
        (
            layer.layer_norm_backward,
            (plain, plain, row.detach(), None, *rows, 3, 1e-5, False, True),
        ),
        (group.group_norm, (x, w, b, 2, 1e-5, torch.float32)),
        (group.group_norm, (last, None, None, 2, 1e-5, torch.float64)),
        (group.group_norm_backward, (plain, plain, weight, None, *groups, 2, 1e-5, True)),
        (batch.batch_norm, (x, w, b, None, None, None, 1e-5, False, True)),
        (batch.batch_norm, (last, w, b, x, None, None, 1e-5, True, True)),
        (batch.batch_norm, (plain, weight, None, None, mean, variance, 1e-5, True, False)),
        (batch.batch_norm_backward, (*kept, False, True, True, True)),
        (batch.update_running, (ones, ones.clone(), mean, variance, 9, 0.1, None, None)),
        (distributed.local_moments, (plain,)),
        (distributed.batch_norm_from_moments, (plain, weight, None, plain, moments, 1e-5, True)),
        (distributed.local_sums, (plain, plain, workspace, True)),
        (operators.contiguous, (last,)),
    ]


@pytest.mark.slow
def test_opcheck(place):
    cases = samples(place)
    everything = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("amd_backend::")}
    assert {operator.registered._qualname for operator, _ in cases} == everything
    for operator, arguments in cases:
        assert set(torch.library.opcheck(operator.registered, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_a_whole_graph(place, dynamic):
    """On the CPU, Inductor's own C++ would take most of a minute to build."""
    torch.compiler.reset()
    stock, ours = with_converted(
        every_norm().to(place, memory_format=torch.channels_last), fuse=True
    )
    backend = "aot_eager" if place == "cpu" else "inductor"
    compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic, backend=backend)
    for step, batch_size in enumerate((4, 5) if dynamic else (4, 4)):
        x = torch.randn(batch_size, 3, 6, 6, device=place)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_same(stock, ours, x, compiled, rtol=2e-3, atol=2e-3)
    if not dynamic:
        with torch.no_grad():
            torch.testing.assert_close(compiled.eval()(x), stock.eval()(x), rtol=2e-3, atol=2e-3)


def test_tracers_see_the_operators(place):
    _, ours = with_converted(every_norm().to(place).eval())
    x, other = torch.randn(2, 4, 3, 6, 6, device=place)
    with torch.no_grad():
        exported = torch.export.export(ours, (x,)).module()
        for traced in (make_fx(ours)(x), exported):
            torch.testing.assert_close(traced(other), ours(other))
    assert copy.deepcopy(ours).to("meta").train()(x.to("meta")).shape == (4, 8, 6, 6)


@only_on_gpu
def test_a_training_step_in_a_graph(place):
    _, eager = with_converted(every_norm().to(place), fuse=True)
    eager[1].bn1.weight = None  # so that a memset is captured too
    graphed, x = copy.deepcopy(eager), torch.randn(4, 3, 6, 6, device=place)

    def step(model):
        return torch.autograd.grad(model(x).sin().sum(), list(model.parameters()))

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(graphed), step(eager)
    with torch.cuda.graph(graph, stream=stream):
        found = step(graphed)
    for _ in range(3):
        x.normal_()
        graph.replay()
        torch.testing.assert_close(found, step(eager), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict())
