"""Fusion never changes what a model computes."""

import copy
import random
import sys
import types

import pytest
import torch
from torch import nn
from torch.nn import functional

import amd_backend.torch as abt
from amd_backend.torch import stand_ins
from tests.pytorch.blocks import TimmNet, TransformersBlock
from tests.pytorch.support import Block, assert_same, resnet, with_converted
from tests.pytorch.written import (
    RESNET_FUSIONS,
    Calls,
    Written,
    doubled,
    images,
    own_fusions,
    pair,
    relus_run,
    settings,
)

pytestmark = pytest.mark.usefixtures("host", "fresh")
SCALE, collected = 1.0, []


def test_fusion_says_what_it_did_and_does_it(place, capsys):
    stock = resnet().to(place, memory_format=torch.channels_last)
    ours = abt.convert(copy.deepcopy(stock), fuse=True)
    assert (
        capsys.readouterr().out.strip().partition("fused 5 norms")[2].split("\n  ")[1:]
        == RESNET_FUSIONS
    )
    assert isinstance(ours[3], Block)
    x = torch.randn(4, 3, 6, 6, device=place).contiguous(memory_format=torch.channels_last)
    assert relus_run(ours, x) == 0
    ours.load_state_dict(stock.state_dict())
    for training in (True, False):
        assert_same(stock.train(training), ours.train(training), x)


@pytest.mark.parametrize(
    ("make", "fused"),
    [
        (lambda: Block(8, 16), ["bn1 + relu", "bn2 + add + relu"]),
        (
            lambda: TransformersBlock(8, 16),
            ["layer.1.normalization + add + relu", "layer.0.normalization + relu"],
        ),
        (
            TimmNet,
            ["bn1 + relu"]
            + [f"layer1.{n}.{f}" for n in "01" for f in ("bn1 + relu", "bn2 + add + relu")],
        ),
    ],
    ids=["torchvision", "transformers", "timm"],
)
def test_each_style_of_resnet(place, make, fused):
    stock, ours = with_converted(make().to(place), fuse=True)
    for training in (True, False):
        assert_same(stock.train(training), ours.train(training), images(place))
        assert abt.fusions(ours) == fused
    assert relus_run(ours, images(place)) == 0


def test_each_activation_module(place):
    after_batch = nn.ReLU6(True), nn.SiLU(), nn.Hardswish(True), nn.GELU()
    after_group = nn.SiLU(True), nn.ReLU(), nn.ReLU6()
    layers = [m for activation in after_batch for m in (nn.BatchNorm2d(8), activation)]
    layers += [m for activation in after_group for m in (nn.GroupNorm(2, 8), activation)]
    stock, ours = with_converted(nn.Sequential(*layers).to(place), fuse=True)
    assert abt.fusions(ours) == ["0 + relu6", "2 + silu", "4 + hardswish", "8 + silu", "10 + relu"]
    assert_same(stock, ours, images(place))
    stock[1].max_val = ours[1].max_val = 1.0
    assert_same(stock, ours, images(place))
    assert not abt.fusions(ours)


# --- What is proven, and what is not ---


def _without_gradient(m, x):
    with torch.no_grad():
        shortcut = m.conv(x)
    return (m.bn(x) + shortcut).relu()


def _counting(m, x):
    m.offset += 1
    return m.bn(x).relu() * m.offset


def _aliased(m, x):
    y = kept = m.conv(x)
    y += m.bn(x).relu()
    return kept * y


def _aliased_size(m, x):
    size = kept = x.shape[0]
    size += 1
    return m.bn(x).relu() * kept / size


def _sets_data(m, x):
    m.conv.bias.data = m.conv.bias.data * 2
    return m.conv(m.bn(x).relu())


def _changes_the_input(m, x):
    x = m.conv(x)
    y = m.bn(x.detach() * 1)
    return y + x.mul_(2)


def _adds_to_the_residual(m, x):
    kept = residual = m.conv(x)
    residual += m.bn(x)
    return kept


def _catches(m, x):
    try:
        return m.bn(x).relu() * float(x.detach().sum())
    except TypeError:
        return m.bn(x).relu()


def _imports(m, x):
    from tests.pytorch.test_fusion import SCALE

    return m.bn(x).relu() * SCALE


def _matches(m, x):
    match x:
        case torch.Tensor():
            return m.bn(x).relu()
    return -m.bn(x).relu()


def _loops(m, x):
    for n, layer in enumerate(m.tail):
        x = layer(x) * 1 if n == 3 else layer(x)
    return m.bn(x).relu()


def _unwrap(value):
    return value if isinstance(value, torch.Tensor) else value[0]


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, dy: -dy)


