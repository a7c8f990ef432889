"""How batch norm sees an array, the same forward and backward."""

from amd_backend.core.axes import IndexMap, count
from amd_backend.core.dtypes import U8
from amd_backend.core.layout import Digit, Layout
from amd_backend.core.operands import Arena, View
from amd_backend.core.plan import Scratch
from amd_backend.core.ports import Ports
from amd_backend.primitives.groups import Groups

DEFAULTS = {"scale": 1.0, "shift": 0.0}


class Channels(Groups):
    """x with a group for each channel."""

    def __init__(self, x: Layout, axis: int) -> None:
        super().__init__(x, [axis])
        self._axis = axis

    def per_channel(self, port: str, layout: Layout) -> View:
        return self.list.view(port, layout, self._axis)

    def workspace(self, relu: bool) -> tuple[Arena, dict[str, View]]:
        """The partition of the workspace, and the kernels' views of its parts."""
        arena, views = Arena("workspace", alignment=1), {}
        for name in ("mean", "inv_std"):
            place = arena.take(name, self.count * self.real.itemsize)
            views[f"workspace_{name}"] = View.of_list(place, self.real, self.count)
        if relu:
            lines = count(self.matrix.outer)
            packs = count(self.matrix.inner) // self.matrix.pack
            place = arena.take("relu", lines * packs)
            maps = IndexMap((Digit(lines, packs),)), IndexMap((Digit(packs, 1),))
            views["record"] = View(place, U8, *maps)
        return arena, views

    def parameter(self, name: str, ports: Ports, scratch: Scratch) -> View:
        if name in ports.layouts:
            return self.per_channel(name, ports.layouts[name])
        return scratch.constant(name, self.count, DEFAULTS[name])
