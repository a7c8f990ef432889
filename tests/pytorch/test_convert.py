"""convert, with and without fusion."""

import copy
import inspect
import pickle
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import amd_backend.torch as abt
from tests.pytorch.support import Block, assert_same, resnet, transformer, with_converted

RESNET_FUSIONS = [
    "1 + relu",
    "3.bn1 + relu",
    "3.bn2 + add + relu",
    "4.bn1 + relu",
    "4.bn2 + add + relu",
]


class Preset(nn.BatchNorm2d):
    def __init__(self):
        super().__init__(8, eps=1e-3)


class Doubling(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class Written(nn.Module):
    """A batch norm and a convolution, put together by a function."""

    def __init__(self, body):
        super().__init__()
        self.bn, self.conv, self.body = nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1), body
        self.tail = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.BatchNorm2d(8), nn.Identity())

    def forward(self, x):
        return self.body(self, x)


def images(place):
    return torch.randn(4, 8, 6, 6, device=place)


def test_objects_hooks_and_flags_are_kept(host):
    model, seen = resnet(), []
    model[3].bn1.eval().register_forward_hook(lambda *_: seen.append("hook"))

    def state():
        objects = *model.modules(), *model.parameters(), *model.buffers()
        return list(map(id, objects)), [m.training for m in model.modules()], [*model.state_dict()]

    before = state()
    assert abt.convert(model, fuse=True, verbose=False) is model
    assert state() == before
    model(torch.randn(4, 3, 6, 6))
    assert seen == ["hook"]


def test_subclasses(host):
    patched = nn.LayerNorm(6)
    patched.forward = lambda x: x
    stock, ours = with_converted(nn.Sequential(Preset(), Doubling(6), patched))
    assert isinstance(ours[0], Preset)
    assert isinstance(pickle.loads(pickle.dumps(ours[0])), abt.BatchNorm2d)
    assert [type(module) for module in ours[1:]] == [Doubling, nn.LayerNorm]
    assert_same(stock, abt.convert(ours), images("cpu"))


def test_a_group_norm_is_swapped_and_not_fused(host):
    stock, ours = with_converted(nn.Sequential(nn.GroupNorm(2, 8), nn.ReLU()), fuse=True)
    assert type(ours[0]) is abt.GroupNorm
    assert not abt.fusions(ours)
    assert_same(stock, ours, images("cpu"))


def test_what_is_no_module_is_refused():
    with pytest.raises(TypeError, match="model is a OrderedDict"):
        abt.convert(resnet().state_dict())


@pytest.mark.parametrize(
    ("make", "shape", "fuse"),
    [(resnet, (4, 3, 6, 6), False), (resnet, (4, 3, 6, 6), True), (transformer, (4, 6, 32), False)],
)
def test_training_gives_the_same_losses(place, make, shape, fuse):
    x, labels = torch.randn(shape, device=place), torch.arange(4, device=place)

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        for _ in range(12):
            optimizer.zero_grad()
            (loss := functional.cross_entropy(model(x), labels)).backward()
            optimizer.step()
            yield loss.item()

    wanted, found = (list(losses(model)) for model in with_converted(make().to(place), fuse=fuse))
    assert found == pytest.approx(wanted, rel=1e-3, abs=1e-5)
    assert found[-1] < 0.8 * found[0]


def test_fusion_says_what_it_did_and_does_it(place, capsys):
    stock = resnet().to(place, memory_format=torch.channels_last)
    ours = abt.convert(copy.deepcopy(stock), fuse=True)
    assert capsys.readouterr().out.strip().split("\n  ")[1:] == RESNET_FUSIONS
    assert isinstance(ours[3], Block)
    x = torch.randn(4, 3, 6, 6, device=place).contiguous(memory_format=torch.channels_last)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours(x), stock[:2](x)
    assert not [event for event in profile.events() if "relu" in event.name]
    ours.load_state_dict(stock.state_dict())
    for training in (True, False):
        assert_same(stock.train(training), ours.train(training), x)


def test_fusion_survives_copies_and_a_second_conversion(host):
    stock, ours = with_converted(resnet(), fuse=True)
    again = abt.convert(copy.deepcopy(ours), fuse=True, verbose=False)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), again):
        assert abt.fusions(twin) == RESNET_FUSIONS
        assert_same(copy.deepcopy(stock), twin, torch.randn(4, 3, 6, 6))


