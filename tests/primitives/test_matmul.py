"""Matmul: its shapes, types and exactness, and each GPU's matrix step."""

import copy
import dataclasses

import ml_dtypes
import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.trial import Trial
from amd_backend.core.tuning import tuned
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.conftest import HOST_TARGETS
from tests.support import BF16, check, get, normal, plan, put, require

FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
each_height = pytest.mark.parametrize("rows", [2, 40])


def run(device, *arrays, **options):
    options = {n: put(device, v) if isinstance(v, np.ndarray) else v for n, v in options.items()}
    return get(device, ab.matmul(*(put(device, array) for array in arrays), **options))


def whole(*shape, dtype=np.float32, seed=0):
    return np.round(3 * normal(*shape, seed=seed)).astype(dtype)


@pytest.mark.parametrize(
    ("x", "weights"),
    [
        ((5,), (5,)),
        ((5,), (3, 5, 7)),
        ((3, 9, 5), (5,)),
        ((4, 1, 3, 5), (2, 5, 7)),
        ((3, 5), (4, 2, 5, 7)),
        ((3, 0), (0, 7)),
        ((40, 0), (0, 37)),
        ((0, 5), (5, 7)),
        ((2, 3, 5), (2, 5, 0)),
        ((0, 3, 5), (0, 5, 7)),
    ],
)
def test_shapes_are_numpys(device, x, weights):
    x, weights = whole(*x), whole(*weights, seed=1)
    np.testing.assert_array_equal(run(device, x, weights), x @ weights, strict=True)


def test_with_no_terms_the_result_is_the_bias(device):
    x, weights, bias = np.ones((3, 0), BF16), np.ones((0, 4), np.int8), whole(4)
    y = run(device, x, weights, bias, weights_scale=np.ones((0, 4), np.float32), group=(32, 1))
    assert (y == bias).all()


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ("x=f16:2x2 weights=f16:2x2 bias=f32:2", "f16"),
        ("x=f16:2x2 weights=bf16:2x2", "f32"),
        ("x=f32:2x2 weights=f64:2x2", "f64"),
        ("x=bf16:2x2 weights=s4:2x2 weights_scale=f32:2", "bf16"),
        ("x=s8:2x2 weights=f16:2x2", "f16"),
        ("x=f8_e4m3:2x2 weights=f8_e5m2:2x2", "f32"),
        ("x=u8:2x2 weights=s8:2x2 bias=s32:2 src_zero_point=3 weights_zero_point=s8:2", "s32"),
        ("x=u8:2x2 weights=s8:2x2 bias=f32:2", "f32"),
        ("x=u8:2x2 weights=s8:2x2 src_zero_point=3.0", "f32"),
        ("x=u8:2x2 weights=s8:2x2 dst_scale=2", "f32"),
        ("x=u8:2x2 weights=s8:2x2 post_ops=relu", "f32"),
    ],
)
def test_default_result_types(host, arguments, dtype):
    assert plan(f"matmul {arguments}", host).results["y"].dtype == dtype


@each_height
def test_integers_are_exact_past_f32s_digits(device, rows):
    random = np.random.default_rng(0)
    x = random.integers(200, 256, (rows, 1024)).astype(np.uint8)
    weights = random.integers(-128, -100, (33, 1024)).astype(np.int8).T
    bias, zero_points = np.arange(33, dtype=np.int32) + 2**25, np.arange(33, dtype=np.int8)
    wanted = (x.astype(int) + 7) @ (weights.astype(int) - zero_points) + bias
    y = run(device, x, weights, bias, src_zero_point=-7, weights_zero_point=zero_points)
    np.testing.assert_array_equal(y, wanted.astype(np.int32), strict=True)
    y = run(device, x, weights, bias, src_zero_point=-7.0, weights_zero_point=zero_points)
    np.testing.assert_array_equal(y, wanted.astype(np.float32), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 17])
def test_a_sum_past_s32_saturates_or_is_scaled(device, rows):
    """Here k is not divided, so a block's own sums would wrap round."""
    small = copy.copy(device)
    small.target = tuned(dataclasses.replace(device.target, compute_units=1), min_part_depth=2**18)
    x, weights = (put(device, np.full(shape, -128, np.int8)) for shape in ((rows, 2**18), 2**18))
    for options, wanted in (
        ({}, 2**31 - 1),
        ({"dtype": "s64"}, 2**32),
        ({"src_scale": 0.5}, 2**31),
    ):
        product = ab.Matmul(ab.Layout.of(x), ab.Layout.of(weights), **options, device=small)
        y = put(device, np.zeros(rows, product.results["y"].element.numpy))
        product.execute(x, weights=weights, y=y)
        assert (get(device, y) == wanted).all()


