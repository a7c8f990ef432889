"""oneDNN's own answers, faults included, on NumPy arrays. Tags are in letters."""

import ctypes as ct
from typing import NamedTuple

import numpy as np

from tests.onednn.library import TYPES, Scope, call, engine, in_worker

# From dnnl_types.h.
_SRC, _DST, _MEAN, _VARIANCE, _SCALE, _SHIFT, _WORKSPACE = 1, 17, 49, 50, 51, 52, 64
_DIFF_SRC, _DIFF_DST, _DIFF_SCALE, _DIFF_SHIFT = 129, 145, 255, 256
_WEIGHTS, _BIAS, _SCALES, _ZERO_POINTS = 33, 41, 4096, 8192
_SRC_1, _DIFF_WEIGHTS, _DIFF_BIAS, _POST_OP = 2, 161, 169, 32768
_TRAINING, _INFERENCE, _BACKWARD = 64, 96, 128
_GLOBAL_STATISTICS, _USE_SCALE, _USE_SHIFT, _RELU, _RMS = 1, 2, 4, 8, 32
_REDUCTION_MAX, _SOFTMAX_ACCURATE = 0x2FFF2, 0x30000  # the others follow these
_NORMS = (f"norm_lp_{kind}" for kind in ("max", "sum", "power_p_max", "power_p_sum"))
REDUCTIONS = ("max", "min", "sum", "mul", "mean", *_NORMS)
_DIRECT = {"convolution": 0x1, "deconvolution": 0xA}
_ELTWISE = {"relu": 0x20, "tanh": 0x21, "logistic": 0x29, "linear": 0x26}
_BINARY = {"add": 0x1FFF0, "mul": 0x1FFF1}
_DIRECTIONS = {"left2right": 1, "right2left": 2, "concat": 3, "sum": 4}
_DIFF = _DIFF_SRC - _SRC  # from any argument's key to its gradient's
# In the order of an LSTM's descriptors.
_RNN_INPUTS = {"x": 1, "h": 2, "c": 3, "w_ih": 33, "w_hh": 34, "peephole": 35, "projection": 36}
_RNN_INPUTS |= {"bias": _BIAS}
_RNN_RESULTS = {"y": 17, "final_h": 18, "final_c": 19}

_QUANTIZERS = {
    "src_scale": (_SCALES, _SRC),
    "dst_scale": (_SCALES, _DST),
    "src_zero_point": (_ZERO_POINTS, _SRC),
    "dst_zero_point": (_ZERO_POINTS, _DST),
}


class Memory(NamedTuple):
    """A tensor as oneDNN stores it. `data` is its bytes, padding included."""

    data: np.ndarray
    shape: tuple[int, ...]
    dtype: str
    tag: str | None = None

    @staticmethod
    def of(values, tag=None):
        dtype = next(name for name, (_, numpy) in TYPES.items() if values.dtype == numpy)
        plain = Memory(np.frombuffer(values.tobytes(), np.uint8), values.shape, dtype)
        return reorder(plain, tag) if tag else plain

    @property
    def values(self):
        plain = reorder(self) if self.tag else self
        return plain.data.view(TYPES[self.dtype][1]).reshape(self.shape)

    def tensor(self, scope):
        return scope.tensor(self.shape, self.dtype, self.tag, self.data)


def _mask(values):
    return sum(1 << axis for axis, extent in enumerate(np.shape(values)) if extent > 1)


