"""The executors of softmax."""

from collections.abc import Sequence

from amd_backend.core.dtypes import DTypeLike
from amd_backend.core.epilogue import Epilogue, Quantity
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_axis, as_flag
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.devices import DeviceLike
from amd_backend.primitives.norm import INPUT_TYPES, result_type
from amd_backend.primitives.softmax import variants


class Softmax(Executor):
    """Softmax, or its logarithm if `log`, planned for these layouts. Its result is y."""

    _variants = variants.VARIANTS

    def __init__(
        self,
        x: Layout,
        axis: int = -1,
        log: bool = False,
        *,
        dtype: DTypeLike = None,
        src_scale: Quantity = None,
        dst_scale: Quantity = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        streamed = [ports.add_input("x", x, types=INPUT_TYPES).element]
        rows = variants.rows_of(x, as_axis(axis, len(x.shape)), streamed)
        element = result_type(ports, dtype, quantized=dst_scale is not None)
        y = ports.add_result("y", x.dense(element), over=["x"])
        scales = {"src_scale": src_scale, "dst_scale": dst_scale}
        arguments = Epilogue(ports, rows.real, post_ops, scales).arguments(rows.matrix)
        arguments |= {"x": rows.matrix.view("x", x), "y": rows.matrix.view("y", y)}
        problem = rows.problem(streamed, {"LOG": as_flag("log", log)}, arguments)
        super().__init__(problem, ports, device)


class SoftmaxBackward(Executor):
    """The gradient of softmax, from the one at its result y. Its result is dx."""

    _variants = variants.VARIANTS

    def __init__(
        self,
        dy: Layout,
        y: Layout,
        axis: int = -1,
        log: bool = False,
        *,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("dx", out)
        ports.add_input("dy", dy)
        streamed = [ports.add_input("y", y, dy.shape).element, dy.element]
        rows = variants.rows_of(y, as_axis(axis, len(y.shape)), streamed)
        layouts = {"dy": dy, "y": y, "dx": ports.add_result("dx", y.dense(), over=["dy"])}
        arguments = {name: rows.matrix.view(name, layout) for name, layout in layouts.items()}
        problem = rows.problem(streamed, {"LOG": as_flag("log", log)}, arguments)
        super().__init__(problem, ports, device)
