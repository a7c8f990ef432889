"""Format tags: the grammar gives oneDNN's meaning to every name, and refuses what is no tag."""

import json
import re

import numpy as np
import pytest

import amd_backend as ab
from tests.support import ROOT

# Every name in oneDNN's header, with the tag in letters that it stands for.
TABLE = ROOT.parent / "shared/oracle/format_tags.json"


def test_every_name_of_onednn_resolves():
    if not TABLE.exists():
        pytest.skip(f"needs the table of oneDNN's format tags, {TABLE.name}")
    wanted = json.loads(TABLE.read_text(encoding="utf-8"))
    assert len(wanted) == 1671

    def resolve(name, letters):
        rank = len(re.match("[A-Za-z]+", letters)[0])
        return ab.Layout(range(2, 2 + rank), "f32", name).tag

    assert {name: resolve(name, letters) for name, letters in wanted.items()} == wanted


@pytest.mark.parametrize(
    ("name", "rank", "letters"),
    [
        ("x", 1, "a"),
        ("nhwc", 4, "acdb"),
        ("nChw16c", 4, "aBcd16b"),
        ("OIhw4i16o4i", 4, "ABcd4b16a4b"),
        ("gOIhw16i16o", 5, "aBCde16c16b"),
        ("hwigo", 5, "decab"),
        ("ldgoi", 5, "abdec"),
        ("ntc", 3, "bac"),
        ("OhwI24o", 4, "Acdb24a"),
        ("gIOhw2i8o16i2o", 5, "aBCde2c8b16c2b"),
        ("axb", 5, "acdeb"),
        ("aBx16b", 3, "aBc16b"),
        ("aBc7b", 3, "aBc7b"),
    ],
)
def test_examples(name, rank, letters):
    assert ab.Layout(range(2, 2 + rank), "f32", name).tag == letters


GRAMMAR = "must be letters and then any blocks"
AXES = "must name each axis once"
CAPITALS = "the axes that have blocks, and only they, must be in capitals"


@pytest.mark.parametrize(
    ("tag", "reason"),
    [
        *[(tag, GRAMMAR) for tag in ("aBcd16", "aBcd0b", "aBcd016b", "aBcd16B", "aBcd-16b")],
        *[(tag, GRAMMAR) for tag in ("aB16bcd", "abcd ", "abcd\n", "a,b,c,d", "nchw_")],
        *[(tag, AXES) for tag in ("abcc", "abce", "nchd", "nohw", "axxb", "any", "undef")],
        *[(tag, CAPITALS) for tag in ("aBcd", "abcd16b", "aBcd16c", "aBcd16b4e", "NCHW")],
        ("nChw16b", CAPITALS),
        ("aBcd" + "2b" * 13, "13 blocks, and the limit is 12"),
        ("", "a tag for 0 axes; the array has 4"),
        ("abc", "a tag for 3 axes; the array has 4"),
        ("nCdhw16c", "a tag for 5 axes; the array has 4"),
    ],
)
def test_malformed_tags_are_refused(host, tag, reason):
    x = np.zeros((2, 3, 4, 5), np.float32)
    with pytest.raises(ValueError, match=f"^tag is {re.escape(repr(tag))}.*{reason}"):
        ab.Layout(x.shape, "f32", tag)
    with pytest.raises(ValueError, match=f"^layout is {re.escape(repr(tag))}.*{reason}"):
        ab.reorder(x, tag)


@pytest.mark.parametrize("tag", [b"nchw", 4, (0, 2, 3, 1)])
def test_a_tag_is_a_string(tag):
    with pytest.raises(TypeError, match=r"^tag is .*must be a format tag"):
        ab.Layout((2, 3, 4, 5), "f32", tag)
