"""An RNN's passes, as each layer's products over all its steps and its recurrence.

Those products are convolutions of one tap, which unlike matmul have one kernel for every size.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from amd_backend.core.axes import NOWHERE, IndexMap, ceil_div
from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Layout
from amd_backend.core.operands import NULL, Divisor, Place, View, temporary
from amd_backend.core.plan import Kernels, Launch, Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp, port_of
from amd_backend.devices import Target
from amd_backend.primitives.convolution.ops import ConvolutionBackwardOp, ConvolutionOp
from amd_backend.primitives.rnn import recurrence
from amd_backend.primitives.rnn.network import Network, Placed
from amd_backend.primitives.rnn.recurrence import Division, Layer

_THREADS = 256


class Passes(NamedTuple):
    network: Network
    ports: Ports
    division: Division
    target: Target

    def forward(self) -> Iterator[Plan]:
        network, x = self.network, self._port("x")
        for layer in range(network.layers):
            history, y = self._history(layer), self._output(layer)
            for direction in range(network.directions):
                weights, _, bias, _ = self._weights("weights", layer, direction)
                gates = network.of_direction(history["gates"], direction)
                yield self._product(x, weights, gates, bias=bias)
            both = self._scratch("directions", 2 * network.hidden, network.compute_type)
            states = self._states(layer, "state", "final_state")
            yield self._steps(layer, both if network.direction == "sum" else y, states, history)
            if network.direction == "sum":
                yield self._added(
                    y, *(both.part(2, n, network.hidden) for n in (0, network.hidden))
                )
            x = y

    def backward(self) -> Iterator[Plan]:
        network, dy = self.network, self._port("dy")
        width = network.gates * network.hidden
        for layer in reversed(range(network.layers)):
            history = self._history(layer)
            for name in ("of_x", "of_s")[: 1 + (network.cell == "gru")]:
                history[name] = self._scratch(name, width, network.element, network.directions)
            states = self._states(layer, "dstate", "dinitial_state")
            yield self._steps(layer, dy, states, history, backward=True)
            if "dweights[0][0]" in self.ports.layouts:
                yield from self._weight_gradients(layer, history)
            # The next layer's steps have read dy before another is written there.
            dy = (
                self._scratch("dy", network.outputs, network.compute_type)
                if layer
                else self._port("dx")
            )
            yield from self._input_gradient(layer, history["of_x"], dy)

    def _weight_gradients(self, layer: int, history: Mapping[str, Placed]) -> Iterator[Plan]:
        network, hidden = self.network, self.network.hidden
        x = self._output(layer - 1) if layer else self._port("x")
        if network.lengths and not layer:  # past its length a row may hold anything, even NaN
            given, x = x, self._scratch("x", x.layout.shape[-1], network.element)
            yield self._added(x, given)
        for direction in range(network.directions):
            own = {name: network.of_direction(array, direction) for name, array in history.items()}
            input_weights, weights, input_bias, bias = self._weights("dweights", layer, direction)
            yield self._correlation(x, own["of_x"], input_weights, input_bias)
            factors = [(own["before"], 0, network.gates * hidden)]
            if network.cell == "vanilla_gru":
                factors = [(own["before"], 0, 2 * hidden), (own["memo"], 2 * hidden, hidden)]
            for h, *rows in factors:
                gates = own.get("of_s", own["of_x"]).part(2, *rows)
                yield self._correlation(
                    h, gates, weights.part(0, *rows), bias and bias.part(0, *rows)
                )

    def _input_gradient(self, layer: int, gates: Placed, dx: Placed) -> Iterator[Plan]:
        """The first of two directions leaves its share unrounded."""
        network, so_far = self.network, None
        for direction in range(network.directions):
            place, layout = self._weights("weights", layer, direction)[0]
            transposed = Layout(layout.shape[::-1], layout.element, strides=layout.strides[::-1])
            last = direction == network.directions - 1
            y = dx if last else self._scratch("share", dx.layout.shape[-1], network.compute_type)
            own = network.of_direction(gates, direction)
            yield self._product(own, Placed(place, transposed), y, addend=so_far)
            so_far = y

    def _steps(
        self,
        layer: int,
        y: Placed,
        states: Mapping[str, Placed],
        history: Mapping[str, Placed],
        backward: bool = False,
    ) -> Plan:
        parameters = [self._weights("weights", layer, n) for n in range(self.network.directions)]
        biases = [] if backward else [own[3] and _as_list(own[3]) for own in parameters]
        arrays = Layer(y, [own[1] for own in parameters], biases, states, history)
        return Plan(recurrence.steps(self.network, arrays, self.division, backward, self.target))

    def _product(
        self,
        x: Placed,
        weights: Placed,
        y: Placed,
        bias: Placed | None = None,
        addend: Placed | None = None,
    ) -> Plan:
        places = {"x": x.place, "weights": weights.place, "y": y.place}
        places |= {"bias": bias.place} if bias else {}
        places |= {port_of(0): addend.place} if addend else {}
        post_ops = [PostOp("binary", "add", (), _as_images(addend))] if addend else []
        layouts = _as_images(x), _as_filters(weights), bias and bias.layout
        op = ConvolutionOp(*layouts, axis=-1, post_ops=post_ops, out=_as_images(y))
        return op.placed(self.target, **places)

    def _correlation(self, x: Placed, dy: Placed, dweights: Placed, dbias: Placed | None) -> Plan:
        results = {"dweights": _as_filters(dweights), "dbias": dbias and dbias.layout}
        forward = ConvolutionOp(_as_images(x), _as_filters(dweights), results["dbias"], axis=-1)
        op = ConvolutionBackwardOp(forward, _as_images(dy), data=False, out=results)
        places = {"x": x.place, "dy": dy.place, "weights": NULL, "dweights": dweights.place}
        return op.placed(self.target, **places, **({"dbias": dbias.place} if dbias else {}))

    def _added(self, y: Placed, a: Placed, b: Placed | None = None) -> Plan:
        """With zeros past each row's length."""
        size, width = y.layout.size, y.layout.shape[-1]
        arguments = {
            "sequences": self.network.sequences,
            "a": a.view,
            "b": b and b.view,
            "y": y.view,
        }
        arguments |= {"width": Divisor(width), "rows": Divisor(self.network.batch), "count": size}
        launches = [Launch("add_lines", ceil_div(size, _THREADS))]
        element = self.network.compute_type
        return Plan([Kernels("rnn/lines.hip", _THREADS, element, {}, arguments, launches)])

    def _port(self, name: str) -> Placed:
        return Placed(Place(name), self.ports.layouts[name])

    def _weights(self, name: str, layer: int, direction: int) -> list[Any]:
        """w_ih, w_hh, b_ih and b_hh, or their gradients. A bias may be None."""
        ports = (f"{name}[{layer * self.network.directions + direction}][{n}]" for n in range(4))
        return [self._port(port) if port in self.ports.layouts else None for port in ports]

    def _states(self, layer: int, initial: str, final: str) -> dict[str, Placed]:
        """The layer's part of those that there are, by the kernel's names."""
        directions = self.network.directions
        suffixes = {"h": "[0]", "c": "[1]"} if self.network.cell == "lstm" else {"h": ""}
        return {
            f"{when}_{part}": self._port(name + suffix).part(0, layer * directions, directions)
            for when, name in (("initial", initial), ("final", final))
            for part, suffix in suffixes.items()
            if name + suffix in self.ports.layouts
        }

    def _history(self, layer: int) -> dict[str, Placed]:
        """Inference keeps only the gates, and only for a while."""
        layouts = self.network.history
        if not self.ports.partition:
            return {"gates": Placed(temporary("gates", layouts["gates"].nbytes), layouts["gates"])}
        return {
            n: Placed(self.ports.in_workspace(f"{n} {layer}"), own) for n, own in layouts.items()
        }

    def _output(self, layer: int) -> Placed:
        """In inference the layers share one, since its projections are made before the next is."""
        network = self.network
        if layer == network.layers - 1:
            return self._port("y")
        output = self._scratch("output", network.outputs, network.element)
        kept = self.ports.partition and self.ports.in_workspace(f"output {layer}")
        return output._replace(place=kept or output.place)

    def _scratch(self, name: str, features: int, element: DType, directions: int = 1) -> Placed:
        layout = self.network.sequence(features, element, directions)
        return Placed(temporary(name, layout.nbytes), layout)


def _as_images(sequence: Placed) -> Layout:
    """A convolution's batch may be empty, but its images may not."""
    layout = sequence.layout
    return layout if layout.shape[1] else Layout((0, 1, layout.shape[2]), layout.element)


def _as_filters(matrix: Placed) -> Layout:
    layout = matrix.layout
    return Layout((*layout.shape, 1), layout.element, strides=(*layout.strides, 1))


def _as_list(vector: Placed) -> View:
    return View(vector.place, vector.layout.element, NOWHERE, IndexMap(vector.layout.digits[0]))
