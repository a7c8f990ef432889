"""The norms as our modules run them: with what they take in, and saving what suits our kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, replace
from typing import Any

import torch
from torch import Tensor

from amd_backend.core.dtypes import S64
from amd_backend.core.layout import Layout
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.operands import Place, View
from amd_backend.core.ports import Ports
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.primitives.batch_norm.ops import SMOOTH, BatchNormBackwardOp, BatchNormOp
from amd_backend.primitives.batch_norm.variants import BACKWARD_IN_STAGES
from amd_backend.primitives.group_norm.ops import GroupNormBackwardOp, GroupNormOp
from amd_backend.primitives.layer_norm.ops import LayerNormBackwardOp, LayerNormOp
from amd_backend.torch import stock
from amd_backend.torch.autograd import Norm, Wanted
from amd_backend.torch.formats import (
    FLOATS,
    ROW_MAJOR,
    blank,
    format_of,
    statistics_type,
    suggested_format,
)
from amd_backend.torch.launcher import Recipe, layout_of, require


def _check(x: Tensor, residual: Any = None) -> None:
    if x.dtype not in FLOATS:
        raise TypeError(f"input has type {x.dtype}; it must be f64, f32, f16 or bf16")
    like = isinstance(residual, Tensor) and (residual.shape, residual.dtype) == (x.shape, x.dtype)
    require(residual is None or like, "its residual is broadcast or promoted")


def _dense(parameter: Any) -> Any:
    return None if parameter is None else Layout(parameter.shape, parameter.dtype)


def _named(statistics: Sequence[Tensor]) -> dict[str, Tensor]:
    return dict(zip(("mean", "variance"), statistics, strict=False))


def _recipe(op: Op, inputs: Mapping[str, Tensor | None], y: Tensor, *others: str) -> Recipe:
    """The other results are those of these that the Op has, and was given no tensor for."""
    ports = op.ports
    produced = {name: ports.produced.get(name) for name in others}
    rest = {name: ports.layouts[p] for name, p in produced.items() if p and p not in inputs}
    return Recipe(op, inputs, {"y": y, **rest})


class LayerNorm(Norm):
    returns_sum = True
    rms, _stock = False, staticmethod(stock.layer_norm)

    def plan(self, tracked: bool, x: Tensor, *arguments: Any) -> Recipe:
        weight, bias, residual, shape, eps, dtype = arguments
        _check(x, residual)
        if not shape or x.shape[-len(shape) :] != tuple(shape):
            raise ValueError(
                f"normalized_shape is {tuple(shape)}; input's shape must end so, but is "
                f"{tuple(x.shape)}"
            )
        y = self.like(x, dtype)
        rows = layout_of(y).dense(layout_of(x).element)
        added = None if residual is None else rows
        op = LayerNormOp(
            rows,
            _dense(weight),
            _dense(bias),
            axis=x.dim() - len(shape),
            eps=torch.finfo(statistics_type(x)).eps if eps is None and self.rms else eps,
            residual=added,
            rms=self.rms,
            training=tracked,
            out={"y": layout_of(y), "x": added},
        )
        inputs = {"x": x, "scale": weight, "shift": bias, "residual": residual}
        return _recipe(op, inputs, y, "x", "mean", "variance")

    def backward_op(self, forward: Any, wanted: Wanted) -> BackwardOp:
        return LayerNormBackwardOp(forward, params=wanted[1] or wanted[2])

    def again(self, passed: Any, x: Tensor, *arguments: Any) -> Sequence[Tensor]:
        weight, bias, residual, shape, eps, _ = arguments
        total = x if residual is None else x + residual
        y = self._stock(total, weight, None, None, shape, eps, None)
        return y if bias is None else y + bias, total


class RmsNorm(LayerNorm):
    rms, _stock = True, staticmethod(stock.rms_norm)


class GroupNorm(Norm):
    """After stock.group_norm's arguments may come tensors for the mean and the variance."""

    def plan(self, tracked: bool, x: Tensor, *arguments: Any) -> Recipe:
        weight, bias, _, groups, eps, activation, dtype, *statistics = arguments
        _check(x)
        y = self.like(x, dtype)
        op = GroupNormOp(
            layout_of(y).dense(layout_of(x).element),
            groups,
            _dense(weight),
            _dense(bias),
            eps=eps,
            activation=activation,
            dtype=dtype,
            training=tracked or bool(statistics),
        )
        inputs = {"x": x, "scale": weight, "shift": bias, **_named(statistics)}
        return _recipe(op, inputs, y, "mean", "workspace")

    def backward_op(self, forward: Any, wanted: Wanted) -> BackwardOp:
        return LeanGroupNormBackwardOp(forward, params=wanted[1] or wanted[2])

    def again(self, passed: Any, x: Tensor, *arguments: Any) -> Sequence[Tensor]:
        return (stock.group_norm(x.contiguous(), *arguments[:7]),)


