"""Convolution and deconvolution: their shapes, gradients and exactness, and their scratch."""

import copy
import dataclasses
import re

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial
from amd_backend.core.tuning import tuned
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.support import assert_is_the_gradient, check, get, normal, plan, put

each_kind = pytest.mark.parametrize("kind", ["convolution", "deconvolution"])
H100 = HostDevice(TARGETS["sm_90"])


def run(device, function, *arrays, **options):
    options = {n: put(device, v) if isinstance(v, np.ndarray) else v for n, v in options.items()}
    return get(device, function(*(put(device, array) for array in arrays), **options))


def verify(line, device, **settings):
    other = copy.copy(device)
    other.target = tuned(device.target, **settings)
    trial = Trial(Problem.parse(line), other)
    assert trial.verify().ratio <= 1
    trial.verify_guards()
    return [step.launches[0].kernel for step in trial.executor.plan.kernels]


@each_kind
@pytest.mark.parametrize(
    ("x", "weights", "options"),
    [
        ((2, 6, 23), (6, 6, 5), {"stride": 3, "padding": 4, "dilation": 2}),
        ((2, 4, 7, 6), (4, 1, 3, 2), {"stride": (2, 1), "padding": (1, 2), "groups": 4}),
        ((1, 12, 4, 5, 6), (12, 6, 2, 3, 1), {"stride": 2, "dilation": (2, 1, 1), "groups": 2}),
    ],
    ids=["1-D", "depthwise", "3-D"],
)
def test_against_pytorch_and_finite_differences(device, functional, kind, x, weights, options):
    import torch

    shapes = x, weights, x[1:2]
    arrays = [normal(*shape, dtype=np.float64, seed=n) for n, shape in enumerate(shapes)]
    forward = getattr(ab, f"{kind}_forward")
    y, saved = forward(*(put(device, array) for array in arrays), **options)
    name = f"{'conv' if kind == 'convolution' else 'conv_transpose'}{len(x) - 2}d"
    wanted = getattr(functional, name)(*map(torch.from_numpy, arrays), **options)
    np.testing.assert_allclose(get(device, y), wanted, rtol=0, atol=1e-12)

    dy = normal(*y.shape, dtype=np.float64, seed=5)
    gradients = getattr(ab, f"{kind}_backward")(put(device, dy), saved)
    for n, gradient in enumerate((gradients.dx, gradients.dweights, gradients.dbias)):

        def with_another(array, n=n):
            return run(device, getattr(ab, kind), *arrays[:n], array, *arrays[n + 1 :], **options)

        assert_is_the_gradient(get(device, gradient), with_another, arrays[n], dy)


