"""Locks that are safe with fork and with signal handlers."""

import _thread
import os
import threading
import weakref


class Lock(_thread.RLock):  # type: ignore[misc]  # the stubs alone call it final
    """A lock that a forked child finds free, since the thread that held it is not there.

    It is reentrant, because a signal handler may call the library. `with` enters and leaves it in
    C, where no KeyboardInterrupt can fall between the two and leave it held.
    """

    def __init__(self) -> None:
        _locks.add(self)

    def locked(self) -> bool:
        """Whether another thread holds it."""
        if free := self.acquire(blocking=False):
            self.release()
        return not free


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _free_locks() -> None:
    for lock in _locks:
        if lock.locked():
            lock._at_fork_reinit()  # type: ignore[attr-defined]


# A fork waits for this. It is for the moments in which the standard library holds a lock or a
# pipe of its own: choosing a temporary name, and starting a process.
delaying_forks = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_locks)
    os.register_at_fork(
        before=delaying_forks.acquire,
        after_in_parent=delaying_forks.release,
        after_in_child=delaying_forks.release,
    )
