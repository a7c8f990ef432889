"""Each module, and so each function, beside PyTorch's own."""

import contextlib
import copy
import inspect
import io
import itertools
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import amd_backend as ab
import amd_backend.torch as abt
from amd_backend.torch.distributed import new_workspace
from tests.pytorch.support import assert_same, counting, declined, results_of, with_converted

IMAGES, TRACKED = (4, 8, 6, 6), {"affine": True, "track_running_stats": True}
MODULES = {
    "layer": (lambda: nn.LayerNorm(6), IMAGES),
    "layer, two axes": (lambda: nn.LayerNorm((6, 6), bias=False), IMAGES),
    "layer, no parameters": (lambda: nn.LayerNorm(6, elementwise_affine=False), (6,)),
    "rms": (lambda: nn.RMSNorm(6), IMAGES),
    "group": (lambda: nn.GroupNorm(2, 8), IMAGES),
    "group, no pixels": (lambda: nn.GroupNorm(2, 8, 1e-3, affine=False), (5, 8)),
    "batch 1d": (lambda: nn.BatchNorm1d(8), (5, 8)),
    "batch 1d, sequences": (lambda: nn.BatchNorm1d(8, momentum=0.7), (4, 8, 36)),
    "batch 2d": (lambda: nn.BatchNorm2d(8), IMAGES),
    "batch 3d": (lambda: nn.BatchNorm3d(8), (4, 8, 1, 6, 6)),
    "cumulative": (lambda: nn.BatchNorm2d(8, momentum=None), IMAGES),
    "untracked": (lambda: nn.BatchNorm2d(8, track_running_stats=False), IMAGES),
    "no parameters": (lambda: nn.BatchNorm2d(8, affine=False), IMAGES),
    "instance 1d, no batch": (lambda: nn.InstanceNorm1d(8), (8, 36)),
    "instance 2d": (lambda: nn.InstanceNorm2d(8, **TRACKED), IMAGES),
    "instance 3d": (lambda: nn.InstanceNorm3d(8, momentum=None, **TRACKED), (4, 8, 1, 6, 6)),
}
MAIN = ["layer", "rms", "group", "batch 2d", "instance 2d"]


def pair(name, place):
    make, shape = MODULES[name]
    return *with_converted(make().to(place)), torch.randn(shape, device=place) * 2 + 1


@pytest.mark.parametrize(
    "name", ["layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm"]
)
def test_signatures_are_pytorchs(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in found]

    assert parameters(abt) == parameters(nn.functional)


@pytest.mark.parametrize("name", MODULES)
def test_training_and_then_evaluation(place, name):
    stock, ours, x = pair(name, place)
    assert isinstance(ours, type(stock))
    assert type(ours) is getattr(abt, type(stock).__name__)
    for step, training in enumerate([True, True, True, False]):
        assert_same(stock.train(training), ours.train(training), x + step)
    with torch.no_grad():
        torch.testing.assert_close(ours(x), stock(x))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", MAIN)
