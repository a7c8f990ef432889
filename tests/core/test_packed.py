import itertools
import pickle

import numpy as np
import pytest

import amd_backend as ab
from tests.support import check, get, normal, put

TAGS = ["abc", "aBc16b", "aBc24b", "ABc4b8a2b", "CAb3a5c"]
# A pickled Layout((3,), "s4"), which every later version must still open.
STORED_LAYOUT = b"camd_backend\nLayout\n((I3\ntVs4\nVa\ntR."


@pytest.mark.parametrize(("source", "result"), list(itertools.product(TAGS, repeat=2)))
def test_any_tag_to_any_other(device, source, result):
    assert check(f"reorder x=f16:9x50x7:{source} layout={result}", device).largest == 0


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize("offset", [0, 1])
def test_four_bit_elements_in_odd_numbers(device, tag, offset):
    assert (
        check(f"reorder x=s4:3x17x5:cba+{offset} out=s4:3x17x5:{tag}+{offset}", device).largest == 0
    )


def test_the_bytes_by_hand(device):
    x = put(device, [[1, 2, 3], [4, 5, -1]], np.int8)
    blocked = ab.reorder(x, "Ba2b", dst_zero_point=1)
    assert (blocked.shape, blocked.dtype, blocked.layout.tag) == ((2, 3), "s8", "Ba2b")
    assert get(device, blocked.data).tolist() == [2, 3, 5, 6, 4, 0, 0, 0]
    assert get(device, ab.reorder(x[1], dtype="s4").data).tolist() == [0x54, 0x0F]


@pytest.mark.parametrize("function", [ab.reorder, ab.batch_norm, ab.layer_norm])
def test_dirty_padding_is_neither_read_nor_left(device, function):
    x = ab.reorder(put(device, normal(2, 3, 4)), "aBc8b")
    options = {"layout": "aBc8b"} if function is ab.reorder else {}
    wanted = get(device, function(x, **options).data)
    data = get(device, x.data).view(np.float32)
    dirty = ab.Packed(put(device, np.where(data == 0, np.nan, data).view(np.uint8)), x.layout)
    assert function(dirty, out=dirty, **options) is dirty
    assert np.array_equal(get(device, dirty.data), wanted)


def test_it_can_be_stored(host):
    packed = ab.reorder(normal(5, 9) * 4, "Ab4a", dtype="s4")
    layout = packed.layout
    rebuilt = ab.Packed(packed.data.copy(), ab.Layout(layout.shape, layout.dtype, layout.tag))
    for loaded in (rebuilt, pickle.loads(pickle.dumps(packed))):
        assert np.array_equal(ab.reorder(loaded, dtype="s8"), ab.reorder(packed, dtype="s8"))


def test_what_was_stored_still_opens(host):
    packed = ab.Packed(np.uint8([0x21, 0x03]), pickle.loads(STORED_LAYOUT))
    assert ab.reorder(packed, dtype="s8").tolist() == [1, 2, 3]
    assert b"amd_backend.core" not in pickle.dumps(packed)


@pytest.mark.parametrize(
    ("error", "message", "data", "layout"),
    [
        (ValueError, "needs 2 contiguous bytes", np.zeros(3, np.uint8), ab.Layout((3,), "s4")),
        (ValueError, "needs 2 contiguous", np.zeros(4, np.uint8)[::2], ab.Layout((3,), "s4")),
        (TypeError, "data has type int8", np.zeros(2, np.int8), ab.Layout((3,), "s4")),
        (TypeError, "data is a bytes", b"ab", ab.Layout((3,), "s4")),
        (TypeError, "layout is a str", np.zeros(2, np.uint8), "a"),
        (
            ValueError,
            "must have a format tag",
            np.zeros(3, np.uint8),
            ab.Layout(2, "u8", strides=[2]),
        ),
    ],
)
def test_refusals(error, message, data, layout):
    with pytest.raises(error, match=message):
        ab.Packed(data, layout)


def test_a_read_only_packed_is_no_out(host):
    out = ab.Packed(np.frombuffer(bytes(2), np.uint8), ab.Layout((3,), "s4"))
    with pytest.raises(ValueError, match="out is read-only"):
        ab.reorder(normal(3), out=out)


def test_four_bit_numpy_arrays_are_not_packed(host):
    with pytest.raises(TypeError, match="it must be a Packed"):
        ab.reorder(np.zeros(4, "int4"))
