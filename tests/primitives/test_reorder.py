import itertools

import ml_dtypes
import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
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
        "x=u8:3x3x37x37:nhwc layout=nchw",
        "x=u8:3x5x1001+1 layout=acb",
        "x=f16:261x131 post_ops=sum/dropout(0.5,3) out=f16:261x131:ba",
        "x=f16:3x17x27x27 layout=aBcd16b",
    ],
)
def test_awkward_layouts(device, arguments):
    assert check(f"reorder {arguments}", device).ratio <= 1


@pytest.mark.parametrize("way", [" layout=acb", ":acb layout=abc"])
@pytest.mark.parametrize(
    ("x", "options"),
    [
        ("u8:2x3x4065", ""),
        ("u8:2x133x241", ""),
        ("u8:2x3x1009", "dtype=f32 src_scale=f32:3x1"),
        ("f16:2x5x993", "post_ops=add(f32:2x5x993)"),
        ("f32:2x67x125", "dtype=u8"),
        ("f64:2x131x65", "dtype=f32"),
        ("u8:3x21x145", "dtype=f64"),
    ],
)
def test_transposes_with_odd_sides(device, x, options, way):
    """Most rows end one element past a whole number of overlapping tiles."""
    assert check(f"reorder x={x}{way} {options}", device).ratio <= 1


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


def quantized(device, x, scale_shape, scale_type=np.float32, **options):
    """x's dynamic scales, and what comes back from its quantized form."""
    scales = put(device, np.zeros(scale_shape, scale_type))
    y = ab.reorder(put(device, x), dst_scale="dynamic", out={"dst_scale": scales}, **options)
    inverse = {"src_zero_point": options.get("dst_zero_point"), "group": options.get("group")}
    back = ab.reorder(y, dtype="f32", src_scale=scales, **inverse)
    return get(device, scales).astype(np.float64), get(device, back)


@pytest.mark.parametrize(
    ("dtype", "zero_point", "top", "scale_type"),
    [("s4", None, 7, np.float16), ("u4", 8, 7, np.float32), ("s8", None, 127, BF16)],
)
def test_dynamic_scales_bring_weights_back(device, dtype, zero_point, top, scale_type):
    x = normal(24, 328, dtype=BF16).T
    options = {"layout": "ba", "dtype": dtype, "dst_zero_point": zero_point, "group": (128, 1)}
    scales, back = quantized(device, x, (3, 24), scale_type, **options)
    exact = x.astype(np.float64)
    largest = np.stack([abs(exact[k : k + 128]).max(0) for k in (0, 128, 256)])
    np.testing.assert_allclose(scales, largest / top, ml_dtypes.finfo(scale_type).eps)
    assert (abs(back - exact) <= 0.5001 * scales.repeat(128, 0)[:328]).all()

    out = {"dst_scale": np.zeros((3, 24), scale_type)}
    options.pop("layout")
    expected = reference.reorder(x, dst_scale="dynamic", out=out, **options)
    assert np.array_equal(scales, expected["dst_scale"])


@pytest.mark.parametrize(
    "arguments",
    [
        "x=f32:21x100 dtype=f8_e4m3 saturate=False out.dst_scale=f64:21x1:-3,1",
        "x=f64:21x104 dtype=s8 out.dst_scale=f32:104",
        "x=f16:90000 dtype=s8 out.dst_scale=bf16:",
        "x=f32:21x100 dtype=s4 group=4,7 src_scale=f32:6x1 out.dst_scale=f16:6x15:Ab4a",
        "x=s4:21x100:Ba24b dtype=u8 group=8,32 post_ops=add(f32:100) out.dst_scale=f32:1x4",
        "x=s8:40x48 out=@x dtype=s8 post_ops=sum(0.5,3) out.dst_scale=f32:40x1",
        "x=f32: dtype=s8 out.dst_scale=f32:",
        "x=f32:0x5 dtype=s8 out.dst_scale=f32:0x1",
        "x=f32:5x0 dtype=s8 out.dst_scale=f32:5x1",
        "x=f32:5x0 dtype=s4 group=2,32 out.dst_scale=f32:3x0",
    ],
)
def test_dynamic_scales_of_any_shape(device, arguments):
    assert check(f"reorder dst_scale=dynamic {arguments}", device).ratio <= 1


