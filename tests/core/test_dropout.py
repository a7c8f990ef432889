import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from amd_backend.checking.problem import Problem
from amd_backend.core import dropout, function
from amd_backend.reference.post_ops import philox
from tests.support import assert_is_the_gradient, check, get, normal, plan, put

SEED, OFFSET = 0xFEDCBA9876543211, 2**40 + 1  # float64 would round the seed

# Each has a result of 2x12x4x8.
PRIMITIVES = (
    "reorder x={}",
    "eltwise x={} op=exp",
    "binary a={} b=f32:12x1x1 op=add",
    "select condition=bool:8 a={} b=2",
    "layer_norm_forward x={}",
    "rms_norm_forward x={} axis=1",
    "batch_norm_forward x={}",
    "group_norm_forward x={} groups=3",
    "softmax x={} axis=1",
    "pool_forward x=f32:2x12x8x16{tag} op=max kernel=2",
    "resample x=f32:2x12x2x4{tag} size=4,8",
    "reduce x=f32:2x12x3x4x8{longer_tag} op=sum axis=2",
)


def dropped(device, x, *numbers):
    return get(device, ab.reorder(put(device, x), post_ops=[ab.post.dropout(*numbers)]))


def expected(x, *numbers):
    return reference.epilogue(np.float64(x), post_ops=[ab.post.dropout(*numbers)])


def test_the_reference_gives_philoxs_published_answers():
    counter = 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344
    assert philox(counter, 0x299F31D0_A4093822) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


@pytest.mark.parametrize("tags", [("", ""), (":acdb", ":acdeb"), (":aBcd8b", ":aBcde8b")], ids=str)
@pytest.mark.parametrize("problem", PRIMITIVES)
def test_the_mask_is_the_same_in_every_store(device, problem, tags):
    array = f"f32:2x12x4x8{tags[0]}"
    line = problem.format(array, tag=tags[0], longer_tag=tags[1])
    assert check(f"{line} out={array} post_ops=dropout(0.5,{SEED},{OFFSET})", device).ratio <= 1


@pytest.mark.parametrize(
    ("problem", "run"),
    [
        ("reorder x=f16:33x257", 4),
        ("reorder x=f32:2x64x9x9:nhwc layout=nchw", 1),
        ("layer_norm_forward x=bf16:5x64", 4),
        ("layer_norm_forward x=f64:5x66", 2),
        ("reduce x=f32:3x5x24 op=max axis=1 keepdims=True", 4),
        ("reduce x=f32:6x50x7:cba op=sum axis=1", 1),
        ("reduce x=f32:50 op=sum", 1),
        ("pool_forward x=f32:2x24x7x7:nhwc op=avg_include_padding kernel=7", 1),
        ("eltwise x=f32:0x8 op=exp", 4),
    ],
)
def test_neighbours_in_a_pack_share_a_call_of_philox(device, problem, run):
    line = f"{problem} post_ops=dropout(0.25,7)"
    assert f"DropoutOp<{run}," in plan(line, device).program.modules[0].source.constants
    assert check(line, device).ratio <= 1


def test_each_of_several_has_its_own_numbers(device):
    steps = "dropout(0.25,7)/add(1)/dropout(0.5,s64:1,1000)/add(f32:64)/dropout(0.1,-3,-1)"
    values = {"post_ops[2]": np.int64([SEED - 2**64])}
    assert check(f"reorder x=f32:9x64 post_ops={steps}", device, **values).ratio <= 1


def test_elements_are_dropped_independently(device):
    ones = np.ones(2**16, np.float32)
    numbers = (0, 0), (1, 0), (2**32, 0), (0, 1), (0, 2**32)
    masks = [dropped(device, ones, 0.25, *each) == 0 for each in numbers]
    masks += [np.roll(masks[0], shift) for shift in (1, 2, 4)]
    np.testing.assert_allclose(np.mean(masks, 1), 0.25, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(len(masks)), atol=0.02)


def test_what_is_dropped_is_zero_whatever_it_was(device):
    x = np.float32([np.nan, np.inf, -np.inf, -1] * 16)
    np.testing.assert_array_equal(dropped(device, x, 0, 7), x)
    assert dropped(device, x, 1, 7).tobytes() == bytes(x.nbytes)
    kept = expected(np.ones(64), 0.5, 7) != 0
    np.testing.assert_array_equal(dropped(device, x, 0.5, 7), np.where(kept, 2 * x, 0))


def test_with_no_offset_the_counter_is_the_indices(device):
    random = np.ravel([philox(range(i, i + 4), 7 << 32 | 7) for i in range(0, 64, 4)])
    assert np.array_equal(dropped(device, np.ones(64, np.float32), 0.5, 7) != 0, random >= 2**31)


def test_indices_past_32_bits_count(device, monkeypatch):
    """The rows are given the indices that they would have if each were 2^32 long."""
    step, shape = dropout.step, (3, 2**32)
    monkeypatch.setattr(dropout, "step", lambda *a: step(*a[:2], a[2]._replace(shape=shape)))
    x, steps = put(device, np.ones((3, 64), np.float32)), [ab.post.dropout(0.5, 7, 9)]
    ab.Reorder(ab.Layout.of(x), post_ops=steps, device=device.choice).execute(x, y=x)
    random = [[philox((9, 0, start, row), 7) for start in range(0, 64, 4)] for row in range(3)]
    assert np.array_equal(get(device, x) != 0, np.reshape(random, (3, 64)) >= 2**31)


