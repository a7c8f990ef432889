"""PyTorch's own samples for each operator that enable serves, with it and without.

A GPU runs them all, in every type. The host must compile for each, so runs a seeded part. The share
of the calls that was served is a property of each test, for --junit-xml.
"""

import functools
import math
import random

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import amd_backend.torch as abt
from amd_backend.torch import dispatcher
from tests.support import require

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

HOST_SAMPLES = 4
TYPES = {"f32": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16, "f16": torch.float16}
# As fractions of a result's largest magnitude, or of 1.
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 2e-6,
    torch.bfloat16: 2**-8,
    torch.float16: 2**-11,
}
POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
FUNCTIONS = (
    *(f"{norm}_norm" for norm in ("batch", "layer", "rms", "group", "instance")),
    *(f"{pool}{rank}d" for pool in POOLS for rank in (1, 2, 3)),
    *(
        f"interpolate.{mode}"
        for mode in ("nearest", "nearest-exact", "linear", "bilinear", "trilinear")
    ),
    *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)),
    *("upsample_nearest", "upsample_bilinear"),
)
NAMES = (
    *(f"nn.functional.{name}" for name in FUNCTIONS),
    *("native_batch_norm", "_native_batch_norm_legit", "native_layer_norm"),
    *("softmax", "log_softmax", "softmax.with_dtype", "log_softmax.with_dtype"),
    *("_softmax_backward_data", "max_pool2d_with_indices_backward"),
)


@functools.cache
def operators():
    require("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


def outcome(op, sample, wide=False):
    """The results, the inputs afterwards and the gradients; or else the error."""

    def fresh(tensor):
        dtype = torch.float64 if wide and tensor.is_floating_point() else tensor.dtype
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device=tensor.device)
        twin = twin if 0 not in tensor.stride() else torch.empty_like(tensor, dtype=dtype)
        return twin.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

    x, arguments, keywords = given = tree_map_only(
        torch.Tensor, fresh, (sample.input, sample.args, sample.kwargs)
    )
    inputs = [leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor)]
    try:
        results = tree_leaves(op(x, *arguments, **keywords))
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        return repr(error)
    y, gradients = results[0], ()
    if y.requires_grad:
        dy = (
            torch.arange(y.numel(), device=y.device)
            .mul(7)
            .remainder(17)
            .sub(8)
            .div(8)
            .view(y.shape)
        )
        sources = [tensor for tensor in inputs if tensor.requires_grad]
        gradients = torch.autograd.grad(y, sources, dy.to(y.dtype), allow_unused=True)
    return [tensor.detach() for tensor in (*results, *inputs, *gradients) if tensor is not None]


def assert_agrees(found, wanted, exact, dtype):
    """PyTorch's own rounding errors, which its float64 result shows, are allowed twice over."""
    assert [(t.shape, t.dtype, t.stride()) for t in found] == [
        (t.shape, t.dtype, t.stride()) for t in wanted
    ]
    for ours, stock, true in zip(found, wanted, exact, strict=True):
        if not (ours.is_floating_point() and ours.numel()) or stock.shape != true.shape:
            torch.testing.assert_close(ours, stock)
            continue
        size = true.nan_to_num(0, 0, 0).abs().max().clamp(min=1)
        rounding = (stock - true).nan_to_num(0, 0, 0).abs().max()
        allowed = float(TOLERANCES[dtype] * size + 2 * rounding)
        torch.testing.assert_close(
            ours.double(), stock.double(), rtol=0, atol=2 * allowed, equal_nan=True
        )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", NAMES)
def test_samples(place, name, dtype, record_property, monkeypatch, request):
    monkeypatch.setitem(dispatcher.FREE_PLANS, "CUDA", math.inf)
    if "conv" in name:
        request.getfixturevalue("without_cudnn")
    op, dtype, dice = operators()[name], TYPES[dtype], random.Random(f"{name} {dtype}")
    if place == "cpu" and dtype not in (
        torch.float32,
        random.Random(name).choice([*TYPES.values()][1:]),
    ):
        pytest.skip("the host runs f32 and one other type")
    samples = [*op.sample_inputs(place, dtype, requires_grad=op.supports_autograd)]
    if place == "cpu":
        samples = [sample for sample in samples if sample.input.numel()]
        samples = dice.sample(samples, min(HOST_SAMPLES, len(samples)))
    with abt.enable(device=place):
        found = [outcome(op, sample) for sample in samples]
    for ours, sample in zip(found, samples, strict=True):
        wanted = outcome(op, sample)
        if isinstance(wanted, str):
            assert ours == wanted
            continue
        exact = outcome(op, sample, wide=True)
        try:
            assert_agrees(ours, wanted, wanted if isinstance(exact, str) else exact, dtype)
        except AssertionError as error:
            error.add_note(sample.summary())
            raise
    rows = abt.report()
    record_property("served", sum(row.served for row in rows))
    record_property("declined", [(why, n) for row in rows for why, n in row.reasons.items()])
    assert any(row.served for row in rows) or dtype != torch.float32


def test_errors(place):
    ops = [op for op in map(operators().get, NAMES) if op.error_inputs_func]
    calls = [(op, each.sample_input) for op in ops for each in op.error_inputs(place)]
    with abt.enable(device=place):
        found = [outcome(*call) for call in calls]
    assert found == [outcome(*call) for call in calls]
    assert len(found) > 50
