"""Reorders give oneDNN's bytes, padding included."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import amd_backend as ab
from tests.onednn import oracle, ours
from tests.onednn.library import TYPES, UnimplementedError
from tests.onednn.oracle import Memory
from tests.support import BF16, normal

pytestmark = pytest.mark.onednn

FP8, NIBBLES = ("f8_e4m3", "f8_e5m2"), ("s4", "u4")
# The types to which oneDNN's CPU library converts each type.
ACCEPTED = {
    "f32": ("f32", "f16", "bf16", "s32", "s8", "u8", *FP8, *NIBBLES),
    "f16": ("f32", "f16", "s8", "u8", *FP8),
    "bf16": ("f32", "bf16", "s8", "u8", *FP8),
    "s32": ("f32", "s32", "s8", "u8", *NIBBLES),
    "s8": ("f32", "f16", "bf16", "s32", "s8", "u8", *NIBBLES),
    "u8": ("f32", "bf16", "s32", "s8", "u8", *NIBBLES),
    "f8_e4m3": ("f32", "f16", "bf16", "f8_e4m3"),
    "f8_e5m2": ("f32", "f16", "bf16", "f8_e5m2"),
    "s4": ("f32", "f16", "bf16"),
    "u4": ("f32", "f16", "bf16"),
}
PAIRS = [(source, result) for source, results in ACCEPTED.items() for result in results]


def sample(shape, dtype, tag=None, seed=0):
    """Values all over an integer type's range, or multiples of 1/8 that every float type rounds."""
    spread = {"s4": 8, "u4": 16}.get(dtype, 256)
    low = 0 if dtype.startswith("u") else -spread
    values = np.random.default_rng(seed).integers(low * 8, spread * 8, shape) / 8
    if dtype == "s8":
        values /= 2
    return oracle.reorder(Memory.of(values.astype(np.float32)), tag, dtype)


def assert_same_bytes(device, x, *arguments, **options):
    theirs = oracle.reorder(x, *arguments, **options)
    np.testing.assert_array_equal(ours.reorder(device, x, *arguments, **options).data, theirs.data)


@pytest.mark.parametrize(
    ("shape", "dtype", "source", "result"),
    [
        ((2, 19, 5, 7), "f32", "abcd", "acdb"),
        ((2, 3, 9, 11), "u8", "acdb", "abcd"),
        ((2, 19, 5, 7), "f16", "abcd", "aBcd16b"),
        ((2, 19, 5, 7), "f32", "aBcd16b", "acdb"),
        ((19, 21, 3, 3), "s8", "abcd", "ABcd4b16a4b"),
        ((2, 50, 3, 3), "f32", "aBcd24b", "aBcd16b"),
    ],
)
def test_layouts_on_every_device(device, shape, dtype, source, result):
    x = sample(shape, dtype, source)
    assert_same_bytes(device, x, result)
    allocated = ours.download(device, ab.reorder(ours.upload(device, x), result))
    np.testing.assert_array_equal(allocated.data, oracle.reorder(x, result).data)


