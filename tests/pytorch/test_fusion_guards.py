"""A fused model follows whatever is changed after it was converted."""

import sys
import types

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

import amd_backend.torch as abt
from tests.pytorch.support import Block, assert_same, with_converted
from tests.pytorch.written import Calls, Written, doubled, images, own_fusions, pair, relus_run

pytestmark = pytest.mark.usefixtures("host", "fresh")
HERE = sys.modules[__name__]


def _changeable(m, x):
    y = m.act(m.tail(x) + m.side(x)) * m.gain + m.offset
    y = functional.relu(m.bn(m.shifted(y)))
    return doubled(y) if m.conv.bias is None else y + m.conv.bias[0]


def changeable():
    side = nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))
    return Written(_changeable, act=nn.ReLU(), side=side, gain=2)


def _tanh(self, x):
    return x.tanh()


def _halved(x, inplace=False):
    return x / 2


CHANGES = {
    "attribute": lambda m, patch: patch(m, "gain", 0.5),
    "class attribute": lambda m, patch: patch(Written, "offset", 1.0),
    "forward": lambda m, patch: patch(Written, "forward", _tanh),
    "forward's code": lambda m, patch: patch(Written.forward, "__code__", _tanh.__code__),
    "method": lambda m, patch: patch(type(m), "shifted", _tanh),
    "method on the instance": lambda m, patch: patch(m, "shifted", torch.tanh),
    "default": lambda m, patch: patch(Written.shifted, "__defaults__", (-1,)),
    "ReLU's forward": lambda m, patch: patch(nn.ReLU, "forward", _tanh),
    "Identity's forward": lambda m, patch: patch(nn.Identity, "forward", _tanh),
    "Sequential's forward": lambda m, patch: patch(nn.Sequential, "forward", _tanh),
    "ReLU's class": lambda m, patch: setattr(m.act, "__class__", nn.Tanh),
    "ReLU's own forward": lambda m, patch: setattr(m.tail[1], "forward", torch.tanh),
    "functional.relu": lambda m, patch: patch(functional, "relu", _halved),
    "torch.relu": lambda m, patch: patch(torch, "relu", _halved),
    "global": lambda m, patch: patch(HERE, "functional", types.SimpleNamespace(relu=_halved)),
    "submodule": lambda m, patch: setattr(m, "act", nn.Tanh()),
    "append": lambda m, patch: m.tail.append(nn.Tanh()),
    "pop": lambda m, patch: m.tail.pop(1),
    "parameter": lambda m, patch: setattr(m.conv, "bias", None),
    "parametrization": lambda m, patch: parametrize.register_parametrization(
        m.bn, "weight", nn.Tanh()
    ),
    "shared statistics": lambda m, patch: setattr(
        m.side[1], "running_mean", m.tail[2].running_mean
    ),
    "norm's hook": lambda m, patch: m.bn.register_forward_hook(lambda _, x, y: -y),
    "container's hook": lambda m, patch: m.tail.register_forward_hook(lambda _, x, y: -y),
    "hook in between": lambda m, patch: m.side[0].register_forward_pre_hook(
        lambda *_: setattr(m, "gain", 5)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_later_changes_take_effect(monkeypatch, change):
    models = with_converted(changeable(), fuse=True)
    assert own_fusions(models[1]) == "tail.2 + add + relu, bn + relu"
    for model in reversed(models):
        CHANGES[change](model, monkeypatch.setattr)
    assert_same(*models, images())


# As with a stock model, torch.compile looks for hooks only when it compiles.
@pytest.mark.slow
@pytest.mark.parametrize("change", [c for c in CHANGES if "hook" not in c])
def test_changes_after_compiling_take_effect(monkeypatch, change):
    if change == "ReLU's class" and torch.__version__ < "2.13":
        pytest.skip("an older torch.compile can miss this in a stock model too")
    models, x = with_converted(changeable(), fuse=True), images()
    runs = models[0], torch.compile(models[1], fullgraph=True, backend="eager")
    with torch.no_grad():
        torch.testing.assert_close(runs[1](x), runs[0](x), rtol=2e-4, atol=2e-4)
        for model in reversed(models):
            CHANGES[change](model, monkeypatch.setattr)
        torch.testing.assert_close(runs[1](x), runs[0](x), rtol=2e-4, atol=2e-4)
    torch.testing.assert_close(models[1].state_dict(), models[0].state_dict())


@pytest.mark.slow
def test_equal_blocks_compile_fused_and_only_once():
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    graphs = []
    stock, ours = with_converted(nn.Sequential(*(Block(8, 8) for _ in range(3))), fuse=True)
    for block in ours:
        block.compile(fullgraph=True, backend=backend)
    assert_same(stock, ours, images(), declines=True)
    assert len(graphs) == 1
    relus = {node.target for node in graphs[0].graph.nodes if "relu" in str(node.target)}
    assert relus == {torch.relu}  # the norm's, where nn.ReLU would call torch.nn.functional's


def test_hooks_undo_a_fusion_while_they_last():
    stock, ours = with_converted(Block(8, 8), fuse=True)
    lowest = []
    for register in (
        ours.bn1.register_forward_hook,
        nn.modules.module.register_module_forward_hook,
    ):
        with register(lambda m, _, y: lowest.append(y.min().item()) if m is ours.bn1 else None):
            assert_same(stock, ours, images())
            assert not abt.fusions(ours)
        assert lowest.pop() < 0
        assert len(abt.fusions(ours)) == 2


def test_a_patched_tensor_method_is_used(monkeypatch):
    models = with_converted(Written(lambda m, x: m.bn(x).relu()), fuse=True)
    monkeypatch.setattr(torch.Tensor, "relu", torch.Tensor.tanh)
    assert_same(*models, images())


def test_converting_again_fuses_anew():
    stock, ours = with_converted(changeable(), fuse=True)
    stock.gain = ours.gain = 3
    assert not own_fusions(ours)
    assert own_fusions(abt.convert(ours, fuse=True, verbose=False))
    assert_same(stock, ours, images())


MEDDLINGS = {
    "submodule": lambda m, patch: setattr(m.tail, "1", nn.Tanh()),
    "container's hook": lambda m, patch: m.tail.register_forward_hook(lambda _, x, y: -y),
    "norm's hook": lambda m, patch: m.bn.register_forward_hook(lambda _, x, y: -y),
    "ReLU's hook": lambda m, patch: m.act.register_forward_pre_hook(lambda _, x: -x[0]),
    "ReLU replaced": lambda m, patch: setattr(m, "act", nn.Tanh()),
    "ReLU's class": lambda m, patch: setattr(m.act, "__class__", nn.Tanh),
    "ReLU's forward": lambda m, patch: patch(nn.ReLU, "forward", _tanh),
    "functional.relu": lambda m, patch: patch(functional, "relu", _halved),
    "method": lambda m, patch: patch(m, "shifted", torch.tanh),
    "global": lambda m, patch: patch(HERE, "doubled", torch.tanh),
}


def _after_a_call(m, x):
    x = m.other(x)
    return m.tail(m.act(m.bn(x)))


@pytest.mark.parametrize("change", MEDDLINGS)
@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (_after_a_call, "bn + relu"),
        (lambda m, x: m.act(m.bn(m.other(x))), "bn + relu"),
        (lambda m, x: m.act(m.bn(m.other(x))) + m.shifted(x), ""),
        (lambda m, x: m.act(m.bn(m.other(x))) + doubled(x), ""),
    ],
)
def test_changes_in_the_middle_of_a_call_take_effect(monkeypatch, change, body, fused):
    def meddle(x):
        MEDDLINGS[change](model, patches.setattr)
        return x

    models, x, results = (
        pair(lambda: Written(body, act=nn.ReLU(), other=Calls(meddle))),
        images(),
        [],
    )
    assert own_fusions(models[1]) == fused
    for model in models:
        with monkeypatch.context() as patches:
            results.append(model(x))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_sequential_sees_what_an_earlier_layer_replaces():
    def make():
        model = nn.Sequential(Calls(None), nn.BatchNorm2d(8), nn.ReLU())
        model[0].action = lambda x: (setattr(model, "2", nn.Tanh()), x)[1]
        return model

    stock, ours = pair(make)
    assert abt.fusions(ours) == ["1 + relu"]
    torch.testing.assert_close(ours(x := images()), stock(x), rtol=1e-4, atol=1e-4)


def test_a_norm_after_an_unproven_layer_runs_fused():
    _, ours = pair(lambda: nn.Sequential(Calls(abs), nn.BatchNorm2d(8), nn.ReLU()))
    assert relus_run(ours, images()) == 0
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(x := images()), ours(x))