@pytest.mark.parametrize(("size", "stride", "before"), [(4, 1, 1), (3, 2, 0), (5, 2, 1), (1, 3, 0)])
def test_same_padding_has_its_odd_one_after(device, size, stride, before):
    x, weights = normal(1, 1, 8), normal(1, 1, size, seed=1)
    y = run(device, ab.convolution, x, weights, stride=stride, padding="same")
    padded = run(device, ab.convolution, x, weights, stride=stride, padding=[(before, size)])
    np.testing.assert_array_equal(y, padded[..., : -(-8 // stride)], strict=True)
    assert (
        run(device, ab.deconvolution, x, weights, stride=stride, padding="same").size == 8 * stride
    )


@pytest.mark.parametrize(
    ("arguments", "layout"),
    [
        ("x=f16:2x8x5x5:nhwc", ab.Layout((2, 16, 3, 3), "f16", "nhwc")),
        ("x=f16:2x5x5x8 axis=-1 dtype=f32", ab.Layout((2, 3, 3, 16), "f32")),
        ("x=f16:2x8x5x5:aBcd8b", ab.Layout((2, 16, 3, 3), "f16", "aBcd8b")),
    ],
)
def test_y_has_xs_memory_order(host, arguments, layout):
    executor = plan(f"convolution_forward {arguments} weights=f16:16x8x3x3", host)
    assert executor.results["y"] == layout


@pytest.mark.parametrize(
    "arguments",
    [
        "x=f32:0x8x5 weights=f32:8x8x3 bias=f32:8",
        "x=f32:0x4x5 weights=f32:4x1x3 groups=4",
        "x=f32:2x0x5:aBc4b weights=f32:4x0x3 bias=f32:4",
        "x=f32:2x4x5 weights=f32:0x4x3 bias=f32:0",
    ],
)
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_empty_sums_are_zero(device, way, arguments):
    assert check(f"convolution_{way} {arguments}", device).ratio <= 1


def test_an_image_of_one_value_has_no_order_to_pass_on(host):
    line = "deconvolution_forward x=f32:2x1x1:axb weights=f32:1x2x5"
    assert check(line, host).ratio <= 1


def test_only_the_gradients_that_are_asked_for(device):
    x, weights, bias = (put(device, normal(*shape)) for shape in ((2, 3, 9), (3, 3, 2), (3,)))
    y, saved = ab.convolution_forward(x, weights, bias)
    both, data, params = (
        ab.convolution_backward(y, saved, **flags)
        for flags in ({}, {"params": False}, {"data": False})
    )
    assert data.dweights is data.dbias is params.dx is None
    assert np.array_equal(get(device, data.dx), get(device, both.dx))
    assert np.array_equal(get(device, params.dweights), get(device, both.dweights))


@pytest.mark.parametrize("channels", [1, 16, 5], ids=["direct", "in place", "copied"])
@pytest.mark.parametrize(
    "zero_point", [200, 300, np.array(200, np.uint8), np.array(-7, np.int32)], ids=repr
)
def test_padding_stands_for_zero_and_integers_are_exact(device, channels, zero_point):
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (1, 6, channels), np.uint8)
    weights = random.integers(0, 256, (8, channels, 4), np.uint8)
    options = {"axis": -1, "padding": 2, "src_zero_point": zero_point, "weights_zero_point": 9}
    wanted = ab.reference.convolution_forward(x, weights, **options)["y"].astype(np.int32)
    np.testing.assert_array_equal(
        run(device, ab.convolution, x, weights, **options), wanted, strict=True
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "x=bf16:2x16x9x7:nhwc weights=bf16:16x8x3x3 groups=2 stride=2",
        "x=f32:2x2x21 weights=f32:2x1x11 groups=2 stride=2",
    ],
)
@pytest.mark.parametrize("way", ["convolution_backward", "deconvolution_backward"])
def test_an_infinity_reaches_only_its_own_windows_and_group(device, way, arguments):
    for line in (way, way.replace("backward", "forward")):
        assert check(f"{line} {arguments} padding=1 data=infinities", device).ratio <= 1


def test_nor_does_one_among_folded_taps(device):
    line = "convolution_forward x=f16:2x3x9x19 weights=f16:16x3x3x3 padding=1 data=infinities"
    assert check(line, device).ratio <= 1


@each_kind
@pytest.mark.parametrize("order", ["channels-first", "channels-last"])
@pytest.mark.parametrize(
    ("x", "weights", "options"),
    [
        ((2, 16, 5, 6), (16, 8, 3, 3), {"groups": 2}),
        ((1, 160, 5, 4), (160, 160, 4, 3), {"stride": (2, 1)}),
        ((2, 8, 6, 13), (8, 1, 3, 4), {"groups": 8, "stride": (1, 2)}),
        ((1, 2, 30), (2, 2, 11), {}),
    ],
    ids=["tiles", "parts of k", "depthwise", "long"],
)
def test_an_infinite_weight_spoils_only_what_it_does_in_pytorch(
    device, kind, order, x, weights, options
):
    """A convolution multiplies it by the padding's 0. A deconvolution has no such term."""
    torch = pytest.importorskip("torch")
    x, weights = normal(*x, dtype="float32"), normal(*weights, dtype="float32")
    weights.flat[0], weights.flat[-1] = np.inf, np.nan
    theirs = f"{'conv' if kind == 'convolution' else 'conv_transpose'}{x.ndim - 2}d"
    exact = (torch.from_numpy(array).double() for array in (x, weights))
    wanted = getattr(torch, theirs)(*exact, padding=1, **options).numpy()
    assert np.isinf(wanted).any()

    axis = 1 if order == "channels-first" else -1
    x, wanted = (np.moveaxis(array, 1, axis).copy() for array in (x, wanted))
    options = {**options, "padding": 1, "axis": axis}
    with np.errstate(invalid="ignore"):
        reference = getattr(ab.reference, f"{kind}_forward")(x, weights, **options)["y"]
    np.testing.assert_allclose(reference, wanted, rtol=1e-9)
    found = run(device, getattr(ab, kind), x, weights, **options)
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_strided_data_gradient_multiplies_no_inserted_zeros():
    def depth(stride):
        line = f"deconvolution_forward x=f16:8x64x32x32 weights=f16:64x64x4x4 stride={stride}"
        return plan(line, H100).plan.kernels[2].arguments["product"]["depth"]

    assert [depth(stride) for stride in (1, 2, 4)] == [16 * 64, 4 * 64, 64]


@pytest.mark.parametrize("budget", [0, 2000, 9000], ids=["gathered", "parts of images", "images"])
@pytest.mark.parametrize(
    "line",
    [
        "convolution_backward x=f16:3x5x19x20 weights=f16:8x5x3x2 stride=2,1 padding=2",
        "deconvolution_backward x=f16:3x8x9x10:nhwc weights=f16:8x5x3x2 stride=2,3 dilation=1,2",
    ],
    ids=["copies of both", "x in place"],
)
def test_copies_that_do_not_fit_go_in_boxes(device, line, budget):
    kernels = verify(line, device, image_scratch_bytes=budget)
    assert (kernels.count("correlate_tiles") > 2) == bool(budget) == ("stage_box" in kernels)


def test_boxes_of_folded_taps_with_a_zero_point_and_post_ops(device):
    line = (
        "convolution_forward x=u8:2x3x21x22 weights=s8:16x3x3x5 stride=1,2 padding=2 "
        "src_zero_point=9 out=f32:2x16x23x11 post_ops=sum()/add(f32:2x1x23x11)/dropout(0.5,7)"
    )
    assert verify(line, device, image_scratch_bytes=2000).count("convolve_tiles") > 2


def test_quantities_that_vary_are_applied_where_there_is_no_room_for_a_copy(device):
    line = (
        "convolution_forward x=s8:2x6x9 weights=s4:7x6x3 padding=2 src_zero_point=f32:6x1 "
        "weights_scale=f32:7x6x1"
    )
    assert verify(line, device, image_scratch_bytes=0) == ["convolve_tiles"]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_90", "gfx1201", "gfx90a"])
@pytest.mark.parametrize(
    "line",
    [
        "convolution_backward x=f16:3x128x7x9:nhwc weights=f16:136x128x2x1:nhwc stride=2 padding=1",
        "convolution_backward x=bf16:2x32x40:acb+1 weights=bf16:64x32x3:acb dy=bf16:2x64x38:acb+1",
        "deconvolution_forward x=u8:1x24x9x5 weights=s8:24x40x3x3 stride=2 src_zero_point=7",
    ],
)
def test_the_other_targets_tiles(architecture, line):
    assert "convolve_tiles" in verify(line, HostDevice(TARGETS[architecture]), min_part_depth=64)


@each_kind
@pytest.mark.parametrize("way", ["forward", "backward"])
@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    "arguments",
    [
        "weights=f16:96x96x3x3 bias=f16:96 stride=2 padding=same",
        "weights=f16:96x96x1x1",
        "weights=f16:96x1x5x5 bias=f16:96 padding=2 groups=96",
        "weights=f16:96x2x3x3 groups=48 padding=1",
        "weights=f16:96x96x1x1 stride=2 padding=(0,1),(0,1)",
    ],
)
def test_no_batch_or_image_size_needs_another_kernel(kind, way, tag, arguments):
    sizes = ("1x96x7x7", "5x96x3x50", "2x96x64x64", "33x96x101x99", "1x96x1024x1024")
    assert_one_set_of_kernels(f"{kind}_{way} x=f16:{{}}:{tag} {arguments}", sizes)


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ("x=f16:{}:nhwc weights=f16:64x3x3x3", ("2x3x32x32", "1x3x4096x3000")),
        ("x=f16:{}:nhwc weights=f16:32x1x3x3", ("1x1x32x32", "2x1x32x32")),
        ("x=f16:{} weights=f16:1280x2560x3x3", ("1x2560x8x8", "64x2560x32x32")),
    ],
    ids=["a picture in boxes", "one channel", "wide in boxes"],
)
def test_nor_does_one_of_few_or_many_channels(arguments, sizes):
    assert_one_set_of_kernels(f"convolution_backward {arguments} padding=1", sizes)