def test_later_hooks_and_replacements_undo_a_fusion(host):
    models, lowest = with_converted(Block(8, 8), fuse=True), []
    hook = models[1].bn1.register_forward_hook(lambda _, __, y: lowest.append(y.min().item()))
    assert_same(*models, images("cpu"))
    assert lowest[0] < 0
    hook.remove()
    assert len(abt.fusions(models[1])) == 2
    for model in models:
        model.relu = nn.Tanh()
    assert_same(*models, images("cpu"))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.tail.append(nn.Tanh()),
        lambda m: m.tail.pop(1),
        lambda m: setattr(m, "gain", 0.5),
        lambda m: setattr(m.conv, "padding_mode", "reflect"),
        lambda m: setattr(m.tail[1], "forward", torch.tanh),
    ],
)
def test_later_changes_take_effect(host, change):
    stock = Written(lambda m, x: (m.tail(x) + x).relu() * m.gain * len(m.conv.padding_mode))
    stock.gain = 2
    models = with_converted(stock, fuse=True)
    assert "tail.2 + add + relu" in abt.fusions(models[1])
    for model in models:
        change(model)
    assert_same(*models, images("cpu"))


def test_an_add_in_place_keeps_its_type(host):
    stock, ours = with_converted(Block(8, 8), fuse=True)
    with torch.autocast("cpu"):
        assert ours(images("cpu")).dtype == stock(images("cpu")).dtype == torch.bfloat16


def test_a_fused_module_passes_for_its_class(host):
    class Skip(Written):
        def forward(self, x, skip):
            return self.bn(x if skip is None else x + skip).relu()

    (stock, ours), x = with_converted(Skip(None), fuse=True), images("cpu")
    assert list(inspect.signature(ours.forward).parameters) == ["x", "skip"]
    for skip in (None, x):
        torch.testing.assert_close(ours(x, skip=skip), stock(x, skip=skip))
    torch.testing.assert_close(ours.tail[:2](x), stock.tail[:2](x))


def _without_gradient(m, x):
    with torch.no_grad():
        shortcut = m.conv(x)
    return (m.bn(x) + shortcut).relu()


def _counting(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return m.bn(x).relu() * m.calls


def _aliased(m, x):
    y = kept = m.conv(x)
    y += m.bn(x).relu()
    return kept * y


def _sets_data(m, x):
    m.conv.bias.data = m.conv.bias.data * 2
    return m.conv(m.bn(x).relu())


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, dy: -dy)


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (lambda m, x: functional.relu(m.bn(x)), "bn + relu"),
        (lambda m, x: torch.add(m.conv(x), m.bn(x)), "bn + add"),
        (lambda m, x: (m.bn(x) + x.mean((2, 3), True)).relu(), None),  # x might change meanwhile
        (lambda m, x: (x.mean((2, 3), True) + m.bn(x)).relu(), "bn + add + relu"),
        (lambda m, x: (m.bn(m.conv(x)) + m.bn(x)).relu(), "bn + add + relu"),
        (lambda m, x: torch.relu(m.tail(x) + x), "tail.2 + add + relu"),
        (lambda m, x: (y := m.bn(x)).relu() * y, None),
        (lambda m, x: torch.add(m.bn(x), x, alpha=2), None),
        (lambda m, x: m.bn(x).relu() if x.sum() > 0 else x, None),
        (lambda m, x: m.bn(x).relu() * (2 if m.training else 3), None),
        (_without_gradient, None),
        (_counting, None),
        (_sets_data, None),
        (_aliased, "bn + relu"),
        (lambda m, x: Reversal.apply(m.bn(x).relu()), None),
        (lambda m, x: m.bn(x).relu() * isinstance(x, torch.Tensor), None),
        (lambda m, x: m.bn(x).relu() * (random.random() < 2), None),
        (lambda m, x: m.bn(x).relu() * (2 if m.conv.training else 3), None),
        (lambda m, x: m.bn(m.tail[3](x)) + m.conv(x), None),  # its input may be a view
    ],
)
def test_patterns(host, body, fused):
    stock, ours = with_converted(Written(body), fuse=True)
    assert set(abt.fusions(ours)) - {"tail.0 + relu"} == ({fused} if fused else set())
    for training in (True, False):
        assert_same(stock.train(training), ours.train(training), images("cpu") + 1)


def test_it_says_what_it_could_not_trace(capsys):
    abt.convert(nn.Sequential(Written(_counting)), fuse=True)
    assert "not traced: 0, because it changes its own attributes" in capsys.readouterr().out