def _attributes(scope, tensors, quantizers, post_ops=()):
    """A quantizer is a number, or an array of full rank whose shape gives its mask.

    A post-op is its name, and then its numbers or its f32 array of full rank.
    """
    attributes = scope.new("primitive_attr")
    for name, values in quantizers.items():
        kind, side = _QUANTIZERS[name]
        setter, dtype = ("scales", "f32") if kind == _SCALES else ("zero_points", "s32")
        call(f"primitive_attr_set_{setter}_mask", attributes, side, _mask(values))
        tensors[kind | side] = scope.vector(values, dtype)
    steps = scope.new("post_ops")
    for number, (name, first, *rest) in enumerate(post_ops, start=1):
        if name == "sum":
            call("post_ops_append_sum", steps, ct.c_float(first), *rest or [0], 0)
        elif name == "prelu":
            tensors[number * _POST_OP | _WEIGHTS] = scope.vector(first)
            call("post_ops_append_prelu", steps, _mask(first))
        elif name in _BINARY:
            tensors[number * _POST_OP | _SRC_1] = operand = Memory.of(first).tensor(scope)
            call("post_ops_append_binary", steps, _BINARY[name], operand.descriptor)
        else:
            call("post_ops_append_eltwise", steps, _ELTWISE[name], *map(ct.c_float, (first, *rest)))
    call("primitive_attr_set_post_ops", attributes, steps)
    return attributes


@in_worker
def reorder(x, tag=None, dtype=None, *, old=None, sum_scale=None, **quantizers):
    """`old` is what the result's memory holds beforehand."""
    dtype = dtype or x.dtype
    with Scope() as scope:
        source = x.tensor(scope)
        result = scope.tensor(x.shape, dtype, tag, None if old is None else old.data)
        tensors = {_SRC: source, _DST: result}
        post_ops = [] if sum_scale is None else [("sum", sum_scale)]
        attributes = _attributes(scope, tensors, quantizers, post_ops)
        sides = source.descriptor, engine(), result.descriptor, engine()
        scope.run(scope.plan("reorder", *sides, attributes), tensors)
    return Memory(result.data, x.shape, dtype, tag)


@in_worker
def reduce(x, op, axes, p, eps):
    """With the axes kept."""
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    with Scope() as scope:
        tensors = {_SRC: x.tensor(scope), _DST: scope.tensor(shape, x.dtype)}
        descriptors = (tensor.descriptor for tensor in tensors.values())
        algorithm, numbers = _REDUCTION_MAX + REDUCTIONS.index(op), map(ct.c_float, (p, eps))
        plan = scope.plan("reduction", engine(), algorithm, *descriptors, *numbers, None)
        scope.run(plan, tensors)
    return Memory(tensors[_DST].data, shape, x.dtype)


@in_worker
def matmul(x, weights, bias, dtype, group=None, **quantizers):
    """Of two matrices. `group` is how much of k shares the weights' scale and zero point."""
    shape = x.shape[0], weights.shape[1]
    grouped = {name: quantizers.pop(name) for name in [*quantizers] if name.startswith("weights")}
    with Scope() as scope:
        tensors = {_SRC: x.tensor(scope), _WEIGHTS: weights.tensor(scope)}
        tensors |= {_BIAS: bias.tensor(scope), _DST: scope.tensor(shape, dtype)}
        descriptors = [tensor.descriptor for tensor in tensors.values()]
        attributes = _attributes(scope, tensors, quantizers)
        call("primitive_attr_set_fpmath_mode_v2", attributes, 0, 1)  # strict, and integers too
        for name, values in grouped.items():
            kind, setter = (_SCALES, "scales") if "scale" in name else (_ZERO_POINTS, "zero_points")
            stored, sizes = Memory.of(values), (ct.c_int64 * 12)(group or 1, 1)
            layout = (3, 2, sizes) if group else (2 * (values.size > 1), 0, None)
            call(
                f"primitive_attr_set_{setter}",
                attributes,
                _WEIGHTS,
                *layout,
                TYPES[stored.dtype][0],
            )
            tensors[kind | _WEIGHTS] = stored.tensor(scope)
        scope.run(scope.plan("matmul", engine(), *descriptors, attributes), tensors)
    return Memory(tensors[_DST].data, shape, dtype)


