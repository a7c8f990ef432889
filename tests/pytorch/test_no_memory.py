"""Tensors whose memory is missing, or does not hold their values, never reach a kernel.

Each call is first made with good tensors, so that the bad one meets a cached executor.
"""

import contextlib
import weakref

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import amd_backend as ab
import amd_backend.torch as abt


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return NotImplemented


def resized(tensor, offset, nbytes):
    """A twin that starts `offset` elements into a storage, whose size `nbytes` then changes."""
    twin = tensor.new_zeros(offset + tensor.numel())[offset:].view(tensor.shape)
    twin.untyped_storage().resize_(nbytes(twin.untyped_storage().nbytes()))
    return twin


def freed_and_negated(tensor):
    twin = tensor.clone()._neg_view()
    twin.untyped_storage().resize_(0)
    return twin


def zero_like(tensor):
    """A view, so that its address is not 0."""
    return torch._efficientzerotensor(2, *tensor.shape, dtype=tensor.dtype, device=tensor.device)[1]


UNREADABLE = {
    "freed": ("freed or shrunk", lambda t: resized(t, 0, lambda n: 0)),
    "freed_view": ("freed or shrunk", lambda t: resized(t, 16, lambda n: 0)),
    "freed_negated": ("freed|negated", freed_and_negated),
    "a_byte_short": ("freed or shrunk", lambda t: resized(t, 16, lambda n: n - 1)),
    "functional": ("functional", lambda t: torch._to_functional_tensor(t.clone())),
    "fake": ("FakeTensor", lambda t: FakeTensorMode().from_tensor(t)),
    "meta": ("meta", lambda t: t.to("meta")),
    "sparse": ("sparse_coo", lambda t: t.to_sparse()),
    "wrapper": (
        "Wrapper",
        lambda t: torch.Tensor._make_wrapper_subclass(
            Wrapper, t.shape, dtype=t.dtype, device=t.device
        ),
    ),
}
LAZY = {"zero": zero_like, "negated": lambda t: (-t)._neg_view()}

INPUTS = ("x", "scale", "shift", "residual")
WRITTEN = ("running_mean", "running_variance", "out")


def batch_norm_arguments(place):
    large = {name: torch.randn(4, 8, device=place) for name in ("x", "residual", "out")}
    small = ("scale", "shift", "running_mean", "running_variance")
    return large | {name: torch.rand(8, device=place) for name in small}


def executor_and_arguments(place):
    arrays = batch_norm_arguments(place)
    del arrays["shift"]  # so that it needs scratch
    layouts = {name: ab.Layout.of(array) for name, array in arrays.items()}
    executor = ab.BatchNormForward(**layouts, device="host" if place == "cpu" else None)
    arrays["y"] = arrays.pop("out")
    arrays["workspace"] = torch.zeros(executor.workspace_size // 4, device=place)
    arrays["scratch"] = torch.zeros(executor.scratch_size, device=place)
    return executor, arrays


def assert_each_refused(call, arrays, names, cause, spoil):
    call(**arrays)
    before = {name: (array.clone(), array._version) for name, array in arrays.items()}
    for name in names:
        with pytest.raises((TypeError, ValueError), match=f"^{name} .*({cause})"):
            call(**arrays | {name: spoil(arrays[name])})
    for name, (values, version) in before.items():
        assert torch.equal(arrays[name], values)
        assert arrays[name]._version == version


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_function_refuses_it_in_any_argument(place, kind):
    arrays = batch_norm_arguments(place)
    assert_each_refused(ab.batch_norm_forward, arrays, arrays, *UNREADABLE[kind])


@pytest.mark.parametrize("kind", [*UNREADABLE, *LAZY])
def test_an_executor_refuses_it_in_any_argument(place, kind):
    executor, arrays = executor_and_arguments(place)
    refusal = UNREADABLE.get(kind) or (kind, LAZY[kind])
    assert_each_refused(executor.execute, arrays, arrays, *refusal)


@pytest.mark.parametrize("kind", UNREADABLE)
def test_operands_and_scales_are_refused_too(place, kind):
    def call(x, src_scale, operand):
        ab.reorder(x, src_scale=src_scale, post_ops=[ab.post.binary("add", operand)])

    arrays = {name: torch.rand(4, 8, device=place) for name in ("x", "src_scale", "operand")}
    cause, spoil = UNREADABLE[kind]
    assert_each_refused(call, arrays, ["src_scale"], cause, spoil)
    with pytest.raises((TypeError, ValueError), match=rf"post_ops\[0\] .*({cause})"):
        call(**arrays | {"operand": spoil(arrays["operand"])})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("mkldnn", torch.Tensor.to_mkldnn),
        ("sparse_csr", torch.Tensor.to_sparse_csr),
        ("nested", lambda x: torch.nested.nested_tensor(list(x))),
    ],
)
def test_other_layouts_are_refused(host, kind, spoil):
    assert_each_refused(ab.reorder, {"x": torch.ones(4, 4)}, ["x"], kind, spoil)


