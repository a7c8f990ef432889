"""convert. Fusion has its own file."""

import abc
import pickle
import typing

import pytest
import torch
from torch import nn
from torch.nn import functional

import amd_backend.torch as abt
from tests.pytorch.blocks import Preset
from tests.pytorch.spelt_out import Llama
from tests.pytorch.support import Block, assert_same, resnet, transformer, with_converted


class Doubling(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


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


def test_it_says_what_it_converted_and_what_it_left(capsys):
    norms = nn.LayerNorm(6), Doubling(6), nn.LazyBatchNorm2d(), Doubling(6), nn.LocalResponseNorm(2)
    abt.convert(nn.Sequential(*norms, Block(8, 8), nn.Linear(6, 6)), exclude="5.bn2")
    assert capsys.readouterr().out.splitlines() == [
        "amd_backend converted 2 norms",
        "  1 LayerNorm",
        "  1 BatchNorm2d",
        "  not converted: 1 and 1 more (Doubling), because it has its own forward",
        "  not converted: 2 (LazyBatchNorm2d), because it is lazy and has not run yet",
        "  not converted: 4 (LocalResponseNorm), because it is not one of the norms that have "
        "kernels here",
        "  not converted: 5.bn2 (BatchNorm2d), because it is excluded",
        "  enable() serves any module that calls PyTorch's own norms",
    ]
    abt.convert(resnet(), fuse=True, verbose=False)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("exclude", "converted"),
    [
        (lambda m: "3", ["1", "4.bn1", "4.bn2", "4.downsample.1"]),
        (lambda m: ["*.bn?", "1"], ["4.downsample.1"]),
        (lambda m: (Block, nn.GroupNorm), ["1"]),
        (lambda m: m[4], ["1", "3.bn1", "3.bn2"]),
        (lambda m: m, []),
    ],
)
def test_exclude(exclude, converted):
    model = resnet()
    abt.convert(model, fuse=True, exclude=exclude(model))
    assert [n for n, m in model.named_modules() if isinstance(m, abt.BatchNorm2d)] == converted
    assert {fusion.partition(" ")[0] for fusion in abt.fusions(model)} <= {*converted}


@pytest.mark.parametrize(
    ("error", "item"), [(ValueError, "3.bn"), (ValueError, nn.ReLU()), (TypeError, 3)]
)
def test_a_mistaken_exclusion_is_refused_before_any_change(error, item):
    model = resnet()
    with pytest.raises(error, match="exclude has"):
        abt.convert(model, exclude=["1", item])
    assert type(model[3].bn1) is nn.BatchNorm2d


def test_revert_leaves_no_trace(host):
    def parts(model):
        return [(type(module), sorted(vars(module))) for module in model.modules()]

    others = Preset(), nn.SiLU(), Strict(8), nn.SyncBatchNorm(8), nn.InstanceNorm2d(8), Llama(6)
    stock, ours = with_converted(nn.Sequential(Block(8, 8), *others), fuse=True)
    assert sum(a[0] is not b[0] for a, b in zip(parts(ours), parts(stock), strict=True)) == 9
    assert abt.revert(ours) is ours
    assert parts(ours) == parts(stock)
    assert b"amd_backend" not in pickle.dumps(ours)
    assert_same(stock, ours, images("cpu"))
    assert not abt.report()


def test_revert_keeps_norms_synchronized():
    model = abt.SyncBatchNorm.convert_sync_batchnorm(
        nn.Sequential(nn.BatchNorm2d(8), Preset()), "group"
    )
    first, second = abt.revert(model)
    assert (type(first), first.process_group) == (nn.SyncBatchNorm, "group")
    assert isinstance(second, abt.SyncBatchNorm)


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


class Colliding(nn.BatchNorm2d):
    _group = 4

    def _normalize(self):
        return "mine"


class Strict(nn.SyncBatchNorm):
    def _check_input_dim(self, input):
        if input.dim() != 4:
            raise ValueError("images only")


class Abstract(abc.ABC, nn.BatchNorm2d):
    pass


class Typed(typing.Generic[typing.AnyStr], nn.BatchNorm2d):
    pass


def test_a_subclass_keeps_its_overrides(host):
    stock, ours = with_converted(nn.Sequential(Colliding(8), Strict(8), Abstract(8), Typed(8)))
    assert (ours[0]._group, ours[0]._normalize()) == (4, "mine")
    assert all(type(norm).forward is abt.BatchNorm2d.forward for norm in ours)
    with pytest.raises(ValueError, match="images only"):
        ours[1](torch.ones(4, 8))
    assert_same(stock, ours, images("cpu"))


def test_a_forward_given_to_a_subclass_later_is_used(host, monkeypatch):
    ours = abt.convert(Preset())
    monkeypatch.setattr(Preset, "forward", lambda self, x: "mine")
    assert ours(images("cpu")) == "mine"


def test_a_registry_of_subclasses_hears_nothing(host):
    class Registered(nn.Module):
        def __init_subclass__(cls, *, key):
            registry[key] = cls

    registry = {}

    class Norm(Registered, nn.BatchNorm2d, key="norm"):
        pass

    class Stem(Registered, nn.Sequential, key="stem"):
        pass

    ours = abt.convert(Stem(Norm(8), nn.ReLU()), fuse=True, verbose=False)
    assert abt.fusions(ours) == ["0 + relu"]
    assert registry == {"norm": Norm, "stem": Stem}


class Versioned(Block):
    def __getstate__(self):
        return 2, super().__getstate__()

    def __setstate__(self, state):
        self.version = state[0]
        super().__setstate__(state[1])


def test_a_fused_class_keeps_its_own_state_format(host):
    stock, ours = with_converted(Versioned(8, 8), fuse=True)
    twin = pickle.loads(pickle.dumps(ours))
    assert (twin.version, len(abt.fusions(twin))) == (2, 2)
    assert_same(stock, twin, images("cpu"))


class Meta(type):
    pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda base: Meta("Own", (base,), {}), "the metaclass Meta"),
        (lambda base: type("Own", (base,), {"__reduce__": lambda _: (int, ())}), "own __reduce__"),
    ],
)
def test_a_class_that_cannot_be_extended_is_left_alone(capsys, make, reason):
    norm, block = make(nn.BatchNorm2d), make(Block)
    model = abt.convert(nn.Sequential(norm(8), block(8, 8)), fuse=True)
    assert [type(module) for module in model] == [norm, block]
    assert reason in capsys.readouterr().out


def test_an_attribute_with_the_name_of_fusions_is_kept(capsys):
    block = Block(8, 8)
    block._rewrite = "mine"
    assert abt.convert(block, fuse=True)._rewrite == "mine"
    assert "it has its own _rewrite" in capsys.readouterr().out
