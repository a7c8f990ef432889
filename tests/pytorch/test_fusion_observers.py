"""Whatever could tell a fused step from the separate ones gets the separate ones."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import amd_backend.torch as abt
from tests.pytorch.support import Block, assert_same, with_converted
from tests.pytorch.written import Calls, Written, images, own_fusions, pair, relus_run

pytestmark = pytest.mark.usefixtures("host", "fresh")


class TanhFunction(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return args[0].tanh() if function is functional.relu else function(*args, **kwargs or {})


class TanhOperator(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        relu = operator is torch.ops.aten.relu.default
        return args[0].tanh() if relu else operator(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [TanhFunction, TanhOperator])
def test_a_mode_sees_the_relu(mode):
    stock, ours = pair(lambda: nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()))
    with torch.no_grad(), mode():
        wanted, found = stock(x := images()), ours(x)
    assert wanted.min() < 0
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_a_default_device_does_not_stop_fusion():
    _, ours = pair(lambda: nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()))
    with torch.device("cpu"):
        assert relus_run(ours, images()) == 0


def test_the_input_of_a_frozen_norm_may_change_before_backward():
    gradients = []
    for model in pair(lambda: Written(lambda m, x: (m.bn(x) + m.conv(x * 1)).relu()).eval()):
        model.bn.requires_grad_(False)
        torch.manual_seed(1)
        y = model(x := images())
        x.zero_()
        gradients.append(torch.autograd.grad(y.sum(), model.conv.weight))
    assert own_fusions(model) == "bn + add + relu"
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("body", "meddle"),
    [
        (
            lambda m, x: m.bn(m.other(x)).relu() * (2 if m.conv.bias is None else 1),
            lambda m: setattr(m.conv, "bias", None),
        ),
        (lambda m, x: m.bn(m.other(x)).relu() * len(m.tail), lambda m: m.tail.pop(0)),
    ],
    ids=["None", "container"],
)
def test_what_an_unproven_call_may_have_changed_is_not_assumed(body, meddle):
    x, results = images(), []
    for model in pair(lambda: Written(body, other=Calls(None))):
        model.other.action = lambda x, model=model: (meddle(model), x)[1]
        results.append(model(x))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def _reads_tied_statistics(m, x):
    return (m.bn(x) + x * m.tied.mean()).relu()


def test_a_buffer_that_becomes_a_norms_statistic_is_read_after_the_update():
    models = pair(lambda: Written(_reads_tied_statistics, tied=torch.ones(8)))
    for model in models:
        model.tied = model.bn.running_mean
    assert_same(*models, images())


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(8, 8)])

    def forward(self, x):
        for block in self.chosen():
            x = block(x)
        return x

    def chosen(self):
        return self.blocks


class Dispatching(Stack):
    def chosen(self):
        return [block for block in self.blocks if type(block) is Block]


@pytest.mark.parametrize(("kind", "fusions"), [(Stack, 2), (Dispatching, 0)])
def test_a_child_whose_class_is_tested_keeps_it(capsys, kind, fusions):
    stock, ours = with_converted(kind())
    assert_same(stock, abt.convert(ours, fuse=True), images())
    assert len(abt.fusions(ours)) == fusions
    assert ("may test its class" in capsys.readouterr().out) == (not fusions)


def test_a_scripted_layer_is_simply_called():
    def make():
        return nn.Sequential(torch.jit.script(nn.Conv2d(8, 8, 1)), nn.BatchNorm2d(8), nn.ReLU())

    stock, ours = pair(make)
    assert abt.fusions(ours) == ["1 + relu"]
    assert_same(stock, ours, images())


def test_functional_max_pooling_is_pytorchs_own():
    models = pair(lambda: Written(lambda m, x: functional.max_pool2d(m.bn(x).relu(), 2)))
    assert own_fusions(models[1]) == "bn + relu"
    assert_same(*models, images())
