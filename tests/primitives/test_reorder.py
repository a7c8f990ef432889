import itertools

import numpy as np
import pytest

import amd_backend as ab
from tests.support import BF16, FLOATS, check, get, normal, put


@pytest.mark.parametrize("order", ["".join(order) for order in itertools.permutations("abcd")])
def test_every_order_of_four_axes(device, order):
    assert check(f"reorder x=f32:3x20x9x16 layout={order}", device).largest == 0


@pytest.mark.parametrize(("source", "result"), list(itertools.product(FLOATS, repeat=2)))
def test_every_pair_of_floats(device, source, result):
    assert check(f"reorder x={source}:48x80 layout=ba dtype={result}", device).ratio <= 1


@pytest.mark.parametrize(
    "arguments",
    [
        "x=f32:",
        "x=f32:0x5 layout=ba",
        "x=f32:5x0 dtype=f16",
        "x=f32:1x1x1",
        "x=f16:20x30:0,1 layout=ba",
        "x=f16:20x32:1,0",
        "x=f16:20x30:-1,-20",
        "x=f16:64x64+1 out=f16:64x64:ba+3",
        "x=f32:40x48 out=f32:40x48:1,50",
        "x=f32:40x48 out=f16:40x48:100,2",
        "x=u8:2x2x2x2x2x2x2x2x2x2x2x3 layout=lkjihgfedcba",
        "x=u8:9x2000 layout=ba",
        "x=u8:2000x16 layout=ba",
        "x=f64:2000x8 layout=ba",
    ],
)
def test_awkward_layouts(device, arguments):
    assert check(f"reorder {arguments}", device).ratio <= 1


def test_a_tag_changes_only_the_memory_order(device):
    x = put(device, normal(2, 3, 4, 5))
    y = ab.reorder(x, "nhwc")
    assert type(y) is type(x)
    assert (y.shape, y.strides) == ((2, 3, 4, 5), (240, 4, 60, 12))
    assert ab.reorder(y).strides == (240, 80, 20, 4)


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint64", "complex64", "complex128", BF16])
@pytest.mark.parametrize("layout", ["ab", "ba"])
def test_keeping_the_type_moves_any_bits(device, dtype, layout):
    size = np.dtype(dtype).itemsize
    x = np.random.default_rng(0).integers(0, 256, (24, 40 * size), np.uint8).view(dtype)
    y = get(device, ab.reorder(put(device, x), layout))
    assert y.dtype == x.dtype
    assert y.tobytes() == x.tobytes()


@pytest.mark.parametrize(
    "dtype", ["S3", ">f4", "datetime64[s]", [("a", "u1"), ("b", "f4")]], ids=str
)
def test_keeping_the_type_moves_numpy_oddities(host, dtype):
    size = np.dtype(dtype).itemsize
    x = np.random.default_rng(0).integers(1, 100, (9, 11 * size), np.uint8).view(dtype)
    y = ab.reorder(x, "ba")
    assert (y.dtype, y.flags.f_contiguous) == (x.dtype, True)
    assert y.tobytes() == x.tobytes()


@pytest.mark.parametrize("tag", ["abc", "cab", "aBc4b"])
@pytest.mark.parametrize("shape", ["6x1x1", "10x1", "24", "6x1x24", "6x10x24:cba", ""])
def test_scales_and_zero_points_on_any_axes(device, shape, tag):
    quantities = f"src_scale=f32:{shape} src_zero_point=s8:{shape} dst_zero_point=f16:{shape}"
    assert check(f"reorder x=u8:6x10x24 layout={tag} dtype=f32 {quantities}", device).ratio <= 1


@pytest.mark.parametrize("tag", ["ab", "ba", "AB4a8b", "Ba24b"])
@pytest.mark.parametrize(("group", "groups"), [("1,32", "21x4"), ("4,7", "6x15"), ("999,", "21x1")])
def test_groups(device, group, groups, tag):
    quantities = f"group={group} dst_scale=f32:{groups} dst_zero_point=u4:{groups}"
    assert check(f"reorder x=f32:21x100 layout={tag} dtype=u4 {quantities}", device).ratio <= 1


def test_a_group_by_hand(device):
    x, scales = (
        put(device, np.ones((2, 5), np.int8)),
        put(device, [[1, 2, 3], [4, 5, 6]], np.float32),
    )
    y = ab.reorder(x, dtype="f32", src_scale=scales, src_zero_point=0.5, group=(1, 2))
    assert get(device, y).tolist() == [[0.5, 0.5, 1, 1, 1.5], [2, 2, 2.5, 2.5, 3]]
