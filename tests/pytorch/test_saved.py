"""Changing a tensor that backward reads is an error, and changing any other is not."""

import copy
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import amd_backend as ab
import amd_backend.torch as abt
from tests.pytorch.support import assert_same, with_converted

MODIFIED = "modified by an inplace operation"
STATISTICS = {"x", "scale", "mean", "variance"}

# For each: the forward call on x and two parameters, the backward function, and what that reads.
PASSES = {
    "batch": (ab.batch_norm_forward, ab.batch_norm_backward, {"x", "scale", "workspace"}),
    "layer": (ab.layer_norm_forward, ab.layer_norm_backward, STATISTICS),
    "rms": (ab.rms_norm_forward, ab.rms_norm_backward, STATISTICS),
    "group": (
        lambda x, *both: ab.group_norm_forward(x, 2, *both),
        ab.group_norm_backward,
        {*STATISTICS, "workspace"},
    ),
    "group_silu": (
        lambda x, *both: ab.group_norm_forward(x, 2, *both, activation="silu"),
        ab.group_norm_backward,
        {*STATISTICS, "workspace", "shift"},
    ),
    "lrn": (lambda x, *_: ab.lrn_forward(x, 3), ab.lrn_backward, {"x", "workspace"}),
    "pool": (lambda x, *_: ab.pool_forward(x, "max", 2), ab.pool_backward, {"workspace"}),
}


@pytest.mark.parametrize("name", PASSES)
def test_each_field_of_saved(place, name):
    forward, backward, read = PASSES[name]
    for field in ("x", "scale", "shift", "mean", "variance", "workspace"):
        x, (scale, shift) = torch.randn(2, 4, 4, device=place), torch.rand(2, 4, device=place)
        y, saved = forward(x, scale.clone(), shift.clone())
        dy = torch.randn_like(y)
        wanted = backward(dy, saved).dx
        if (tensor := getattr(saved, field, None)) is None:
            assert field not in read or (name, field) == ("rms", "mean")
            continue
        tensor.add_(1), y.add_(1)
        if field in read:
            for twin in (saved, copy.copy(saved)):
                with pytest.raises(RuntimeError, match=f"saved.{field} has been {MODIFIED}"):
                    backward(dy, twin)
        else:
            assert torch.equal(backward(dy, saved).dx, wanted)


def test_our_own_writes_count(place):
    x = torch.randn(2, 20, 3, 3, device=place)
    executor = ab.Reorder(ab.Layout.of(x), device="host" if place == "cpu" else None)
    packed, other = ab.reorder(x, "nChw16c"), x + 1
    for array, write in [
        (x, lambda: ab.reorder(other[0], out=x[0])),
        (x, lambda: executor.execute(other, y=x)),
        (packed, lambda: ab.reorder(other, out=packed)),
        (packed, packed.data.zero_),
    ]:
        y, saved = ab.batch_norm_forward(array)
        write()
        with pytest.raises(RuntimeError, match=MODIFIED):
            ab.batch_norm_backward(y, saved)


def test_a_call_that_writes_nothing_does_not_count(place):
    x = torch.randn(4, 8, device=place)
    ab.explain(ab.layer_norm, x, out=x)
    with pytest.raises(ValueError, match="overlaps"):
        ab.layer_norm(x[1:], out=x[:-1])
    assert x._version == 0


def test_after_a_residual_only_the_sum_is_read(place):
    x, residual, dy = (torch.randn(4, 8, device=place) for _ in range(3))
    _, saved = ab.layer_norm_forward(x, residual=residual, out={"y": x, "x": residual})
    wanted = ab.layer_norm_backward(dy, saved).dx
    x.zero_()
    assert torch.equal(ab.layer_norm_backward(dy, saved).dx, wanted)
    residual.zero_()
    with pytest.raises(RuntimeError, match=MODIFIED):
        ab.layer_norm_backward(dy, saved)


def test_a_tensor_among_other_arrays(host):
    scale = torch.ones(8)
    y, saved = ab.layer_norm_forward(np.ones((4, 8), "f4"), scale)
    scale.zero_()
    with pytest.raises(RuntimeError, match=r"saved\.scale"):
        ab.layer_norm_backward(y, saved)


