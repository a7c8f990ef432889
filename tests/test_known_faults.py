"""Faults that users have met in other libraries, each with the input that showed it."""

import ml_dtypes
import numpy as np
import pytest

import amd_backend as ab
from amd_backend.checking import timing
from amd_backend.checking.harness import harness
from amd_backend.checking.memory import Guarded
from amd_backend.checking.problem import ArraySpec, Problem
from amd_backend.checking.trial import Trial
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.support import BF16, check, get, normal, plan, put

EPS = 1e-5
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def ones(device, shape, dtype=np.float32):
    return put(device, np.ones(shape, dtype))


def test_nan_on_a_constant_channel(device):
    x = np.tile(np.float32(1000.1 + np.arange(512)), (64, 1))
    y, saved = ab.batch_norm_forward(put(device, x))
    assert not get(device, saved.variance).any()
    assert not get(device, y).any()


def test_lost_digits_under_a_large_mean(device):
    y, saved = ab.layer_norm_forward(put(device, [40000, 40001, 40002, 40003], np.float32))
    assert get(device, saved.variance) == 1.25
    wanted = np.array([-1.5, -0.5, 0.5, 1.5]) / np.sqrt(1.25 + EPS)
    np.testing.assert_allclose(get(device, y), wanted, rtol=1e-6)


def test_long_sums_drift(device):
    x = np.tile(np.float32([99, 101]), 128**3).reshape(1, 2, 128, 128, 128)
    _, saved = ab.batch_norm_forward(put(device, x))
    np.testing.assert_allclose(get(device, saved.mean), [100, 100], rtol=1e-7)
    np.testing.assert_allclose(get(device, saved.variance), [1, 1], rtol=1e-6)


def test_summing_in_bf16(device):
    x = put(device, normal(4, 2, 32, 32, dtype=BF16))
    _, saved = ab.batch_norm_forward(x, ones(device, 2), ones(device, 2))
    grads = ab.batch_norm_backward(ones(device, x.shape, BF16), saved)
    assert get(device, grads.dshift).tolist() == [4096, 4096]


@pytest.mark.parametrize(("step", "strides"), [(1, (60, 1, 15, 3)), (2, (36, 1, 9, 3))])
def test_layout_lost_or_refused(device, step, strides):
    whole = normal(2, 4, 5, 3).transpose(0, 3, 1, 2)
    assert ab.Layout.of(whole).strides == (60, 1, 15, 3)
    x = whole[..., ::step]
    y = ab.batch_norm(put(device, x))
    assert ab.Layout.of(y).strides == strides
    centred = x - x.mean((0, 2, 3), np.float64, keepdims=True)
    wanted = centred / np.sqrt(centred.var((0, 2, 3), keepdims=True) + EPS)
    np.testing.assert_allclose(get(device, y), wanted, atol=2e-6)


def test_which_variance(device):
    def train(x):
        running = {"running_mean": ones(device, 1), "running_variance": ones(device, 1)}
        y, saved = ab.batch_norm_forward(put(device, x, np.float32), momentum=0.1, **running)
        return [get(device, a).ravel() for a in (y, saved.variance, running["running_variance"])]

    _, variance, running = train([[1], [3]])
    assert variance == 1
    np.testing.assert_allclose(running, [1.1], rtol=2e-7)

    y, variance, running = train([[3]])
    assert y == variance == 0
    assert np.isfinite(running)


def test_a_compile_per_shape(device, monkeypatch):
    """Counts the modules that are asked for, so that it does not matter what is cached."""
    sources, module = set(), device.module
    monkeypatch.setattr(device, "module", lambda source: sources.add(source) or module(source))
    for length in range(1000, 1100):
        # No other test has this eps, so no executor that has its module already can be reused.
        ab.batch_norm(ones(device, (1, 64, length)), eps=1.1e-5)
    assert 1 <= len(sources) <= 8


def test_wrong_wave_size(device):
    x = put(device, normal(4096, 64))
    _, saved = ab.layer_norm_forward(x, ones(device, 64), ones(device, 64))
    grads = ab.layer_norm_backward(ones(device, x.shape), saved)
    assert get(device, grads.dshift).tolist() == [4096] * 64


