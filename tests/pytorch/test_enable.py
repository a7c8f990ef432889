"""enable, disable and report. PyTorch's own samples are in test_opinfo.py."""

import copy
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

import amd_backend.torch as abt
from amd_backend.torch import dispatcher
from amd_backend.torch.aten import TABLE
from tests.pytorch.support import only_on_gpu, results_of

aten = torch.ops.aten


class Subclass(nn.LayerNorm):
    def forward(self, x):
        return functional.layer_norm(x, self.normalized_shape, self.weight * 2, self.bias)


def every_primitive():
    norms = nn.BatchNorm2d(8), nn.GroupNorm(2, 8), Subclass(12), nn.RMSNorm(12)
    first = nn.Upsample(scale_factor=2), nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
    return nn.Sequential(*first, *norms, nn.MaxPool2d(2), nn.Softmax(-1))


def served():
    return {row.operator: row.served for row in abt.report() if row.served}


def kernels():
    names = [name for planners in TABLE.values() for name in planners]
    return [torch._C._dispatch_dump(f"aten::{name}") for name in names]


def assert_as_stock(place, function, *inputs, may_decline=False, values_from=None):
    """In values, types and strides, forward and backward."""

    def outcome(device=place):
        leaves = [x.detach().to(device).requires_grad_(x.is_floating_point()) for x in inputs]
        y, *others = results if isinstance(results := function(*leaves), tuple) else (results,)
        dy = torch.empty_like(y).copy_(torch.arange(y.numel()).sin().view(y.shape))
        return y, *others, *torch.autograd.grad(y, leaves, dy, allow_unused=True)

    with abt.enable(device=place):
        found = outcome()
    assert may_decline or (served() and not any(row.declined for row in abt.report()))
    wanted = outcome()
    if values_from:
        wanted = [t.detach().copy_(v) for t, v in zip(wanted, outcome(values_from), strict=True)]
    torch.testing.assert_close(
        found, wanted, check_stride=True, equal_nan=True, rtol=1e-4, atol=1e-4
    )


def test_any_model_is_served_forward_and_backward(place, without_cudnn):
    model, x = every_primitive().to(place), torch.randn(4, 8, 6, 6, device=place)
    wanted = results_of(copy.deepcopy(model), x)
    with warnings.catch_warnings(action="error"), abt.enable(device=place):
        found = results_of(model, x)
    torch.testing.assert_close(found, wanted, rtol=2e-4, atol=2e-4)
    assert [row[1:] for row in abt.report()] == [(1, 0, {})] * 2 * len(TABLE)


def test_disable_leaves_no_trace(host):
    before, x = kernels(), torch.randn(4, 8)
    abt.enable(device="cpu"), abt.enable(device="cpu")
    x.softmax(1)
    assert kernels() != before
    abt.disable(), abt.disable()
    x.softmax(1)
    assert kernels() == before
    assert served() == {"_softmax": 1}


def test_a_context_puts_back_what_was_enabled(host):
    x = torch.randn(4, 8)
    with abt.enable(only="softmax", device="cpu"):
        with pytest.raises(ZeroDivisionError), abt.enable(skip=["softmax"], device="cpu"):
            x.softmax(1), functional.layer_norm(x, (8,)), 1 / 0
        assert served() == {"native_layer_norm": 1}
        x.softmax(1), functional.layer_norm(x, (8,))
    x.softmax(1)
    assert served() == {"native_layer_norm": 1, "_softmax": 1}


def test_an_older_pytorch_is_told_to_convert(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel", raising=False)
    with pytest.raises(RuntimeError, match=r"needs 2\.9, so use convert"):
        dispatcher.enable()


def test_the_default_leaves_the_cpu_alone():
    with abt.enable():
        torch.randn(4, 8).softmax(1)
    assert not abt.report()


def test_a_backward_pass_may_be_served_without_its_forward_pass_and_the_reverse(place):
    model, x = every_primitive().to(place), torch.randn(4, 8, 6, 6, device=place).requires_grad_()
    if place == "cpu":
        del model[5]  # PyTorch has no kernel there for the backward operator of RMS norm
    first = model(x).sin().sum()
    wanted = torch.autograd.grad(first, x, retain_graph=True)
    with abt.enable(device=place):
        second, found = model(x).sin().sum(), torch.autograd.grad(first, x)
    torch.testing.assert_close(
        [found, torch.autograd.grad(second, x)], [wanted] * 2, rtol=2e-4, atol=2e-5
    )


def test_every_thread_is_served(place):
    x = torch.randn(4, 8, device=place)
    with abt.enable(device=place):
        (thread := threading.Thread(target=x.softmax, args=(1,))).start()
        thread.join()
    assert served() == {"_softmax": 1}


def test_report_counts_each_reason(host):
    x = torch.randn(2, 3, 4, 4)
    with abt.enable(device="cpu"):
        for divisor in (None, 3, 3):
            functional.avg_pool2d(x, 2, divisor_override=divisor)
        functional.avg_pool2d(x.long(), 2)
    [row] = abt.report()
    assert (row.operator, row.served, row.declined) == ("avg_pool2d", 1, 3)
    assert row.reasons == {"it has a divisor_override": 2, "its type is torch.int64": 1}
    assert str(abt.report()).splitlines() == [
        "operator    served  declined",
        "avg_pool2d       1         3",
        "                           2  it has a divisor_override",
        "                           1  its type is torch.int64",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "batchnorm"}, "only has 'batchnorm'; the primitives are batch_norm, "),
        ({"skip": ["pool", "relu"]}, "skip has 'relu'"),
        ({"device": "cuda:1"}, "device is 'cuda:1'"),
    ],
)
def test_a_mistaken_option_changes_nothing(options, message):
    before = kernels()
    with pytest.raises(ValueError, match=message):
        abt.enable(**options)
    assert kernels() == before


