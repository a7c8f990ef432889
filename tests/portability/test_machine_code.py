"""What AMD's compilers make of the kernels, and that each check of it sees a planted fault."""

import re

import pytest

from amd_backend import Layout
from amd_backend.core.executor import Executor
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.portability.support import require_toolchain
from tests.support import plan, require
from tools.offline.code_object import Kernel, read_kernels
from tools.offline.faults import faults
from tools.offline.machine_code import Code
from tools.offline.toolchains import CLANG, HIPRTC

GRADIENTS = "layer_norm_backward x=bf16:8192x4096 scale=bf16:4096 shift=bf16:4096"
AUTOCAST_GRADIENTS = "layer_norm_backward x=bf16:8192x4096 scale=f32:4096 shift=f32:4096"
HALF_GRADIENTS = GRADIENTS.replace("bf16", "f16")  # sums cannot overflow, so there is one loop
SOFTMAX = "softmax x=f16:151296x197"
PREFETCH = "next.fetch(a, next_row);"
LOAD = "held[k] = operand.template load<VEC>(place(at));"
LOADS_IN_BRANCHES = ("BRANCH_FREE_LOADS = !DELAYS_LOADS", "BRANCH_FREE_LOADS = false")

# What is reported: a problem, and the text that is replaced in its source.
PLANTED = {
    "full division": ("eltwise x=f16:8192 op=swish", "__builtin_amdgcn_rcpf(x)", "1 / x"),
    "loses -0": (SOFTMAX, 'asm("" : "+v"(x));', ""),
    "flat accesses": (
        "layer_norm_forward x=f32:32x1048576",
        "in_global_memory(data)[i]",
        "data[i]",
    ),
    "straight after a prefetch": (AUTOCAST_GRADIENTS, *LOADS_IN_BRANCHES),
    "no loop with a prefetch": (HALF_GRADIENTS, "if constexpr (PREFETCH) data = next;", "break;"),
    "loads one by one": (SOFTMAX, LOAD, f"{LOAD} settle(held[k].words[0]);"),
    "1 resident blocks, not 2": (GRADIENTS, "SHARED_BYTES ? VEC : VEC / 2", "0 ? VEC : VEC"),
}


def compiled(toolchain, architecture, line, old="", new=""):
    require_toolchain("clang-22", *toolchain.parts)
    executor = plan(line, HostDevice(TARGETS[architecture]))
    text = executor.program.modules[0].source.text
    assert not old or text.count(old) == 1, "the kernel has changed: plant the fault anew"
    return executor, read_kernels(toolchain.compile(text.replace(old, new), architecture))


@pytest.mark.portability
@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_reported(fault):
    assert fault in " ".join(faults(*compiled(HIPRTC, "gfx942", *PLANTED[fault])))


@pytest.mark.portability
@pytest.mark.parametrize("used", ["next.spread", "next.dy[PACKS - 1].words[0]"])
def test_a_prefetch_that_is_used_at_once_is_reported(used):
    planted = compiled(HIPRTC, "gfx942", GRADIENTS, PREFETCH, f"{PREFETCH} settle({used});")
    assert "straight after a prefetch" in " ".join(faults(*planted))


@pytest.mark.portability
@pytest.mark.parametrize("architecture", ["gfx1030", "gfx1100", "gfx1201"])
def test_a_barrier_that_waits_for_a_prefetch_is_reported(architecture):
    assert not list(faults(*compiled(HIPRTC, architecture, GRADIENTS)))
    planted = compiled(HIPRTC, architecture, GRADIENTS, "Team<LANES, true>", "Team<LANES>")
    assert "prefetch at a barrier" in " ".join(faults(*planted))


@pytest.mark.portability
@pytest.mark.parametrize("left", [0, 1])
def test_a_wait_on_the_way_to_a_barrier_is_reported(left):
    store = "if (threadIdx.x % WAVE == 0) slots"
    wait = f'asm volatile("s_waitcnt vmcnt({left})"); {store}'
    planted = compiled(HIPRTC, "gfx1100", GRADIENTS, store, wait)
    assert "prefetch at a barrier" in " ".join(faults(*planted))


@pytest.mark.portability
@pytest.mark.parametrize(
    ("architecture", "by_8", "by_4"),
    [
        ("gfx942", ["row_ror:8"], ["row_half_mirror", "quad_perm:[3,2,1,0]"]),
        ("gfx1201", ["row_xmask:8"], ["row_xmask:4"]),
    ],
)
def test_shuffles_within_16_lanes_move_the_right_lanes_by_dpp(architecture, by_8, by_4):
    """The host does not run these, so the disassembler says what their control words mean."""
    on_16_lanes = "softmax x=f16:151296x101"
    code = compiled(CLANG, architecture, on_16_lanes)[1]["softmax_rows"].code
    text = " ".join(instruction.text for instruction in code.instructions)
    butterfly = [*by_8, *by_4, "quad_perm:[2,3,0,1]", "quad_perm:[1,0,3,2]"]
    assert re.findall(r"(\S+) row_mask:0xf bank_mask:0xf", text) == 2 * butterfly
    assert not code.count("ds_bpermute")