def test_a_view_needs_only_the_memory_that_it_spans(place):
    whole = torch.arange(64.0, device=place).view(8, 8)
    left, right = whole[:4, :4], whole[:4, 1:5]
    wanted = left.clone()
    whole.untyped_storage().resize_((3 * 8 + 4) * 4)
    assert torch.equal(ab.reorder(left), wanted)
    with pytest.raises(ValueError, match=r"x has a storage of 112 bytes.* need 116"):
        ab.reorder(right)
    assert ab.reorder(resized(wanted[:0], 16, lambda n: 0)).shape == (0, 4)


def test_the_layout_of_a_freed_tensor_can_be_planned_for(place):
    x = torch.ones(4, 8, device=place)
    assert ab.Layout.of(resized(x, 0, lambda n: 0)) == ab.Layout.of(x)


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("storage of 8 bytes", lambda data: data.untyped_storage().resize_(8)),
        (r"shape \(8,\)", lambda data: data.resize_(8)),
    ],
)
def test_a_packed_whose_data_was_resized(place, cause, spoil):
    x = torch.ones(2, 20, 3, 3, device=place)
    packed = ab.reorder(x, "nChw16c")
    device = "host" if place == "cpu" else None
    executor = ab.Reorder(packed.layout, device=device)
    calls = [
        lambda: ab.reorder(packed),
        lambda: ab.reorder(x, out=packed),
        lambda: executor.execute(packed, y=x),
    ]
    for call in calls:
        call()
    spoil(packed.data)
    for call in calls:
        with pytest.raises(ValueError, match=rf"^(x|out)\.data .*{cause}"):
            call()


@pytest.mark.parametrize(
    ("transform", "kind"),
    [
        (torch.func.functionalize, "functional"),
        (torch.func.grad, "vmap or grad"),
        (torch.vmap, "vmap or grad"),
    ],
)
def test_a_transforms_tensors_are_refused(place, transform, kind):
    x = torch.ones(4, 4, device=place)
    ab.reorder(x), ab.reorder(x[0])
    with pytest.raises(TypeError, match=f"x is a {kind}"):
        transform(ab.reorder)(x)


@pytest.mark.parametrize("transform", [torch.func.functionalize, torch.func.grad])
def test_a_result_that_a_transform_would_wrap_is_refused(place, transform):
    x = torch.ones(4, 4, device=place)
    with pytest.raises(RuntimeError, match=r"the result would be .* no memory"):
        transform(lambda _: ab.reorder(x))(x.clone())


def test_real_tensors_under_a_fake_mode_are_refused(place):
    x, y = torch.ones(4, 4, device=place), torch.zeros(4, 4, device=place)
    ab.reorder(x), ab.reorder(x, out=y.clone())
    for out in (None, y):
        with FakeTensorMode(), pytest.raises(RuntimeError, match=r"x .* under FakeTensorMode"):
            ab.reorder(x, out=out)
    assert not y.any()


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_input_is_materialized(place, kind):
    arrays = {name: array for name, array in batch_norm_arguments(place).items() if name in INPUTS}
    dy = torch.randn(4, 8, device=place)

    def results(dy, **arrays):
        y, saved = ab.batch_norm_forward(**arrays)
        return y, ab.batch_norm_backward(dy, saved).dx

    for name, array in (everything := arrays | {"dy": dy}).items():
        plain = torch.zeros_like(array) if kind == "zero" else array
        wanted = results(**everything | {name: plain})
        found = results(**everything | {name: LAZY[kind](array)})
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_lazy_conjugates_and_their_parts_are_materialized(place):
    x = torch.randn(4, 4, dtype=torch.complex64, device=place)
    ab.reorder(x), ab.reorder(x.imag)
    assert torch.equal(ab.reorder(x.conj()), x.conj_physical())
    assert torch.equal(ab.reorder(x.conj().imag), -x.imag)


