import json
import pickle

import numpy as np
import pytest

from amd_backend import Layout
from amd_backend.core.operands import Divisor
from tests.support import BF16


@pytest.mark.parametrize(
    ("tag", "letters"),
    [
        ("nhwc", "acdb"),
        ("axb", "acdb"),
        ("xba", "cdba"),
        ("hwio", "cdba"),
        ("chwn", "bcda"),
        ("ldoi", "abdc"),
        ("ntc", "bac"),
        ("nwc", "acb"),
        ("hwigo", "decab"),
        ("ldgoi", "abdec"),
        ("ndhwc", "acdeb"),
        ("cn", "ba"),
        ("x", "a"),
    ],
)
def test_tags(tag, letters):
    assert Layout((2, 3, 4, 5, 6)[: len(letters)], "f32", tag).tag == letters


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("u8", "u8"),
        ("f16", "f16"),
        ("bfloat16", "bf16"),
        (BF16, "bf16"),
        (np.float64, "f64"),
        (np.dtype("int32"), "s32"),
        ("float8_e4m3fn", "f8_e4m3"),
        ("uint64", "uint64"),
    ],
)
def test_type_names(given, name):
    assert Layout((2,), given).dtype == name


def test_digits_count_bits():
    assert Layout((3,), "u8").nbytes == 3
    with pytest.raises(ValueError, match="'f4'"):
        Layout((3,), "f4")


def test_of_an_array():
    layout = Layout.of(np.zeros((4, 6), np.float32)[::-1, ::2])
    assert (layout.shape, layout.strides, layout.tag, layout.nbytes) == ((4, 3), (-6, 2), None, 92)
    assert Layout.of(np.zeros((2, 4, 5, 3), BF16).transpose(0, 3, 1, 2)).tag == "acdb"


def test_it_can_be_stored_and_rebuilt():
    layout = Layout((2, 3, 1, 5), np.float16, "nhwc")
    stored = json.dumps([layout.shape, layout.dtype, layout.tag])
    assert Layout(*json.loads(stored)) == layout == pickle.loads(pickle.dumps(layout))
    assert eval(repr(layout)) == layout


def test_equality_ignores_axes_of_one():
    a, b = Layout((1, 4), "f32", strides=(99, 1)), Layout((1, 4), "f32", "ba")
    assert a == b
    assert hash(a) == hash(b)
    assert a != Layout((1, 4), "f32", strides=(1, 2))


@pytest.mark.parametrize("bits", [32, 64])
def test_division_by_multiplication(bits):
    top = 2 ** (bits - 1) - 1
    for divisor in (1, 2, 3, 7, 49, 641, 4096, 2**20 + 1, top // 2, top // 2 + 2):
        _, multiplier, shift = Divisor(divisor).fields(bits)
        last = top // divisor * divisor
        for n in (0, 1, divisor - 1, divisor, last - 1, last, top):
            assert ((n * (multiplier % 2**bits) >> bits) + n) >> shift == n // divisor
