"""Our primitives behind the oracle's signatures, so that a test can ask both the same question."""

import numpy as np

import amd_backend as ab
from amd_backend.checking.harness import harness
from tests.onednn.library import POISON
from tests.onednn.oracle import Memory
from tests.support import get, put


def _over(device, buffer, layout):
    """The array or Packed that has these bytes."""
    return (
        ab.Packed(buffer, layout)
        if layout.is_packed
        else harness(device).view(buffer, 0, *layout.storage)
    )


def upload(device, memory):
    layout = ab.Layout(memory.shape, memory.dtype, memory.tag)
    assert layout.nbytes == memory.data.size
    return _over(device, harness(device).upload(memory.data.copy()), layout)


def download(device, array):
    layout = ab.Layout.of(array)
    values = harness(device).download(array.data if isinstance(array, ab.Packed) else array)
    data = values.ravel("K").view(np.uint8)
    return Memory(data, layout.shape, layout.dtype, layout.tag)


def _on(device, options):
    return {k: put(device, v) if isinstance(v, np.ndarray) else v for k, v in options.items()}


def reorder(device, x, tag=None, dtype=None, *, old=None, sum_scale=None, **options):
    dtype = dtype or x.dtype
    if old is None:
        poison = np.full(ab.Layout(x.shape, dtype, tag).nbytes, POISON, np.uint8)
        old = Memory(poison, x.shape, dtype, tag)
    out = upload(device, old)
    post_ops = [] if sum_scale is None else [ab.post.sum(sum_scale)]
    ab.reorder(
        upload(device, x), tag, dtype=dtype, post_ops=post_ops, out=out, **_on(device, options)
    )
    return download(device, out)._replace(tag=tag)


def norm(device, kind, x, *, dy=None, **options):
    x, options = upload(device, x), _on(device, options)
    if dy is None:
        return {"y": download(device, getattr(ab, kind)(x, **options))}
    y, saved = getattr(ab, f"{kind}_forward")(x, **options)
    grads = getattr(ab, f"{kind}_backward")(upload(device, dy), saved)
    tensors = {"y": y, "dx": grads.dx, "dresidual": grads.dresidual}
    vectors = {"dscale": grads.dscale, "dshift": grads.dshift}
    if "variance" not in options:
        vectors |= {"mean": saved.mean, "variance": saved.variance}
    return {name: download(device, a) for name, a in tensors.items() if a is not None} | {
        name: get(device, a) for name, a in vectors.items() if a is not None
    }
