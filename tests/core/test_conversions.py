"""Conversions, bit for bit."""

import ml_dtypes
import numpy as np
import pytest

import amd_backend as ab
from tests.support import BF16, get, normal, put

HALVES = (np.float16, BF16)
FP8 = (
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2fnuz,
)
INTEGERS = (np.int32, np.int16, np.uint16, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
TYPES = (np.float64, np.float32, *HALVES, *FP8, *INTEGERS)


def name(dtype):
    return np.dtype(dtype).name


def convert(device, values, dtype, **options):
    """By whole packs and by single elements, which may use different instructions."""
    packed = get(device, ab.reorder(put(device, values), dtype=dtype, **options))
    if np.dtype(dtype).name[-4:] != "int4":  # those cannot have gaps
        out = put(device, np.zeros(2 * values.size, dtype)[::2])
        assert_same_bits(get(device, ab.reorder(put(device, values), out=out, **options)), packed)
    return packed


def by_contract(values, dtype, saturate=True):
    """NumPy's or ml_dtypes' rounding of values that f32 holds exactly, with our saturation."""
    values = cast(values, np.float64)
    if dtype in INTEGERS:
        limits = ml_dtypes.iinfo(dtype)
        return (
            np.clip(np.rint(np.nan_to_num(values)), limits.min, limits.max)
            .astype(int)
            .astype(dtype)
        )
    if dtype in FP8 and saturate:
        top = float(ml_dtypes.finfo(dtype).max)
        values = np.clip(values, -top, top)
    return cast(cast(values, np.float32), dtype)


def assert_same_bits(got, wanted):
    """NaN payloads aside."""
    with np.errstate(invalid="ignore"):
        nan = np.isnan(wanted.astype(np.float64))
        assert np.array_equal(np.isnan(got.astype(np.float64)), nan)
    bits = f"u{wanted.itemsize}"
    np.testing.assert_array_equal(got[~nan].view(bits), wanted[~nan].view(bits))


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype)


def neighbours(dtype):
    """Each finite, non-negative value of a type and the next one up, in float64."""
    with np.errstate(invalid="ignore"):
        values = every_value(dtype).astype(np.float64)
    values = np.unique(abs(values[np.isfinite(values)]))
    return values, np.append(values[1:], 2 * values[-1] - values[-2])


def round_the_ties(dtype, source):
    ties = (sum(neighbours(dtype)) / 2).astype(source)
    values = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    return np.concatenate([values, -values, np.array([np.inf, -np.inf, np.nan, 0, -0.0], source)])


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return values.astype(dtype)


@pytest.mark.parametrize("result", TYPES, ids=name)
@pytest.mark.parametrize("source", HALVES, ids=name)
def test_every_16_bit_input(device, source, result):
    x = every_value(source)
    assert_same_bits(convert(device, x, result), by_contract(x, result))


@pytest.mark.parametrize("result", FP8, ids=name)
@pytest.mark.parametrize("source", HALVES, ids=name)
def test_every_16_bit_input_without_saturation(device, source, result):
    x = every_value(source)
    assert_same_bits(convert(device, x, result, saturate=False), by_contract(x, result, False))


@pytest.mark.parametrize("source", [np.float64, np.float32, *FP8, *INTEGERS], ids=name)
def test_every_other_pair(device, source):
    """On every value of the small types, and for the others on values that all can hold."""
    if np.dtype(source).itemsize > 1:
        x = cast(np.arange(-70000, 70000, 7) / (1 if source is np.int32 else 16), source)
    else:
        x = every_value(source)[: 16 if name(source).endswith("int4") else 256]
    for result in TYPES:
        got = get(device, ab.reorder(put(device, x), dtype=result))
        assert_same_bits(got, x if result is source else by_contract(x, result))


@pytest.mark.parametrize("saturate", [True, False])
@pytest.mark.parametrize("result", [*HALVES, *FP8], ids=name)
def test_f32_round_every_tie(device, result, saturate):
    x = round_the_ties(result, np.float32)
    assert_same_bits(
        convert(device, x, result, saturate=saturate), by_contract(x, result, saturate)
    )


@pytest.mark.parametrize("result", INTEGERS, ids=name)
@pytest.mark.parametrize("source", [np.float32, np.float64], ids=name)
def test_integers_round_every_tie_and_saturate(device, source, result):
    ties = np.append(np.arange(-300, 300) + 0.5, [2**31, -(2**31), 2**23 - 0.5]).astype(source)
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, 2 * ties)])
    x = np.append(x, np.array([np.inf, -np.inf, np.nan, 3e38], source))
    assert_same_bits(convert(device, x, result), by_contract(x, result))


@pytest.mark.parametrize("result", [*HALVES, *FP8], ids=name)
def test_f64_is_rounded_only_once(device, result):
    below, above = neighbours(result)
    ties = (below + above) / 2
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, 1e-300]])
    wanted = np.concatenate([below, above, [np.inf, 0]])
    assert_same_bits(convert(device, x, result), by_contract(wanted, result))
    assert_same_bits(convert(device, -x, result), by_contract(-wanted, result))


def test_s32_keeps_all_its_digits(device):
    x = np.int32([2**31 - 1, -(2**31), 2**24 + 1, 2**30 + 2**22 + 1])
    assert_same_bits(convert(device, x, np.float64), x.astype(np.float64))
    assert_same_bits(convert(device, x, np.int32, src_scale=1), x)
    assert float(convert(device, x, BF16)[-1]) == 2**30 + 2**23  # through f32 it would be a tie


def test_quantization_is_rounded_step_by_step_on_every_device(device):
    """No fused multiply-add, a correctly rounded quotient, and denormals kept."""
    x, a, b, c, d = (normal(4096, seed=seed) for seed in range(5))
    x[:64] *= 1e-38
    a[:64] = d[:64] = 0
    arrays = {"src_zero_point": a, "src_scale": b, "dst_scale": c, "dst_zero_point": d}
    on_device = {key: put(device, value) for key, value in arrays.items()}
    assert_same_bits(convert(device, x, np.float32, **on_device), (x - a) * b / c + d)
    del on_device["dst_scale"]
    assert_same_bits(convert(device, x, np.float32, **on_device), (x - a) * b + d)


def test_f32_denormals_are_kept(device):
    x = np.float32([1e-45, -3e-42, 1.1e-38, 0, 1])
    assert_same_bits(convert(device, x, np.float64), x.astype(np.float64))
    assert_same_bits(convert(device, x.astype(np.float64), np.float32), x)
