"""Fusion never changes what a model computes."""

import copy
import functools
import gc
import inspect
import pickle
import random
import sys
import types
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

import amd_backend.torch as abt
from amd_backend.torch import stand_ins
from tests.pytorch.blocks import TimmNet, TransformersBlock
from tests.pytorch.support import Block, assert_same, resnet, with_converted

RESNET_FUSIONS = [
    "1 + relu",
    "3.bn1 + relu",
    "3.bn2 + add + relu",
    "4.bn1 + relu",
    "4.bn2 + add + relu",
]
HERE = sys.modules[__name__]
SCALE, settings, collected = 1.0, types.SimpleNamespace(scale=1.0), []


@pytest.fixture(autouse=True)
def _fresh(host):
    torch.manual_seed(0)
    torch.compiler.reset()
    collected.clear()


class Written(nn.Module):
    """Some layers, put together by a function."""

    offset = 0.0

    def __init__(self, body, **attributes):
        super().__init__()
        self.bn, self.conv, self.body = nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1), body
        self.tail = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.BatchNorm2d(8), nn.Identity())
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.body(self, x)

    def shifted(self, x, by=1):
        return x + by

    @property
    def live_scale(self):
        return settings.scale


class Calls(nn.Module):
    """A submodule that does whatever it is told, which fusion cannot see into."""

    def __init__(self, action):
        super().__init__()
        self.action, self.calls = action, 0

    def forward(self, *arguments):
        self.calls += 1
        return self.action(*arguments)


def images(place="cpu"):
    return torch.randn(4, 8, 6, 6, device=place) + 0.5


def pair(make):
    """A stock model and a fused one, made separately so that neither refers to the other."""
    torch.manual_seed(0)
    stock = make()
    torch.manual_seed(0)
    return stock, abt.convert(make(), fuse=True, verbose=False)


def own_fusions(model):
    return ", ".join(fusion for fusion in abt.fusions(model) if fusion != "tail.0 + relu")


def relus_run(model, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(x)
    return sum("relu" in event.name for event in profile.events())


def test_fusion_says_what_it_did_and_does_it(place, capsys):
    stock = resnet().to(place, memory_format=torch.channels_last)
    ours = abt.convert(copy.deepcopy(stock), fuse=True)
    assert capsys.readouterr().out.strip().split("\n  ")[1:] == RESNET_FUSIONS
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


def _doubled(x):
    return 2 * x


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
        (lambda m, x: m.shifted(_doubled(m.bn(x).relu())) * m.conv.weight.sum(), "bn + relu"),
        (lambda m, x: m.bn(x).relu() * (2 if m.training else 3), "bn + relu"),
        (lambda m, x: m.bn(x).relu() * (2 if m.conv.training else 3), "bn + relu"),
        (lambda m, x: m.bn(x).relu() * torch.is_grad_enabled(), "bn + relu"),
        (lambda m, x: (-2) ** (x > 9) * m.bn(x).relu().clamp(max=float("inf")), "bn + relu"),
        (_aliased, "bn + relu"),
        (_aliased_size, "bn + relu"),
        (_loops, "bn + relu"),
        (lambda m, x: (y := m.bn(x)).relu() * y, ""),
        (lambda m, x: (y := m.bn(x)) + y, ""),
        (lambda m, x: torch.add(m.bn(x), x, alpha=2), ""),
        (lambda m, x: m.bn(x).relu() if x.sum() > 0 else x, ""),
        (lambda m, x: m.bn.running_mean.view(8, 1, 1).expand_as(x) + m.bn(x), ""),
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
    real = list(stand_ins.dis.get_instructions(_doubled))
    future = [real[0]._replace(opname="LOAD_FAST_AND_SOMETHING_NEW"), *real]
    monkeypatch.setattr(stand_ins.dis, "get_instructions", lambda code: future)
    with pytest.raises(TypeError, match="LOAD_FAST_AND_SOMETHING_NEW"):
        stand_ins.check(_doubled.__code__)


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
    assert sorted(capsys.readouterr().out.strip().split("\n  not fused: ")[1:]) == [
        "0, because _counting has Python's STORE_ATTR instruction",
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


# --- Later changes ---


def _changeable(m, x):
    y = m.act(m.tail(x) + m.side(x)) * m.gain + m.offset
    y = functional.relu(m.bn(m.shifted(y)))
    return _doubled(y) if m.conv.bias is None else y + m.conv.bias[0]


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
    assert_same(stock, ours, images())
    assert len(graphs) == 1
    assert not [node for node in graphs[0].graph.nodes if "relu" in str(node.target)]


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


# --- Arguments, copies and memory ---


class Skip(Written):
    def forward(self, x, skip, gain=1):
        return (skip + self.bn(x)).relu() * gain


class Subtracting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        function = torch.sub if function.__name__ == "add" else function
        return super().__torch_function__(function, types, arguments, keywords or {})


@pytest.mark.parametrize(
    "residual",
    [
        lambda x: x,
        lambda x: 2,
        lambda x: x[:1],
        lambda x: x.double(),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.as_subclass(Subtracting),
    ],
)
def test_any_residual(residual):
    (stock, ours), x, skip = with_converted(Skip(None), fuse=True), images(), residual(images())
    assert own_fusions(ours) == "bn + add + relu"
    found, wanted = ours(x, skip), stock(x, skip)
    torch.testing.assert_close(found, wanted, check_stride=True, rtol=1e-5, atol=1e-5)
    assert type(found) is type(wanted)


def test_an_add_in_place_keeps_its_type():
    stock, ours = with_converted(Block(8, 8), fuse=True)
    with torch.autocast("cpu"):
        assert ours(images()).dtype == stock(images()).dtype == torch.bfloat16


def test_a_fused_module_passes_for_its_class():
    (stock, ours), x = with_converted(Skip(None), fuse=True), images()
    assert list(inspect.signature(ours.forward).parameters) == ["x", "skip", "gain"]
    torch.testing.assert_close(ours(x, skip=x), stock(x, skip=x))
    torch.testing.assert_close(ours(x, x, 3), stock(x, x, 3))
    torch.testing.assert_close(ours.tail[:2](x), stock.tail[:2](x))


def test_fusion_survives_copies_and_a_second_conversion():
    stock, ours = with_converted(resnet(), fuse=True)
    again = abt.convert(copy.deepcopy(ours), fuse=True, verbose=False)
    shallow = copy.copy(copy.deepcopy(ours))
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), again, shallow):
        assert abt.fusions(twin) == RESNET_FUSIONS
        assert_same(copy.deepcopy(stock), twin, torch.randn(4, 3, 6, 6))


def test_a_replica_runs_its_own_submodules():
    (_, ours), (stock, other) = (with_converted(Block(8, 8), fuse=True) for _ in range(2))
    replica = ours._replicate_for_data_parallel()
    replica._modules.update(other._modules)
    assert len(abt.fusions(replica)) == 2
    torch.testing.assert_close(replica(x := images()), stock(x), rtol=1e-5, atol=1e-5)


def _keeps_nothing(m, x):
    return m.second(m.bn(m.first(x)).relu())


def test_results_are_freed_after_their_last_use():
    def first(x):
        collected.append(weakref.ref(y := x * 2))
        return y

    make = functools.partial(Written, _keeps_nothing, first=Calls(first))
    ours = abt.convert(make(second=Calls(lambda x: collected[0]())), fuse=True, verbose=False)
    assert own_fusions(ours) == "bn + relu"
    with torch.no_grad():
        assert ours(images()) is None
    model = weakref.ref(ours)
    del ours
    gc.collect()
    assert model() is None
