"""Each row of the table in docs/onednn.md: our answer, and oneDNN's other one."""

import numpy as np
import pytest

from tests.onednn import oracle, ours
from tests.onednn.library import POISON, OnednnError
from tests.onednn.oracle import Memory
from tests.support import BF16, normal

pytestmark = pytest.mark.onednn


def f32(*values):
    return Memory.of(np.float32(values))


def assert_answers(device, x, *arguments, we, they, **options):
    """Compares values, and the signs of zeros."""
    for result, wanted in (
        (ours.reorder(device, x, *arguments, **options), we),
        (oracle.reorder(x, *arguments, **options), they),
    ):
        values, wanted = result.values.astype(np.float64), np.float64(wanted)
        np.testing.assert_array_equal(values, wanted, strict=True)
        assert np.array_equal(np.signbit(values[values == 0]), np.signbit(wanted[wanted == 0]))


def test_rms_norm_backward_is_the_gradient(device):
    x, dy, step = np.float32([[1, -1]]), Memory.of(np.float32([[1, 1]])), 2**-6

    def loss(x):
        return oracle.norm("rms_norm", Memory.of(x))["y"].values.sum()

    slopes = [(loss(x + h) - loss(x - h)) / (2 * step) for h in step * np.eye(2, dtype=np.float32)]
    np.testing.assert_allclose(slopes, [1, 1], atol=1e-3)
    dx = ours.norm(device, "rms_norm", Memory.of(x), dy=dy)["dx"].values
    np.testing.assert_allclose(dx, [[1, 1]], atol=1e-5)
    assert oracle.norm("rms_norm", Memory.of(x), dy=dy)["dx"].values.tolist() == [[0, 0]]


def test_every_zero_point_is_used(host):
    x, points = Memory.of(np.zeros((2, 3), np.int8)), np.int32([[1, 2, 3]])
    assert_answers(host, x, dst_zero_point=points, we=[[1, 2, 3]] * 2, they=[[1, 1, 1]] * 2)


@pytest.mark.parametrize("shape", [(3, 1, 4, 1), (1, 19, 1, 2)])
def test_scales_may_skip_an_axis(host, shape):
    x = normal(3, 19, 4, 2)
    scale = np.float32(2.0 ** (np.arange(np.prod(shape)) - 10)).reshape(shape)
    assert np.array_equal(ours.reorder(host, Memory.of(x), dst_scale=scale).values, x / scale)
    assert not np.array_equal(oracle.reorder(Memory.of(x), dst_scale=scale).values, x / scale)


@pytest.mark.parametrize(("tag", "they"), [("ab", 22), ("ba", 17)])
def test_the_sum_is_divided_by_dst_scale_in_every_layout(host, tag, they):
    x, old = (Memory.of(np.full((4, 4), value, np.float32)) for value in (8, 20))
    options = {"src_scale": 3.0, "dst_scale": 2.0, "sum_scale": 0.5, "old": old._replace(tag=tag)}
    assert_answers(host, x, tag, we=np.full((4, 4), 17), they=np.full((4, 4), they), **options)


def test_the_quotient_is_correctly_rounded(device):
    x, scale = normal(32, 32), np.float32(3)
    we, they = x / scale, x * (1 / scale)
    assert not np.array_equal(we, they)
    assert_answers(device, Memory.of(x), "ba", dst_scale=3.0, we=we, they=they)


def test_fp8_is_rounded_once(device):
    assert_answers(device, f32(3.1259089), None, "f8_e4m3", we=[3.25], they=[3.0])


@pytest.mark.parametrize(
    ("dtype", "large", "top", "beyond"),
    [("f8_e4m3", 465, 448, np.nan), ("f8_e5m2", 61440, 57344, np.inf)],
)
def test_fp8_saturates_unless_told_not_to(host, dtype, large, top, beyond):
    x, overflowed = f32(large, -large, np.inf), [beyond, -beyond, beyond]
    assert_answers(host, x, None, dtype, we=[top, -top, top], they=overflowed)
    unsaturated = ours.reorder(host, x, None, dtype, saturate=False).values
    np.testing.assert_array_equal(unsaturated.astype(np.float64), overflowed)