class LeanGroupNormBackwardOp(GroupNormBackwardOp):
    def reads(self, name: str) -> bool:
        return name != "variance" and (name != "shift" or self.forward.activation is not None)


class CountingBatchNormOp(BatchNormOp):
    """Also adds 1 to `batches`."""

    _: KW_ONLY
    batches: Layout | None = None

    def declare(self, ports: Ports) -> None:
        super().declare(ports)
        if self.batches is not None:
            ports.add_input("batches", self.batches, (), [S64])
            ports.mark_written("batches")

    def loop(self, target: Target) -> ReductionLoop:
        loop = super().loop(target)
        counter = {"batches": View.of_list(Place("batches"), S64, 1)} if self.batches else {}
        return replace(loop, arguments={**loop.arguments, **counter})


class FrozenBatchNormBackwardOp(BatchNormBackwardOp):
    """With given statistics, no activation and no parameter gradients, dx does not depend on x."""

    variants = BACKWARD_IN_STAGES
    saved = ("scale", "workspace")


class BatchNorm(Norm):
    """After stock.batch_norm's arguments may come tensors for the batch's mean and variance."""

    names = (*Norm.names, "running_mean", "running_var", "num_batches_tracked")

    def plan(self, tracked: bool, x: Tensor, *arguments: Any) -> Recipe:
        weight, bias, residual, mean, variance, batches, *options = arguments
        training, momentum, eps, activation, dtype, *statistics = options
        _check(x, residual)
        check_running(mean, variance, needed=not training)
        if training and x.dim() > 1 and x.numel() == x.shape[1]:
            raise ValueError(
                f"Expected more than 1 value per channel when training, got input size {x.shape}"
            )
        y = self.like(x, dtype)
        images = layout_of(y).dense(layout_of(x).element)
        names = ("running_mean", "running_variance") if training else ("mean", "variance")
        small = {"scale": weight, "shift": bias, names[0]: mean, names[1]: variance}
        op = CountingBatchNormOp(
            images,
            **{port: _dense(tensor) for port, tensor in small.items()},
            batches=_dense(batches),
            residual=None if residual is None else images,
            activation=activation,
            eps=eps,
            momentum=momentum if training and mean is not None else 0.0,
            dtype=dtype,
            training=tracked or training,
        )
        inputs = {"x": x, "residual": residual, "batches": batches, **small, **_named(statistics)}
        return _recipe(op, inputs, y, *["workspace"] * tracked)

    def backward_op(self, forward: Any, wanted: Wanted) -> BackwardOp:
        params = wanted[1] or wanted[2]
        frozen = forward.mean and not (params or forward.activation)
        return (FrozenBatchNormBackwardOp if frozen else BatchNormBackwardOp)(
            forward, params=params
        )

    def again(self, passed: Callable[[], Tensor], x: Tensor, *arguments: Any) -> Sequence[Tensor]:
        weight, bias, residual, mean, variance, _, training, _, eps, activation, *_ = arguments
        given = (None, None) if training else (mean.to(x.dtype), variance.to(x.dtype))
        y = torch.native_batch_norm(x, weight, bias, *given, training, 0.0, eps)[0]
        if residual is not None and activation not in (None, *SMOOTH):
            return ((y + residual) * passed(),)
        return (stock.ACTIVATIONS[activation](y if residual is None else y + residual),)


def check_running(mean: Tensor | None, variance: Tensor | None, needed: bool) -> None:
    for name, running in (("running_mean", mean), ("running_var", variance)):
        if running is None and (needed or mean is not None or variance is not None):
            raise ValueError(f"{name} is None; give both running statistics, as evaluation must")
        require(running is None or not running.requires_grad, f"{name} needs a gradient")


def _row_major(x: Tensor, dtype: Any) -> Tensor:
    return blank(x, dtype=dtype)


def _in_same_format(x: Tensor, dtype: Any) -> Tensor:
    return blank(x, format_of(x), dtype=dtype)


def _row_major_like_rms_norm(x: Tensor, dtype: Any) -> Tensor:
    require(suggested_format(x) == ROW_MAJOR, "its input is channels-last")
    return blank(x, dtype=dtype)


layer_norm = LayerNorm("native_layer_norm", _row_major)
rms_norm = RmsNorm("_fused_rms_norm", _row_major_like_rms_norm)
group_norm = GroupNorm("native_group_norm", _in_same_format)
batch_norm = BatchNorm("native_batch_norm", _in_same_format)
instance_norm = GroupNorm("instance_norm", _row_major)
instance_norm_of_running = BatchNorm("instance_norm", _row_major)
