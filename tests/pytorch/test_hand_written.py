"""convert finds a norm by what its forward computes."""

import collections
import copy
import functools
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn

import amd_backend.torch as abt
from amd_backend.torch import hand_written
from amd_backend.torch.hand_written import HandWritten
from tests.pytorch import spelt_out
from tests.pytorch.spelt_out import T5, Frozen, Llama, Weighted
from tests.pytorch.support import assert_same, counting, declined, results_of, with_converted

OPERATORS = {
    **dict.fromkeys(("Llama", "Gemma", "T5", "Bare"), "_fused_rms_norm"),
    **dict.fromkeys(("Bert", "ByVariance"), "native_layer_norm"),
    "Frozen": "native_batch_norm",
}


def pair(name, place):
    stock, ours = with_converted(getattr(spelt_out, name)(8).to(place))
    return stock, ours, torch.randn(3, 8, 4, 8, device=place) + 1


@pytest.mark.parametrize("name", OPERATORS)
def test_it_runs_on_our_kernels(place, name):
    stock, ours, x = pair(name, place)
    assert_same(stock, ours, x)
    assert [row[:2] for row in abt.report()] == [
        (OPERATORS[name] + s, 1) for s in ("", "_backward")
    ]
    assert isinstance(ours, type(stock))


@pytest.mark.slow
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", OPERATORS)
def test_it_keeps_its_result_type(place, name, autocast):
    stock, ours, x = pair(name, place)
    for weights in (torch.float32, torch.bfloat16):
        for inputs in (torch.float32, torch.bfloat16):
            with torch.autocast(place, torch.bfloat16, enabled=autocast), counting() as rows:
                found, wanted = (m.to(weights)(x.to(inputs)) for m in (ours, stock))
            torch.testing.assert_close(found, wanted, rtol=0.03, atol=0.05)
            assert not declined(rows)


@pytest.mark.parametrize(
    ("name", "arrange", "served"),
    [
        ("Llama", lambda x: x.transpose(1, 2), True),
        ("Llama", lambda x: x[:, :, 1:3], True),
        ("Llama", lambda x: x.transpose(1, 3), False),
        ("Llama", lambda x: x[..., :1], False),
        ("Llama", lambda x: x.long(), False),
        ("Frozen", lambda x: x.contiguous(memory_format=torch.channels_last), True),
        ("Frozen", lambda x: x[0], False),
        ("Frozen", lambda x: x.expand(8, *x.shape).transpose(0, 1), False),
    ],
)
def test_any_input_gives_the_same_strides_and_values(host, name, arrange, served):
    stock, ours, x = pair(name, "cpu")
    with counting() as rows:
        torch.testing.assert_close(ours(arrange(x)), stock(arrange(x)), check_stride=True)
    assert bool(declined(rows)) != served


def _inverse(x, eps=1e-6, axis=-1):
    return torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + eps)


IMPOSTORS = {
    "another axis": lambda m, x: m.weight * x * _inverse(x, 1e-6, 1),
    "no keepdim": lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1) + m.eps),
    "a sum": lambda m, x: x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) + m.eps),
    "no eps": lambda m, x: x * _inverse(x, 0),
    "eps outside": lambda m, x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + m.eps),
    "a tiny term more": lambda m, x: x * _inverse(x) + x * 1e-30,
    "a factor": lambda m, x: x * _inverse(x) * 2,
    "a squared weight": lambda m, x: x * _inverse(x) * m.weight * m.weight,
    "centred only above": lambda m, x: (x - x.mean(-1, keepdim=True)) * _inverse(x),
    "a weight inside": lambda m, x: x * _inverse(x * m.weight),
    "a weight on another axis": lambda m, x: x * _inverse(x) * m.weight[:, None],
    "a weight that cancels": lambda m, x: x * _inverse(x) * m.weight + m.bias[:, None] * 0,
    "unbiased": lambda m, x: (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + m.eps).sqrt(),
    "detached": lambda m, x: x * _inverse(x.detach()),
    "clamped": lambda m, x: (x * _inverse(x)).clamp(-1e9, 1e9),
    "through f16": lambda m, x: (x * _inverse(x)).to(torch.float16).float(),
    "in f64": lambda m, x: x * _inverse(x.double()),
    "a reversed weight": lambda m, x: x * _inverse(x) * m.weight[(7, 6, 5, 4, 3, 2, 1, 0),],
    "a weight's bits": lambda m, x: x * _inverse(x) * m.weight.view(torch.int32),
    "to another device": lambda m, x: (x * _inverse(x)).to("meta"),
    "in place": lambda m, x: x.mul_(_inverse(x)),
    "two results": lambda m, x: (x * _inverse(x), x),
    "its type": lambda m, x: (x * _inverse(x)).dtype,
    "a side effect": lambda m, x: (m.bias.zero_(), x * _inverse(x))[1],
    "two inputs": lambda m, x, gate: x * _inverse(x),
}


