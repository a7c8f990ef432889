"""Properties of layouts, tags and reorders, on seeded random cases."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import amd_backend as ab
from amd_backend import reference
from amd_backend.core.overlap import overlaps_itself

seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
shapes = st.lists(st.integers(0, 9), min_size=1, max_size=4).map(tuple)


@st.composite
def tags(draw, rank):
    order = draw(st.permutations("abcd"[:rank]))
    blocks = draw(
        st.lists(st.tuples(st.sampled_from([2, 3, 4, 8]), st.sampled_from(order)), max_size=3)
    )
    blocked = {letter for _, letter in blocks}
    outer = (letter.upper() if letter in blocked else letter for letter in order)
    return "".join([*outer, *(f"{size}{letter}" for size, letter in blocks)])


@st.composite
def shapes_and_tags(draw, count=1):
    shape = draw(shapes)
    return shape, *(draw(tags(len(shape))) for _ in range(count))


@st.composite
def strided_layouts(draw):
    shape = draw(shapes)
    return ab.Layout(shape, "u8", strides=[draw(st.integers(-20, 20)) for _ in shape])


def offsets(layout):
    indices = np.indices(layout.shape).reshape(len(layout.shape), -1)
    return np.array(layout.strides) @ indices


@seeded
@given(shapes_and_tags(), st.sampled_from(["f32", "u8", "s4"]))
def test_a_layout_is_rebuilt_from_its_plain_values(case, dtype):
    shape, tag = case
    layout = ab.Layout(shape, dtype, tag)
    assert (layout.shape, layout.dtype, layout.tag) == (shape, dtype, tag)
    assert eval(repr(layout), {"Layout": ab.Layout}) == layout
    assert reference.pack(np.zeros(shape), layout).size == layout.nbytes


@seeded
@given(shapes_and_tags(2))
def test_equal_layouts_store_the_same_bytes(case):
    shape, *both = case
    a, b = (ab.Layout(shape, "s32", tag) for tag in both)
    values = np.arange(1, math.prod(shape) + 1).reshape(shape)
    if a == b:
        assert hash(a) == hash(b)
        assert np.array_equal(reference.pack(values, a), reference.pack(values, b))
    else:
        assert values.size


@seeded
@given(strided_layouts())
def test_strides_agree_with_counting_the_elements(layout):
    found = offsets(layout)
    assert layout.nbytes == (np.ptp(found) + 1 if found.size else 0)
    assert overlaps_itself(layout) == (np.unique(found).size < found.size)
    is_dense = np.array_equal(np.sort(found), np.arange(found.size))
    assert (layout.tag is not None) == is_dense


@settings(seeded, max_examples=500)
@given(st.text("abcdxABCnhwoiO0126 ", max_size=8), st.integers(0, 4))
def test_any_text_is_a_tag_or_is_refused_by_name(text, rank):
    try:
        outcome = ab.Layout((2,) * rank, "u8", text).tag
    except ValueError as error:
        outcome = error
    if isinstance(outcome, str):
        assert ab.Layout((2,) * rank, "u8", outcome).tag == outcome
    else:
        assert repr(text) in str(outcome)


@pytest.mark.parametrize("dtype", ["f16", "s4"])
@settings(seeded, max_examples=25)
@given(case=shapes_and_tags(2), seed=st.integers(0, 99))
def test_a_reorder_through_any_two_tags_comes_back(host, dtype, case, seed):
    shape, first, second = case
    x = np.random.default_rng(seed).integers(-8, 8, shape, np.int8)
    moved = ab.reorder(ab.reorder(x, first, dtype=dtype), second)
    if isinstance(moved, ab.Packed):
        assert np.array_equal(moved.data, reference.pack(x, moved.layout))
    assert np.array_equal(ab.reorder(moved, dtype="s8"), x)