def assert_one_set_of_kernels(template, sizes):
    def sources(size):
        program = plan(template.format(size), H100).program
        return {module.source for module in (*program.modules, *program.reserve)}

    assert [size for size in sizes if sources(size) != sources(sizes[0])] == []


def test_a_size_that_divides_k_finds_its_last_kernel_compiled(host, monkeypatch):
    weights = np.ones((16, 128, 9), np.float16)

    def convolve(length):
        x = np.ones((1, 128, length), np.float16)
        assert (ab.convolution(x, weights) == 128 * 9).all()
        return "finish_product" in ab.explain(ab.convolution, x, weights)

    monkeypatch.setattr(host, "target", dataclasses.replace(host.target, compute_units=2))
    assert not convolve(1500)
    monkeypatch.setattr(host, "_load", lambda source: pytest.fail(f"compiled {source.file}"))
    assert convolve(12)


X, WEIGHTS = np.ones((2, 6, 5, 5), np.float32), np.ones((6, 6, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("function", "arrays", "options", "message"),
    [
        (ab.convolution, (X[0, 0], WEIGHTS), {}, "x has shape (5, 5); it must have a batch axis"),
        (ab.convolution, (X, WEIGHTS[0]), {}, "2 axes of channels and then 2 of 1 to 2**30 taps"),
        (ab.convolution, (X, WEIGHTS[:, :5]), {}, "its second axis must be 6 long"),
        (ab.deconvolution, (X, WEIGHTS[:5]), {}, "its first axis must be 6 long"),
        (ab.convolution, (X, WEIGHTS), {"groups": 4}, "groups is 4; it must divide"),
        (
            ab.convolution,
            (X, WEIGHTS, X[0, 0, 0]),
            {},
            "bias has shape (5,); it must have shape (6,)",
        ),
        (ab.convolution, (X, WEIGHTS), {"dilation": 3}, "axis 2 must hold a window of 7"),
        (ab.convolution, (X, WEIGHTS), {"stride": 0}, "stride is 0"),
        (ab.convolution, (X, WEIGHTS), {"padding": -1}, "padding is -1"),
        (ab.convolution, (X, WEIGHTS), {"padding": "full"}, "padding is 'full'"),
        (ab.convolution, (X[:, :, :0], WEIGHTS), {"padding": 3}, "only its batch and channels"),
        (ab.convolution, (X, WEIGHTS), {"weights_scale": X[0, :, 0, 0]}, "weights_scale has shape"),
        (ab.deconvolution, (X, WEIGHTS), {"output_padding": 1}, "it must be less than 1"),
        (ab.deconvolution, (X, WEIGHTS), {"padding": 4}, "must leave some of the 7 results"),
    ],
)
def test_bad_input(host, function, arrays, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        function(*arrays, **options)


@pytest.mark.parametrize(
    ("weights", "options", "flags", "message"),
    [
        (WEIGHTS.astype(np.int8), {}, {}, "had weights of type s8"),
        (WEIGHTS, {"weights_scale": 2.0}, {}, "had weights_scale"),
        (WEIGHTS, {}, {"data": False, "params": False}, "one of them must be True"),
    ],
)
def test_what_has_no_backward_pass(host, weights, options, flags, message):
    y, saved = ab.convolution_forward(X, weights, **options)
    with pytest.raises(ValueError, match=message):
        ab.convolution_backward(y, saved, **flags)
