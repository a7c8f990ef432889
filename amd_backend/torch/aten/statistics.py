"""The norms' Ops, with statistics as PyTorch saves them: the mean and the inverse deviation."""

from dataclasses import replace

from amd_backend.core.layout import Layout
from amd_backend.core.operands import Matrix, View
from amd_backend.core.ports import Ports
from amd_backend.devices import Target
from amd_backend.loops.reductions.loop import ReductionLoop
from amd_backend.loops.reductions.norm import NormOp
from amd_backend.primitives.batch_norm.ops import BatchNormBackwardOp, BatchNormOp
from amd_backend.primitives.group_norm.ops import GroupNormBackwardOp, GroupNormOp
from amd_backend.primitives.layer_norm.ops import LayerNormBackwardOp, LayerNormOp

_SAVED = ("x", "scale", "mean", "variance", "inv_std")


class _Inverted(NormOp):
    """Saves `mean` and `inv_std`, as far as `out` has them and in its types, and nothing else."""

    def save_statistics(self, ports: Ports, statistics: Layout) -> None:
        for name in ("mean", "inv_std"):
            if layout := ports.requested(name):
                ports.add_result(name, statistics.dense(layout.element))

    def statistics_views(self, matrix: Matrix, axis: int) -> dict[str, View | None]:
        return super().statistics_views(matrix, axis) | self.views(matrix, "inv_std", axis=axis)


class AtenLayerNormOp(LayerNormOp, _Inverted):
    pass


class AtenLayerNormBackwardOp(LayerNormBackwardOp):
    saved = _SAVED


class AtenGroupNormOp(_Inverted, GroupNormOp):
    pass


class AtenGroupNormBackwardOp(GroupNormBackwardOp):
    saved = _SAVED


class AtenBatchNormOp(_Inverted, BatchNormOp):
    def statistics_views(self, matrix: Matrix, axis: int) -> dict[str, View | None]:
        views = super().statistics_views(matrix, axis)
        views["kept_inv_std"] = views.pop("inv_std")
        return views


class AtenBatchNormBackwardOp(BatchNormBackwardOp):
    """Global statistics are given again, since the forward pass may have saved none."""

    saved = _SAVED

    def loop(self, target: Target) -> ReductionLoop:
        loop, ports = super().loop(target), ("mean", "inv_std", "variance")
        views = self.views(self.forward.channels.list, *ports, axis=self.forward.channel_axis)
        fields = zip(("kept_mean", "kept_inv_std", "given_variance"), views.values(), strict=True)
        return replace(loop, arguments={**loop.arguments, **dict(fields)})