@pytest.mark.parametrize(
    ("body", "fused"),
    [
        (lambda m, x: functional.relu(m.bn(x)), "bn + relu"),
        (lambda m, x: torch.add(m.conv(x), m.bn(x)), "bn + add"),
        (lambda m, x: (m.bn(x) + x.mean((2, 3), True)).relu(), "bn + add + relu"),
        (lambda m, x: (m.bn(x) + x.shape[0]).relu(), "bn + add + relu"),
        (lambda m, x: (x.double() + m.bn(x)).relu(), "bn + add + relu"),
        (lambda m, x: (m.bn(m.conv(x)) + m.bn(x)).relu(), "bn + add + relu"),
        (lambda m, x: torch.relu(m.tail(x) + x), "tail.2 + add + relu"),
        (lambda m, x: m.tail[2](x).relu_() * 1 if m.tail else x, "tail.2 + relu"),
        (lambda m, x: torch.cat([m.bn(x).relu(), x[:, ::2, ...]], dim=1), "bn + relu"),
        (lambda m, x: m.shifted(doubled(m.bn(x).relu())) * m.conv.weight.sum(), "bn + relu"),
        (lambda m, x: m.bn(x).relu() * (2 if m.training else 3), "bn + relu"),
        (lambda m, x: m.bn(x).relu() * (2 if m.conv.training else 3), "bn + relu"),
        (lambda m, x: m.bn(x).relu() * torch.is_grad_enabled(), "bn + relu"),
        (lambda m, x: (-2) ** (x > 9) * m.bn(x).relu().clamp(max=float("inf")), "bn + relu"),
        (lambda m, x: functional.relu6(m.bn(x * 9) + x * 9), "bn + add + relu6"),
        (lambda m, x: functional.hardtanh(m.bn(x), max_val=6, min_val=0), "bn + relu6"),
        (lambda m, x: functional.silu(m.bn(x) + x, inplace=True), "bn + add + silu"),
        (lambda m, x: functional.hardswish(m.bn(x)), "bn + hardswish"),
        (lambda m, x: functional.hardtanh(m.bn(x), 0, 1), ""),
        (lambda m, x: functional.hardtanh(m.bn(x), 0), ""),
        (_aliased, "bn + relu"),
        (_aliased_size, "bn + relu"),
        (_loops, "bn + relu"),
        (lambda m, x: (y := m.bn(x)).relu() * y, ""),
        (lambda m, x: (y := m.bn(x)) + y, ""),
        (lambda m, x: torch.add(m.bn(x), x, alpha=2), ""),
        (lambda m, x: m.bn(x).relu() if x.sum() > 0 else x, ""),
        (lambda m, x: m.bn.running_mean.view(8, 1, 1).expand_as(x) + m.bn(x), "bn + add"),
        (lambda m, x: Reversal.apply(m.bn(x).relu()), ""),
        (lambda m, x: m.bn(x).relu() + _unwrap(x), ""),
        (lambda m, x: m.bn(x).relu() * (type(x) == torch.Tensor), ""),  # noqa: E721
        (lambda m, x: m.bn(x).relu() * (x.__class__.__name__ == "Tensor"), ""),
        (lambda m, x: m.bn(x).relu() * (2 if torch.is_grad_enabled() else 3), ""),
        (lambda m, x: m.bn(x).relu() * (2 if torch.is_autocast_enabled() else 3), ""),
        (lambda m, x: m.bn(x).relu() * (2 if x.grad_fn is None else 3), ""),
        (lambda m, x: m.bn(x).relu() * (2 if m.tail[3](x) is x else 3), ""),
        (lambda m, x: m.bn(x).relu() * (2 if m.body == m.body else 3), ""),
        (lambda m, x: m.bn(x).relu() * ("32" in "%s" % x.dtype), ""),  # noqa: UP031
        (lambda m, x: m.bn(x).relu() * ("32" in f"{x.dtype}"), ""),
        (lambda m, x: m.bn(x).relu() * (random.random() < 2), ""),
        (lambda m, x: m.bn(x).relu() * SCALE, ""),
        (lambda m, x: m.bn(x).relu() * settings.scale, ""),
        (lambda m, x: m.bn(x).relu() * m.live_scale, ""),
        (_without_gradient, ""),
        (_counting, ""),
        (_sets_data, ""),
        (_changes_the_input, ""),
        (_adds_to_the_residual, ""),
        (_catches, ""),
        (_imports, ""),
        (_matches, ""),
    ],
)
def test_patterns(body, fused):
    stock, ours = with_converted(Written(body), fuse=True)
    for training in (True, False):
        assert_same(stock.train(training), ours.train(training), images())
        assert own_fusions(ours) == fused


def test_a_closure_is_not_frozen():
    scale = 1.0
    stock, ours = pair(lambda: Written(lambda m, x: m.bn(x).relu() * scale))
    scale = 3.0
    assert_same(stock, ours, images())


def test_an_unknown_instruction_is_refused(monkeypatch):
    real = list(stand_ins.dis.get_instructions(doubled))
    future = [real[0]._replace(opname="LOAD_FAST_AND_SOMETHING_NEW"), *real]
    monkeypatch.setattr(stand_ins.dis, "get_instructions", lambda code: future)
    with pytest.raises(TypeError, match="LOAD_FAST_AND_SOMETHING_NEW"):
        stand_ins.check(doubled.__code__)