def _batch(training, x):
    statistics = torch.full((2, 8), 0.5, device=x.device)
    weight = torch.linspace(1, 2, 8, device=x.device)
    return functional.batch_norm(x, *statistics, weight, weight, training), statistics


CALLS = {
    "batch": lambda x: _batch(True, x),
    "batch, evaluating": lambda x: _batch(False, x),
    "instance": functional.instance_norm,
    "group": lambda x: functional.group_norm(x, 2),
    "layer": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "softmax": lambda x: x.log_softmax(1),
    "max": lambda x: getattr(functional, f"max_pool{x.dim() - 2}d")(
        x, 3, 2, 1, return_indices=True
    ),
    "average": lambda x: getattr(functional, f"avg_pool{x.dim() - 2}d")(x, 3, 2, 1, True),
    "adaptive": lambda x: getattr(functional, f"adaptive_avg_pool{x.dim() - 2}d")(x, 3),
    "adaptive max": lambda x: getattr(functional, f"adaptive_max_pool{x.dim() - 2}d")(x, 3),
    "nearest": lambda x: functional.interpolate(x, scale_factor=2),
    "linear": lambda x: functional.interpolate(
        x, 7, mode=["", "bi", "tri"][x.dim() - 3] + "linear"
    ),
}
ARRANGEMENTS = {
    "channels-last": lambda x: x.movedim(1, -1).contiguous().movedim(-1, 1),
    "sliced channels-last": lambda x: (
        torch.cat([x, x], 1).movedim(1, -1).contiguous().movedim(-1, 1)[:, 1:9]
    ),
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "expanded": lambda x: x[:1].expand(x.shape),
}


@pytest.mark.slow
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", CALLS)
def test_strides_are_pytorchs(place, name, rank):
    """The host must compile for each, so it takes the other ranks only when channels-last."""
    x = torch.randn(2, 8, *(4, 5, 4)[:rank], device=place)
    # On a GPU, PyTorch 2.11's gradient of a padded average is wrong for channels-last tensors.
    values_from = "cpu" if name == "average" and rank < 3 else None
    for kind, arrange in ARRANGEMENTS.items():
        if place == "cuda" or rank == 2 or kind == "channels-last":
            try:
                options = {"may_decline": kind != "channels-last", "values_from": values_from}
                assert_as_stock(place, CALLS[name], arrange(x), **options)
            except AssertionError as error:
                error.add_note(kind)
                raise


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_single_pixel_is_stretched_in_its_own_format(place, memory_format):
    x = torch.empty(2, 8, 1, 1, device=place, memory_format=memory_format).normal_()
    assert_as_stock(place, lambda x: functional.interpolate(x, 4), x)


def test_a_channels_last_batch_norm_may_go_backward_on_the_other_side_of_enable(place):
    """cuDNN has another algorithm for these, to which its forward pass hands a reserve."""
    norm, found = nn.BatchNorm2d(8).to(place), []
    x, dy = torch.randn(2, 4, 8, 6, 6, device=place, dtype=torch.float16)
    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    for forward, backward in (([], []), (["batch_norm"], []), ([], ["batch_norm"])):
        with abt.enable(only=forward, device=place):
            y = norm(x)
        with abt.enable(only=backward, device=place):
            found.append(torch.autograd.grad(y, x, dy)[0])
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=2**-7)


@pytest.mark.parametrize(
    ("function", "case"),
    [
        (lambda x: functional.max_pool2d(x, 5, 1, 2), "windows that overlap so much"),
        (lambda x: functional.interpolate(x, scale_factor=8), "so great a stretch"),
    ],
)
def test_a_gpu_leaves_to_pytorch_what_that_does_faster(place, function, case):
    x = torch.randn(2, 8, 6, 6, device=place).contiguous(memory_format=torch.channels_last)
    assert_as_stock(place, function, x, may_decline=True)
    wanted = {f"PyTorch is faster on {case}": 1} if place == "cuda" else {}
    assert [row.reasons for row in abt.report()] == [{}, wanted]


