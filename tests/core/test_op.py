"""Ops, their variants, and plans of several steps."""

import ctypes
import dataclasses
import inspect

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.core.encoding import Module
from amd_backend.core.executor import Executor
from amd_backend.core.function import Function
from amd_backend.core.op import Op
from amd_backend.core.operands import Place, temporary
from amd_backend.core.plan import Fill, LibraryCall, Plan
from amd_backend.core.tuning import Configuration, Variant, tuned
from amd_backend.devices.target import TARGETS
from amd_backend.primitives.binary import BinaryOp
from amd_backend.primitives.layer_norm.ops import LayerNormOp
from amd_backend.primitives.softmax import SoftmaxOp
from tests.support import get, normal, put

X, TARGET = ab.Layout((4, 1024), "f32"), TARGETS["gfx942"]


def test_an_op_is_frozen_and_equal_to_its_like():
    op = SoftmaxOp(X, axis=1)
    assert {op: "found"}[SoftmaxOp(X, 1)] == "found"
    assert op != SoftmaxOp(X, 0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.axis = 0


def test_an_op_validates_with_no_device():
    with pytest.raises(ValueError, match="axis is 2"):
        SoftmaxOp(X, 2)


def test_a_configuration_chooses_the_first_variant_and_the_settings(host):
    x, op = normal(*X.shape), LayerNormOp(X, training=False)
    configurations = Configuration(), Configuration("split_rows"), Configuration("", {"ahead": 1})
    plans = [op.plan_in(each, host.target) for each in configurations]
    assert [plan.variant for plan in plans] == ["rows_in_registers", "split_rows", plans[0].variant]
    assert plans[0].kernels[0].constants["AHEAD"] > plans[2].kernels[0].constants["AHEAD"]
    for plan in plans:
        executor, y = Executor(op, host, plan), np.empty_like(x)
        executor.execute(x, y=y, scratch=np.empty(executor.scratch_size, "uint8"))
        np.testing.assert_allclose(y, ab.layer_norm(x), 0, 1e-5)


def test_a_target_carries_its_tuning():
    lanes = [
        LayerNormOp(X).plan(target).kernels[0].constants["LANES"]
        for target in (TARGET, tuned(TARGET, held_registers=32))
    ]
    assert lanes[0] > lanes[1]
    with pytest.raises(ValueError, match="held_register is not a tuned setting"):
        tuned(TARGET, held_register=32)


def test_a_variant_for_some_targets():
    first, *others = SoftmaxOp.variants

    class Picky(SoftmaxOp):
        variants = (Variant(first, targets=("gfx9",)), *others)

    assert Picky(X).plan(TARGET).variant == first.__name__
    assert Picky(X).plan(TARGETS["sm_90"]).declined[first.__name__] == "it is only for gfx9"


def two_then_softmax(op, target):
    twos, doubled = temporary("twos", 4), temporary("doubled", op.x.nbytes)
    product = BinaryOp(op.x, ab.Layout(1, "f32"), "mul")
    steps = [Fill(twos, 2.0, 1), *product.steps(target, a=Place("x"), b=twos, y=doubled)]
    return Plan([*steps, *SoftmaxOp(op.x).steps(target, x=doubled, y=Place("y"))])


class Composed(Op):
    x: ab.Layout

    variants = (two_then_softmax,)

    def declare(self, ports):
        ports.add_result("y", ports.add_input("x", self.x))


def test_a_plan_takes_in_other_ops_and_their_temporaries(device):
    values = normal(1, 270000)
    results, call = Function(("x",), Composed).run((put(device, values),), ())
    assert len(call.executor.plan.temporaries) > 2
    wanted = get(device, ab.softmax(put(device, 2 * values)))
    np.testing.assert_array_equal(get(device, results["y"]), wanted)


def test_the_steps_of_an_op_need_a_place_for_each_array():
    with pytest.raises(TypeError, match="not planned with why"):
        SoftmaxOp(X).steps(TARGET, x=Place("x"), why=Place("y"))
    with pytest.raises(TypeError, match="needs y"):
        SoftmaxOp(X).steps(TARGET, x=Place("x"))


def by_memmove(op, target):
    def prepare(device):
        return lambda addresses, stream: ctypes.memmove(*addresses, op.x.nbytes - 4)

    call = LibraryCall("memmove", [Place("y", 4), Place("x")], prepare)
    return Plan([Fill(Place("y"), -1.0, 1), call])


class Shifted(Composed):
    variants = (by_memmove,)


def shifted(x, out=None):
    return _shifted.run((x,), (), out)[0]["y"]


_shifted = Function(shifted, Shifted)


def test_a_library_call_is_a_step_that_explain_shows(host):
    assert shifted(np.float32([1, 2, 3])).tolist() == [-1, 1, 2]
    assert "library    memmove" in ab.explain(shifted, np.float32([1, 2, 3]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": {"count": 4}}, r"leaves out \w+::width"),
        ({"scael": None}, "gives scael, which Args lacks"),
    ],
)
def test_arguments_must_match_the_kernels_struct(arguments, message):
    (step,) = LayerNormOp(X).plan(TARGET).kernels
    with pytest.raises(LookupError, match=message):
        Module(dataclasses.replace(step, arguments={**step.arguments, **arguments}), TARGET)


def test_the_source_asserts_the_size_of_a_struct_in_scratch(host):
    (step,) = LayerNormOp(ab.Layout((1, 70004), "f32")).plan(host.target).kernels
    small = {"partials": dataclasses.replace(step.arguments["partials"], itemsize=16)}
    module = Module(dataclasses.replace(step, arguments={**step.arguments, **small}), host.target)
    with pytest.raises(ab.BackendError, match="partials is too small"):
        host.module(module.source)


def test_a_long_sum_has_an_executor(host):
    arrays, y = list(normal(40, 8)), np.empty(8, np.float32)
    executor = ab.WeightedSum([ab.Layout.of(x) for x in arrays], device=host)
    executor.execute(arrays, y=y, scratch=np.empty(executor.scratch_size, "uint8"))
    np.testing.assert_allclose(y, np.sum(arrays, 0), 0, 1e-5)


def test_a_list_that_changes_later_does_not_change_a_forward_pass(host):
    forward = ab.LayerNormForward(X, post_ops=(steps := [ab.post.eltwise("relu")]), device=host)
    steps.clear()
    with pytest.raises(ValueError, match="had post_ops"):
        ab.LayerNormBackward(forward)


def test_numbers_that_print_alike_are_told_apart(host):
    with np.printoptions(legacy="1.13"):
        for value in np.float64([1, 1 + 1e-13]):
            assert ab.binary(np.zeros(1), value, "add")[0] == value


def test_explain_refuses_an_option_that_equals_a_cached_one(host):
    x = normal(1, 1, 4, 4)
    ab.explain(ab.pool, x, "max", (2, 2))
    with pytest.raises(TypeError, match=r"kernel is 2\.0"):
        ab.explain(ab.pool, x, "max", (2.0, 2.0))


def test_every_plan_of_a_long_sum_takes_all_its_arrays(host):
    op = ab.WeightedSum([ab.Layout(8, "f32")] * 20, device=host).op
    assert op.variant_names[-1] == op.plan(host.target).variant == "in_turns"


def test_results_keep_their_order(host):
    x = ab.Layout((2, 6), "f32")
    results = ab.LayerNormForward(
        x, residual=x, dtype="s8", dst_scale="dynamic", device=host
    ).results
    assert list(results) == ["y", "saved_x", "mean", "variance", "dst_scale"]


def test_a_plain_subclass_of_an_executor_keeps_its_signature():
    subclass = type("Subclass", (ab.Softmax,), {})
    assert inspect.signature(subclass) == inspect.signature(ab.Softmax)


def test_saved_state_and_gradients_are_each_primitives_own(host):
    x = np.ones((2, 4, 4), np.float32)
    pooled, pool_saved = ab.pool_forward(x, "max", 2)
    normalized, norm_saved = ab.layer_norm_forward(x)
    assert hasattr(pool_saved, "workspace")
    assert not hasattr(pool_saved, "mean")
    assert hasattr(norm_saved, "mean")
    assert not hasattr(norm_saved, "workspace")
    assert hasattr(ab.layer_norm_backward(normalized, norm_saved), "dscale")
    assert not hasattr(ab.pool_backward(pooled, pool_saved), "dscale")
