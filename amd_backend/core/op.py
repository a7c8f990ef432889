"""Op: one use of a primitive, described by layouts and options, with no device."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, cast, dataclass_transform, get_type_hints

from amd_backend.core import winners
from amd_backend.core.dtypes import FLOATS, DType, DTypeLike, arithmetic_type
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.layout import Layout
from amd_backend.core.operands import NULL, Matrix, Place, View
from amd_backend.core.padding import clearing_steps
from amd_backend.core.plan import Plan, Step, relocated
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.quantities import Quantity
from amd_backend.core.tuning import Configuration, Planner, ProblemClass, Variant, tuned
from amd_backend.devices import Target

_LARGE_BYTES = 32 << 20
"""Up to here, a problem's time depends much on launches and on the caches."""
_PRIMITIVES = "amd_backend.primitives"


@dataclass_transform(frozen_default=True, eq_default=False)
class _Frozen:
    """Makes a frozen dataclass of each subclass."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)


class Op(_Frozen):
    """A subclass's fields are its executor's arguments. Making one validates them."""

    _: KW_ONLY
    out: OutLayouts = None

    variants: ClassVar[Sequence[Variant | Planner]]
    """In the order in which they are asked. The last takes whatever the others decline."""
    main_result: ClassVar[str] = "y"
    writes_padding: ClassVar[bool] = False
    """Whether its plans zero the padding of blocked results. If not, further steps are added."""
    # An Op that takes any of these makes it a field.
    dtype = cast(DTypeLike, None)
    src_scale = cast(Quantity, None)
    dst_scale = cast(Quantity | str, None)
    post_ops = cast(Sequence[PostOp], ())

    def __post_init__(self) -> None:
        self.declare(self.ports)
        self.epilogue.declare(self.ports)
        self.ports.refuse_unknown_out()

    def declare(self, ports: Ports) -> None:
        """Validates the options, and adds the inputs, the results and any workspace."""
        raise NotImplementedError

    def loop(self, target: Target) -> Any:
        """What the variants plan from: the Op as one of the loops, or else itself."""
        return self

    def candidates(self) -> Sequence[Variant | Planner]:
        """The variants to ask."""
        return self.variants

    @cached_property
    def ports(self) -> Ports:
        return Ports(self.main_result, self.out)

    @property
    def compute_type(self) -> DType:
        return arithmetic_type(next(iter(self.ports.layouts.values())).element)

    @property
    def scales(self) -> dict[str, Any]:
        return {"src_scale": self.src_scale, "dst_scale": self.dst_scale}

    @cached_property
    def epilogue(self) -> Epilogue:
        return Epilogue(self.ports, self.compute_type, self.post_ops, self.scales)

    def views(self, matrix: Matrix, *ports: str, axis: int | None = None) -> dict[str, View | None]:
        """Those ports' arrays, whose first axis is `axis`, or None for one that this Op lacks."""
        layouts = self.ports.layouts
        return {p: matrix.view(p, layouts[p], axis) if p in layouts else None for p in ports}

    @property
    def variant_names(self) -> list[str]:
        return [Variant.of(variant).name for variant in self.candidates()]

    def problem_class(self, default: Plan) -> ProblemClass:
        """It must not tell apart problems that are promised the same bits, or the same kernels."""
        size = "large" if self.ports.nbytes > _LARGE_BYTES else "small"
        constants = default.kernels[0].constants if default.kernels else {}
        packs = f"packs of {constants.get('VEC')}{' across' * bool(constants.get('ACROSS'))}"
        return self.class_named(default.variant, *[packs] * ("VEC" in constants), size)

    @property
    def primitive(self) -> str:
        """Its name in words, which the PyTorch layer's subclasses share."""
        own = (kind for kind in type(self).__mro__ if kind.__module__.startswith(_PRIMITIVES))
        return " ".join(re.findall("[A-Z][a-z]*", next(own, type(self)).__name__)[:-1]).lower()

    def class_named(self, *details: str) -> ProblemClass:
        """After the primitive, and the widths of its first input and its result."""
        layouts = self.ports.layouts
        first = next(iter(layouts.values()))
        bits = dict.fromkeys(
            each.element.bits for each in (first, layouts.get(self.main_result, first))
        )
        return ProblemClass(
            ", ".join([self.primitive, f"{' to '.join(map(str, bits))} bits", *details])
        )

    def plan(self, target: Target) -> Plan:
        """In the configuration that tuning has chosen for its class, or else the default one."""
        default = self.default_plan(target)
        if not winners.of_model(target.model) or self.ports.has_empty:
            return default
        kind = self.problem_class(default)
        if (winner := self.winner_of(kind, target)) is None:
            return default
        configuration = winner.configuration
        if configuration.variant not in (kind.variants or self.variant_names):
            configuration = configuration._replace(variant="")
        plan = self.plan_in(configuration, target) if any(configuration) else default
        return replace(plan, tuning=f"{configuration}, for {kind.name}")

    def winner_of(self, kind: ProblemClass, target: Target) -> winners.Winner | None:
        winner = winners.of_model(target.model).get(kind.name)
        known = {"", *self.variant_names, *(Variant.of(each).name for each in self.variants)}
        if winner and winner.configuration.variant not in known:
            winners.warn_of_variant(winners.location(), winner.configuration.variant)
            return None
        return winner

    def default_plan(self, target: Target) -> Plan:
        return self.plan_in(Configuration(), target)

    def plan_in(self, configuration: Configuration, target: Target) -> Plan:
        """That of the first variant that accepts."""
        target = tuned(target, **configuration.settings) if configuration.settings else target
        first = self.variant_names.index(configuration.variant) if configuration.variant else 0
        loop, declined = self.loop(target), dict[str, str]()
        for variant in map(Variant.of, self.candidates()[first:]):
            if isinstance(plan := variant.plan(loop, target), str):
                declined[variant.name] = plan
                continue
            clearing = [] if self.writes_padding else list(clearing_steps(self.ports.results))
            in_place = plan.in_place and (*plan.in_place, *clearing)
            return Plan((*plan.steps, *clearing), in_place, variant.name, declined, plan.reserve)
        raise AssertionError(f"every variant declined: {declined}")

    def steps(self, target: Target, **places: Place) -> list[Step]:
        return list(self.placed(target, **places).steps)

    def placed(self, target: Target, **places: Place) -> Plan:
        """For another Op's plan to take in, given where each port's array is in that one."""
        self.ports.require(type(self).__name__, places)
        plan = self.plan(target)

        def move(place: Place) -> Place:
            if place.nbytes is not None:
                return place._replace(array=f"{type(self).__name__}.{place.array}")
            start = places.get(place.array, NULL)
            return start._replace(offset=start.offset + place.offset)

        return Plan(list(relocated(plan.in_place or plan.steps, move)), reserve=plan.reserve)

    @cached_property
    def _text(self) -> str:
        """Unlike the fields, it tells 1 from True, and one memory order from an equivalent one."""
        return repr(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Op) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