@pytest.mark.parametrize(("dtype", "they"), [("s8", -128), ("s32", -(2**31))])
def test_nan_becomes_the_integer_zero(device, dtype, they):
    assert_answers(device, f32(np.nan), None, dtype, we=[0], they=[they])


def test_s32_saturates_at_its_top(device):
    assert_answers(
        device, f32(2**31, np.inf), None, "s32", we=[2**31 - 1] * 2, they=[2**31 - 128] * 2
    )


def test_scaled_s32_keeps_its_digits(host):
    x = Memory.of(np.int32([2**24 + 1]))
    assert_answers(host, x, src_scale=2.0, we=[2**25 + 2], they=[2**25])


def test_bf16_denormals_are_kept(device):
    assert_answers(device, f32(2**-130), None, "bf16", we=[2**-130], they=[0])


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8_e4m3", "f8_e5m2"])
def test_negative_zero_keeps_its_sign(host, dtype):
    assert_answers(host, f32(-0.0), None, dtype, we=[-0.0], they=[0.0])


@pytest.mark.parametrize("result", ["s4", "u4"])
@pytest.mark.parametrize("source", [np.int8, np.uint8, np.int32])
def test_integers_convert_to_4_bits(host, source, result):
    x = Memory.of(np.arange(8, dtype=source))
    assert ours.reorder(host, x, None, result).data.tolist() == [0x10, 0x32, 0x54, 0x76]
    assert oracle.reorder(x, None, result).data.tolist() == [POISON] * 4


def test_dirty_padding_is_not_copied(device):
    clean = Memory.of(np.ones((2, 3, 4), np.float32), "aBc16b")
    padding = np.repeat(clean.data.view(np.float32) == 0, 4)
    dirty = clean._replace(data=np.where(padding, np.uint8(POISON), clean.data))
    assert np.array_equal(ours.reorder(device, dirty, "aBc16b").data, clean.data)
    assert np.array_equal(oracle.reorder(dirty, "aBc16b").data, dirty.data)


@pytest.mark.parametrize(("tag", "they"), [("abcd", np.nan), ("acdb", 0), ("aBcd8b", 0)])
def test_relu_passes_nan_on_in_every_layout(host, tag, they):
    values = normal(4, 16, 6, 6)
    values[0, 2, 0, 0] = np.nan
    x = Memory.of(values, tag)
    mine = ours.norm(host, "batch_norm", x, dy=x, activation="relu")["y"].values
    assert np.isnan(mine[:, 2]).all()
    assert not np.isnan(np.delete(mine, 2, 1)).any()
    theirs = oracle.norm("batch_norm", x, dy=x, activation="relu")["y"].values
    np.testing.assert_array_equal(theirs[:, 2], they)


@pytest.mark.parametrize(
    ("values", "dtype", "options", "we"),
    [
        (np.float16([[1.5, 3]]), BF16, {}, [[1.5, 3]]),
        (np.float64([[1.5, 3]]), np.float32, {}, [[1.5, 3]]),
        (np.float32([[1.5, 3]]), np.float32, {"src_zero_point": 1}, [[0.5, 2]]),
        (
            np.float32([[1, 1], [1, 1]]),
            np.float32,
            {"src_scale": np.float32([[2], [4]]), "dst_scale": np.float32([[1, 2]])},
            [[2, 1], [4, 2]],
        ),
    ],
    ids=["f16_to_bf16", "f64", "zero_point_of_a_float", "two_masks"],
)
def test_reorders_that_onednn_refuses(host, values, dtype, options, we):
    x, name = Memory.of(values), Memory.of(np.zeros(1, dtype)).dtype
    assert ours.reorder(host, x, None, name, **options).values.tolist() == we
    with pytest.raises(OnednnError):
        oracle.reorder(x, None, name, **options)
