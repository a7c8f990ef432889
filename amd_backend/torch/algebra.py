"""Proves by algebra that a traced forward is an RMS norm, a layer norm or a frozen batch norm.

Each step becomes a formula in the input, the module's tensors and the input's means along its last
axis. A cast to a float type changes no formula.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor, nn

from amd_backend.torch.program import Step

_X, _MEAN = sympy.Dummy("x"), sympy.Dummy("mean")
_MEAN_SQUARE, _VARIANCE = sympy.Dummy("mean_square"), sympy.Dummy("variance")
_MEANS = {_X: _MEAN, _X**2: _MEAN_SQUARE, sympy.expand((_X - _MEAN) ** 2): _VARIANCE}
_INVERSE_ROOT = sympy.Dummy("inverse_root", positive=True)
_HALF = sympy.Rational(1, 2)
_ARITHMETIC: Mapping[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "neg")},
    "div": operator.truediv,
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: a**-_HALF,
    "sqrt": lambda a: a**_HALF,
    "square": lambda a: a**2,
}
_CASTS = ("float", "to", "type", "type_as")
_VIEWS = {
    "getitem": operator.getitem,
    **{n: getattr(Tensor, n) for n in ("reshape", "view", "unsqueeze")},
}


class Formula(NamedTuple):
    """(x - mean) / sqrt(variance + eps) * (offset + weight) + bias. The strings name tensors."""

    kind: str
    """"rms_norm" or "layer_norm", with x's own statistics, or "batch_norm", with given ones."""
    eps: float
    offset: float
    weight: str | None
    bias: str | None
    mean: str | None
    variance: str | None
    shape: tuple[int, ...]
    """That in which the tensors meet x."""


class _Value(NamedTuple):
    formula: Any
    shape: tuple[int, ...] | None = None
    """Of one that depends only on the module's tensors."""


class _Evaluation:
    def __init__(self, module: nn.Module, x: Step, steps: Sequence[Step]) -> None:
        self._module, self._types = module, {torch.float32}
        self.shapes: set[tuple[int, ...]] = set()
        self.values: dict[Step, Any] = {x: _Value(_X)}
        for step in steps:
            self.values[step] = self._evaluate(step)

    def _operand(self, operand: Any) -> Any:
        return self.values.get(operand, operand) if isinstance(operand, Step) else operand

    def _evaluate(self, step: Step) -> Any:
        name, (first, *others) = step.operation, map(self._operand, step.operands)
        keywords = {key: self._operand(operand) for key, operand in step.keywords.items()}
        if name == "getattr":
            return self._attribute(first, *others)
        if name in _ARITHMETIC and not keywords:
            return self._combine(_ARITHMETIC[name], first, *others)
        if isinstance(first, _Value):
            if name in _CASTS and keywords.keys() <= {"dtype"}:
                return self._cast(first, *others, *keywords.values())
            if name in _VIEWS and first.shape and not keywords and _keeps_values(name, others):
                viewed = _VIEWS[name](torch.empty(first.shape, device="meta"), *others)
                return _view(first, tuple(viewed.shape))
            if name in ("mean", "var") and not first.shape:
                return _Value(
                    (_mean if name == "mean" else _variance)(first.formula, *others, **keywords)
                )
        raise TypeError(f"it uses {name or 'something'} in a way that is not a norm's")

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, _Value):
            if name != "dtype":
                raise TypeError(f"it uses a tensor's {name}")
            return owner  # a cast takes a tensor for its type too
        tensor = getattr(self._module, name)
        if not (isinstance(tensor, Tensor) and tensor.dim() == 1 and tensor.is_floating_point()):
            raise TypeError(f"its {name} is not a list of floats")
        self._types.add(tensor.dtype)
        return _view(_Value(sympy.Symbol(name), tuple(tensor.shape)), tuple(tensor.shape))

    def _cast(self, value: _Value, *types: Any) -> _Value:
        if not all(isinstance(each, _Value) or each in self._types for each in types):
            raise TypeError("it casts to a type that is not f32, its input's or its parameters'")
        return value

    def _combine(self, function: Callable[..., Any], *operands: Any) -> _Value:
        values = [operand for operand in operands if isinstance(operand, _Value)]
        shapes = {value.shape for value in values if value.shape}
        formulas = [o.formula if isinstance(o, _Value) else sympy.Rational(o) for o in operands]
        if len(shapes) > 1:
            raise TypeError("its tensors have different shapes")
        if all(value.shape for value in values):
            return _Value(function(*formulas), *shapes)
        self.shapes |= shapes
        return _Value(function(*formulas))