def test_a_vector_store_runs_into_the_next_row(device):
    rows = np.repeat(np.arange(7)[:, None], 769, 1)
    out = Guarded(device, ArraySpec(ab.Layout((7, 769), "f16")))
    ab.rms_norm(put(device, (-1) ** rows * (rows + 1), np.float16), out=out.array)
    assert np.array_equal(get(device, out.array), (-1) ** rows)
    assert out.is_intact(written=True)


def test_bf16_truncated_not_rounded(device):
    residual = put(device, np.full((2, 8), 0.005859375), BF16)
    for forward in (ab.layer_norm_forward, ab.rms_norm_forward):
        _, saved = forward(ones(device, (2, 8), BF16), residual=residual)
        assert np.all(get(device, saved.x).astype(float) == 1.0078125)


def test_misaligned_view(device):
    layout = ab.Layout((2, 257, 1200), "bf16", strides=(925200, 3600, 1))
    x = Guarded(device, ArraySpec(layout, offset=1), np.full(layout.shape, 2, BF16)).array
    y = ab.rms_norm(x, put(device, np.ones(1200), BF16, offset=1))
    assert np.all(get(device, y).astype(float) == 1)


@pytest.mark.parametrize("width", [12288, 32768, 65537, 262144])
@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_a_ceiling_on_width(device, norm, width):
    for way in ("forward", "backward"):
        assert check(f"{norm}_{way} x=f32:2x{width} scale=f32:{width}", device).ratio <= 1


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [
        (ml_dtypes.float8_e4m3fn, [0x38, 0x77, 0x80]),
        ("f8_e4m3", [0x38, 0x77, 0x80]),
        (ml_dtypes.float8_e4m3fnuz, [0x40, 0x7F, 0x00]),
        ("f8_e4m3fnuz", [0x40, 0x7F, 0x00]),
    ],
)
def test_the_two_fp8_families_confused(device, dtype, bits):
    y = ab.reorder(put(device, [1.0, 240, -0.0], np.float32), dtype=dtype)
    assert get(device, y).view(np.uint8).tolist() == bits


def test_zero_point_under_a_permutation(device):
    x = np.resize(np.arange(251, dtype=np.uint8), (1, 33, 32, 128)).transpose(0, 2, 3, 1)
    assert ab.Layout.of(x) == ab.Layout((1, 32, 128, 33), "u8", "adbc")
    y = get(device, ab.reorder(put(device, x), "abcd", dtype="f32", src_zero_point=1))
    assert y.flags.c_contiguous
    np.testing.assert_array_equal(y, np.float32(x) - 1, strict=True)


def test_an_option_silently_ignored(device):
    y = ab.rms_norm(put(device, [1, 2, 3, 4], np.float32), dtype="u8", dst_scale=0.01)
    np.testing.assert_array_equal(get(device, y), np.uint8([37, 73, 110, 146]), strict=True)


def test_grid_y_overflow(device):
    x = np.arange(70000 * 12, dtype=np.int32).reshape(70000, 3, 2, 2)
    y = ab.reorder(put(device, x), "nhwc")
    assert ab.Layout.of(y).tag == "acdb"
    assert np.array_equal(get(device, y), x)


def test_the_result_read_though_it_is_not_added_to(device):
    out = put(device, np.full((3, 5), np.nan, np.float32))
    ab.matmul(ones(device, (3, 2)), ones(device, (2, 5)), out=out)
    assert (get(device, out) == 2).all()


def test_a_scale_lost_past_the_first_tile(device):
    x, weights, out = (ones(device, shape) for shape in ((300, 8), (8, 300), (300, 300)))
    ab.matmul(x, weights, src_scale=0.5, post_ops=[ab.post.sum(2)], out=out)
    assert (get(device, out) == 6).all()


def test_f16_computed_as_bf16(device):
    x = put(device, [1 + 2**-10, -1], np.float16)
    assert get(device, ab.matmul(x, ones(device, 2, np.float16))) == 2**-10


# The rest are too large for the host, which checks their plans.

MANY_ROWS = [("bf16", 2**23 + 1, 3), ("f16", 2**24 + 1, 4)]
LONG_ARRAYS = [524289, 1048577]
NARROW, SQUARE = "batch_norm_forward x=f32:1000000x16", "batch_norm_forward x=f32:4000x4000"
# Leaving most of a GPU idle costs a factor of ten or more.
SLOWEST_RATIO = 3