@each_height
def test_f32_keeps_all_its_digits(device, rows):
    x = np.tile(np.float32([1 + 2**-23, -1] + [0] * 62), (rows, 1))
    assert (run(device, x, np.ones((24, 64), np.float32).T) == 2**-23).all()


@each_height
@pytest.mark.parametrize("x_type", [np.float16, BF16])
@pytest.mark.parametrize("name", ["int8", "uint8", "int4", "uint4", *FP8])
@pytest.mark.slow
def test_every_code_of_the_weights_is_exact(device, rows, x_type, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    codes = (np.arange(256) % (16 if name.endswith("int4") else 256)).astype(np.uint8).view(dtype)
    weights = np.zeros((256, 128), dtype)
    weights[np.arange(256), np.arange(256) % 128] = codes
    packed = ab.reorder(put(device, weights.T), "ba")
    y = ab.matmul(put(device, np.ones((rows, 128), x_type)), packed, dtype="f32")
    np.testing.assert_array_equal(get(device, y), np.tile(codes.astype(np.float32), (rows, 1)))


@each_height
@pytest.mark.parametrize("group", [None, (128, 1)])
def test_a_zero_point_does_not_turn_an_infinity_into_nan(device, rows, group):
    x = normal(rows, 256, dtype=np.float16)
    x[0, 200], x[1, 3] = np.inf, np.nan
    codes = np.random.default_rng(0).integers(0, 16, (40, 256), np.uint8).T
    zero_points = np.full((2 if group else 1, 40), 8, np.uint8)
    with np.errstate(invalid="ignore"):
        wanted = np.einsum("ik,kj", x.astype(np.float64), codes - 8.0)
    assert {"inf", "-inf", "nan"} == set(wanted[0].astype(str))
    y = run(device, x, codes, weights_zero_point=zero_points, group=group, dtype="f32")
    np.testing.assert_allclose(y, wanted, atol=1e-2)


@each_height
def test_scales_are_not_rounded_to_xs_type(device, rows):
    x, weights = np.ones((rows, 128), np.float16), np.full((24, 128), 127, np.int8).T
    scales = np.float32([[1e-30], [1e-30 * (1 + 2**-16)]])
    y = run(device, x, weights, weights_scale=scales, group=(64, 1), dtype="f32")
    np.testing.assert_allclose(y, 127 * 64 * scales.astype(float).sum(), rtol=3e-7)


@pytest.mark.parametrize(
    ("dtype", "tag", "variant"),
    [("bf16", "ba", "few_rows"), ("u4", "ba", "few_rows"), ("bf16", "ab", "few_rows_in_tiles")],
)
def test_a_row_does_not_depend_on_the_others(device, dtype, tag, variant):
    x = normal(16, 4352, dtype=BF16)
    weights = ab.reorder(put(device, 4 * normal(4352, 24, seed=1)), tag, dtype=dtype)
    options = {"weights_scale": put(device, normal(34, 24)), "group": (128, 1), "dtype": "f32"}
    together = get(device, ab.matmul(put(device, x), weights, **options))
    assert f"variant    {variant} " in ab.explain(ab.matmul, put(device, x), weights, **options)
    x[3] = np.nan
    for rows in (slice(9, 10), slice(2, 9)):
        y = get(device, ab.matmul(put(device, x[rows]), weights, **options))
        clean = ~np.isnan(x[rows, 0])
        assert np.array_equal(y[clean], together[rows][clean])


@pytest.mark.parametrize(
    "arguments",
    [
        "x=bf16:3x128+1 weights=bf16:128x24:ba+1 out=bf16:3x24+1",
        "x=bf16:40x72+1 weights=bf16:72x40+1 out=bf16:40x40+1",
        "x=f16:8x256:ba weights=s8:256x40:ba",
        "x=f32:4x128:0,0 weights=f32:128x24:ba",
        "x=s8:4x128:256,-2 weights=s8:128x24:ba",
        "x=f16:40x72:-72,-1 weights=f16:72x40:0,1",
        "x=f16:4x40x72:0,72,1 weights=f16:4x72x24:0,1,72 post_ops=dropout(0.5,7,1)",
    ],
)
def test_misaligned_reversed_and_repeated_operands(device, arguments):
    check(f"matmul {arguments}", device)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(TARGETS.keys() - HOST_TARGETS.values() - {"gfx1151"}))
def test_the_other_targets_steps_and_tiles(name):
    for problem in RECORDS_BY_NAME["matmul"].samples:
        Trial(problem, HostDevice(TARGETS[name])).verify()


@pytest.mark.slow
@each_height
def test_f16_avoids_the_instruction_of_gfx90a_that_flushes_denormals(rows):
    problem = Problem.parse(f"matmul x=f16:{rows}x128 weights=f16:128x24:ba dtype=f32")
    tiny = {"x": np.full((rows, 128), 1e-6, np.float16)}
    trial = Trial(problem, HostDevice(TARGETS["gfx90a"]), tiny)
    assert trial.executor.plan.kernels[0].types == {"Input": "f32", "Step": "struct Mfma"}
    trial.verify()


