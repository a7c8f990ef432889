import numpy as np
import pytest

import amd_backend as ab
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.primitives.windows import agree, trained
from tests.support import FLOATS, check, get, normal, plan, put, require


@pytest.mark.parametrize("tag", ["abx", "axb"])
@pytest.mark.parametrize("shape", ["33x8", "5x8x12", "3x8x4x5", "2x8x3x4x5"])
def test_ranks(device, shape, tag):
    for way in ("forward", "backward"):
        line = f"batch_norm_{way} x=f32:{shape}:{tag} scale=f32:8 shift=f32:8"
        assert check(line, device).ratio <= 1


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_types(device, dtype, tag):
    for way in ("forward", "backward"):
        line = f"batch_norm_{way} x={dtype}:3x16x6x6:{tag} scale={dtype}:16 activation=relu"
        assert check(line, device).ratio <= 1


@pytest.mark.parametrize(
    "arguments",
    [
        "x=f32:1x5",
        "x=f32:7x1x9",
        "x=f32:4x3x6:-18,-6,-1",
        "x=f32:4x3x6:0,6,1",
        "x=f32:4x3x6:6,0,1",
        "x=f32:0x3x4 scale=f32:3 shift=f32:3 running_mean=f32:3 running_variance=f32:3",
        "x=f32:0x3 activation=relu shift=f32:3",
        "x=f32:4x0x4 scale=f32:0",
    ],
)
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_awkward_layouts(device, way, arguments):
    assert check(f"batch_norm_{way} {arguments}", device).ratio <= 1


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize("given", [False, True])
def test_inference_gives_the_bits_of_training(device, given, tag):
    x = ab.reorder(put(device, normal(3, 8, 4, 4)), tag)
    options = {"activation": "relu", "shift": put(device, normal(8, seed=1))}
    if given:
        options |= {"mean": put(device, normal(8, seed=2)), "variance": put(device, np.ones(8))}
    y, _ = ab.batch_norm_forward(x, **options)
    assert np.array_equal(get(device, ab.batch_norm(x, **options)), get(device, y))


@pytest.mark.parametrize(("dtype", "real"), [(np.float16, np.float32), (np.float64, np.float64)])
def test_workspace_partition(device, dtype, real):
    x = put(device, normal(4, 3, 8, 8, dtype=dtype))
    _, saved = ab.batch_norm_forward(x, activation="relu", eps=0.5)
    executor = ab.BatchNormForward(ab.Layout.of(x), activation="relu", device=device)
    size = 3 * np.dtype(real).itemsize
    assert list(executor.partition) == ["mean", "inv_std", "relu"]
    assert executor.partition["mean"] == (0, size)
    assert executor.partition["inv_std"] == (size, size)
    assert executor.partition["relu"][0] == 2 * size
    assert executor.partition["relu"][1] * 8 <= 2 * x.size
    assert saved.workspace.nbytes == executor.workspace_size == sum(executor.partition["relu"])
    assert ab.BatchNormBackward(executor).partition == executor.partition

    mean, inv_std = get(device, saved.workspace)[: 2 * size].view(real).reshape(2, 3)
    assert np.array_equal(mean, get(device, saved.mean))
    np.testing.assert_allclose(inv_std, (get(device, saved.variance) + 0.5) ** -0.5, rtol=1e-6)


def test_inference_has_no_workspace(host):
    executor = ab.BatchNormForward(ab.Layout((4, 3, 8), "f32"), training=False, device="host")
    assert executor.workspace_size == 0
    assert not executor.partition


def test_a_missing_scale_and_shift_are_filled_into_scratch(device):
    x, y = put(device, normal(4, 5, 8)), put(device, normal(4, 5, 8))
    executor = ab.BatchNormForward(ab.Layout.of(x), training=False, device=device)
    scratch = put(device, np.full(executor.scratch_size, 0xFF, np.uint8))
    executor.execute(x=x, y=y, scratch=scratch)
    words = get(device, scratch).view(np.float32)
    assert list(words[:5]) == [1] * 5
    assert list(words[8:13]) == [0] * 5
    assert np.isnan(words[5:8]).all()


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_relu_passes_nan_on(device, tag):
    x = normal(2, 4, 4, 4)
    x[0, 2, 0, 0] = np.nan
    y = get(device, ab.batch_norm(ab.reorder(put(device, x), tag), activation="relu"))
    assert np.isnan(y).all((0, 2, 3)).tolist() == np.isnan(y).any((0, 2, 3)).tolist()
    assert np.isnan(y).all((0, 2, 3)).tolist() == [False, False, True, False]


