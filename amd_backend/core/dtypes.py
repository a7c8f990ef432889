"""Element types, and the many ways to name them."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

DTypeLike = Any
"""A NumPy, ml_dtypes or PyTorch dtype, its long name, or a short one such as "bf16"."""


@dataclass(frozen=True)
class DType:
    name: str
    """The short name, which is also the kernels' name for it, or else NumPy's."""
    numpy: np.dtype[Any]

    def __str__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        """In memory. NumPy gives a 4-bit element a byte, so those are always in a Packed."""
        return 4 if self.name in ("s4", "u4") else 8 * self.numpy.itemsize

    @property
    def word(self) -> int:
        """The bytes that move as one when an element is copied, and its alignment."""
        size = self.itemsize // 2 if self.numpy.kind == "c" else self.itemsize
        return min(8, size & -size)


_NAMED = {
    name: DType(name, np.dtype(numpy))
    for name, numpy in {
        "f64": np.float64,
        "f32": np.float32,
        "f16": np.float16,
        "bf16": ml_dtypes.bfloat16,
        "s64": np.int64,
        "s32": np.int32,
        "s16": np.int16,
        "u16": np.uint16,
        "s8": np.int8,
        "u8": np.uint8,
        "s4": ml_dtypes.int4,
        "u4": ml_dtypes.uint4,
        "f8_e4m3": ml_dtypes.float8_e4m3fn,
        "f8_e5m2": ml_dtypes.float8_e5m2,
        "f8_e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
        "f8_e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    }.items()
}
F64, F32, F16, BF16, U8 = (_NAMED[name] for name in ("f64", "f32", "f16", "bf16", "u8"))
S64, S32, S8 = (_NAMED[name] for name in ("s64", "s32", "s8"))
FLOATS = (F64, F32, F16, BF16)
CONVERTIBLE = tuple(_NAMED.values())
EIGHT_BIT = tuple(element for element in CONVERTIBLE if element.bits == 8)
BOOL = DType("bool", np.dtype(np.bool_))
INTEGERS = tuple(element for element in CONVERTIBLE if element.numpy.kind in "iu")
NUMERIC = tuple(element for element in CONVERTIBLE if element.bits >= 8)

# NumPy would count the digits of these as bytes, and we count them as bits.
_SHORT_NAME = re.compile(r"[a-zA-Z]{1,2}[0-9]+")


def as_dtype(dtype: DTypeLike, argument: str = "dtype") -> DType:
    if isinstance(dtype, DType):
        return dtype
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    wanted = f"a NumPy, ml_dtypes or PyTorch dtype, its name, or one of {', '.join(_NAMED)}"
    if isinstance(dtype, str):
        if dtype in _NAMED:
            return _NAMED[dtype]
        if _SHORT_NAME.fullmatch(dtype):
            raise ValueError(f"{argument} is {dtype!r}; it must be {wanted}")
    elif not isinstance(dtype, np.dtype | type):
        raise TypeError(f"{argument} is {dtype!r}; it must be {wanted}")
    try:
        numpy = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ValueError(f"{argument} is {dtype!r}; it must be {wanted}") from None
    if numpy.hasobject or not numpy.itemsize or numpy.subdtype:
        raise TypeError(f"{argument} has type {numpy}; its elements must be plain bytes")
    return _from_numpy(numpy)


@functools.lru_cache(maxsize=256)
def _from_numpy(numpy: np.dtype[Any]) -> DType:
    for named in _NAMED.values():
        if named.numpy == numpy:
            return named
    return DType(str(numpy), numpy)


def arithmetic_type(source: DType) -> DType:
    """The float type in which kernels compute on data of this type."""
    return F64 if source in (F64, S64, S32) else F32


def has_full_range(element: DType) -> bool:
    """Whether its values span the range of their arithmetic, which their squares then leave."""
    return element in (F64, F32, BF16)


def is_integer(element: DType) -> bool:
    return element.numpy.kind in "iu" or element.bits == 4


def value_range(element: DType) -> tuple[float, float]:
    """The lowest and the highest finite value of a numeric type."""
    info: Any = ml_dtypes.iinfo if is_integer(element) else ml_dtypes.finfo
    return float(info(element.numpy).min), float(info(element.numpy).max)


def smallest_kept(element: DType) -> float:
    """The smallest positive value that no arithmetic flushes. f16's denormals are normal in f32."""
    info = ml_dtypes.finfo(element.numpy)  # type: ignore[no-untyped-call]
    return float(info.smallest_subnormal if element == F16 else info.smallest_normal)


def integer_range(element: DType) -> tuple[int, int]:
    info: Any = ml_dtypes.iinfo
    return int(info(element.numpy).min), int(info(element.numpy).max)


def word_type(element: DType) -> DType:
    """The unsigned type in which an element's bits are copied."""
    if element.bits < 8:
        return element
    return DType(f"u{8 * element.word}", np.dtype(f"u{element.word}"))