@pytest.mark.parametrize(
    ("shape", "dtype", "one", "other"),
    [
        ((64, 96), "f32", "ab", "ba"),
        ((67, 35), "bf16", "ab", "ba"),
        ((3, 5, 7, 16), "f16", "abcd", "acbd"),
        ((19, 21, 3, 3), "f32", "abcd", "cdba"),
        ((2, 3, 16, 16), "f32", "abcd", "acdb"),
        ((2, 3, 4, 5, 3, 2), "s32", "abcdef", "fdbeca"),
        ((37,), "f32", "a", "A16a"),
        ((2, 3, 9, 11), "u8", "acdb", "aBcd4b"),
        ((2, 3, 9, 11), "f32", "abcd", "aBcd16b"),
        ((2, 32, 8, 8), "bf16", "abcd", "aBcd16b"),
        ((2, 19, 3, 4, 5), "s8", "acdeb", "aBcde8b"),
        ((32, 48, 2, 2), "f32", "abcd", "ABcd16a16b"),
        ((19, 21, 3, 3), "f16", "acdb", "ABcd16a16b"),
        ((19, 21, 3, 3), "f32", "ABcd16a16b", "ABcd16b16a"),
        ((19, 21, 3, 3), "s8", "abcd", "ABcd8a4b"),
        ((19, 21, 3, 3), "s8", "ABcd8a4b", "ABcd4b16a4b"),
        ((35, 37, 2), "bf16", "abc", "ABc4a8b8a4b"),
        ((2, 19, 21, 2, 3), "f32", "abcde", "aBCde16c16b"),
        ((19, 5, 3, 3), "f32", "abcd", "Acdb16a"),
        ((2, 19, 5, 7), "f32", "aBcd8b", "aBcd16b"),
        ((2, 48, 3, 3), "f16", "aBcd16b", "aBcd24b"),
        ((50, 29, 2), "s8", "ABc24a4b", "BAc12b16a"),
        ((70, 45), "f32", "BA16a48b2a", "AB40a32b"),
    ],
)
def test_layouts_there_and_back(host, shape, dtype, one, other):
    assert_same_bytes(host, sample(shape, dtype, one), other)
    assert_same_bytes(host, sample(shape, dtype, other), one)


@pytest.mark.parametrize(
    ("shape", "dtype", "tag"),
    [((6, 32), "u4", "ba"), ((3, 32, 3), "s4", "aBc16b"), ((16, 8), "u4", "AB8a4b")],
)
def test_4_bit_types(host, shape, dtype, tag):
    x = Memory.of(normal(*shape) * 6)
    assert_same_bytes(host, x, tag, dtype)
    assert_same_bytes(host, oracle.reorder(x, tag, dtype), None, "f32")


@pytest.mark.parametrize(
    ("shape", "dtype", "tag"), [((7,), "s4", "a"), ((3, 5), "u4", "ab"), ((5, 7), "s4", "ba")]
)
def test_4_bit_types_with_an_odd_count(device, shape, dtype, tag):
    """oneDNN writes these, but cannot read them."""
    values, low = normal(*shape) * 6, {"s4": -8, "u4": 0}[dtype]
    assert_same_bytes(device, Memory.of(values), tag, dtype)
    unpacked = ours.reorder(device, oracle.reorder(Memory.of(values), tag, dtype), None, "f32")
    assert np.array_equal(unpacked.values, np.clip(np.rint(values), low, low + 15))


@pytest.mark.parametrize(
    ("shape", "dtype", "tag"), [((3, 19, 3), "s4", "aBc16b"), ((19, 21), "u4", "AB8a4b")]
)
def test_4_bit_types_with_padding(host, shape, dtype, tag):
    """oneDNN refuses these, so it lays out the f32 values and then converts them as one list."""
    x = Memory.of(normal(*shape) * 6)
    packed = oracle.reorder(Memory.of(oracle.reorder(x, tag).data.view(np.float32)), None, dtype)
    mine = ours.reorder(host, x, tag, dtype)
    np.testing.assert_array_equal(mine.data, packed.data)
    unpacked = oracle.reorder(packed, None, "f32")._replace(shape=shape, tag=tag)
    np.testing.assert_array_equal(ours.reorder(host, mine, None, "f32").values, unpacked.values)


def shared_ground(source, result):
    """Every value of a small type, or many of a large one, but for those in test_differences.py."""
    if source in NIBBLES:
        return Memory(np.arange(256, dtype=np.uint8), (512,), source)
    numpy = np.dtype(TYPES[source][1])
    if numpy.itemsize < 4:
        values = np.arange(256**numpy.itemsize).astype(f"u{numpy.itemsize}").view(numpy)
    else:
        values = np.random.default_rng(0).integers(0, 2**32, 2**15, np.uint32).view(numpy)
        halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
        near = np.arange(-300, 300) if source == "s32" else halves
        # Rounding by way of f16 changes nothing for a value that f16 holds.
        values = near if result in FP8 else np.concatenate([values, near.astype(numpy)])
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float64)
    keep = ~np.isnan(wide) & ~((wide == 0) & np.signbit(wide))
    if "bf16" in (source, result):
        keep &= (wide == 0) | (abs(wide) >= float(ml_dtypes.finfo(BF16).smallest_normal))
    if result in FP8:
        keep &= abs(wide) <= float(ml_dtypes.finfo(TYPES[result][1]).max)
    if result == "s32":
        keep &= wide < 2**31
    return Memory.of(values[keep])


