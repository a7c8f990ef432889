import numpy as np
import pytest

import amd_backend as ab
from tests.support import BF16, FLOATS, check, get, normal, put


@pytest.mark.parametrize("way", ["forward", "backward"])
@pytest.mark.parametrize("width", [1, 2, 8, 31, 100, 1025, 8192, 16384, 65536])
def test_widths(device, width, way):
    line = f"layer_norm_{way} x=bf16:3x{width} scale=bf16:{width} shift=bf16:{width}"
    assert check(line, device).share <= 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_types(device, norm, dtype):
    for way in ("forward", "backward"):
        line = f"{norm}_{way} x={dtype}:5x7x136 scale={dtype}:136 shift={dtype}:136"
        assert check(line, device).share <= 1


@pytest.mark.parametrize(
    "arguments",
    [
        "x=f32:40",
        "x=f32:5x40:-40,-1 scale=f32:40:-1",
        "x=f32:5x40:0,1 scale=f32:40:0",
        "x=f32:5x40:ba shift=f32:40",
        "x=f32:2x3x4x5 axis=0 scale=f32:2x3x4x5",
        "x=f32:2x1x2x1x2x2x1x2x2x1x2x3:1,7,3,5,7,17,2,37,79,4,163,331 axis=6 shift=f32:1x2x2x1x2x3",
        "x=f32:0x40 scale=f32:40 shift=f32:40",
        "x=f32:5x0 scale=f32:0",
    ],
)
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_awkward_layouts(device, way, arguments):
    assert check(f"layer_norm_{way} {arguments}", device).share <= 1


def test_inference_gives_the_bits_of_training(device):
    x, scale = put(device, normal(5, 96)), put(device, normal(96, seed=1))
    for plain, training in (
        (ab.layer_norm, ab.layer_norm_forward),
        (ab.rms_norm, ab.rms_norm_forward),
    ):
        assert np.array_equal(get(device, plain(x, scale)), get(device, training(x, scale)[0]))


def test_what_is_saved_and_returned(device):
    x, scale = put(device, normal(2, 3, 16, dtype=BF16)), put(device, normal(16, dtype=np.float16))
    y, saved = ab.layer_norm_forward(x, scale)
    assert type(y) is type(x)
    assert saved.x is x
    assert (saved.mean.shape, saved.mean.dtype) == ((2, 3), np.float32)
    grads = ab.layer_norm_backward(y, saved)
    assert (grads.dx.dtype, grads.dscale.dtype) == (BF16, np.float16)
    assert grads.dshift is grads.dresidual is None
    assert ab.layer_norm_backward(y, saved, params=False).dscale is None
    assert ab.rms_norm_forward(x)[1].mean is None


@pytest.mark.parametrize("width", [64, 1000, 4099, 70004])
def test_a_row_does_not_depend_on_its_batch_or_address(device, width):
    x, dy, scale = normal(37, width), normal(37, width, seed=1), put(device, normal(width, seed=2))

    def last_row(rows, offset=0):
        y, saved = ab.layer_norm_forward(put(device, x[-rows:], offset=offset), scale)
        dx = ab.layer_norm_backward(put(device, dy[-rows:]), saved).dx
        return [get(device, a)[-1].tobytes() for a in (y, saved.mean, saved.variance, dx)]

    assert last_row(37) == last_row(2) == last_row(1) == last_row(2, offset=1)


def test_backward_reads_once_where_the_row_fits(device):
    x = put(device, normal(600, 4096, dtype=BF16))
    _, saved = ab.layer_norm_forward(x, put(device, normal(4096, dtype=BF16)))
    lines = ab.explain(ab.layer_norm_backward, x, saved).splitlines()
    launches = [line.split()[1] for line in lines if line.split()[0] == "launch"]
    assert launches == ["row_gradients:", "finish_parameter_gradients:"]