class BackwardOp(Op):
    """The backward pass of an Op that has `training`. `dy` has the layout of its y unless given."""

    forward: Op
    dy: Layout | None = None

    main_result = "dx"
    saved: ClassVar[tuple[str, ...]]
    """The arrays that it takes from the forward pass, as far as that has them."""

    def __post_init__(self) -> None:
        forward, layouts = self.forward, self.forward.ports.layouts
        if not getattr(forward, "training", False):
            raise ValueError("forward was built with training=False; backward needs training=True")
        if forward.ports.post_ops:
            raise ValueError(
                "the forward pass had post_ops; only one without them has a backward pass"
            )
        for name in ("x", "residual", "y"):
            if name in layouts and layouts[name].element not in FLOATS:
                raise ValueError(
                    f"the forward pass had a quantized {name}, of type {layouts[name].dtype}; only "
                    "one in float types has a backward pass"
                )
        if not forward.src_scale is forward.dst_scale is None:
            raise ValueError(
                "the forward pass had src_scale or dst_scale; a quantized result has no backward "
                "pass"
            )
        self.ports.add_input("dy", layouts["y"] if self.dy is None else self.dy, layouts["y"].shape)
        for name in filter(self.reads, self.saved):
            if name == "workspace":
                self.ports.read_workspace(forward.ports)
            elif (port := forward.ports.produced.get(name, name)) in layouts:
                self.ports.add_input(name, layouts[port], types=None)
        super().__post_init__()

    def reads(self, name: str) -> bool:
        """Whether these options need that one of `saved`."""
        return True

    @classmethod
    def forward_type(cls) -> type[Op]:
        return cast(type[Op], get_type_hints(cls)["forward"])

    @property
    def compute_type(self) -> DType:
        return self.forward.compute_type
