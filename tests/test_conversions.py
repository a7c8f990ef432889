"""Conversions, bit for bit."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import BF16, get, put

HALVES = (np.float16, BF16)


def convert(device, values, dtype, **options):
    """By whole packs and by single elements, which may use different instructions."""
    packed = get(device, ab.reorder(put(device, values), dtype=dtype, **options))
    out = put(device, np.zeros(2 * values.size, dtype)[::2])
    single = get(device, ab.reorder(put(device, values), out=out, **options))
    assert_same_bits(single, packed)
    return packed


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


@pytest.mark.parametrize("result", [*HALVES, np.float32, np.float64])
@pytest.mark.parametrize("source", HALVES)
def test_every_16_bit_input(device, source, result):
    x = every_value(source)
    assert_same_bits(convert(device, x, result), cast(cast(x, np.float32), result))


@pytest.mark.parametrize("result", HALVES)
def test_f32_round_every_tie(device, result):
    x = round_the_ties(result, np.float32)
    assert_same_bits(convert(device, x, result), cast(x, result))


@pytest.mark.parametrize("result", HALVES)
def test_f64_is_rounded_only_once(device, result):
    below, above = neighbours(result)
    ties = (below + above) / 2
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf), [1e300, 1e-300]])
    wanted = cast(np.concatenate([below, above, [np.inf, 0]]), result)
    assert_same_bits(convert(device, x, result), wanted)
    assert_same_bits(convert(device, -x, result), -wanted)


def test_f32_denormals_are_kept(device):
    x = np.float32([1e-45, -3e-42, 1.1e-38, 0, 1])
    assert_same_bits(convert(device, x, np.float64), x.astype(np.float64))
    assert_same_bits(convert(device, x.astype(np.float64), np.float32), x)