@pytest.fixture
def cupy(gpu, cupy_gpu):
    import cupy

    harness(gpu).release_memory()
    yield cupy
    harness(gpu).release_memory()


def rows_of(cupy, gpu, row, count):
    """`count` copies of a 16-bit row, and their bits. CuPy handles only the bits."""
    bits = cupy.empty((count, row.size), np.uint16)
    bits[...] = cupy.asarray(row.view(np.uint16))
    return harness(gpu).view(bits, 0, bits.shape, row.dtype, bits.strides), bits


@every_target
@pytest.mark.parametrize(("dtype", "rows", "width"), MANY_ROWS)
def test_launch_limit_passed_silently_in_the_plan(target, dtype, rows, width):
    chosen = plan(f"layer_norm_forward x={dtype}:{rows}x{width}", HostDevice(target)).plan.kernels[
        0
    ]
    assert 0 < max(blocks for _, blocks in chosen.grid(target)) * chosen.threads < 2**32


@pytest.mark.parametrize(("dtype", "rows", "width"), MANY_ROWS)
def test_launch_limit_passed_silently(gpu, cupy, dtype, rows, width):
    row = np.arange(width).astype({"bf16": BF16, "f16": np.float16}[dtype])
    x, _ = rows_of(cupy, gpu, row, rows)
    y, y_bits = rows_of(cupy, gpu, np.full_like(row, np.nan), rows)
    ab.layer_norm(x, out=y)
    wide = row.astype(float)
    wanted = ((wide - wide.mean()) / np.sqrt(wide.var() + EPS)).astype(row.dtype)
    first = y_bits[0].get().view(row.dtype)
    np.testing.assert_allclose(first.astype(float), wanted.astype(float), rtol=0, atol=1e-6)
    assert bool((y_bits == y_bits[0]).all())


@every_target
@pytest.mark.parametrize("rows", LONG_ARRAYS)
def test_32_bit_offsets_in_the_plan(target, rows):
    for way in ("forward", "backward"):
        executor = plan(f"rms_norm_{way} x=f16:{rows}x4096", HostDevice(target))
        assert executor.plan.kernels[0].index_bits == 64