def _keeps_values(view: str, arguments: Sequence[Any]) -> bool:
    """Unlike an index that picks elements, or a view as another type."""
    items = [item for a in arguments for item in (a if type(a) in (tuple, list) else [a])]
    if view == "getitem":
        return all(item in (None, ..., slice(None)) for item in items)
    return all(type(item) is int for item in items)


def _view(value: _Value, shape: tuple[int, ...]) -> _Value:
    if [n for n in shape if n != 1] != [max(value.shape or ())]:
        raise TypeError("it does not have one value for each of several channels")
    return _Value(value.formula, shape)


def _mean(formula: Any, dim: Any = None, keepdim: Any = False, axis: Any = None) -> Any:
    known = _MEANS.get(sympy.expand(formula))
    if (
        known is None
        or keepdim is not True
        or (axis if dim is None else dim) not in (-1, (-1,), [-1])
    ):
        raise TypeError("it takes a mean other than a norm's along the last axis")
    return known


def _variance(
    formula: Any,
    dim: Any = None,
    unbiased: Any = True,
    keepdim: Any = False,
    correction: Any = None,
) -> Any:
    if (unbiased if correction is None else correction) != 0:
        raise TypeError("its variance is the unbiased one")
    return _mean((formula - _mean(formula, dim, keepdim)) ** 2, dim, keepdim)


def prove(module: nn.Module, x: Step, steps: Sequence[Step]) -> Formula:
    """Raises an exception that says why, if the steps are not one of the norms."""
    *steps, returning = steps
    evaluation = _Evaluation(module, x, steps)
    [result] = returning.operands
    if not isinstance(result, Step) or result.operation == "getattr":
        raise TypeError("it does not return one tensor")
    y = evaluation.values[result].formula
    roots = {power.base for power in y.atoms(sympy.Pow) if not power.exp.is_Integer}
    if len(roots) != 1 or len(evaluation.shapes) > 1:
        raise TypeError("it does not divide by one square root")
    eps, variance = (root := roots.pop()).as_coeff_Add()
    y = sympy.expand(y.subs(root, _INVERSE_ROOT**-2))
    scale, bias = y.coeff(_INVERSE_ROOT).coeff(_X), y.subs(_INVERSE_ROOT, 0)
    # By this definition, y is the norm's formula. It remains to see that each part is a simple one.
    mean = sympy.cancel(_X - (y - bias) / (scale * _INVERSE_ROOT))
    offset, weight = scale.as_coeff_Add()
    own = {(0, _MEAN_SQUARE): "rms_norm", (_MEAN, _VARIANCE): "layer_norm"}.get((mean, variance))
    parts = (weight, bias) if own else (weight, bias, mean, variance)
    names = [part.name if type(part) is sympy.Symbol else None for part in parts]
    [shape] = evaluation.shapes or [(1,)]
    simple = all(name or part == 0 for name, part in zip(names, parts, strict=True))
    placed = (shape[-1] == max(shape)) if own else all(names[2:])
    if not (simple and placed and eps > 0 and (weight != 0 or offset == 1)):
        raise TypeError("its formula is not that of an RMS, layer or frozen batch norm")
    weight, bias, mean, variance, *_ = *names, None, None
    offset = float(offset) if weight else 0.0
    return Formula(own or "batch_norm", float(eps), offset, weight, bias, mean, variance, shape)
