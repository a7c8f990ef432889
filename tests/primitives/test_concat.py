"""concat, against NumPy."""

import numpy as np
import pytest

import amd_backend as ab
from tests.support import check, get, normal, put


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_it_agrees_with_numpy(device, axis):
    arrays = np.split(normal(9, 10, 11), [3, 3, 4], axis)
    y = ab.concat([put(device, x) for x in arrays], axis)
    np.testing.assert_array_equal(get(device, y), np.concatenate(arrays, axis))


def test_only_a_conversion_to_fp8_saturates(device):
    line = "concat arrays=f8_e5m2:40x9/f32:40x9 dtype=f8_e5m2 data=infinities"
    assert check(line, device).ratio <= 1
    x = np.float32([np.inf])
    y = ab.concat([put(device, x, "float8_e5m2"), put(device, x)], dtype="f8_e5m2")
    assert get(device, y).tolist() == [np.inf, 57344]


def test_any_number_of_arrays(host):
    arrays = list(normal(300, 1, 8))
    np.testing.assert_array_equal(ab.concat(arrays), np.concatenate(arrays))


@pytest.mark.parametrize(
    ("types", "wanted"),
    [
        (("float16", "float32"), "float32"),
        (("uint8", "int8"), "int32"),
        (("uint16", "int8"), "int32"),
        (("int64", "int16"), "int64"),
        (("int32", "float32"), "float64"),
        (("bool", "bool"), "bool"),
        (("complex64", "complex64"), "complex64"),
    ],
)
def test_the_result_holds_every_type(host, types, wanted):
    arrays = [np.arange(200, 203).astype(types[0]), np.arange(-1, 1).astype(types[1])]
    y = ab.concat(arrays)
    assert y.dtype == wanted
    np.testing.assert_array_equal(y, np.concatenate(arrays))


@pytest.mark.parametrize(("tag", "dtype"), [("acdb", "f32"), ("aBcd8b", "f32"), ("abcd", "s4")])
def test_the_result_has_the_first_arrays_layout(host, tag, dtype):
    x = np.float32(np.arange(2 * 5 * 3 * 3).reshape(2, 5, 3, 3) % 15 - 7)
    y = ab.concat([ab.reorder(x, tag, dtype=dtype), ab.reorder(x, dtype=dtype)], 1)
    assert ab.Layout.of(y) == ab.Layout((2, 10, 3, 3), dtype, tag)
    np.testing.assert_array_equal(ab.reorder(y, dtype="f32"), np.concatenate([x, x], 1))


def test_an_executor_takes_the_list(host):
    arrays, y = [normal(2, 4), normal(3, 4)], np.empty((5, 4), np.float32)
    ab.Concat([ab.Layout.of(x) for x in arrays], device=host).execute(arrays, y=y)
    np.testing.assert_array_equal(y, np.concatenate(arrays))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "arrays is a ndarray", ab.concat),
        (ValueError, "arrays is empty", lambda x: ab.concat([])),
        (TypeError, r"arrays\[1\] is a float", lambda x: ab.concat([x, 1.0])),
        (ValueError, r"arrays\[1\] has shape \(4, 3\)", lambda x: ab.concat([x, x[:, :3]])),
        (ValueError, r"arrays\[1\] has shape \(8,\)", lambda x: ab.concat([x, x[0]])),
        (ValueError, "axis is 2", lambda x: ab.concat([x], 2)),
        (TypeError, r"arrays\[1\] has type bool", lambda x: ab.concat([x, x > 0])),
        (ValueError, r"out overlaps arrays\[0\]", lambda x: ab.concat([x[:2], x[2:]], out=x)),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(normal(4, 8))
