"""The plain functions and the executors, on tensors."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.nn import functional

import amd_backend as ab
from tests.pytorch.support import only_on_gpu

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_are_tensors_in_the_inputs_order(place, dtype):
    x = torch.randn(4, 8, 5, 5, device=place).to(dtype, memory_format=torch.channels_last)
    y, saved = ab.batch_norm_forward(x)
    assert saved.x is x
    assert (y.dtype, y.stride(), y.device) == (x.dtype, x.stride(), x.device)
    wanted = functional.batch_norm(x.double(), None, None, training=True)
    torch.testing.assert_close(y, wanted.to(dtype))
    gradients = ab.batch_norm_backward(y, saved)
    assert {type(t) for t in (gradients.dx, saved.mean, saved.workspace)} == {torch.Tensor}


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_both_ways(place, dtype):
    x = torch.randn(8, 64)
    narrow = ab.reorder(x.to(place), dtype=dtype)
    assert torch.equal(narrow.cpu().view(torch.uint8), x.to(dtype).view(torch.uint8))
    assert torch.equal(ab.reorder(narrow, dtype="f32").cpu(), x.to(dtype).float())


def test_views_are_read_and_written_where_they_are(place):
    whole, result = torch.randn(6, 41, device=place), torch.zeros(40, 6, device=place)
    assert ab.layer_norm(whole[:, 1:], out=result.T).data_ptr() == result.data_ptr()
    torch.testing.assert_close(result.T, functional.layer_norm(whole[:, 1:], (40,)))


def test_packed_data_and_operands_are_tensors_too(place):
    x, scale = torch.randn(2, 20, 3, 3, device=place), torch.rand(20, 1, 1, device=place)
    packed = ab.reorder(x, "nChw16c", src_scale=scale)
    assert isinstance(packed.data, torch.Tensor)
    assert torch.equal(ab.reorder(packed), x * scale)


def test_one_shape_in_two_libraries(host):
    assert isinstance(ab.reorder(np.ones(5, np.float32)), np.ndarray)
    assert isinstance(ab.reorder(torch.ones(5)), torch.Tensor)


def test_a_gradient_is_never_lost_silently(place):
    x, scale = torch.randn(4, 8, device=place), torch.nn.Parameter(torch.ones(8, device=place))
    executor = ab.LayerNormForward(
        ab.Layout.of(x), ab.Layout.of(scale), device="host" if place == "cpu" else None
    )
    with torch.no_grad():
        y = ab.layer_norm(x, scale)  # so that the call is cached
    with pytest.raises(ValueError, match="scale needs a gradient"):
        ab.layer_norm(x, scale)
    with pytest.raises(ValueError, match="scale needs a gradient"):
        executor.execute(x, scale=scale, y=y)
    with pytest.raises(ValueError, match=r"post_ops\[0\] needs a gradient"):
        ab.reorder(x, post_ops=[ab.post.binary("mul", scale)])
    with forward_ad.dual_level(), pytest.raises(ValueError, match="x needs a gradient"):
        ab.layer_norm(forward_ad.make_dual(x, x), scale.detach())


def test_autograd_notices_a_tensor_that_we_overwrote(place):
    x, weight = torch.randn(4, 8, device=place), torch.ones(8, device=place, requires_grad=True)
    loss = (x * weight).sum()
    ab.layer_norm(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(place):
    with torch.inference_mode():
        x = torch.randn(4, 8, device=place)
        wanted = functional.layer_norm(x, (8,))
        torch.testing.assert_close(ab.layer_norm(x, out=x), wanted)


@only_on_gpu
def test_pytorchs_allocator_and_stream_are_used(place):
    x, stream = torch.zeros(64, 4096, device=place), torch.cuda.Stream()
    ab.reorder(x)
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # on another stream, the reorder would overtake the fill
        y = ab.reorder(x.fill_(3))
    stream.synchronize()
    assert torch.cuda.memory_allocated() == before + y.nbytes
    assert (y == 3).all()


@only_on_gpu
def test_a_cpu_operand_is_refused(place):
    with pytest.raises(ValueError, match="scale is on host"):
        ab.layer_norm(torch.ones(4, 8, device=place), torch.ones(8))