def test_x_can_be_offloaded_and_put_back(place):
    y, saved = ab.layer_norm_forward(torch.randn(4, 8, device=place).add_(1))
    wanted = ab.layer_norm_backward(y, saved).dx
    original, saved.x = weakref.ref(saved.x), saved.x.clone()
    assert original() is None
    assert torch.equal(ab.layer_norm_backward(y, saved).dx, wanted)


def test_inference_tensors_have_no_version(place):
    x, dy = torch.randn(2, 4, 8, device=place)
    wanted = ab.layer_norm_backward(dy, ab.layer_norm_forward(x)[1]).dx
    with torch.inference_mode():
        _, saved = ab.layer_norm_forward(x.clone())
        assert torch.equal(ab.layer_norm_backward(dy, saved).dx, wanted)


NORMS = {
    "layer": lambda: nn.LayerNorm(6),
    "group": lambda: nn.GroupNorm(2, 8),
    "batch": lambda: nn.BatchNorm1d(8),
    "batch_eval": lambda: nn.BatchNorm1d(8).eval(),
    "instance": lambda: nn.InstanceNorm1d(8, affine=True, track_running_stats=True),
}


@pytest.mark.parametrize("norm", NORMS)
def test_each_tensor_of_a_module(place, norm):
    module = abt.convert(NORMS[norm]()).to(place)
    x = torch.randn(4, 8, 6, device=place, requires_grad=True)
    # An instance norm saves a repeated copy of its weight, as PyTorch's does.
    read = {"x"} if norm == "instance" else {"x", "weight"}
    for name, tensor in {"x": x.detach(), **module.state_dict()}.items():
        loss, leaves = module(x).sin().sum(), [x, *module.parameters()]
        wanted = torch.autograd.grad(loss, leaves, retain_graph=True)
        tensor.add_(1)
        if name in read:
            with pytest.raises(RuntimeError, match=MODIFIED):
                loss.backward()
        else:
            torch.testing.assert_close(torch.autograd.grad(loss, leaves), wanted, rtol=0, atol=0)


def test_a_group_norm_with_a_bias_of_its_own_type(place):
    x, bias = torch.randn(4, 8, 6, device=place), torch.rand(8, device=place, dtype=torch.float64)
    for weight in (None, torch.rand(8, device=place)):
        y = abt.group_norm(x, 2, weight, bias.requires_grad_())
        torch.testing.assert_close(torch.autograd.grad(y, bias, x)[0].float(), x.sum((0, 2)))


@pytest.mark.parametrize("momentum", [0.1, None])
def test_autograd_notices_that_running_statistics_moved(place, momentum):
    module = abt.BatchNorm1d(8, momentum=momentum).to(place)
    loss = (module.weight * module.running_var).sum()
    module(torch.randn(4, 8, device=place))
    with pytest.raises(RuntimeError, match=MODIFIED):
        loss.backward()


def test_a_call_left_to_pytorch_may_be_followed_by_one_of_ours(place):
    ours, stock = abt.BatchNorm1d(8).to(place), nn.BatchNorm1d(8).to(place)
    x, row = torch.randn(4, 8, device=place), torch.ones(8, device=place)
    (ours(x, residual=row) * ours(x)).sum().backward()
    ((stock(x) + row) * stock(x)).sum().backward()
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())
    torch.testing.assert_close(ours.weight.grad, stock.weight.grad)


def test_a_second_derivative_of_a_fused_norm_needs_its_bias(host):
    norm, x = abt.BatchNorm1d(8), torch.randn(4, 8, requires_grad=True)
    loss = norm(x, activation="relu").square().sum()
    norm.bias.detach().add_(1)
    with pytest.raises(RuntimeError, match=f"bias has been {MODIFIED}"):
        torch.autograd.grad(loss, x, create_graph=True)


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)

    def forward(self, x):
        total = x * 2
        total += nn.functional.silu(self.norm(x) + total)
        return total


def test_a_fused_residual_may_be_changed_afterwards(host):
    stock, ours = with_converted(Accumulating(), fuse=True)
    assert abt.fusions(ours) == ["norm + add + silu"]
    assert_same(stock, ours, torch.randn(4, 8))