@in_worker
def convolution(kind, x, weights, bias, old, windows, *, dy=None, post_ops=(), **quantizers):
    """The results of "convolution" or "deconvolution", by our names for them. All are Memory.

    `old` is what y holds beforehand. `windows` has oneDNN's strides, dilations, left paddings and
    right paddings. With `dy`, the gradients follow. The weights have an axis of groups, and
    `weights_scale` has a value for each filter.
    """
    scales = quantizers.pop("weights_scale", None)
    lists = [(ct.c_int64 * 12)(*values) for values in windows]
    with Scope() as scope:
        given = {_SRC: x, _WEIGHTS: weights, _BIAS: bias, _DST: old}
        tensors = {key: memory.tensor(scope) for key, memory in given.items()}

        def run(way, first, keys, *rest):
            descriptors = (tensors[key].descriptor for key in keys)
            arguments = engine(), *first, _DIRECT[kind], *descriptors, *lists, *rest
            scope.run(plan := scope.plan(f"{kind}_{way}", *arguments), tensors)
            return plan

        attributes = _attributes(scope, tensors, quantizers, post_ops)
        if scales is not None:
            call("primitive_attr_set_scales_mask", attributes, _WEIGHTS, 3)
            tensors[_SCALES | _WEIGHTS] = scope.vector(scales)
        forward = run("forward", [_INFERENCE if dy is None else _TRAINING], given, attributes)
        results = {"y": old._replace(data=tensors.pop(_DST).data)}
        if dy is None:
            return results
        tensors[_DIFF_DST] = dy.tensor(scope)
        wanted = {"dx": (_DIFF_SRC, x), "dweights": (_DIFF_WEIGHTS, weights)}
        for name, (key, like) in (wanted | {"dbias": (_DIFF_BIAS, bias)}).items():
            tensors[key] = scope.tensor(like.shape, like.dtype, like.tag)
            results[name] = like._replace(data=tensors[key].data)
        run("backward_data", [], (_DIFF_SRC, _WEIGHTS, _DIFF_DST), forward, None)
        run("backward_weights", [], (_SRC, _DIFF_WEIGHTS, _DIFF_BIAS, _DIFF_DST), forward, None)
    return results


@in_worker
def rnn(primitive, direction, inputs, gradients, activation=None, alpha=0.0):
    """The results of "vanilla_rnn", "lstm", "gru" or "lbr_gru", and the inputs' gradients.

    All are f32 arrays, with oneDNN's axes and gates. `inputs` has x, h, an LSTM's c, w_ih, w_hh and
    bias. `gradients` has those of y, final_h and an LSTM's final_c, under these names.
    """
    keys = _RNN_INPUTS | _RNN_RESULTS
    order = [key for name, key in keys.items() if primitive == "lstm" or name in inputs | gradients]
    kind, options = [_DIRECTIONS[direction]], [0]  # no flags
    if activation:
        kind, options = [_ELTWISE[activation], *kind], [0, ct.c_float(alpha), ct.c_float(0)]

    with Scope() as scope:
        tensors, results = {}, {}

        def add(key, values):
            tensors[key] = scope.tensor(values.shape, "f32", data=values)
            return tensors[key].data.view(np.float32).reshape(values.shape)

        def plan(way, propagation, keys, *rest):
            descriptors = (tensors[key].descriptor if key in tensors else None for key in keys)
            arguments = engine(), propagation, *kind, *descriptors, *options, *rest
            return scope.plan(f"{primitive}_{way}", *arguments)

        for name, values in inputs.items():
            add(keys[name], values)
        for name, values in gradients.items():
            results[name] = add(keys[name], np.full_like(values, np.nan))
        forward = plan("forward", _TRAINING, order, None)
        tensors[_WORKSPACE] = scope.workspace(forward)
        scope.run(forward, tensors)

        for name, values in gradients.items():
            add(_DIFF + keys[name], values)
        for name, values in inputs.items():  # oneDNN adds to the weights' gradients
            results[f"d{name}"] = add(_DIFF + keys[name], np.zeros_like(values))
        for name in ("w_ih", "w_hh"):  # the backward pass reads the weights as ldgoi
            moved = np.moveaxis(inputs[name], 2, -1)
            tensors[keys[name]] = scope.tensor(inputs[name].shape, "f32", "abdec", moved)
        both = [*order, *(_DIFF + key for key in order)]
        scope.run(plan("backward", _BACKWARD, both, forward, None), tensors)
    return results


