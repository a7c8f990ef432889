"""Bad input raises an error that names the argument, before anything is written."""

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking.harness import harness
from tests.support import get, normal, put


class Arrays:
    """Good arguments, which must all be unchanged afterwards."""

    def __init__(self, device):
        self.device, self._made = device, []
        self.x, self.out, self.row, self.channels = map(
            self.new, [(4, 6, 8), (4, 6, 8), (8,), (6,)]
        )

    def new(self, shape, dtype=np.float32):
        values = normal(*shape, dtype=dtype, seed=len(self._made))
        self._made.append((put(self.device, values), values))
        return self._made[-1][0]

    def saved(self, forward=ab.layer_norm_forward):
        return forward(self.x)[1]

    def backward(self, **options):
        return ab.layer_norm_backward(
            self.x, ab.layer_norm_forward(self.x, **options)[1], out=self.out
        )

    def unchanged(self):
        return all(np.array_equal(get(self.device, array), values) for array, values in self._made)


def case(error, message, call):
    return pytest.param(error, message, call, id=message)


CASES = [
    case(TypeError, "x is a list", lambda a: ab.layer_norm([1.0], out=a.out)),
    case(TypeError, "x is a NoneType", lambda a: ab.batch_norm(None, a.channels, out=a.out)),
    case(TypeError, "scale is a float", lambda a: ab.layer_norm(a.x, 2.0, out=a.out)),
    case(TypeError, "out is a list", lambda a: ab.reorder(a.x, out=[a.out])),
    case(TypeError, "x has type uint64", lambda a: ab.layer_norm(a.new((4, 8), np.uint64))),
    case(TypeError, "shift has type s32", lambda a: ab.rms_norm(a.x, None, a.new((8,), np.int32))),
    case(TypeError, "out has type s32", lambda a: ab.batch_norm(a.x, out=a.new((4, 6, 8), "i4"))),
    case(TypeError, "x has type complex64", lambda a: ab.reorder(a.new((4,), "c8"), dtype="f32")),
    case(ValueError, "dtype is 'float31'", lambda a: ab.reorder(a.x, dtype="float31", out=a.out)),
    case(TypeError, "dtype is 32", lambda a: ab.reorder(a.x, dtype=32)),
    case(TypeError, "out has type f32", lambda a: ab.reorder(a.x, dtype="f16", out=a.out)),
    case(
        ValueError, r"scale has shape \(6,\)", lambda a: ab.layer_norm(a.x, a.channels, out=a.out)
    ),
    case(
        ValueError, r"shift has shape \(8,\)", lambda a: ab.batch_norm(a.x, None, a.row, out=a.out)
    ),
    case(ValueError, r"out has shape \(8,\)", lambda a: ab.reorder(a.x, out=a.row)),
    case(ValueError, "at least 2 axes", lambda a: ab.batch_norm(a.row)),
    case(ValueError, "x has no axes", lambda a: ab.layer_norm(a.new(()))),
    case(ValueError, "axis is 3", lambda a: ab.layer_norm(a.x, axis=3, out=a.out)),
    case(TypeError, "axis is 1.0", lambda a: (ab.batch_norm(a.x), ab.batch_norm(a.x, axis=1.0))),
    case(TypeError, r"axis is \[1\]", lambda a: ab.layer_norm(a.x, axis=[1], out=a.out)),
    case(ValueError, "eps is -1", lambda a: ab.layer_norm(a.x, eps=-1, out=a.out)),
    case(ValueError, "eps is nan", lambda a: ab.batch_norm(a.x, eps=np.nan, out=a.out)),
    case(ValueError, "eps is inf", lambda a: ab.rms_norm(a.x, eps=np.inf, out=a.out)),
    case(ValueError, "eps is 1000", lambda a: ab.rms_norm(a.x, eps=10**400, out=a.out)),
    case(TypeError, "eps is '1e-5'", lambda a: ab.layer_norm(a.x, eps="1e-5", out=a.out)),
    case(ValueError, "momentum is 2", lambda a: ab.batch_norm_forward(a.x, momentum=2, out=a.out)),
    case(ValueError, "activation is 'gelu'", lambda a: ab.batch_norm(a.x, activation="gelu")),
    case(ValueError, "a tag for 4 axes", lambda a: ab.reorder(a.x, "nhwc", out=a.out)),
    case(ValueError, "'aab', which is no format tag", lambda a: ab.reorder(a.x, "aab")),
    case(ValueError, "'abd', which is no format tag", lambda a: ab.reorder(a.x, "abd")),
    case(TypeError, r"layout is \(0, 2, 1\)", lambda a: ab.reorder(a.x, (0, 2, 1))),
    case(ValueError, "they must agree", lambda a: ab.reorder(a.x, "acb", out=a.out)),
    case(
        ValueError, "mean is given without variance", lambda a: ab.batch_norm(a.x, mean=a.channels)
    ),
    case(
        ValueError,
        "running_mean is given without",
        lambda a: ab.batch_norm_forward(a.x, running_mean=a.channels),
    ),
    case(
        ValueError,
        "global statistics leave nothing",
        lambda a: ab.batch_norm_forward(
            a.x,
            mean=a.channels,
            variance=a.channels,
            running_mean=a.new((6,)),
            running_variance=a.new((6,)),
        ),
    ),
    case(
        ValueError,
        "running_(mean|variance) overlaps running_",
        lambda a: ab.batch_norm_forward(a.x, running_mean=a.channels, running_variance=a.channels),
    ),
    case(ValueError, "out names 'mean'", lambda a: ab.layer_norm(a.x, out={"mean": a.new((4, 6))})),
    case(ValueError, "out overlaps x", lambda a: ab.layer_norm(a.x[:3], out=a.x[1:])),
    case(ValueError, "out overlaps x; it", lambda a: ab.reorder(a.x[::-1], out=a.x)),
    case(ValueError, "out overlaps scale", lambda a: ab.layer_norm(a.x, a.out[0, 0], out=a.out)),
    case(
        ValueError,
        r"out\['(mean|variance)'\] overlaps",
        lambda a: ab.batch_norm_forward(a.x, out={"mean": a.channels, "variance": a.channels}),
    ),
    case(
        ValueError,
        "its elements overlap",
        lambda a: ab.reorder(
            a.x,
            out=harness(a.device).view(
                harness(a.device).buffer(999), 0, (4, 6, 8), "f4", (4, 16, 32)
            ),
        ),
    ),
    case(ValueError, "only they, must be in capitals", lambda a: ab.reorder(a.x, "abc8b")),
    case(TypeError, "dtype is uint32", lambda a: ab.reorder(a.x, dtype="uint32")),
    case(TypeError, "out has type uint32", lambda a: ab.reorder(a.x, out=a.new((4, 6, 8), "u4"))),
    case(TypeError, "dtype is s32", lambda a: ab.layer_norm(a.x, dtype="s32")),
    case(ValueError, r"broadcast to \(4, 6, 8\)", lambda a: ab.reorder(a.x, src_scale=a.channels)),
    case(
        ValueError, r"\(4, 6, 3\), which is", lambda a: ab.reorder(a.x, dst_scale=a.row, group=[3])
    ),
    case(ValueError, r"group is \(0,\)", lambda a: ab.reorder(a.x, dst_scale=2, group=(0,))),
    case(TypeError, "group is 4", lambda a: ab.reorder(a.x, dst_scale=2, group=4)),
    case(ValueError, "no scale or zero point", lambda a: ab.reorder(a.x, group=(2,), out=a.out)),
    case(ValueError, "dst_scale is 0", lambda a: ab.reorder(a.x, dst_scale=0, out=a.out)),
    case(ValueError, "src_scale is nan", lambda a: ab.rms_norm(a.x, src_scale=np.nan, out=a.out)),
    case(TypeError, "src_zero_point is a list", lambda a: ab.reorder(a.x, src_zero_point=[1])),
    case(TypeError, "src_scale is a str", lambda a: ab.reorder(a.x, src_scale="dynamic")),
    case(TypeError, "saturate is 'no'", lambda a: ab.reorder(a.x, saturate="no", out=a.out)),
    case(TypeError, "give an 8-bit dtype", lambda a: ab.rms_norm_forward(a.x, dst_scale="dynamic")),
    case(
        ValueError, "no way to return", lambda a: ab.rms_norm(a.x, dtype="s8", dst_scale="dynamic")
    ),
    case(ValueError, "dst_scale is 'auto'", lambda a: ab.rms_norm_forward(a.x, dst_scale="auto")),
    case(ValueError, r"residual has shape \(8,\)", lambda a: ab.batch_norm(a.x, residual=a.row)),
    case(
        ValueError, "out overlaps residual", lambda a: ab.batch_norm(a.x, residual=a.out, out=a.out)
    ),
    case(
        ValueError,
        r"out\['x'\] overlaps x",
        lambda a: ab.layer_norm_forward(a.x, residual=a.out, out={"x": a.x}),
    ),
    case(TypeError, "post_ops is a PostOp", lambda a: ab.reorder(a.x, post_ops=ab.post.sum())),
    case(TypeError, r"post_ops\[0\] is a str", lambda a: ab.batch_norm(a.x, post_ops=["relu"])),
    case(ValueError, "has a sum.*give out", lambda a: ab.layer_norm(a.x, post_ops=[ab.post.sum()])),
    case(
        ValueError, "the limit is 32", lambda a: ab.reorder(a.x, post_ops=[ab.post.prelu(1)] * 33)
    ),
    case(
        ValueError,
        r"post_ops\[0\] has shape \(6,\)",
        lambda a: ab.batch_norm(a.x, post_ops=[ab.post.prelu(a.channels)], out=a.out),
    ),
    case(
        ValueError,
        r"out overlaps post_ops\[0\]",
        lambda a: ab.reorder(a.x, post_ops=[ab.post.binary("add", a.out)], out=a.out),
    ),
    case(ValueError, "op is 'gelu'.*gelu_erf", lambda a: ab.post.eltwise("gelu")),
    case(ValueError, "tanh has no alpha", lambda a: ab.post.eltwise("tanh", alpha=2)),
    case(ValueError, "alpha <= beta", lambda a: ab.post.eltwise("clip", alpha=2, beta=1)),
    case(TypeError, "array is a list", lambda a: ab.post.binary("add", [1.0])),
    case(ValueError, "had post_ops", lambda a: a.backward(post_ops=[ab.post.eltwise("relu")])),
    case(ValueError, "had a quantized y", lambda a: a.backward(dtype="f8_e4m3")),
    case(ValueError, "had src_scale or dst_scale", lambda a: a.backward(dst_scale=2)),
    case(TypeError, "saved is a tuple", lambda a: ab.layer_norm_backward(a.x, (a.x,), out=a.out)),
    case(
        ValueError, "comes from layer_norm_forward", lambda a: ab.rms_norm_backward(a.x, a.saved())
    ),
    case(ValueError, r"dy has shape \(8,\)", lambda a: ab.layer_norm_backward(a.row, a.saved())),
    case(TypeError, "params is 0", lambda a: ab.layer_norm_backward(a.x, a.saved(), params=0)),
    case(
        ValueError,
        "out overlaps x; it must be apart",
        lambda a: ab.batch_norm_backward(a.out, a.saved(ab.batch_norm_forward), out=a.x),
    ),
]