def test_a_class_with_no_source_file():
    scope = {"nn": nn, "F": functional, "Written": Written}
    exec("class M(Written):\n def forward(self, x): return F.relu(self.bn(x))", scope)
    stock, ours = pair(lambda: scope["M"](None))
    assert own_fusions(ours) == "bn + relu"
    scope["F"] = types.SimpleNamespace(relu=torch.tanh)
    assert_same(stock, ours, images())


def test_conversion_has_no_side_effects(capsys):
    def collects(m, x):
        collected.append(m.bn(x).relu())
        return collected[-1]

    class Watched(Written):
        def __setattr__(self, name, value):
            written.append(name)
            super().__setattr__(name, value)

    written = []
    model = nn.Sequential(Watched(collects), Written(lambda m, x: print(m.bn(x).relu())), resnet())
    before, written[:] = torch.get_rng_state(), []
    shared = [vars(torch.autograd.Function), vars(nn.Module), vars(torch), vars(functional)]
    originals, changed = [dict(table) for table in shared], set()

    def watch(frame, event, argument):
        if frame.f_code in (Block.forward.__code__, nn.ReLU.forward.__code__):
            for table, original in zip(shared, originals, strict=True):
                changed.update(name for name in original if table[name] is not original[name])
            changed.add(all(module.training for module in model.modules()))

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        abt.convert(model, fuse=True, verbose=False)
    finally:
        sys.setprofile(previous)
    assert changed == {True}
    assert (collected, written, capsys.readouterr().out) == ([], [], "")
    assert torch.equal(before, torch.get_rng_state())


def test_it_says_why_a_module_is_not_fused(capsys):
    hooked, replaced = Block(8, 8), Block(8, 8)
    hooked.bn2.register_forward_hook(lambda *_: None)
    replaced.forward = torch.tanh
    bodies = _counting, _changes_the_input, lambda m, x: m.bn(x).relu() * settings.scale
    abt.convert(nn.Sequential(*map(Written, bodies), hooked, replaced), fuse=True)
    line = _counting.__code__.co_firstlineno + 1
    assert sorted(capsys.readouterr().out.strip().split("\n  not fused: ")[1:]) == [
        f"0, because _counting (line {line}) has Python's STORE_ATTR instruction",
        "1.bn, because it is unsafe to delay to its add",
        "2, because it uses settings, a SimpleNamespace",
        "3, because it reads downsample after calling bn2, which may set it",
        "4, because its forward has been replaced",
    ]


# --- Submodules that fusion cannot see into ---


def _with_backreference():
    model = Written(lambda m, x: m.bn(m.other(x)).relu() * m.offset)
    model.other = Calls(lambda x: (setattr(model, "offset", model.offset + 1), x)[1])
    return model


def _with_a_meddler():
    model = Written(lambda m, x: (m.bn(m.conv(x)) + m.other(x)).relu())
    model.other = Calls(lambda x: x * model.bn.running_mean.sum().item())
    return model


def _with_shared_statistics():
    model = Block(8, 16)
    model.downsample[1].running_mean.data = model.bn2.running_mean.data
    return model


def _fills(m, x):
    found = [m.bn(x).relu()]
    m.other(found)
    return found[-1]


def _same_twice():
    norm, relu = nn.BatchNorm2d(8), nn.ReLU()
    return nn.Sequential(norm, relu, nn.Conv2d(8, 8, 1), norm, relu)


class Backwards(nn.Sequential):
    def __iter__(self):
        return reversed(self._modules.values())


class Negated(nn.ReLU):
    def __call__(self, x):
        return -super().__call__(x)


class Redirecting(Block):
    def __getattr__(self, name):
        return torch.tanh if name == "relu" and self.training else super().__getattr__(name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Written(
            lambda m, x: m.bn(x).relu() * (2 if m.other(x) is None else 3),
            other=Calls(lambda x: None),
        ),
        lambda: Written(
            lambda m, x: m.bn(x).relu() * (2 if m.other(x).mean is None else 3),
            other=Calls(lambda x: types.SimpleNamespace(mean=None)),
        ),
        lambda: Written(
            lambda m, x: (m.other(x)[1] + m.bn(x)).relu(), other=Calls(lambda x: (0, x))
        ),
        lambda: Written(lambda m, x: m.bn(m.other(x)).relu() * m.other.calls, other=Calls(abs)),
        lambda: Written(_fills, other=Calls(lambda found: found.append(found[0] * 2))),
        lambda: Backwards(nn.BatchNorm2d(8), nn.ReLU()),
        lambda: nn.Sequential(nn.BatchNorm2d(8), Negated()),
        lambda: Redirecting(8, 8),
        _with_backreference,
        _with_a_meddler,
        _with_shared_statistics,
        _same_twice,
    ],
)
def test_unusual_submodules(make):
    stock, ours = pair(make)
    for _ in range(2):
        assert_same(stock, ours, images())


def test_random_numbers_come_in_the_same_order():
    def body(m, x):
        return (m.bn(functional.dropout(x, 0.5)) + functional.dropout(x, 0.5)).relu()

    x, results = images(), []
    for model in pair(lambda: Written(body)):
        torch.manual_seed(1)
        results.append(model(x))
    torch.testing.assert_close(*results)