@pytest.mark.parametrize("scale_type", [np.float32, np.float16, BF16])
def test_dynamic_scales_at_the_ends_of_the_range(device, scale_type):
    x = np.array(
        [[0, -0.0], [2**-126, 0], [1, np.nan], [1, np.inf], [1e9, 65504], [1, -127], [1e-44, 0]],
        "f4",
    )
    scales, back = quantized(device, x, (7, 1), scale_type, dtype="s8")
    info = ml_dtypes.finfo(scale_type)
    least = info.smallest_subnormal if scale_type is np.float16 else info.smallest_normal
    expected = [1, float(least), np.nan, np.inf, min(1e9 / 127, float(info.max)), 1]
    np.testing.assert_allclose(scales[:6, 0], expected, float(info.eps))
    assert scales[6, 0] in (least, 1)  # a device may take a denormal as 0
    assert back[[0, 5, 6]].tolist() == [[0, 0], [1, -127], [0, 0]]
    assert abs(back[1, 0] - 2**-126) <= float(least) / 2
    if scale_type is np.float16:
        assert back[4].tolist() == [127 * 65504, 65504]


def test_a_16_bit_dynamic_scale_lets_nothing_saturate(device):
    x = np.linspace(255, 510, 1000, dtype=np.float32)[:, None]
    scales, back = quantized(device, x, x.shape, BF16, dtype="u8")
    assert (abs(back - x) <= 0.5001 * scales).all()


def test_f16_scales_serve_tiny_data(device):
    x = 1e-5 * normal(4, 64)
    scales, back = quantized(device, x, (4, 1), np.float16, dtype="s8")
    assert (abs(back - x) <= 0.5001 * scales.astype(float)).all()
    assert scales.max() < 3e-7


def test_dynamic_scales_follow_the_post_ops(device):
    """What a short group lacks must not count as post_ops(0)."""
    x = np.array([[-9, -11, -100, -137, -10]], np.float32)
    options = {"dtype": "s8", "group": (2,), "post_ops": [ab.post.binary("add", 10)]}
    scales, _ = quantized(device, x, (1, 3), **options)
    assert scales.tolist() == [[np.float32(1 / 127), 1, 1]]


def test_dynamic_scales_are_a_result_of_the_executor(host):
    x = normal(6, 300)
    for group, shape in ((None, (6, 1)), ((128,), (6, 3))):
        options = {"dtype": "s8", "dst_scale": "dynamic", "group": group}
        executor = ab.Reorder(ab.Layout.of(x), device=host, **options)
        assert executor.results["dst_scale"] == ab.Layout(shape, "f32")
    y, scales = np.empty(x.shape, np.int8), np.empty(shape, np.float32)
    executor.execute(x, y=y, dst_scale=scales)
    assert np.array_equal(y, ab.reorder(x, dtype="s8", dst_scale=scales, group=group))
    assert "scales_then_map" in ab.explain(ab.reorder, x, **options, out={"dst_scale": scales})


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, r"no way to return it.* shape \(4, 1\)", {"out": None}),
        (ValueError, r"no way to return it.* shape \(4, 3\)", {"out": None, "group": (3,)}),
        (ValueError, "dst_scale is 'auto'", {"dst_scale": "auto"}),
        (ValueError, "out names 'dst_scale'", {"dst_scale": 2}),
        (TypeError, "give an 8-bit or 4-bit dtype", {"dtype": "f16"}),
        (TypeError, "has type s8", {"out": {"dst_scale": np.zeros((4, 1), np.int8)}}),
        (ValueError, r"must broadcast to \(2, 8\)", {"group": (2, 1)}),
        (TypeError, "dst_zero_point is not a number", {"dst_zero_point": np.zeros(8)}),
        (TypeError, "dst_zero_point is not a number", {"dst_zero_point": "dynamic"}),
        (ValueError, "less than 127", {"dst_zero_point": 127}),
    ],
)
def test_bad_dynamic_scales(host, error, message, options):
    usual = {"dtype": "s8", "dst_scale": "dynamic", "out": {"dst_scale": normal(4, 1)}}
    with pytest.raises(error, match=message):
        ab.reorder(normal(4, 8), **usual | options)


def test_dynamic_scales_may_not_lie_in_x(host):
    x = normal(4, 8)
    with pytest.raises(ValueError, match="overlaps x"):
        ab.reorder(x, dtype="s8", dst_scale="dynamic", out={"dst_scale": x[:, :1]})