@pytest.mark.parametrize(("error", "message", "call"), CASES)
def test_refused_with_nothing_written(device, error, message, call):
    arrays = Arrays(device)
    with pytest.raises(error, match=message):
        call(arrays)
    assert arrays.unchanged()


def test_read_only_results(host):
    x, running = normal(4, 6), np.ones(6, np.float32)
    frozen = np.zeros_like(x)
    ab.batch_norm(x, out=frozen.copy())  # so that the second call finds its executor cached
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        ab.batch_norm(x, out=frozen)
    with pytest.raises(ValueError, match="running_mean is read-only"):
        ab.batch_norm_forward(x, running_mean=frozen[0], running_variance=running)
    assert not frozen.any()
    assert (running == 1).all()


def test_read_only_inputs_are_welcome(host):
    x = np.broadcast_to(normal(6), (4, 6))
    assert np.array_equal(ab.reorder(x), x)


def test_mixed_devices(gpu):
    x, out = put(gpu, normal(4, 6)), np.zeros((4, 6), np.float32)
    with pytest.raises(ValueError, match=f"scale is on host, but x is on {gpu}"):
        ab.layer_norm(x, normal(6))
    with pytest.raises(ValueError, match="out is on host"):
        ab.reorder(x, out=out)
    with pytest.raises(ValueError, match="x is on host"):
        ab.Reorder(ab.Layout.of(x), device=gpu.kind).execute(x=out, y=x)
    with pytest.raises(ValueError, match="dy is on host"):
        ab.layer_norm_backward(out, ab.layer_norm_forward(x)[1])
    assert not out.any()


