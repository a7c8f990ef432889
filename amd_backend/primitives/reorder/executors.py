"""The executor of reorder."""

from amd_backend.core.dtypes import (
    CONVERTIBLE,
    DType,
    DTypeLike,
    arithmetic_type,
    as_dtype,
    word_type,
)
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.tags import format_tag, parse_tag
from amd_backend.devices import DeviceLike
from amd_backend.primitives.reorder import variants
from amd_backend.primitives.reorder.variants import Axis, ReorderProblem


class Reorder(Executor):
    """A reorder, planned for these layouts. `execute` takes x and y."""

    _variants = variants.VARIANTS

    def __init__(
        self,
        x: Layout,
        layout: str | None = None,
        *,
        dtype: DTypeLike = None,
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=None)
        element = (ports.requested("y") or x).element if dtype is None else as_dtype(dtype)
        tag = None if layout is None else format_tag(parse_tag(layout, len(x.shape), "layout"))
        asked = Layout(x.shape, element, tag)
        y = ports.add_result("y", asked, over=["x"])
        if layout is not None and y != asked:
            raise ValueError(f"out is {y}, but layout is {layout!r}; they must agree")
        super().__init__(_problem(x, y), ports, device)


def _problem(x: Layout, y: Layout) -> ReorderProblem:
    layouts = {"x": x, "y": y}
    if x.element == y.element:
        # Only bits move, so an element is a few words: one more axis, the fastest.
        elements = dict.fromkeys(layouts, word_type(x.element))
    else:
        elements = {name: _convertible(name, layout.element) for name, layout in layouts.items()}
    words = x.element.itemsize // elements["x"].itemsize
    axes = [Axis(words, dict.fromkeys(layouts, 1))]
    for axis in reversed(y.order):
        strides = {name: layout.strides[axis] * words for name, layout in layouts.items()}
        axes.append(Axis(y.shape[axis], strides))
    moving = [axis for axis in axes if axis.extent != 1]
    return ReorderProblem(moving, elements, arithmetic_type(x.element))


def _convertible(name: str, element: DType) -> DType:
    if element not in CONVERTIBLE:
        argument = "x has type" if name == "x" else "dtype is"
        raise TypeError(
            f"{argument} {element}; a reorder that changes the type converts among "
            f"{', '.join(map(str, CONVERTIBLE))}"
        )
    return element