@pytest.mark.parametrize("rows", LONG_ARRAYS)
def test_32_bit_offsets(gpu, cupy, rows):
    needed = 2 * rows * 4096 * 2 + 2**30
    if cupy.cuda.runtime.memGetInfo()[0] < needed:
        pytest.skip(f"needs {needed / 2**30:.0f} GiB of free GPU memory")
    x, y = cupy.full((rows, 4096), 2, np.float16), cupy.zeros((rows, 4096), np.float16)
    # An offset that wraps round lands on the first row, whose signs and variance are different.
    signs = np.sign(normal(4096)).astype(np.float16)
    x[-1] = cupy.asarray(3 * signs)
    _, saved = ab.rms_norm_forward(x, out=y)
    assert np.array_equal(y[-1].get(), signs)
    for row in (0, rows // 2, rows - 2):
        assert np.all(y[row].get() == 1)
    np.testing.assert_allclose(saved.variance.get(), [4] * (rows - 1) + [9], rtol=1e-6)


@every_target
def test_stores_lost_past_2_gib_in_the_plan(target):
    executor = plan("matmul x=bf16:32769x8 weights=bf16:8x32769", HostDevice(target))
    assert executor.plan.kernels[0].index_bits == 64


@pytest.mark.parametrize("vendor", ["0", "1"])
def test_stores_lost_past_2_gib(gpu, cupy, monkeypatch, vendor):
    monkeypatch.setenv("AMD_BACKEND_VENDOR_BLAS", vendor)
    x, weights = ones(gpu, (32769, 8), BF16), ones(gpu, (8, 32769), BF16)
    y, bits = rows_of(cupy, gpu, np.full(32769, np.nan, BF16), 32769)
    product = ab.Matmul(ab.Layout.of(x), ab.Layout.of(weights), device=gpu)
    product.execute(x, weights=weights, y=y, scratch=cupy.empty(product.scratch_size, np.uint8))
    assert bool((bits == np.array(8, BF16).view(np.uint16).item()).all())


@every_target
def test_idle_on_narrow_input_in_the_plan(target):
    launches = plan(NARROW, HostDevice(target)).plan.kernels[0].grid(target)
    passes_over_x = [blocks for kernel, blocks in launches if not kernel.startswith("finish")]
    assert min(passes_over_x) >= target.compute_units


def test_idle_on_narrow_input(gpu):
    def seconds(line):
        trial = Trial(Problem.parse(line), gpu)
        trial.execute()
        return timing.time_executor(trial, gpu, timing.array_sets(trial, gpu))

    assert seconds(NARROW) <= SLOWEST_RATIO * seconds(SQUARE)


def as_row(device, *values):
    return put(device, np.array(values, np.float32).reshape(1, 1, -1))


@pytest.mark.parametrize("channels", [1, 16], ids=["direct", "tiles"])
def test_data_gradient_where_the_stride_does_not_divide_the_filter(device, channels):
    weights = np.tile(np.float32([1, 2, 3, 4]), (1, channels, 1))
    x = ones(device, (1, channels, 8), np.float32)
    _, saved = ab.convolution_forward(x, put(device, weights), stride=3)
    dx = ab.convolution_backward(as_row(device, 1, 1), saved).dx
    assert get(device, dx).tolist() == [[[1, 2, 3, 5, 2, 3, 4, 0]] * channels]


def test_groups_interleaved(device):
    x, weights = np.float32([1, 10]).reshape(1, 2, 1, 1), np.float32([[1, 2], [3, 4]])
    y = ab.deconvolution(put(device, x), put(device, weights.reshape(2, 2, 1, 1)), groups=2)
    assert get(device, y).ravel().tolist() == [1, 2, 30, 40]


def test_output_padding(device):
    x, weights = as_row(device, 1, 10), as_row(device, 1, 2, 3)
    y = ab.deconvolution(x, weights, stride=2, padding=1, output_padding=1)
    assert get(device, y).ravel().tolist() == [2, 13, 20, 30]


@every_target
def test_a_compile_for_each_size(target):
    lines = (
        f"convolution_forward x=f16:1x64x{n}x{n} weights=f16:64x64x3x3" for n in range(100, 200)
    )
    programs = [plan(line, HostDevice(target)).program for line in lines]
    assert len({m.source for p in programs for m in (*p.modules, *p.reserve)}) <= 4


VIDEO = "x=f16:1x128x67x258x258:{tag} weights=f16:128x128x3x3x3:{tag}"


@every_target
@pytest.mark.parametrize("tag", ["abx", "axb"])
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_workspace_many_times_the_input_in_the_plan(target, way, tag):
    executor = plan(f"convolution_{way} {VIDEO.format(tag=tag)}", HostDevice(target))
    assert executor.scratch_size <= 256 * 2**20 + executor.ports.layouts["weights"].nbytes
    assert executor.workspace_size == 0


@pytest.mark.parametrize("tag", ["abx", "axb"])
def test_workspace_many_times_the_input(gpu, cupy, tag):
    """Each plane of x holds its own number, so one that is read from another box shows."""
    planes = cupy.arange(67, dtype=np.float16).reshape(67, 1, 1)
    x = ab.reorder(cupy.broadcast_to(planes, (1, 128, 67, 258, 258)), tag)
    weights = cupy.full((128, 128, 3, 3, 3), 1 / 128, np.float16)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    y = ab.convolution(x, weights)
    assert pool.total_bytes() - before <= y.nbytes + 256 * 2**20 + weights.nbytes
    assert bool((y == 27 * planes[1:-1]).all())


def test_wrong_past_a_batch_size(device):
    weights = [(ones(device, (4, 1), np.float32), put(device, np.zeros((4, 1), np.float32)))] * 2
    y, _ = ab.rnn(ones(device, (2, 1000, 1), np.float32), weights, "lstm", direction="concat")
    wanted = np.float32([[[0.369606, 0.545346]], [[0.545346, 0.369606]]]).repeat(1000, axis=1)
    np.testing.assert_allclose(get(device, y), wanted, rtol=2e-6)
