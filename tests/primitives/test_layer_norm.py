from dataclasses import replace

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.support import BF16, FLOATS, check, get, normal, put


@pytest.mark.parametrize("way", ["forward", "backward"])
@pytest.mark.parametrize("width", [1, 2, 8, 31, 100, 1025, 8192, 16384, 65536])
def test_widths(device, width, way):
    line = f"layer_norm_{way} x=bf16:3x{width} scale=bf16:{width} shift=bf16:{width}"
    assert check(line, device).ratio <= 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_types(device, norm, dtype):
    for way in ("forward", "backward"):
        line = f"{norm}_{way} x={dtype}:5x7x136 scale={dtype}:136 shift={dtype}:136"
        assert check(line, device).ratio <= 1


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
    assert check(f"layer_norm_{way} {arguments}", device).ratio <= 1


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


@pytest.mark.parametrize("width", [33, 64, 1000, 4099, 70004])
def test_a_row_does_not_depend_on_its_batch_or_address(device, width):
    x, dy, scale = normal(37, width), normal(37, width, seed=1), put(device, normal(width, seed=2))

    def last_row(rows, offset=0):
        y, saved = ab.layer_norm_forward(put(device, x[-rows:], offset=offset), scale)
        dx = ab.layer_norm_backward(put(device, dy[-rows:]), saved).dx
        return [get(device, a)[-1].tobytes() for a in (y, saved.mean, saved.variance, dx)]

    assert last_row(37) == last_row(2) == last_row(1) == last_row(2, offset=1)


@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_forward x=bf16:700x7 dtype=f32 post_ops=sum out=f32:700x7",
        "rms_norm_forward x=bf16:130x77:80,1+1 dtype=s8 dst_scale=dynamic data=outliers",
        "layer_norm_forward x=f16:5x8195 post_ops=sum/dropout(0.5,7) out=f16:5x8195",
        "layer_norm_backward x=bf16:20x8193 scale=f32:8193 dy=bf16:20x8193 out=@dy data=outliers",
        "layer_norm_backward x=f16:20x20007 shift=f32:20007 dy=f16:20x20007 out=@dy",
    ],
)
def test_an_odd_row_counts_and_stores_each_element_once(device, line):
    assert check(line, device).ratio <= 1


@pytest.mark.parametrize("on_host", [True, False], ids=["host", "gpu"])
@pytest.mark.parametrize(
    ("line", "feature"),
    [
        ("forward x=bf16:141x33 scale=bf16:33 shift=f32:33", "KEEPS_PARAMETERS = true"),
        ("forward x=f16:133x577 shift=f16:577 data=large_mean", "KEEPS_PARAMETERS = true"),
        ("forward x=bf16:3x8195 scale=f32:8195 shift=bf16:8195+1", "SharedRow"),
        ("forward x=f16:2x70001 scale=f16:70001 shift=f16:70001:-1", "SharedRow"),
        ("forward x=f16:3x1x8195 scale=f16:1x8195:AB8a8b shift=f16:1x8195 axis=1", "SharedRow"),
        ("backward x=bf16:20x8197 scale=bf16:8197", "SharedRow"),
        ("backward x=f16:3x20007 scale=f32:20007", "SharedRow"),
    ],
)
def test_how_nvidia_loads_the_parameters_of_odd_rows(request, on_host, line, feature):
    """The host stands for a GPU of one compute unit, so that a team takes several rows."""
    small = replace(TARGETS["sm_90"], compute_units=1)
    device = HostDevice(small) if on_host else request.getfixturevalue("any_gpu")
    trial = Trial(Problem.parse(f"layer_norm_{line}"), device)
    (module,) = trial.executor.program.modules
    assert (feature in module.source.constants) != device.target.is_amd
    assert trial.verify().ratio <= 1
    trial.verify_guards()


def test_backward_reads_once_where_the_row_fits(device):
    x = put(device, normal(600, 4096, dtype=BF16))
    _, saved = ab.layer_norm_forward(x, put(device, normal(4096, dtype=BF16)))
    lines = ab.explain(ab.layer_norm_backward, x, saved).splitlines()
    launches = [line.split()[1] for line in lines if line.split()[0] == "launch"]
    assert launches == ["row_gradients:", "finish_parameter_gradients:"]


@pytest.mark.parametrize("width", [96, 70004])
def test_the_residual_is_added_first_and_the_sum_saved(device, width):
    x, residual = normal(3, width, dtype=BF16), normal(3, width, seed=1)
    total = (x.astype(np.float32) + residual).astype(BF16)
    y, saved = ab.rms_norm_forward(put(device, x), residual=put(device, residual))
    assert np.array_equal(get(device, saved.x), total)
    assert np.array_equal(get(device, y), get(device, ab.rms_norm(put(device, total))))
    grads = ab.rms_norm_backward(y, saved)
    assert (grads.dx.dtype, grads.dresidual.dtype) == (BF16, np.float32)
    assert np.array_equal(get(device, grads.dresidual).astype(BF16), get(device, grads.dx))


@pytest.mark.parametrize("width", [96, 70004])
def test_everything_in_place_with_a_residual(device, width):
    x, residual, dy = (put(device, normal(3, width, seed=seed)) for seed in range(3))
    wanted_y, wanted = ab.layer_norm_forward(x, residual=residual)
    wanted_dx = ab.layer_norm_backward(dy, wanted).dx
    _, saved = ab.layer_norm_forward(x, residual=residual, out={"y": x, "x": residual})
    assert saved.x is residual
    assert ab.layer_norm_backward(dy, saved, out=dy).dx is dy
    for got, expected in ((x, wanted_y), (residual, wanted.x), (dy, wanted_dx)):
        assert np.array_equal(get(device, got), get(device, expected))


@pytest.mark.parametrize("width", [48, 35002])
@pytest.mark.parametrize(("dtype", "top"), [("s8", 127), ("f8_e4m3", 448), ("f8_e4m3fnuz", 240)])
def test_dynamic_scales(device, dtype, top, width):
    values = normal(3, 2, width)
    values[1], values[2, 0, 0] = 0, np.nan
    x = put(device, values)
    y, saved = ab.rms_norm_forward(x, axis=1, dtype=dtype, dst_scale="dynamic")
    scales, plain = get(device, saved.dst_scale), get(device, ab.rms_norm(x, axis=1))
    assert (scales.shape, scales.dtype) == ((3, 1, 1), np.float32)
    np.testing.assert_allclose(scales.ravel(), [abs(plain[0]).max() / top, 1, np.nan], rtol=1e-6)
    assert abs(get(device, y)[:2].astype(float)).max((1, 2)).tolist() == [top, 0]


@pytest.mark.parametrize("result", ["s8", "u8", "f8_e4m3", "f8_e5m2", "f8_e5m2fnuz", "f64", "f16"])
@pytest.mark.parametrize("source", ["s8", "bf16"])
def test_quantized_types(device, source, result):
    line = (
        f"layer_norm_forward x={source}:5x64 shift=f32:64 dtype={result} src_scale=3 dst_scale=0.05"
    )
    assert check(line, device).ratio <= 1


@pytest.mark.parametrize("tag", ["aBc8b", "abC16c", "CbA3a5c2c"])
@pytest.mark.parametrize("axis", [1, 2])
def test_packed_input(device, tag, axis):
    for way in ("forward", "backward"):
        assert check(f"layer_norm_{way} x=f32:4x11x24:{tag} axis={axis}", device).ratio <= 1
