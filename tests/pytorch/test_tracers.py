"""A tracer cannot see a plain call's kernels, so the call is refused. Mere observers are not."""

import functools

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import amd_backend as ab
from tests.pytorch.support import assert_same, with_converted

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def fx(**options):
    return lambda f, x: make_fx(f, _allow_non_fake_inputs=True, **options)(x)


TRACERS = {
    "jit": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "real": fx(),
    "fake": fx(tracing_mode="fake"),
    "symbolic": fx(tracing_mode="symbolic"),
    "pre_dispatch": fx(pre_dispatch=True),
    "export": lambda f, x: torch.export.export(Calling(f), (x,), strict=False).module(),
}


def plain_calls(x, y):
    device = "host" if x.is_cpu else None
    executor = ab.Eltwise(ab.Layout.of(x), "relu", device=device)
    return [
        lambda t: ab.eltwise(t, "relu"),
        lambda t: ab.eltwise(t, "relu", out=y),
        lambda t: t * 0 + ab.eltwise(x, "relu"),
        lambda t: (executor.execute(t, y=y), y)[1],
    ]


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_plain_call_is_refused(place, tracer):
    x, y = torch.ones(4, 8, device=place), torch.empty(4, 8, device=place)
    for call in plain_calls(x, y):
        call(x)
        y.zero_()
        with pytest.raises(RuntimeError, match=r"^[xy] is a tensor under .* cannot trace"):
            TRACERS[tracer](call, x.clone())
        assert not y.any()


@torch.library.custom_op("amd_backend_tests::relu", mutates_args=())
def relu(x: torch.Tensor) -> torch.Tensor:
    return ab.eltwise(x, "relu")


relu.register_fake(torch.empty_like)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_plain_call_in_a_custom_operator_is_traced(place, tracer):
    x, other = torch.randn(2, 4, 8, device=place)
    assert torch.equal(TRACERS[tracer](lambda t: relu(t), x)(other), other.relu())


def norms():
    return nn.Sequential(
        nn.BatchNorm1d(8), nn.InstanceNorm1d(8, affine=True), nn.GroupNorm(2, 8), nn.LayerNorm(6)
    )


@pytest.mark.parametrize("tracer", TRACERS)
def test_modules_are_traced(place, tracer):
    stock, ours = with_converted(norms().to(place).eval().requires_grad_(False))
    x, other = torch.randn(2, 4, 8, 6, device=place)
    traced = TRACERS[tracer](lambda t: ours(t), x)
    torch.testing.assert_close(traced(other), stock(other), rtol=2e-4, atol=2e-4)


def test_modules_under_selective_checkpointing(place):
    stock, ours = with_converted(norms()[1:].to(place))
    kept = [torch.ops.aten.native_group_norm.default]
    contexts = functools.partial(checkpoint.create_selective_checkpoint_contexts, kept)
    run = functools.partial(checkpoint.checkpoint, ours, use_reentrant=False, context_fn=contexts)
    assert_same(stock, ours, torch.randn(4, 8, 6, device=place), run, declines=True)


@pytest.mark.parametrize(
    "observer",
    [
        lambda: FlopCounterMode(display=False),
        lambda: torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]),
        lambda: torch.device("meta"),
    ],
    ids=["dispatch_mode", "profiler", "default_device"],
)
def test_observers_change_nothing(place, observer):
    x = torch.randn(4, 8, device=place)
    for call in plain_calls(x, torch.empty_like(x)):
        with observer():
            found = call(x)
        assert torch.equal(found, x.relu())
        found.zero_()


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_breaks_its_graph_at_a_plain_call(place, dynamic):
    torch.compiler.reset()
    x = torch.randn(4, 8, device=place)
    execute = plain_calls(x, torch.empty_like(x))[-1]

    def step(x, spoil):
        y, saved = ab.layer_norm_forward(doubled := x.mul(2).add_(1))
        if spoil:
            doubled.add_(1)
        packed = ab.reorder(ab.layer_norm_backward(y * x, saved).dx, "aB4b")
        return ab.reorder(ab.Packed(packed.data, packed.layout)) + execute(x + 1)

    compiled = torch.compile(step, backend="aot_eager", dynamic=dynamic)
    for _ in range(2):
        torch.testing.assert_close(compiled(x.normal_(), False), step(x, False))
    with pytest.raises(RuntimeError, match=r"saved\.x has been modified"):
        compiled(x, True)
