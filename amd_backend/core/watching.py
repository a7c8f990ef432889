"""How tuning sees a program's calls. At other times they know nothing of it."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from amd_backend.devices import Device
from amd_backend.devices.device import Queue


class Launching(NamedTuple):
    """A call whose work is about to be queued."""

    op: Any
    device: Device
    addresses: dict[str, int]
    """By port."""
    stream: int | None


class Cache(Protocol):
    def forget_plans(self) -> None: ...


watchers: list[Callable[[Launching], None]] = []
"""The last sees the calls of the executors that are made while there is one."""
caches: weakref.WeakSet[Cache] = weakref.WeakSet()
"""Whatever keeps executors on its users' behalf."""


def forget_plans() -> None:
    for cache in list(caches):
        cache.forget_plans()


def watched(op: Any, queue: Queue, device: Device, ports: tuple[str, ...]) -> Queue:
    def show_and_queue(addresses: list[int], stream: int | None) -> None:
        for watcher in watchers[-1:]:
            watcher(Launching(op, device, dict(zip(ports, addresses, strict=True)), stream))
        queue(addresses, stream)

    return show_and_queue
