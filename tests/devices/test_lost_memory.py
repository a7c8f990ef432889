"""Arrays that lose their memory after a call has been planned for them."""

import ctypes

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.core.libraries.dlpack import _open_capsule
from tests.support import normal


class Exporter:
    """Another library's array, whose exports point nowhere once it is `freed`."""

    def __init__(self, values):
        self.values, self.freed = values, False

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, stream):
        capsule = self.values.__dlpack__()
        if self.freed:
            ctypes.c_uint64.from_address(_open_capsule(capsule, b"dltensor")).value = 0
        return capsule


def test_an_export_with_a_null_pointer(host):
    x, scale, empty = normal(4, 8), Exporter(normal(8)), Exporter(normal(0, 8))
    ab.layer_norm(x, scale)
    scale.freed = empty.freed = True
    with pytest.raises(TypeError, match="scale was exported by DLPack with a null pointer"):
        ab.layer_norm(x, scale)
    assert ab.layer_norm(empty).shape == (0, 8)


def test_a_packed_whose_data_was_resized(host):
    layout = ab.Layout((64,), "s4")
    packed = ab.Packed(np.zeros(layout.nbytes, "u1"), layout)
    ab.reorder(packed, dtype="s8")
    packed.data.resize(4, refcheck=False)
    with pytest.raises(ValueError, match=r"x\.data has shape \(4,\).* needs 32 contiguous bytes"):
        ab.reorder(packed, dtype="s8")
