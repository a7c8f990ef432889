"""Times the plans that a problem allows on the user's GPU, and stores the winners."""

import contextlib
from collections.abc import Iterator

from amd_backend.core.options import as_count, as_flag


@contextlib.contextmanager
def tuning(*, again: bool = False, verbose: bool = True, jobs: int = 4) -> Iterator[None]:
    """Tunes each class of problem that the process runs on a GPU meanwhile, when it first meets it.

    Calls give their usual results. Afterwards they use the winners, as later processes do. A class
    that has a winner is left alone, unless `again`. Up to `jobs` processes compile the candidates.
    """
    from amd_backend.autotune.tuner import Tuner

    with Tuner(as_flag("again", again), as_flag("verbose", verbose), as_count("jobs", jobs)):
        yield
