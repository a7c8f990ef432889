"""Element-wise formulas, as trees of the steps in hip_kernels/common/formula.h.

Their leaves are Operands, which become Views once a plan has chosen its matrix.
"""

from typing import Any

import numpy as np

from amd_backend.core.operands import Instance, Matrix, Operand

Formula = Instance

CARRIED = Formula("struct Carried", (), ())
"""The value that the kernel has in hand."""


def read(operand: Operand | float) -> Formula:
    if isinstance(operand, Operand):
        return Formula("Read", (), (operand,))
    return Formula("Read", (), (Instance("Number", (), (_number(operand),)),))


def _number(value: float) -> Any:
    """An integer keeps all its digits. A Python int would be taken for an Index."""
    whole = isinstance(value, int | np.integer) and -(2**63) <= int(value) < 2**63
    return np.int64(value) if whole else float(value)


def eltwise(algorithm: str, numbers: tuple[float, ...], x: Formula = CARRIED) -> Formula:
    return Formula("EltwiseOp", (f"struct eltwise_{algorithm}",), (*map(_number, numbers), x))


def binary(algorithm: str, a: Formula, b: Formula) -> Formula:
    return Formula("BinaryOp", (f"struct binary_{algorithm}",), (a, b))


def select(condition: Formula, a: Formula, b: Formula) -> Formula:
    return Formula("SelectOp", (), (condition, a, b))


def located(value: Any, matrix: Matrix) -> Any:
    """With a View in place of each Operand."""
    if isinstance(value, Instance):
        return value._replace(fields=tuple(located(item, matrix) for item in value.fields))
    return matrix.view_of(value) if isinstance(value, Operand) else value
