"""The dropout post-op, as kernels take it. hip_kernels/common/dropout.h is the other half.

Training changes its numbers at every step, so they are Words, which are no part of a plan.
"""

import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from amd_backend.core.dtypes import INTEGERS, U8, as_dtype, word_type
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Matrix, Operand, Place, View, Word
from amd_backend.core.post_ops import PostOp

_SEED_TYPES = (*INTEGERS, as_dtype(np.uint32), as_dtype(np.uint64))
_FIELDS = ("seed", "offset", "threshold", "scale")
_F32, _F64 = struct.Struct("f"), struct.Struct("d")


def word_names(post_ops: Sequence[PostOp]) -> list[str]:
    """They count only the dropouts, so an Op may add other steps to a list that it passes on."""
    dropouts = sum(op.kind == "dropout" for op in post_ops)
    return [f"dropout {number} {field}" for number in range(dropouts) for field in _FIELDS]


def word_values(post_ops: Sequence[PostOp]) -> list[int]:
    """In the order of `word_names`."""
    values: list[int] = []
    for op in post_ops:
        if op.kind == "dropout":
            p, seed, offset = op.numbers
            threshold = int(_F32.unpack(_F32.pack(p))[0] * (2**32 - 1))
            scale = int.from_bytes(_F64.pack(1 / (1 - p) if p < 1 else 0), "little")
            values += int(seed), int(offset), threshold, scale
    return values


def seed_view(port: str, seed: Layout) -> View:
    if seed.element not in _SEED_TYPES:
        raise TypeError(f"the seed of {port} has type {seed.dtype}; it must have an integer type")
    if seed.size != 1:
        raise ValueError(f"the seed of {port} has shape {seed.shape}; it must have one element")
    element = seed.element if seed.element in INTEGERS else word_type(seed.element)
    return View.of_list(Place(port), element, 1)


def step(post_ops: Sequence[PostOp], seed: View | None, matrix: Matrix) -> Instance:
    """For the last of these post-ops, on a result that has the matrix's shape."""
    indices = matrix.view_of(Operand.of("", Layout(matrix.shape, U8), matrix.shape))
    runs = (run for run in (4, 2, 1) if matrix.pack % run == 0)
    run = next(run for run in runs if replace(indices, pack=run).access == "VECTOR")
    words = map(Word, word_names(post_ops)[-len(_FIELDS) :])
    return Instance("DropoutOp", (str(run),), (indices.outer, indices.inner, seed, *words))