@pytest.mark.parametrize("kind", LAZY)
def test_a_lazy_tensor_is_never_written(place, kind):
    arrays = batch_norm_arguments(place)
    assert_each_refused(ab.batch_norm_forward, arrays, WRITTEN, kind, LAZY[kind])


def test_writing_a_copy_on_write_tensor_spares_its_twin(place):
    x = torch.full((4, 8), -1.0, device=place)
    twin = x._lazy_clone()
    ab.eltwise(twin, "abs", out=twin)
    assert (x == -1).all()
    assert (twin == 1).all()


def test_a_call_keeps_no_storage_alive(place):
    x = torch.ones(4, 8, device=place)
    storage = weakref.ref(x.untyped_storage())
    ab.reorder(x), ab.reorder(x)
    del x
    assert storage() is None


NORMS = {
    "layer": lambda: nn.LayerNorm(6),
    "rms": lambda: nn.RMSNorm(6),
    "group": lambda: nn.GroupNorm(2, 8),
    "batch": lambda: nn.BatchNorm1d(8),
    "batch_eval": lambda: nn.BatchNorm1d(8).eval(),
    "instance": lambda: nn.InstanceNorm1d(8, affine=True, track_running_stats=True),
}
# With a dispatch mode, a call goes to PyTorch's operators.
WAYS = {"kernels": contextlib.nullcontext, "operator": lambda: FlopCounterMode(display=False)}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("loss", ["sgn", "conj"])
def test_modules_take_lazy_gradients(place, norm, way, loss):
    x = torch.randn(4, 8, 6, device=place)
    factor = torch.randn_like(x, dtype=torch.complex64)

    def gradients(module):
        leaf = x.clone().requires_grad_()
        y = module.to(place)(leaf)
        total = y.sgn() if loss == "sgn" else (torch.complex(x, y).conj() * factor).real
        with WAYS[way]():
            return torch.autograd.grad(total.sum(), [leaf, *module.parameters()])

    found = gradients(abt.convert(NORMS[norm]()))
    # PyTorch's own group norm gives uninitialized memory for a lazy zero.
    wanted = list(map(torch.zeros_like, found)) if loss == "sgn" else gradients(NORMS[norm]())
    torch.testing.assert_close(found, wanted, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("kind", LAZY)
@pytest.mark.parametrize("way", WAYS)
def test_torch_functions_take_lazy_inputs(place, kind, way):
    x, weight = torch.randn(4, 8, device=place), LAZY[kind](torch.rand(8, device=place))
    for first in (x, LAZY[kind](x)):
        wanted = functional.layer_norm(first.clone(), (8,), weight.clone(), x[0])
        with WAYS[way]():
            found = abt.layer_norm(first, (8,), weight, x[0])
        torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", UNREADABLE)
def test_modules_refuse_it_in_any_parameter_or_statistic(place, norm, kind):
    module, x = abt.convert(NORMS[norm]()).to(place), torch.randn(4, 8, 6, device=place)
    module(x)
    cause, spoil = UNREADABLE[kind]
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            label = name if norm != "batch_eval" else name.removeprefix("running_")
            with pytest.raises((TypeError, ValueError), match=f"{label}.* ({cause})"):
                torch.func.functional_call(module, {name: spoil(tensor)}, x)


@pytest.mark.parametrize("kind", ["meta", "freed_view"])
@pytest.mark.parametrize("norm", ["layer", "group", "batch", "batch_eval"])
def test_it_is_refused_on_the_way_to_pytorchs_operators_too(place, norm, kind):
    module, x = abt.convert(NORMS[norm]()).to(place), torch.randn(4, 8, 6, device=place)
    cause, spoil = UNREADABLE[kind]
    state = {"weight": spoil(module.weight.detach())}
    with WAYS["operator"](), pytest.raises((TypeError, ValueError), match=f"weight .*{cause}"):
        torch.func.functional_call(module, state, x)


@pytest.mark.parametrize("norm", NORMS)
def test_an_input_that_was_freed_before_backward_is_refused(place, norm):
    x = torch.randn(4, 8, 6, device=place, requires_grad=True)
    loss = abt.convert(NORMS[norm]()).to(place)(x).sum()
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="x has a storage of 0 bytes"):
        loss.backward()
