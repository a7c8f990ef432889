"""The error for failures that are not the caller's fault."""


class BackendError(RuntimeError):
    """A compiler or a runtime failed. The message has its log and, where known, the remedy."""