@pytest.mark.slow
@pytest.mark.parametrize("where", ["host", "gpu"])
def test_nvidias_wide_tiles(where, request, monkeypatch):
    monkeypatch.setenv("AMD_BACKEND_VENDOR_BLAS", "0")
    on_host = where == "host"
    device = HostDevice(TARGETS["sm_90"]) if on_host else request.getfixturevalue("any_gpu")
    device = copy.copy(device)
    device.target = dataclasses.replace(device.target, compute_units=2)
    problem = Problem.parse("matmul x=f16:200x2056 weights=f16:2056x500:ba bias=f16:500")
    trial = Trial(problem, device)
    if device.target.architecture == "sm_90":
        assert trial.executor.plan.kernels[0].constants["TILE_COLUMNS"] == 256
    trial.verify()
    trial.verify_guards()


@pytest.mark.parametrize(
    ("name", "steps"),
    {
        "gfx90a": "Mfma Mfma Mfma Fma",
        "gfx950": "Mfma Mfma Mfma Fma",
        "gfx1030": "Fma Fma Fma Fma",
        "gfx1151": "WmmaGfx11 WmmaGfx11 Fma Fma",
        "gfx1201": "WmmaGfx12 WmmaGfx12 Fma Fma",
        "sm_90": "MmaSync MmaSync Fma Fma",
    }.items(),
)
def test_each_family_has_its_step(name, steps):
    lines = (f"matmul x={t}:99x64 weights={t}:64x99" for t in ("bf16", "u8", "f32", "f64"))
    found = [plan(line, HostDevice(TARGETS[name])).plan.kernels[0].types["Step"] for line in lines]
    assert found == [f"struct {step}" for step in steps.split()]


@pytest.mark.parametrize(
    "shapes",
    [
        "{n}x512 weights=f16:512x512:ba",
        "{n}x{n} weights=f16:{n}x{n}",
        "8x{n} weights=f16:{n}x{n}:ba",
    ],
)
def test_sizes_share_their_kernels(host, shapes):
    executors = (plan(f"matmul x=f16:{shapes.format(n=n)}", host) for n in range(17, 5000, 19))
    assert len({module.source for e in executors for module in e.program.modules}) <= 8


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_linear_layer_is_pytorchs(device, dtype):
    torch = require("torch")
    x, weight, bias = normal(3, 21, 96), normal(40, 96, seed=1), normal(40, seed=2)
    x, weight, bias = (a.astype(getattr(ml_dtypes, dtype, dtype)) for a in (x, weight, bias))
    tensors = (torch.tensor(a.astype(float)).to(getattr(torch, dtype)) for a in (x, weight, bias))
    wanted = torch.nn.functional.linear(*tensors)
    y = torch.tensor(run(device, x, weight.T, bias).astype(float)).to(wanted.dtype)
    torch.testing.assert_close(
        y, wanted, **({"rtol": 1e-5, "atol": 1e-4} if dtype == "float32" else {})
    )


X, WEIGHTS = np.ones((2, 3, 4), np.float32), np.ones((4, 5), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"weights": WEIGHTS.T}, ValueError, "second last axis must be 4 long"),
        ({"weights": WEIGHTS[0]}, ValueError, "only axis must be 4 long"),
        ({"weights": np.ones((3, 4, 5), "f4")}, ValueError, "batch axes must broadcast"),
        ({"weights": np.ones((), "f4")}, ValueError, "weights has no axes"),
        ({"weights": WEIGHTS.astype("i4")}, TypeError, "weights has type s32"),
        ({"weights": None}, TypeError, "weights"),
        ({"bias": np.ones(4, "f4")}, ValueError, r"bias has shape \(4,\); it must broadcast"),
        ({"bias": 1.0}, TypeError, "bias"),
        ({"src_scale": np.ones(3, "f4")}, ValueError, "src_scale has shape"),
        ({"weights_scale": WEIGHTS, "group": (2, 1)}, ValueError, r"in groups of \(2, 1\)"),
        ({"group": (2,), "weights_scale": 2}, ValueError, "sizes along K and N"),
        ({"group": (2, 1), "src_scale": 2}, ValueError, "no scale or zero point"),
        ({"dst_scale": "dynamic"}, TypeError, "dst_scale is a str"),
        ({"dtype": "s4"}, TypeError, "dtype is s4"),
        ({"weights": WEIGHTS[:, :4], "out": X}, ValueError, "out overlaps x"),
    ],
)
def test_bad_input(host, arguments, error, message):
    with pytest.raises(error, match=message):
        ab.matmul(X, **{"weights": WEIGHTS} | arguments)
    assert (X == 1).all()