def test_when_shapes_keep_changing_only_one_that_recurs_is_planned(place, monkeypatch):
    def softmax(width, stride=1):
        x = torch.randn(7, width * stride, device=place)[:, :width]
        torch.testing.assert_close(x.softmax(1).sum(1), torch.ones(7, device=place))

    monkeypatch.setattr(dispatcher, "FREE_PLANS", {place.upper(): 2})
    monkeypatch.setattr(dispatcher, "MAX_CACHED_CALLS", 4)
    monkeypatch.setattr(dispatcher, "_launcher", dispatcher._launcher.__wrapped__)
    calls = dispatcher.CALLS_TO_REPAY_A_PLAN
    with abt.enable(device=place):
        for width in (41, 45, 41):
            softmax(width)
        for step in range(calls + 1):
            softmax(47)
            softmax(41, stride=2 + step)
    [row] = abt.report()
    assert row.served == 5
    assert row.reasons == {"its shapes or options keep changing": 2 * calls}


def test_calls_that_make_no_plan_spend_none(place, monkeypatch):
    monkeypatch.setattr(dispatcher, "FREE_PLANS", {place.upper(): 2})
    monkeypatch.setattr(dispatcher, "_launcher", dispatcher._launcher.__wrapped__)
    x, weight = torch.randn(3, 8, device=place), torch.randn(8, device=place)
    with abt.enable(device=place):
        for _ in range(4):
            functional.layer_norm(x[:0], (8,))
            functional.layer_norm(x, (8,), weight, weight)
    assert served() == {"native_layer_norm": 4}


def test_planning_allocates_nothing(host):
    x = torch.randn(3, 5, 16, 16)
    with abt.enable(device="cpu"), torch.profiler.profile(profile_memory=True) as profile:
        y = functional.avg_pool2d(x, 4)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert (served(), allocated) == ({"avg_pool2d": 1}, y.nbytes)


@pytest.mark.parametrize("name", ["max", "adaptive max", "softmax", "nearest"])
def test_ties_infinities_and_nans(place, name):
    x = torch.randint(3, (2, 8, 7, 7), device=place).float()
    x[0, 0], x[0, 1, 2:5, 1::2], x[0, 2, 3, 3], x[1, :, 0, 0] = (
        -torch.inf,
        torch.nan,
        torch.inf,
        -torch.inf,
    )
    assert_as_stock(place, CALLS[name], x)


def test_one_tensor_as_several_arguments(place):
    x = torch.randn(8, device=place)
    assert_as_stock(place, lambda x: functional.layer_norm(x, (8,), x, x), x)


@pytest.mark.parametrize("name", ["miopen", "cudnn"])
@pytest.mark.parametrize(
    ("dtype", "memory_format"),
    [(torch.float32, torch.contiguous_format), (torch.float16, torch.channels_last)],
)
def test_a_vendors_batch_norm(place, name, dtype, memory_format):
    """Whichever this build has, it is judged by the native operator."""
    x, dy = (
        t.to(dtype, memory_format=memory_format) for t in torch.randn(2, 4, 8, 6, 6, device=place)
    )
    weight, bias, *running = torch.rand(4, 8, device=place)
    copies = [statistic.clone() for statistic in running]
    y, *saved = aten.native_batch_norm(x, weight, bias, *copies, True, 0.25, 1e-5)
    gradients = aten.native_batch_norm_backward(
        dy, x, weight, *copies, *saved, True, 1e-5, [True] * 3
    )
    with abt.enable(device=place):
        found, *kept = getattr(aten, f"{name}_batch_norm")(
            x, weight, bias, *running, True, 0.25, 1e-5
        )
        backward = getattr(aten, f"{name}_batch_norm_backward")
        found_gradients = backward(x, dy, weight, *running, *kept[:2], 1e-5, *kept[2:])
        evaluated = getattr(aten, f"{name}_batch_norm")(x, weight, bias, *running, False, 0, 1e-5)
    assert sum(served().values()) == 3
    torch.testing.assert_close(
        (found, kept[:2], running, found_gradients, evaluated[0]),
        (y, saved, copies, gradients, functional.batch_norm(x, *copies, weight, bias)),
        check_stride=True,
    )


@only_on_gpu
def test_a_step_in_a_graph(place):
    model, x = (
        every_primitive().to(place),
        torch.randn(4, 8, 6, 6, device=place, requires_grad=True),
    )

    def step():
        return torch.autograd.grad(model(x).sin().sum(), x)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with abt.enable():
        with torch.cuda.stream(stream):
            step()
        with torch.cuda.graph(graph, stream=stream):
            found = step()
    x.data.normal_()
    graph.replay()
    torch.testing.assert_close(found, step(), rtol=2e-4, atol=2e-5)