@pytest.mark.parametrize(("source", "result"), PAIRS)
def test_type_pairs(host, source, result):
    x = shared_ground(source, result)
    # oneDNN writes nothing from an integer to 4 bits (see test_differences.py), so it gets f32.
    theirs = oracle.reorder(
        oracle.reorder(x, None, "f32") if result in NIBBLES else x, None, result
    )
    np.testing.assert_array_equal(ours.reorder(host, x, None, result).data, theirs.data)


def test_those_are_all_the_pairs_that_onednn_accepts():
    def accepts(source, result):
        zeros = np.zeros(ab.Layout(16, source).nbytes, np.uint8)
        try:
            oracle.reorder(Memory(zeros, (16,), source), None, result)
        except UnimplementedError:
            return False
        return True

    assert {pair for pair in itertools.product(TYPES, TYPES) if accepts(*pair)} == set(PAIRS)


SHAPE = (3, 19, 4, 2)


def powers_of_two(mask, seed=0):
    """With these, multiplying by a reciprocal, as oneDNN may, is the same as dividing."""
    shape = [extent if mask >> axis & 1 else 1 for axis, extent in enumerate(SHAPE)]
    exponents = np.random.default_rng(seed).permutation(np.prod(shape)) % 5 - 2
    return np.float32(2.0**exponents).reshape(shape)


@pytest.mark.parametrize("mask", [0b0001, 0b0010, 0b1000, 0b0011, 0b0110, 0b1111], ids=bin)
@pytest.mark.parametrize(("source", "result", "tag"), [("f32", "s8", "acdb"), ("u8", "f32", None)])
def test_scales_on_masks(host, mask, source, result, tag):
    scales = {"src_scale": powers_of_two(mask), "dst_scale": powers_of_two(mask, seed=1)}
    assert_same_bytes(host, sample(SHAPE, source), tag, result, **scales)


def test_quantizing_into_blocks_leaves_the_padding_zero(device):
    options = {"dst_scale": powers_of_two(0b0010), "dst_zero_point": 100}
    assert_same_bytes(device, sample(SHAPE, "f32"), "aBcd16b", "u8", **options)


@pytest.mark.parametrize(
    ("source", "result", "options"),
    [
        ("u8", "f32", {"src_zero_point": 128, "src_scale": 0.25}),
        ("f32", "s8", {"dst_zero_point": -3}),
        ("s8", "u8", {"src_zero_point": -5, "dst_zero_point": 120, "dst_scale": 2.0}),
        ("s32", "s8", {"src_zero_point": 7, "src_scale": 0.5, "dst_zero_point": 1}),
    ],
)
@pytest.mark.parametrize(("one", "other"), [("abcd", "acdb"), ("aBcd8b", "aBcd16b")])
def test_zero_points(host, source, result, options, one, other):
    assert_same_bytes(host, sample(SHAPE, source, one), other, result, **options)


@pytest.mark.parametrize(
    ("source", "result", "tag", "options"),
    [
        ("f32", "f32", "abcd", {"sum_scale": 1.0}),
        ("f32", "f32", "aBcd16b", {"sum_scale": 0.5, "src_scale": 2.0}),
        ("f32", "bf16", "acdb", {"sum_scale": -2.0}),
        ("s8", "s8", "acdb", {"sum_scale": 0.25, "src_scale": powers_of_two(0b0010)}),
        ("f32", "u8", "acdb", {"sum_scale": 0.5, "dst_scale": 2.0, "dst_zero_point": 3}),
    ],
)
def test_sum(host, source, result, tag, options):
    old = sample(SHAPE, result, tag, seed=1)
    assert_same_bytes(host, sample(SHAPE, source), tag, result, old=old, **options)
