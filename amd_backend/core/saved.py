"""The bases of what a forward function keeps for its backward function, and what that returns."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

from amd_backend.core.arrays import Array, describe, libraries
from amd_backend.core.function import Call, Out
from amd_backend.core.libraries import dynamo
from amd_backend.core.nesting import flattened
from amd_backend.core.op import Op
from amd_backend.core.packed import unpacked


@dataclass(slots=True, eq=False)
class Gradients:
    """Each has its input's dtype and shape, or is None if there was no such input."""

    dx: Array


@dataclass(slots=True, eq=False)
class Saved:
    """A primitive's subclass adds a field for each array. Inputs are references, not copies."""

    _forward: Op = field(repr=False)
    _function: str = field(repr=False)
    _overwrote_x: bool = field(repr=False)
    _versions: Sequence[tuple[str, weakref.ref[Any], int]] = field(default=(), repr=False)
    """A field, its tensor and that one's version. Clearing the field frees the tensor."""

    @classmethod
    def keep(
        cls,
        function: str,
        outcome: tuple[dict[str, Array], Call],
        out: Out,
        read: Sequence[str],
        **arrays: Array,
    ) -> tuple[Array, Self]:
        """What a forward function returns. `read` names the fields that must not change."""
        results, (executor, binding) = outcome
        y, x = results.pop("y"), arrays.get("x")
        overwrote_x = out is not None and "x" not in results and _at_one_address(x, y)
        arrays.update(results)
        saved = cls(executor.op, function, overwrote_x, **arrays)
        if binding.has_versions:
            saved._note_versions(read)
        return y, saved

    def forward_op(self, function: str) -> Op:
        """Refuses what the backward pass of `function` cannot use.

        Call it as Saved.forward_op(saved, ...), so that it refuses other objects too.
        """
        if not isinstance(self, Saved):
            raise TypeError(f"saved is a {type(self).__name__}; it must come from {function}")
        if self._function != function:
            raise ValueError(f"saved comes from {self._function}; it must come from {function}")
        if self._overwrote_x:
            raise ValueError(
                f"saved.x was overwritten by the result of {function}; backward needs it, so give "
                "the forward pass another out"
            )
        if self._versions:
            self._check_versions()
        return self._forward

    def _array(self, port: str) -> Array:
        """A field, or an item of one that is a list."""
        if "[" not in port:
            return unpacked(getattr(self, port))
        name = port.partition("[")[0]
        return unpacked(flattened({name: getattr(self, name)}).get(port))

    def _note_versions(self, names: Sequence[str]) -> None:
        if dynamo.is_active():
            return dynamo.outside(Saved._note_versions)(self, names)
        self._versions = versions = []
        for name in names:
            array = self._array(name)
            if array is not None and (version := libraries[type(array)].version(array)) is not None:
                versions.append((name, weakref.ref(array), version))

    def _check_versions(self) -> None:
        if dynamo.is_active():
            return dynamo.outside(Saved._check_versions)(self)
        for name, reference, version in self._versions:
            array = reference()
            if array is None or array is not self._array(name):
                continue  # the caller has put another array in the field
            if (now := libraries[type(array)].version(array)) != version:
                raise RuntimeError(
                    f"saved.{name} has been modified by an inplace operation since "
                    f"{self._function} (it is at version {now}, and was at {version}); backward "
                    "needs it unchanged"
                )

    def __copy__(self) -> Self:
        return replace(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Saved cannot be pickled or deep-copied, because it is tied to its arrays' memory "
            f"and to this process's kernels; keep the inputs, and call {self._function} again"
        )


def _at_one_address(x: Array | None, y: Array) -> bool:
    return x is not None and 0 not in x.shape and describe(x, "x")[1] == describe(y, "y")[1]