def test_the_same_step_on_dy_is_the_backward_pass(host):
    steps = [ab.post.dropout(0.3, SEED, OFFSET)]
    x, dy = normal(6, 20, dtype=np.float64), np.asfortranarray(normal(6, 20, dtype="f8", seed=1))
    dx = ab.eltwise_backward(ab.reorder(dy, post_ops=steps), x, "tanh")
    assert_is_the_gradient(dx, lambda x: ab.eltwise(x, "tanh", post_ops=steps), x, dy)


@pytest.mark.parametrize(
    "seed", [np.array([[SEED]], np.uint64), np.array(-5, np.int32)], ids=["uint64", "s32"]
)
def test_a_seed_in_an_array_is_its_number(device, seed):
    x = normal(64)
    by_array = dropped(device, x, 0.5, put(device, seed), 3)
    assert np.array_equal(by_array, dropped(device, x, 0.5, seed.item(), 3))
    assert np.array_equal(by_array, expected(x, 0.5, seed, 3))


def test_a_graph_reads_the_seed_anew(gpu, cupy_gpu):
    import cupy

    x, y, seed = cupy.ones(64, "float32"), cupy.zeros(64, "float32"), cupy.zeros(1, "int64")
    steps = [ab.post.dropout(0.5, seed)]
    ab.reorder(x, post_ops=steps, out=y)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        ab.reorder(x, post_ops=steps, out=y)
        graph = stream.end_capture()
        seed += 2**62 + 1
        graph.launch()
        assert np.array_equal(y.get(), expected(np.ones(64), 0.5, 2**62 + 1))
        assert (y == reference.epilogue(x.astype("float64"), post_ops=steps)).all()


def test_new_numbers_are_not_planned_for(device, monkeypatch):
    x = normal(64)
    dropped(device, x, 0.1, 1)
    monkeypatch.delattr(function.Function, "_plan")
    for numbers in (0.5, 2), (0.75, SEED), (0.5, np.uint64(SEED), OFFSET):
        assert np.array_equal(dropped(device, x, *numbers), expected(x, *numbers))


def test_an_executor_takes_new_numbers_or_keeps_its_own(host):
    x, y = normal(64), np.empty(64, np.float32)
    executor = ab.Reorder(ab.Layout.of(x), post_ops=[ab.post.dropout(0.5, 1, 2)], device="host")
    executor.execute(x, y=y, post_ops=[ab.post.dropout(0.75, 3, 4)])
    assert np.array_equal(y, expected(x, 0.75, 3, 4))
    executor.execute(x, y=y)
    assert np.array_equal(y, expected(x, 0.5, 1, 2))
    with pytest.raises(TypeError, match=r"not planned with post_ops\[0\]"):
        executor.execute(x, y=y, post_ops=[ab.post.dropout(0.5, np.int64([1]))])


def test_an_executor_takes_the_seeds_array(host):
    x, y, seed = normal(64), np.empty(64, np.float32), np.array(-5, np.int32)
    planned = [ab.post.dropout(0.5, ab.Layout.of(seed))]
    executor = ab.Reorder(ab.Layout.of(x), post_ops=planned, device="host")
    executor.execute(x, y=y, post_ops=[ab.post.dropout(0.5, seed)])
    assert np.array_equal(y, expected(x, 0.5, -5))
    with pytest.raises(TypeError, match=r"needs post_ops\[0\]"):
        executor.execute(x, y=y, post_ops=[ab.post.dropout(0.5, 1)])


@pytest.mark.parametrize(
    ("problem", "dtype"),
    [
        ("eltwise x=u8:64 op=relu", "f32"),
        ("reduce x=s32:4x64 op=max axis=0", "f64"),
        ("pool_forward x=s8:1x4x8x8 op=max kernel=2 training=False", "f32"),
        ("reorder x=s64:64", "s64"),
    ],
)
def test_integers_give_floats_but_in_a_reorder(host, problem, dtype):
    executor = plan(f"{problem} post_ops=dropout(0.5,7)", host)
    assert executor.results["y"].dtype == dtype
    assert executor.op.compute_type.name in ("f32", "f64")


@pytest.mark.parametrize(
    ("numbers", "error", "message"),
    [
        ((-0.1, 7), ValueError, "p is -0.1; .* from 0 to 1"),
        ((1.5, 7), ValueError, "p is 1.5; .* from 0 to 1"),
        ((np.nan, 7), ValueError, "p is nan"),
        (("half", 7), TypeError, "p is 'half'; it must be a number"),
        ((0.5, 7.0), TypeError, "seed is 7.0; it must be an integer"),
        ((0.5, None), TypeError, "seed is None"),
        ((0.5, True), TypeError, "seed is True"),
        ((0.5, 2**64), ValueError, "seed is .* 64 bits"),
        ((0.5, 7, -(2**63) - 1), ValueError, "offset is .* 64 bits"),
        ((0.5, 7, 1.0), TypeError, "offset is 1.0; it must be an integer"),
        ((0.5, 7, np.int64([1])), TypeError, "offset is array"),
        ((0.5, np.float64([7])), TypeError, r"seed of post_ops\[0\] has type f64"),
        ((0.5, np.array([7], ">i8")), TypeError, r"seed of post_ops\[0\] has type >i8"),
        ((0.5, np.int64([7, 8])), ValueError, r"shape \(2,\); it must have one element"),
        ((0.5, np.int64([])), ValueError, r"shape \(0,\); it must have one element"),
    ],
)
def test_bad_input(host, numbers, error, message):
    with pytest.raises(error, match=message):
        dropped(host, normal(64), *numbers)


@pytest.mark.parametrize("step", ["dropout", "dropout(0.5)", "dropout(0.5,1,2,3)"])
def test_a_problem_line_needs_p_and_a_seed(step):
    with pytest.raises(ValueError, match=r"must be dropout\(p,seed\)"):
        Problem.parse(f"reorder x=f32:4 post_ops={step}")
