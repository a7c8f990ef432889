import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.support import check, get, normal, plan, put, require

# Two samples of three groups, in every variant. Blocks of 8 straddle the groups.
ARRANGEMENTS = {
    "in registers": ("groups_in_registers", (2, 12, 100), "abc"),
    "split, channels first": ("split_channels", (2, 6, 20000), "abc"),
    "split, channels last": ("split_channels", (2, 30, 4000), "acb"),
    "whole": ("whole_groups", (2, 300, 3), "aBc8b"),
}
every_arrangement = pytest.mark.parametrize("name", ARRANGEMENTS)


def line(name, way):
    _, shape, tag = ARRANGEMENTS[name]
    x, channels = "x".join(map(str, shape)), f"f32:{shape[1]}"
    parameters = f"scale={channels} shift={channels}"
    return f"group_norm_{way} x=f32:{x}:{tag} groups=3 {parameters} activation=silu"


def six_groups(name):
    return normal(*ARRANGEMENTS[name][1]).reshape(6, -1)


def check_both_ways(name, groups, device):
    variant, shape, _ = ARRANGEMENTS[name]
    assert plan(line(name, "forward"), device).plan.variant == variant
    for way in ("forward", "backward"):
        assert check(line(name, way), device, x=np.float32(groups).reshape(shape)).ratio <= 1


def run(name, groups, device, **options):
    _, shape, tag = ARRANGEMENTS[name]
    x = ab.reorder(put(device, groups.reshape(shape)), tag)
    scale, shift = (put(device, np.full(shape[1], value, np.float32)) for value in (1, 0))
    y, saved = ab.group_norm_forward(x, 3, scale, shift, activation="silu", **options)
    return (get(device, a).reshape(6, -1) for a in (ab.reorder(y), saved.mean, saved.variance))