def test_interleaved_arrays_do_not_overlap(device):
    values = normal(5, 16)
    both = put(device, values)
    ab.reorder(both[:, :8], out=both[:, 8:])
    assert np.array_equal(get(device, both)[:, 8:], values[:, :8])


def test_backward_refuses_a_forward_in_place(device):
    x = put(device, normal(4, 8))
    y, saved = ab.layer_norm_forward(x, out=x)
    assert y is x
    with pytest.raises(ValueError, match=r"saved\.x was overwritten"):
        ab.layer_norm_backward(y, saved)


def test_arrays_that_no_kernel_can_address(host):
    with pytest.raises(ValueError, match=r"x is at address .* aligned to 4 bytes"):
        ab.layer_norm(np.zeros(33, np.uint8)[1:].view(np.float32))
    with pytest.raises(ValueError, match=r"x has strides of \(5,\) bytes"):
        ab.layer_norm(np.zeros(4, [("a", "f4"), ("b", "u1")])["a"])
    with pytest.raises(ValueError, match="x has 13 axes; the limit is 12"):
        ab.reorder(np.zeros((1,) * 13))
    with pytest.raises(TypeError, match="x has type object"):
        ab.reorder(np.array([None]))
    with pytest.raises(TypeError, match="MaskedArray"):
        ab.reorder(np.ma.zeros(3))