@pytest.mark.parametrize("name", IMPOSTORS)
def test_what_only_looks_like_one_is_left_with_a_reason(capsys, name):
    kind = type("LlamaRMSNorm", (Weighted,), {"forward": IMPOSTORS[name]})
    assert type(abt.convert(kind(8))) is kind
    assert "not converted: the model (LlamaRMSNorm), because " in capsys.readouterr().out


def test_the_name_of_its_class_does_not_matter():
    kind = type("Thing", (Weighted,), {"forward": lambda m, x: x * _inverse(x) * m.weight})
    assert isinstance(abt.convert(kind(8)), HandWritten)


def test_later_changes_are_followed(host, monkeypatch):
    stock, ours, x = pair("Llama", "cpu")
    ours(x)
    stock.eps = ours.eps = 3.0
    assert_same(stock, ours, x)
    stock.weight, ours.weight = (nn.Parameter(torch.full((4, 8), 2.0)) for _ in range(2))
    assert_same(stock, ours, x, declines=True)
    assert declined({0: abt.report()[0]}) == {"its weight is not a list of floats"}
    monkeypatch.setattr(Llama, "forward", lambda self, x: x * 2)
    assert torch.equal(ours(x), x * 2)


def test_a_statistic_that_needs_a_gradient_is_left_to_pytorch(host):
    stock, ours, x = pair("Frozen", "cpu")
    ours(x)
    for model in (stock, ours):
        model.spread.requires_grad_()
        model(x).sum().backward()
    torch.testing.assert_close(ours.spread.grad, stock.spread.grad)


def test_copies_keywords_and_fused_parents(host):
    stock = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), Frozen(8), T5(8))
    stock, ours = with_converted(stock, fuse=True)
    x = torch.randn(3, 8, 4, 8)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert abt.fusions(twin) == ["0 + relu"]
        assert_same(copy.deepcopy(stock), twin, x)
        assert sum(row.served for row in abt.report()) == 6
    torch.testing.assert_close(ours[3](x=x), stock[3](x))


def test_it_may_be_given_a_subclass_afterwards(host):
    stock, ours, x = pair("Llama", "cpu")
    for model in (stock, ours):
        nn.utils.parametrize.register_parametrization(model, "weight", nn.Softplus())
    assert_same(stock, ours, x, declines=True)


@pytest.mark.parametrize("name", ["Bert", "Frozen"])
def test_what_its_forward_does_not_save_may_be_changed(host, name):
    def run(model, x):
        x = x * 1
        x += model(x)
        for buffer in model.buffers():
            buffer.mul_(1)
        return x

    stock, ours, x = pair(name, "cpu")
    found, wanted = (results_of(m, x, functools.partial(run, m)) for m in (ours, stock))
    torch.testing.assert_close(found, wanted, rtol=2e-4, atol=2e-4)


def test_a_module_is_read_once_however_many_sizes_there_are(host, monkeypatch):
    monkeypatch.setattr(hand_written, "_recent", collections.deque(maxlen=1))
    norms = abt.convert(nn.ModuleList([Llama(8), Llama(4)]))
    readings = [*map(hand_written.reading_of, norms)]
    assert [*map(hand_written.reading_of, norms)] == readings


def test_reading_a_module_does_not_keep_it_alive():
    module = type("Thing", (Weighted,), {"forward": lambda m, x: m.activate(x)})(8)
    module.activate = (lambda m: lambda x: x * m.weight)(module)
    alive = weakref.ref(abt.convert(module))
    del module
    gc.collect()
    assert alive() is None


def test_a_module_that_is_no_norm_is_not_kept_by_its_own_default_argument():
    module = type("Thing", (Weighted,), {"forward": lambda m, x: m.activate(x)})(8)
    module.activate = lambda x, m=module: x * m.weight
    abt.convert(module)
    assert module not in hand_written._of_modules
