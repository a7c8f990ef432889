"""Under torch.compile, and in graphs."""

import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import amd_backend.torch as abt
from amd_backend.torch import compiled, distributed
from tests.pytorch.support import (
    Block,
    assert_same,
    counting,
    declined,
    only_on_gpu,
    resnet,
    with_converted,
)


def every_norm():
    instance = nn.InstanceNorm2d(8, affine=True, track_running_stats=True)
    stem, block = resnet()[:3], resnet()[3]
    stem[1].momentum = None
    return nn.Sequential(stem, block, instance, nn.GroupNorm(2, 8), nn.LayerNorm(6), nn.RMSNorm(6))


def samples(place):
    def tensor(*shape):
        return torch.randn(shape, device=place, requires_grad=True)

    x, w, b = tensor(4, 8, 6, 6), tensor(8), tensor(8)
    last = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    plain, weight, other = last.detach(), w.detach(), torch.randn_like(last)
    groups = compiled.group_norm(plain, None, None, 2, 1e-5, None, None)[1:]
    moments = distributed.local_moments(plain)[None]
    normalizing = plain, weight, None, other, moments, 1e-5, True
    *_, workspace, count = distributed.batch_norm_from_moments(*normalizing)
    sums = distributed.local_sums(other, plain, workspace, True)
    return [
        ("group_norm", (x, w, b, 2, 1e-5, "silu", None)),
        ("group_norm", (last, None, None, 2, 1e-5, None, torch.float64)),
        ("group_norm_backward", (other, *groups, plain, weight, None, 2, 1e-5, None)),
        ("local_moments", (plain,)),
        ("batch_norm_from_moments", normalizing),
        ("local_sums", (other, plain, workspace, True)),
        ("gradients_from_sums", (other, plain, weight, workspace, sums, sums, count, True, True)),
    ]


@pytest.mark.slow
def test_opcheck(place):
    cases = samples(place)
    everything = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("amd_backend::")}
    assert {f"amd_backend::{name}" for name, _ in cases} == everything
    for name, arguments in cases:
        operator = getattr(torch.ops.amd_backend, name).default
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def operators_in_graph(model, x):
    found = set()

    def backend(graph, _):
        found.update(str(node.target) for node in graph.graph.nodes)
        return graph

    torch.compiler.reset()
    torch.compile(model, fullgraph=True, backend=backend)(x)
    return {name for name in found if name.startswith("amd_backend")}


@pytest.mark.slow
def test_only_a_large_group_norm_is_kept_from_inductor(place, monkeypatch):
    stock, ours = with_converted(
        every_norm().append(nn.GroupNorm(2, 8)).append(nn.SiLU()).to(place), fuse=True
    )
    x = torch.randn(4, 3, 6, 6, device=place)
    with counting() as rows:
        assert not operators_in_graph(copy.deepcopy(ours), x)
    assert declined(rows) == {"it is compiled or exported"}
    monkeypatch.setattr(compiled, "is_large", lambda x: True)
    assert operators_in_graph(copy.deepcopy(ours), x) == {"amd_backend.group_norm.default"}
    run = torch.compile(ours, fullgraph=True, backend="aot_eager", dynamic=True)
    assert_same(stock, ours, x, run, declines=True, rtol=2e-3, atol=2e-3)
    assert {"native_group_norm", "native_group_norm_backward"} == {
        r.operator for r in abt.report() if r.served
    }
    assert (
        "amd_backend" not in torch.export.export(ours.eval(), (x,), strict=True).graph_module.code
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_a_whole_graph(place, dynamic):
    """On the CPU, Inductor's own C++ would take most of a minute to build."""
    torch.compiler.reset()
    stock, ours = with_converted(
        every_norm().to(place, memory_format=torch.channels_last), fuse=True
    )
    backend = "aot_eager" if place == "cpu" else "inductor"
    run = torch.compile(ours, fullgraph=True, dynamic=dynamic, backend=backend)
    for step, batch_size in enumerate((4, 5) if dynamic else (4, 4)):
        x = torch.randn(batch_size, 3, 6, 6, device=place)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_same(stock, ours, x, run, declines=True, rtol=2e-3, atol=2e-3)
    if not dynamic:
        with torch.no_grad():
            torch.testing.assert_close(run.eval()(x), stock.eval()(x), rtol=2e-3, atol=2e-3)


@pytest.mark.slow
def test_an_exported_graph_names_a_fused_norm(host):
    fused = abt.convert(Block(4, 4).eval(), fuse=True)
    graph = torch.export.export(fused, (torch.randn(2, 4, 5, 5),), strict=True).graph
    stacks = (node.meta.get("nn_module_stack", {}).values() for node in graph.nodes)
    assert {"bn1", "bn2"} <= {path for stack in stacks for path, _ in stack}


def test_tracers_see_pytorchs_operators(place):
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


def test_one_models_shapes_do_not_make_anothers_dynamic(host, fresh):
    def backend(graph, inputs):
        symbolic.append(any(isinstance(each, torch.SymInt) for each in inputs))
        return graph.forward

    symbolic = []
    for model, size in ((Block(4, 4), 5), (nn.Sequential(nn.BatchNorm2d(4), nn.ReLU()), 7)):
        fused = abt.convert(model, fuse=True)
        torch.compile(fused, backend=backend)(torch.randn(2, 4, size, size))
    assert symbolic == [False, False]
