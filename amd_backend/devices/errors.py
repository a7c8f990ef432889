"""The errors for failures that are not the caller's fault."""


class BackendError(RuntimeError):
    """A compiler or a runtime failed. The message has its log and, where known, the remedy."""


class NoGpuError(BackendError):
    """Nothing is broken: a GPU library is not installed, or this machine has no GPU for it."""
