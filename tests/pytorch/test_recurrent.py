"""RNN, LSTM and GRU, against PyTorch's own."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves

import amd_backend.torch as abt
from amd_backend.torch import tally
from tests.pytorch.support import only_on_gpu

pytestmark = pytest.mark.usefixtures("without_cudnn")


@pytest.fixture(autouse=True)
def _no_calls_yet():
    tally.start_again()


def outcome(module, x, *state, lengths=None):
    """The results, and the gradients of everything."""
    x, *state = leaves = [t.detach().requires_grad_() for t in (x, *state)]
    if lengths:
        x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
    y, final = module(x, tuple(state) if len(state) == 2 else state[0] if state else None)
    results = [y.data if isinstance(y, PackedSequence) else y, *tree_leaves(final)]
    loss = sum(result.float().sin().sum() for result in results)
    return *results, *torch.autograd.grad(loss, [*leaves, *module.parameters()])


def assert_as_stock(stock, *inputs, **options):
    ours = abt.convert(copy.deepcopy(stock), verbose=False)
    found, wanted = (outcome(module, *inputs, **options) for module in (ours, stock))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=2e-5)
    assert [row[1:] for row in abt.report()] == [(1, 0, {})] * 2


@pytest.mark.parametrize("lengths", [None, [2, 5, 1]], ids=["padded", "packed"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"bidirectional": True, "num_layers": 2}),
        (nn.GRU, {"batch_first": True, "bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "num_layers": 2}),
    ],
)
def test_results_and_gradients(place, kind, options, lengths):
    stock = kind(7, 12, **options, device=place)
    x = torch.randn((3, 5, 7) if stock.batch_first else (5, 3, 7), device=place)
    state = torch.randn(1 + (kind is nn.LSTM), len(stock.all_weights), 3, 12, device=place)
    assert_as_stock(stock, x, *state, lengths=lengths)


def test_one_sequence_with_no_batch_axis(place):
    stock = nn.GRU(7, 12, batch_first=True, bias=False, device=place)
    assert_as_stock(stock, torch.randn(5, 7, device=place), torch.randn(1, 12, device=place))


def test_only_the_final_state_has_a_gradient(place):
    stock, x = nn.LSTM(7, 12, device=place), torch.randn(5, 3, 7, device=place)
    found, wanted = (
        torch.autograd.grad(module(x)[1][1].sum(), [*module.parameters()])
        for module in (abt.convert(copy.deepcopy(stock), verbose=False), stock)
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("lengths", [None, [2, 5, 1]], ids=["padded", "packed"])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_gradient_penalty(place, kind, lengths):
    def gradients(module):
        packed = pack_padded_sequence(x, lengths, enforce_sorted=False) if lengths else x
        loss = module(packed)[0].data.sum() if lengths else module(x)[0].sum()
        (dx,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(loss + dx.square().sum(), [*module.parameters()])

    stock = kind(7, 12, bidirectional=True, device=place)
    x = torch.randn(5, 3, 7, device=place, requires_grad=True)
    found = gradients(abt.convert(copy.deepcopy(stock), verbose=False))
    torch.testing.assert_close(found, gradients(stock), rtol=1e-4, atol=1e-4)
    assert abt.report()[1].reasons == {"its own gradient may be wanted": 1}


def test_a_vectorized_jacobian(host):
    ours, x = abt.GRU(7, 12), torch.randn(2, 1, 7)
    found, wanted = (
        torch.autograd.functional.jacobian(lambda x: ours(x)[0], x, vectorize=vectorize)
        for vectorize in (True, False)
    )
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_batch_first_has_pytorchs_strides(host, device):
    x = torch.ones(3, 5, 7, device=device)
    ours, stock = (kind(7, 12, batch_first=True, device=device) for kind in (abt.GRU, nn.GRU))
    assert ours(x)[0].stride() == stock(x)[0].stride()


class Doubling(abt.GRU):
    def forward(self, x):
        return x * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripting_keeps_a_subclass():
    model = nn.Sequential(Doubling(3, 3))
    assert torch.jit.script(model)(torch.ones(1)) == 2
    assert type(model[0]) is Doubling


def test_state_dicts_and_pickles_go_both_ways(capsys):
    stock, ours = nn.LSTM(3, 4, 2, bidirectional=True), abt.LSTM(3, 4, 2, bidirectional=True)
    ours.load_state_dict(stock.state_dict()), stock.load_state_dict(ours.state_dict())
    torch.save(abt.convert(stock), file := io.BytesIO())
    assert "converted 0 norms and 1 RNNs" in capsys.readouterr().out
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert type(loaded) is abt.LSTM
    assert type(abt.revert(loaded)) is nn.LSTM


def test_one_dropout_mask_for_ever(place):
    """The second layer gives the sign of what it gets, which shows the mask."""
    gru = abt.GRU(16, 16, 2, dropout=0.5, bias=False, device=place)
    with torch.no_grad():
        gru.weight_ih_l0.fill_(0.1)
        gru.weight_ih_l1.copy_(torch.eye(16).repeat(3, 1))
    x = torch.ones(1, 64, 16, device=place, requires_grad=True)
    first, second = (gru(x)[0] for _ in range(2))
    for dropped in (first == 0, second == 0, (first == 0) != (second == 0)):
        assert 0.4 < dropped.float().mean() < 0.6
    assert gru.eval()(x)[0].all()


def test_dropouts_gradient_has_its_mask(place):
    lstm = abt.LSTM(2, 3, 2, dropout=0.5, dtype=torch.float64, device=place)

    def seeded(x):
        torch.manual_seed(1)
        return lstm(x)[0]

    x = torch.randn(2, 2, 2, dtype=torch.float64, device=place, requires_grad=True)
    assert torch.autograd.gradcheck(seeded, x, fast_mode=True, check_batched_grad=True)
    y = seeded(x)
    dys = torch.randn(2, *y.shape, dtype=y.dtype, device=place)

    def gradient(dy):
        return torch.autograd.grad(y, x, dy, retain_graph=True)[0]

    torch.testing.assert_close(torch.vmap(gradient)(dys), torch.stack([*map(gradient, dys)]))


def test_the_state_may_be_overwritten_before_backward(place):
    gru, x = abt.GRU(7, 12, device=place), torch.randn(5, 3, 7, device=place, requires_grad=True)
    h = torch.zeros(1, 3, 12, device=place)
    wanted = torch.autograd.grad(gru(x, h)[0].sum(), x)
    y, final = gru(x, h)
    h.copy_(final.detach())
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), wanted)


def test_autocast(place):
    ours, x = abt.RNN(16, 20, device=place), torch.randn(4, 2, 16, device=place)
    wanted = outcome(abt.revert(copy.deepcopy(ours)), x)
    with torch.autocast(place, torch.bfloat16):
        found = outcome(ours, x)
    assert [t.dtype for t in found[:4]] == [torch.bfloat16] * 2 + [torch.float32] * 2
    torch.testing.assert_close(found, wanted, check_dtype=False, rtol=0.03, atol=0.05)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_projection_is_left_to_pytorch(place):
    ours, x = abt.LSTM(3, 4, proj_size=2, device=place), torch.randn(5, 2, 3, device=place)
    torch.testing.assert_close(ours(x), abt.revert(copy.deepcopy(ours))(x))
    assert [row[1:] for row in abt.report()] == [(0, 1, {"it has a proj_size": 1})]


@pytest.mark.parametrize(
    "shapes", [[(5, 2, 9)], [(5, 2, 3), (1, 3, 4)], [(5, 3), (1, 1, 4)], [(1, 5, 2, 3)]], ids=str
)
def test_errors_are_pytorchs(place, shapes):
    errors = []
    for kind in (abt.GRU, nn.GRU):
        with pytest.raises((RuntimeError, ValueError)) as raised:
            kind(3, 4, device=place)(*(torch.ones(shape, device=place) for shape in shapes))
        errors.append(repr(raised.value))
    assert errors[0] == errors[1]


class Renamed(abt.LSTM):
    pass


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.renamed = abt.LSTM(7, 12), Renamed(7, 12)

    def forward(self, x):
        return self.lstm(x)[0].sin() + self.renamed(x)[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "tool",
    [
        lambda model, x: torch.jit.script(model),
        torch.jit.trace,
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.compile(model, backend="aot_eager"),
    ],
    ids=["script", "trace", "fx", "compile"],
)
def test_tracers(host, fresh, tool):
    model, (x, other) = Tagger(), torch.randn(2, 5, 3, 7)
    wanted = model(other)
    torch.testing.assert_close(tool(model, x)(other), wanted)


@only_on_gpu
def test_on_nvidia_they_are_left_to_cudnn(place):
    torch._C._set_cudnn_enabled(True)
    abt.GRU(3, 4, device=place)(torch.ones(5, 2, 3, device=place))
    assert abt.report()[0].reasons == ({} if torch.version.hip else {"cuDNN is faster": 1})