def test_gradcheck(place, name, training):
    module = pair(name, place)[1].double().train(training)
    names, parameters = zip(*module.named_parameters(), strict=True)
    x = torch.randn(2, 8, 1, 6, dtype=torch.float64, device=place, requires_grad=True)

    def call(x, *values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(call, (x, *parameters))


class Fusing(nn.Module):
    """A norm with what it takes in, or the same in steps."""

    def __init__(self, norm, adds, activation, dtype=None):
        super().__init__()
        self.norm, self.adds, self.activation, self.dtype = norm, adds, activation, dtype

    def forward(self, x):
        norm, residual = self.norm, (x * 3).sin().to(self.dtype) if self.adds else None
        if type(norm).__module__ == "amd_backend.torch":
            options = {"residual": residual, "activation": self.activation}
            y = norm(x, **{name: value for name, value in options.items() if value is not None})
        elif isinstance(norm, nn.LayerNorm | nn.RMSNorm):
            y = norm(total := x + residual), total
        else:
            y = norm(x) + residual if self.adds else norm(x)
            y = getattr(nn.functional, self.activation)(y) if self.activation else y
        return y[0] + y[1].cos() if isinstance(y, tuple) else y


FUSED = [
    *(
        ("batch 2d", adds, a)
        for adds in (False, True)
        for a in ("relu", "relu6", "silu", "hardswish")
    ),
    *((name, True, None) for name in ("batch 2d", "layer", "rms")),
    *(("group", False, activation) for activation in ("silu", "relu")),
]


def fusing(name, adds, activation, place, **options):
    stock, ours, x = pair(name, place)
    for norm in (stock, ours):
        norm.weight.data *= 4  # to reach ReLU6's and hardswish's bounds
    return *(Fusing(norm, adds, activation, **options) for norm in (stock, ours)), x


@pytest.mark.parametrize(("name", "adds", "activation"), FUSED)
def test_what_a_norm_takes_in(place, name, adds, activation):
    stock, ours, x = fusing(name, adds, activation, place)
    assert_same(stock, ours, x)
    with torch.no_grad():
        torch.testing.assert_close(ours.eval()(x), stock.eval()(x), rtol=2e-5, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("name", "adds", "activation"), FUSED)
def test_what_a_channels_last_norm_takes_in(place, name, adds, activation, training):
    stock, ours, x = fusing(name, adds, activation, place)
    x = x.contiguous(memory_format=torch.channels_last)
    assert_same(stock.train(training), ours.train(training), x, declines=name == "rms")


@pytest.mark.parametrize("name", ["batch 2d", "layer", "rms"])
def test_a_residual_of_another_type_is_pytorchs(place, name):
    stock, ours, x = fusing(name, True, None, place, dtype=torch.bfloat16)
    assert_same(stock, ours, x, declines=True)


def test_only_the_sum_of_a_layer_norm_may_be_used(place):
    _, ours, x = pair("layer", place)
    residual = x.clone().requires_grad_()
    ours(x.requires_grad_(), residual=residual)[1].backward(x.detach())
    assert ours.weight.grad is None
    assert torch.equal(x.grad, x)
    assert torch.equal(residual.grad, x)


def with_penalty(model):
    def run(x):
        (dx,) = torch.autograd.grad(model(x).sin().sum(), x, create_graph=True)
        return dx.square()

    return run


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", [*MAIN, *FUSED], ids=str)
def test_second_derivatives(place, case, training):
    stock, ours, x = pair(case, place) if case in MAIN else fusing(*case, place)
    with counting() as rows:
        found, wanted = (results_of(m.train(training), x, with_penalty(m)) for m in (ours, stock))
    torch.testing.assert_close(found, wanted, rtol=2e-3, atol=2e-3)
    assert declined(rows) == {"its own gradient may be wanted"}


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("way", ["kernels", "pytorch"])
def test_parameters_of_another_type(place, name, way):
    stock, ours, x = pair(name, place)
    with FlopCounterMode(display=False) if way == "pytorch" else contextlib.nullcontext():
        found = results_of(ours.double(), x)
    torch.testing.assert_close(found, results_of(stock, x), rtol=2e-4, atol=2e-4, check_dtype=False)
    assert found["y"].dtype == torch.float32


def test_batches_are_counted_with_no_operator_of_pytorchs(place):
    _, ours, x = pair("batch 2d", place)
    for shape in (x.shape, (64, 8, 48, 48)):
        for memory_format in (torch.contiguous_format, torch.channels_last):
            ours(images := torch.randn(shape, device=place).to(memory_format=memory_format))
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run:
                ours(images)
            assert not [event.name for event in run.events() if "aten::" in event.name]
    assert ours.num_batches_tracked == 8


def test_a_frozen_batch_norm_does_not_keep_its_input(place):
    stock, ours, x = pair("batch 2d", place)

    def overwriting(x):
        y = ours(own := x.clone())
        own.zero_()
        return y

    assert_same(
        stock.eval().requires_grad_(False), ours.eval().requires_grad_(False), x, overwriting
    )


@pytest.mark.parametrize("name", ["layer", "batch 2d", "instance 2d"])
@pytest.mark.parametrize("arrangement", ["channels-last", "sliced channels-last", "transposed"])
def test_memory_formats(place, name, arrangement):
    stock, ours, x = pair(name, place)
    last = torch.cat([x, x], 1).contiguous(memory_format=torch.channels_last)
    x = {
        "channels-last": x.contiguous(memory_format=torch.channels_last),
        "sliced channels-last": last[:, :8],
        "transposed": x.transpose(2, 3),
    }[arrangement]
    found, wanted = assert_same(stock, ours, x)
    assert found["y"].stride() == wanted["y"].stride() or arrangement == "transposed"


@pytest.mark.parametrize("channels", [8, 16], ids=["dense", "sliced"])
def test_group_norm_stays_channels_last(place, channels):
    """PyTorch's own does so only on the CPU."""
    stock, ours, x = pair("group", place)
    last = x.repeat(1, channels // 8, 1, 1).contiguous(memory_format=torch.channels_last)
    found, _ = assert_same(stock, ours, last[:, :8])
    assert found["y"].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", MAIN)
def test_autocast(place, name, dtype):
    stock, ours, x = pair(name, place)
    with torch.autocast(place, torch.bfloat16):
        assert_same(stock, ours, x.to(dtype), rtol=0.03, atol=0.1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_rms_norms_default_eps(place, dtype):
    x = torch.full((2, 6), 3e-4, dtype=dtype, device=place)
    torch.testing.assert_close(abt.rms_norm(x, (6,)), nn.functional.rms_norm(x, (6,)))


@pytest.mark.parametrize("name", MAIN)
def test_frozen_parameters(place, name):
    stock, ours, x = pair(name, place)
    found, _ = assert_same(stock.requires_grad_(False), ours.requires_grad_(False), x)
    assert found["weight.grad"] is None


def test_state_that_is_mapped_at_an_odd_address(host):
    stock, ours, x = pair("batch 2d", "cpu")
    for tensor in (ours.weight, ours.running_mean, ours.running_var):
        odd = torch.frombuffer(bytearray(34), dtype=torch.float32, offset=2)
        tensor.data = odd.copy_(tensor.detach())
    assert_same(stock, ours, x, declines=True)


def test_frozen_statistics(place):
    stock, ours, x = pair("batch 2d", place)
    stock.track_running_stats = ours.track_running_stats = False
    found, _ = assert_same(stock, ours, x)
    assert not found["running_mean"].any()


@pytest.mark.parametrize("name", ["layer", "group", "batch 2d"])
def test_an_empty_batch(place, name):
    stock, ours, x = pair(name, place)
    assert_same(stock, ours, x[:0], declines=True)


def test_the_workspace_is_large_enough_for_every_plan(host):
    """A synchronized norm sizes it by a formula of its own."""
    sizes = [1, 2, 3, 8, 12, 49, 64, 1001]
    types = [torch.float16, torch.float64]
    for n, c, w, dtype in itertools.product([1, 3, 512], sizes, sizes, types):
        for memory_format in (torch.contiguous_format, torch.channels_last):
            x = torch.empty(n, c, 1, w, dtype=dtype, device="meta", memory_format=memory_format)
            layout = ab.Layout(x.shape, dtype, strides=x.stride())
            planned = ab.BatchNormForward(layout, activation="relu", device="host").workspace_size
            assert new_workspace(x, relu=True).numel() >= planned, layout


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", ["layer", "batch 2d"])
def test_activation_checkpointing(place, name, reentrant):
    stock, ours, x = pair(name, place)
    found, wanted = (
        results_of(
            m, x, lambda x, m=m: checkpoint(lambda x: m(x).sin(), x, use_reentrant=reentrant)
        )
        for m in (ours, stock)
    )
    torch.testing.assert_close(found, wanted, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("name", MAIN)
def test_copies_pickles_and_state_dicts(place, name):
    stock, ours, x = pair(name, place)
    ours(x)
    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    stock.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    loaded = pair(name, place)[1]
    loaded.load_state_dict(stock.state_dict())
    assert f"amd_backend.torch\n{type(ours).__name__}".encode() in pickle.dumps(ours, 0)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), loaded):
        assert type(twin) is type(ours)
        assert_same(copy.deepcopy(stock), twin, x)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "more than 1 value", lambda x: abt.BatchNorm1d(8)(x[:1, :, 0, 0])),
        (ValueError, "more than 1 spatial", lambda x: abt.instance_norm(x[..., :1, :1])),
        (ValueError, "expected 4D", lambda x: abt.BatchNorm2d(8)(x[0])),
        (ValueError, r"must have shape \(8,\)", lambda x: abt.BatchNorm2d(7)(x)),
        (ValueError, r"must have shape \(8,\)", lambda x: abt.BatchNorm2d(7, affine=False)(x)),
        (ValueError, "normalized_shape", lambda x: abt.LayerNorm(5)(x)),
        (ValueError, "divide the 8 channels", lambda x: abt.group_norm(x, 3)),
        (ValueError, "running_mean is None", lambda x: abt.batch_norm(x, None, None)),
        (ValueError, "activation", lambda x: abt.BatchNorm2d(8)(x, activation="gelu")),
        (TypeError, "torch.int8", lambda x: abt.rms_norm(x.to(torch.int8), (6,))),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(torch.randn(IMAGES))


@pytest.mark.parametrize("momentum", [0.1, None])
def test_a_batch_norm_runs_under_a_mode_and_outside_it_before_backward(place, momentum):
    def gradient(norm):
        with FlopCounterMode(display=False):
            first = norm(x)
        version = norm.num_batches_tracked._version
        total = (first.sin() + norm(2 * x).cos()).sum()
        assert norm.num_batches_tracked._version == version + 1
        return torch.autograd.grad(total, norm.weight), norm.state_dict()

    x = torch.randn(IMAGES, device=place)
    stock, ours = with_converted(nn.BatchNorm2d(8, momentum=momentum).to(place))
    torch.testing.assert_close(gradient(ours), gradient(stock), rtol=2e-4, atol=2e-4)