def listing(*lines):
    return Code.parse("".join(f"\t{line} // {4 * i:012X}: 0\n" for i, line in enumerate(lines)))


@pytest.mark.parametrize(
    ("wait", "is_full"),
    [
        ("s_waitcnt vmcnt(0) lgkmcnt(0)", True),
        ("s_wait_loadcnt 0x0", True),
        ("s_wait_loadcnt_dscnt 0x1", True),
        ("s_waitcnt vmcnt(10)", False),
        ("s_waitcnt lgkmcnt(0)", False),
        ("s_wait_loadcnt 0x1", False),
        ("s_wait_loadcnt_dscnt 0x100", False),
    ],
)
def test_each_generations_waits_are_understood(wait, is_full):
    loop = ("s_nop 0", "global_load_b32", wait, "global_store_b32", "s_cbranch_scc1 65532")
    assert listing(*loop, "s_endpgm").waits_for_prefetch == is_full


@pytest.mark.parametrize(
    "wait", ["s_waitcnt vmcnt({})", "s_wait_loadcnt 0x{}", "s_wait_loadcnt_dscnt 0x{}00"]
)
@pytest.mark.parametrize(
    ("loads", "left", "is_fault"),
    [(6, 1, True), (6, 2, True), (6, 3, False), (6, 6, False), (2, 1, True), (2, 2, False)],
)
def test_a_wait_for_all_but_the_last_loads_of_a_prefetch(wait, loads, left, is_fault):
    body = (*["global_load_b32"] * loads, wait.format(left), "global_store_b32")
    code = listing("s_nop 0", *body, f"s_cbranch_scc1 {65535 - len(body)}", "s_endpgm")
    assert code.has_prefetch
    assert code.waits_for_prefetch == is_fault


def test_a_prefetch_needs_a_loop_with_loads():
    load, store = "global_load_b32", "global_store_b32"
    assert not listing(load, store, "s_endpgm").has_prefetch
    assert not listing(load, store, "s_cbranch_scc1 65534", "s_endpgm").has_prefetch


@pytest.mark.parametrize(
    ("architecture", "registers", "lds_bytes", "waves", "blocks"),
    [
        ("gfx942", 128, 32768, 4, 2),
        ("gfx942", 130, 32768, 3, 1),
        ("gfx942", 128, 33280, 2, 1),
        ("gfx1100", 96, 0, 16, 2),
        ("gfx1100", 97, 0, 12, 1.5),
        ("gfx1030", 64, 0, 16, 2),
        ("gfx1030", 65, 0, 12, 1.5),
        ("gfx1030", 129, 0, 7, 0.5),
    ],
)
def test_occupancy(architecture, registers, lds_bytes, waves, blocks):
    target = TARGETS[architecture]
    kernel = Kernel("k", target.wave_size, 512, registers, 0, 0, 0, lds_bytes, True, listing())
    assert (kernel.waves_per_simd(target), kernel.resident_blocks(target)) == (waves, blocks)


@pytest.mark.portability
@pytest.mark.parametrize("line", ["eltwise x=f16:8192 op=swish", SOFTMAX])
def test_a_quick_exponential_does_not_rescale_for_denormals(line):
    def vector_instructions(*replacement):
        (kernel,) = compiled(HIPRTC, "gfx942", line, *replacement)[1].values()
        return kernel.code.count("v_"), kernel.code.count("v_exp_f32")

    own, exponentials = vector_instructions()
    rescaling, _ = vector_instructions("__builtin_amdgcn_exp2f(x)", "exp2f(x)")
    assert rescaling >= own + 2 * exponentials > own


@pytest.mark.portability
@pytest.mark.parametrize("architecture", ["gfx942", "gfx1100"])
def test_the_norms_that_only_pytorch_calls_are_as_planned(architecture):
    """They save or read the inverse deviation, or count batches."""
    require("torch")
    require_toolchain("clang-22", *HIPRTC.parts)
    from amd_backend.torch import norms
    from amd_backend.torch.aten import statistics as aten

    def saving(*shape):
        return {"out": dict.fromkeys(("mean", "inv_std"), Layout(shape, "f32"))}

    images, rows = Layout((128, 256, 28, 28), "bf16", "nhwc"), Layout((8192, 4096), "bf16")
    channels, columns = [Layout(256, "f32")] * 2, [Layout(4096, "bf16")] * 2
    batch = aten.AtenBatchNormOp(images, *channels, **saving(256))
    group = aten.AtenGroupNormOp(Layout(images.shape, "bf16"), 32, *channels, **saving(128, 32))
    layer = aten.AtenLayerNormOp(rows, *columns, **saving(8192))
    fused = norms.CountingBatchNormOp(
        images, *channels, activation="silu", batches=Layout((), "s64")
    )
    for op in (
        *(batch, aten.AtenBatchNormBackwardOp(batch), group, aten.AtenGroupNormBackwardOp(group)),
        *(layer, aten.AtenLayerNormBackwardOp(layer), fused, norms.BatchNormBackwardOp(fused)),
    ):
        executor = Executor(op, HostDevice(TARGETS[architecture]))
        code = HIPRTC.compile(executor.program.modules[0].source.text, architecture)
        assert not list(faults(executor, read_kernels(code))), type(op).__name__
