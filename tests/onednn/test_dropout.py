"""Dropout keeps the elements that oneDNN keeps, except at an offset of 0."""

import ctypes as ct

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.reference.post_ops import philox
from tests.onednn.library import Scope, Tensor, call, engine, in_worker
from tests.support import get, normal, put

pytestmark = pytest.mark.onednn

# From dnnl_types.h.
_SRC, _DST, _OFFSET, _MASK, _PROBABILITY, _SEED = 1, 17, 507, 509, 510, 511
_S64, _TRAINING, _RELU, _SOFTMAX = 16, 64, 0x20, 0x30000


def _s64(scope, value):
    descriptor = scope.new(
        "memory_desc",
        *(1, (ct.c_int64 * 12)(1), _S64, None),
        constructor="memory_desc_create_with_strides",
    )
    return Tensor(descriptor, np.uint64([value % 2**64]))


@in_worker
def theirs(x, p, seed, offset, softmax=False):
    """Dropout after a softmax along axis 1, or after a ReLU whose slope of 1 changes nothing."""
    with Scope() as scope:
        tensors = {_SRC: scope.tensor(x.shape, "f32", data=x), _DST: scope.tensor(x.shape, "f32")}
        descriptors = [tensor.descriptor for tensor in tensors.values()]
        tensors |= {_MASK: scope.tensor(x.shape, "u8"), _PROBABILITY: scope.vector([p])}
        tensors |= {_SEED: _s64(scope, seed), _OFFSET: _s64(scope, offset)}
        attributes = scope.new("primitive_attr")
        call("primitive_attr_set_dropout_v2", attributes, tensors[_MASK].descriptor, _S64, 1, 0)
        if softmax:
            name, algorithm, options = "softmax_forward", _SOFTMAX, (1,)
        else:
            name, algorithm, options = "eltwise_forward", _RELU, map(ct.c_float, (1, 0))
        plan = scope.plan(name, engine(), _TRAINING, algorithm, *descriptors, *options, attributes)
        scope.run(plan, tensors)
    return tensors[_DST].data.view(np.float32).reshape(x.shape)


def ours(device, x, *numbers):
    return get(device, ab.reorder(put(device, x), post_ops=[ab.post.dropout(*numbers)]))


@pytest.mark.parametrize("p", [0, 0.1, 0.5, 0.9, 1])
@pytest.mark.parametrize(("seed", "offset"), [(7, 1), (0xFEDCBA9876543211, 2**40 + 3), (-5, -3)])
def test_the_same_elements_are_kept(device, p, seed, offset):
    x = normal(37, 1001)
    x[0], x[1] = np.nan, np.inf
    np.testing.assert_allclose(ours(device, x, p, seed, offset), theirs(x, p, seed, offset), 1e-6)


def test_after_a_softmax(device):
    x = normal(4, 10, 6)
    y = ab.softmax(put(device, x), 1, post_ops=[ab.post.dropout(0.25, 7, 1000)])
    np.testing.assert_allclose(get(device, y), theirs(x, 0.25, 7, 1000, softmax=True), 1e-5)


def test_the_threshold_is_the_same_to_the_last_bit(host):
    """A random word below 2^24 is a p that f32 holds, so p can step across it."""
    words = np.stack(philox((1, 0, np.arange(0, 4096, 4, dtype=np.uint64), 0), 7), -1).ravel()
    x, index = np.ones((1, 4096), np.float32), words.argmin()
    assert words[index] < 2**24 - 1
    for step, kept in ((0, True), (1, False)):
        numbers = (int(words[index]) + step) / 2**32, 7, 1
        assert (
            bool(ours(host, x, *numbers)[0, index]) == bool(theirs(x, *numbers)[0, index]) == kept
        )


def test_an_offset_of_0_keeps_each_element_by_itself(host):
    x = np.ones((256, 4), np.float32)
    we, they = ours(host, x, 0.5, 7, 0), theirs(x, 0.5, 7, 0)
    assert (they == they[:, :1]).all()
    assert not (we == we[:, :1]).all()
    assert np.array_equal(they, theirs(x, 0.5, 2**32 + 7, 0))
    assert not np.array_equal(we, ours(host, x, 0.5, 2**32 + 7, 0))