@pytest.mark.parametrize(
    ("shape", "axis", "activation"),
    [((3, 12, 4, 4), 1, "silu"), ((2, 5, 6, 30), -1, "relu"), ((7, 12), 1, None)],
)
def test_agrees_with_pytorch(device, shape, axis, activation):
    torch = require("torch")
    inputs = normal(*shape) + 1, normal(shape[axis], seed=1), normal(shape[axis], seed=2)
    dy, functional = normal(*shape, seed=3), torch.nn.functional
    x, *parameters = tensors = [torch.from_numpy(a).double().requires_grad_() for a in inputs]
    wanted = functional.group_norm(x.movedim(axis, 1).contiguous(), 3, *parameters).movedim(1, axis)
    wanted = getattr(functional, activation)(wanted) if activation else wanted
    wanted.backward(torch.from_numpy(dy).double())

    x, *parameters = (put(device, array) for array in inputs)
    y, saved = ab.group_norm_forward(x, 3, *parameters, axis=axis, activation=activation)
    grads = ab.group_norm_backward(put(device, dy), saved)
    ours, theirs = (y, grads.dx, grads.dscale, grads.dshift), (wanted, *(t.grad for t in tensors))
    for found, tensor in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(get(device, found), tensor.detach(), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(("pixels", "given"), [(8, False), (3, True)])
def test_gradients_are_finite_differences(device, pixels, given):
    shapes = {"x": (2, 6, pixels), "scale": (6,), "shift": (6,)}
    inputs = {n: normal(*shape, dtype=float, seed=ord(n[-1])) for n, shape in shapes.items()}
    statistics = {"mean": normal(2, 3), "variance": normal(2, 3) ** 2 + 1} if given else {}
    dy = normal(*shapes["x"], dtype=float)

    def forward(**changed):
        arrays = {n: put(device, a) for n, a in (inputs | statistics | changed).items()}
        return ab.group_norm_forward(groups=3, activation="silu", **arrays)

    grads = ab.group_norm_backward(put(device, dy), forward()[1])
    for name, value in inputs.items():
        step = 1e-6 * normal(*value.shape, dtype=float, seed=9)
        ahead, behind = (get(device, forward(**{name: value + s})[0]) for s in (step, -step))
        change = (get(device, getattr(grads, f"d{name}")) * step).sum()
        assert change == pytest.approx((dy * (ahead - behind)).sum() / 2, rel=1e-6)


@every_arrangement
def test_large_mean(device, name):
    """The activation's slope must not feel the rounding of the saved mean."""
    means = np.array([1e3, -1e4, 1e5, 1e6, -1e7, 1e15])[:, None]
    spreads = np.array([1, 1, 1, 1, 10, 1e10])[:, None]
    check_both_ways(name, means + spreads * six_groups(name), device)


@every_arrangement
def test_one_huge_outlier_anywhere(device, name):
    groups = six_groups(name) + 3
    groups[range(6), [0, 1, 4, 257, groups.shape[1] // 2, -1]] = [1e8, -1e20] * 3
    check_both_ways(name, groups, device)


@every_arrangement
def test_constant_groups(device, name):
    constants = np.float32([0, 0.1, 1000.1, -7e12, 1e30, 3e38])[:, None]
    y, mean, variance = run(name, constants + 0 * six_groups(name), device, eps=0)
    assert np.array_equal(mean, constants)
    assert not variance.any()
    assert not y.any()


@every_arrangement
def test_nan_spoils_only_its_own_group(device, name):
    groups = six_groups(name)
    clean, _, _ = run(name, groups, device)
    groups[1, 0], groups[4, -1] = np.nan, np.inf
    y, _, _ = run(name, groups, device)
    assert np.isnan(y[[1, 4]]).all()
    assert np.array_equal(y[[0, 2, 3, 5]], clean[[0, 2, 3, 5]])


@pytest.mark.slow
@pytest.mark.parametrize("channels", [2**16, 9_000_000])
def test_sums_over_very_many_channels_do_not_drift(device, channels):
    problem = Problem.parse(f"group_norm_forward x=f32:1x{channels} groups=1")
    assert Trial(problem, device).verify().ratio <= 1


@pytest.mark.parametrize("more", ["forward", "forward training=False", "backward params=False"])
def test_global_statistics_of_split_groups(device, more):
    """Each of these leaves out some launches."""
    problem = f"group_norm_{more} x=f32:2x12x9:aBc8b groups=2 mean=f32:2x2 variance=f32:2x2"
    assert plan(problem, device).plan.variant.endswith("split_channels")
    assert check(problem, device).ratio <= 1


@pytest.mark.parametrize(
    ("shape", "variant"), [("24x32x28x28", "split_channels"), ("360x32x7x7", "groups_in_registers")]
)
def test_single_channels_last_are_held_only_if_their_images_are_small(device, shape, variant):
    problem = f"group_norm_forward x=f32:{shape}:nhwc groups=32 scale=f32:32"
    assert plan(problem, device).plan.variant == variant
    assert check(problem, device).ratio <= 1


@pytest.mark.parametrize(("shape", "channels"), [("0x4x3", 4), ("2x4x0", 4), ("2x0x3", 0)])
def test_empty(device, shape, channels):
    for way in ("forward", "backward"):
        problem = f"group_norm_{way} x=f32:{shape} groups=2 shift=f32:{channels}"
        assert check(problem, device).ratio <= 1


@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize("way", ["forward", "backward"])
@pytest.mark.parametrize("shape", ["1x128x1024x1024", "2x320x256x256"])
def test_few_large_groups_fill_the_gpu_with_whole_vectors(shape, way, tag):
    device = HostDevice(TARGETS["gfx942"])
    chosen = plan(f"group_norm_{way} x=f16:{shape}:{tag} groups=32", device).plan.kernels[0]
    (_, reducing), _, (_, writing) = chosen.grid(device.target)
    assert min(reducing, writing) >= device.target.compute_units
    assert (chosen.arguments["x"].access, chosen.arguments["x"].alignment) == ("VECTOR", 16)


@pytest.mark.parametrize("shape", ["1048576x512x3x3", "1x1073741824x2", "1073741824x4"])
def test_many_short_channels_need_little_scratch(host, shape):
    scale = f"scale=f32:{shape.split('x')[1]}"
    for way in ("forward", "backward"):
        assert plan(f"group_norm_{way} x=f16:{shape} groups=2 {scale}", host).scratch_size <= 2**26


@pytest.mark.parametrize("tag", ["abc", "acb"])
@pytest.mark.parametrize("channels", [2, 4, 6, 20, 128])
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_few_modules_serve_many_lengths(host, way, channels, tag):
    lines = (
        f"group_norm_{way} x=f16:4x{channels}x{n}:{tag} groups=2 scale=f16:{channels}"
        for n in range(1000, 1100)
    )
    assert len({plan(problem, host).program.modules[0].source for problem in lines}) <= 8


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "groups is 4; .* divide the 6 channels", {"groups": 4}),
        (ValueError, "groups is 0", {"groups": 0}),
        (TypeError, "groups is 2.0", {"groups": 2.0}),
        (TypeError, "groups is True", {"groups": True}),
        (ValueError, "axis is -3, which is the batch", {"axis": -3}),
        (ValueError, "at least 2 axes", {"x": normal(6)}),
        (ValueError, r"scale has shape \(2,\); it must have shape \(6,\)", {"scale": normal(2)}),
        (ValueError, "mean is given without variance", {"mean": normal(3, 2)}),
        (ValueError, r"must have shape \(3, 2\)", {"mean": normal(6), "variance": normal(6)}),
        (ValueError, "activation is 'gelu'", {"activation": "gelu"}),
        (ValueError, r"activation is \['relu'\]", {"activation": ["relu"]}),
        (TypeError, "dst_scale is a str", {"dst_scale": "dynamic", "dtype": "s8"}),
        (TypeError, "dtype is s32", {"dtype": "s32"}),
    ],
)
def test_bad_input(host, error, message, options):
    with pytest.raises(error, match=message):
        ab.group_norm(**{"x": normal(3, 6, 4), "groups": 2, **options})


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("had post_ops", {"post_ops": [ab.post.eltwise("tanh")]}),
        ("had src_scale or dst_scale", {"src_scale": 2.0}),
        ("quantized y", {"dtype": "s8"}),
        ("training=False", {"training": False}),
    ],
)
def test_what_has_no_backward_pass(host, message, options):
    forward = ab.GroupNormForward(ab.Layout((3, 6, 4), "f32"), 2, device=host, **options)
    with pytest.raises(ValueError, match=message):
        ab.GroupNormBackward(forward)


def test_backward_refuses_an_overwritten_x(host):
    x = normal(3, 6, 4)
    y, saved = ab.group_norm_forward(x, 2, out=x)
    with pytest.raises(ValueError, match="overwritten"):
        ab.group_norm_backward(y, saved)
