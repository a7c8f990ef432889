"""Post-ops: element-wise steps that are compiled into a primitive's store.

    y = ab.layer_norm(x, post_ops=[ab.post.eltwise("gelu_tanh"), ab.post.binary("add", bias)])

Their kinds are compiled in. Their numbers and arrays are arguments, and may change freely.
"""

from amd_backend.core.post_ops import binary, dropout, eltwise, prelu, sum

__all__ = ["binary", "dropout", "eltwise", "prelu", "sum"]