def test_no_gradient_passes_where_the_result_rounded_to_zero(device):
    x = put(device, [[-1, -1], [1, 1]], np.float16)
    y, saved = ab.batch_norm_forward(
        x, put(device, [1e-9, 1], np.float32), put(device, [0, 0], np.float32), activation="relu"
    )
    assert get(device, y)[1].tolist() == [0, 1]
    grads = ab.batch_norm_backward(put(device, np.ones((2, 2), np.float16)), saved)
    assert get(device, grads.dshift).tolist() == [0, 1]


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("tag", ["abx", "axb"])
@pytest.mark.parametrize("channels", [1, 3, 16, 64, 250, 2048, 16384])
def test_any_channel_count_fills_the_compute_units(target, tag, channels):
    for way in ("forward", "backward"):
        line = f"batch_norm_{way} x=f16:32x{channels}x{2**21 // channels}:{tag}"
        launches = plan(line, HostDevice(target)).plan.kernels[0].grid(target)
        large = [blocks for kernel, blocks in launches if not kernel.startswith("finish")]
        assert min(large) >= target.compute_units


@pytest.mark.parametrize("axis", [0, 2, 3])
def test_any_channel_axis(device, axis):
    for way in ("forward", "backward"):
        line = f"batch_norm_{way} x=f32:8x8x8x8 axis={axis} scale=f32:8 activation=relu"
        assert check(line, device).ratio <= 1


@pytest.mark.parametrize("tag", ["nchw", "nhwc", "nChw16c"])
@pytest.mark.parametrize("statistics", ["", "mean=f32:20 variance=f32:20"])
def test_add_and_relu(device, tag, statistics):
    for way, more in (("forward", ""), ("backward", "dy=f16:3x20x4x4:chwn")):
        arguments = f"x=f32:3x20x4x4:{tag} residual=bf16:3x20x4x4 scale=f32:20 {statistics} {more}"
        assert check(f"batch_norm_{way} {arguments} activation=relu", device).ratio <= 1


@pytest.mark.parametrize("activation", ["relu6", "silu", "hardswish"])
def test_an_activation_agrees_with_pytorch(device, functional, activation):
    torch, shape = require("torch"), (5, 4, 3, 2)
    scale, shift, residual = (
        np.arange(2.0, 6),
        np.arange(-1.0, 3),
        normal(*shape, dtype=float)[::-1],
    )

    def theirs(x):
        y = functional.batch_norm(x, None, None, torch.tensor(scale), torch.tensor(shift), True)
        return getattr(functional, activation)(y + torch.tensor(residual.copy()))

    options = {"residual": put(device, residual.copy()), "activation": activation}
    passes = ab.batch_norm_forward, ab.batch_norm_backward
    agree(
        device, shape, trained(*passes, put(device, scale), put(device, shift), **options), theirs
    )


def test_the_residual_is_added_after_normalizing(device):
    x, residual = put(device, [[1], [3]], np.float32), put(device, [[3], [-3]], np.float32)
    y, saved = ab.batch_norm_forward(x, residual=residual, activation="relu", eps=0)
    assert get(device, y).tolist() == [[2], [0]]
    assert get(device, ab.batch_norm_backward(x, saved).dresidual).tolist() == [[1], [0]]


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_relu_record_is_compact(host, dtype, tag):
    for shape, bits in (((8, 64, 8, 8), 2), ((3, 5, 7, 7), 8)):
        x = ab.Layout(shape, dtype, tag)
        executor = ab.BatchNormForward(x, residual=x, activation="relu", device="host")
        assert 8 * executor.partition["relu"][1] <= bits * np.prod(shape)