@in_worker
def softmax(x, axis, log, dtype, **quantizers):
    with Scope() as scope:
        tensors = {_SRC: x.tensor(scope), _DST: scope.tensor(x.shape, dtype, x.tag)}
        descriptors = [tensor.descriptor for tensor in tensors.values()]
        kind = engine(), _INFERENCE, _SOFTMAX_ACCURATE + log
        attributes = _attributes(scope, tensors, quantizers)
        scope.run(scope.plan("softmax_forward", *kind, *descriptors, axis, attributes), tensors)
    return Memory(tensors[_DST].data, x.shape, dtype, x.tag)


@in_worker
def norm(
    kind,
    x,
    *,
    dy=None,
    scale=None,
    shift=None,
    mean=None,
    variance=None,
    eps=1e-5,
    activation=None,
    dtype=None,
    **quantizers,
):
    """The results of "layer_norm", "rms_norm" or "batch_norm", by our names for them.

    With `dy`, this is a training pass and its backward pass; without, it is inference.
    `x`, `dy`, `y` and `dx` are Memory, and the rest are arrays.
    """
    batch = kind == "batch_norm"
    primitive = "batch_normalization" if batch else "layer_normalization"
    groups = x.shape[1:2] if batch else x.shape[:-1]
    flags = _RMS * (kind == "rms_norm") | {None: 0, "relu": _RELU}[activation]
    dtype = dtype or x.dtype

    with Scope() as scope:
        tensors = {_SRC: x.tensor(scope), _DST: scope.tensor(x.shape, dtype, x.tag)}
        wanted = {}  # the tensor and the shape of each f32 result
        gradients = {}
        for name, values, key, gradient, flag in (
            ("dscale", scale, _SCALE, _DIFF_SCALE, _USE_SCALE),
            ("dshift", shift, _SHIFT, _DIFF_SHIFT, _USE_SHIFT),
        ):
            if values is not None:
                tensors[key], flags = scope.vector(values), flags | flag
                if dy is not None:
                    gradients[gradient] = scope.tensor(values.shape, "f32")
                    wanted[name] = gradients[gradient], values.shape
        for name, values, key in (("mean", mean, _MEAN), ("variance", variance, _VARIANCE)):
            if values is not None:
                tensors[key] = scope.tensor(groups, "f32", data=values)
                flags |= _GLOBAL_STATISTICS
            elif dy is not None and (kind, name) != ("rms_norm", "mean"):
                tensors[key] = scope.tensor(groups, "f32")
                wanted[name] = tensors[key], groups

        def plan(way, propagation, keys, *rest):
            descriptors = [tensors[key].descriptor for key in keys]
            if not batch:
                descriptors.append(scope.tensor(groups, "f32").descriptor)
            options = ct.c_float(eps), flags, *rest
            return scope.plan(f"{primitive}_{way}", engine(), propagation, *descriptors, *options)

        attributes = _attributes(scope, tensors, quantizers)
        forward = plan("forward", _INFERENCE if dy is None else _TRAINING, (_SRC, _DST), attributes)
        if activation and dy is not None:
            tensors[_WORKSPACE] = scope.workspace(forward)
        scope.run(forward, tensors)
        results = {"y": Memory(tensors.pop(_DST).data, x.shape, dtype, x.tag)}

        if dy is not None:
            tensors.pop(_SHIFT, None)
            dx = scope.tensor(x.shape, x.dtype, x.tag)
            tensors |= {_DIFF_DST: dy.tensor(scope), _DIFF_SRC: dx, **gradients}
            backward = plan("backward", _BACKWARD, (_DIFF_SRC, _DIFF_DST, _SRC), forward, None)
            scope.run(backward, tensors)
            results["dx"] = x._replace(data=dx.data)

    for name, (tensor, shape) in wanted.items():
        results[name] = tensor.data.view(np.float32).reshape(shape)
    return results
