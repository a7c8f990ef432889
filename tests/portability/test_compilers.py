"""The vendors' own compilers build every kernel, and AMD's build them as planned."""

import dataclasses
import itertools
import math
import re
from pathlib import Path

import pytest

from amd_backend import BackendError
from amd_backend.checking.problem import Problem
from amd_backend.checking.records.rnn import network
from amd_backend.core.dtypes import CONVERTIBLE
from amd_backend.devices.host import HostDevice
from amd_backend.devices.source import KERNEL_ROOT, expand, kernel_names
from amd_backend.devices.target import TARGETS
from tests.portability.covering import covering_sources
from tests.portability.support import require_toolchain
from tests.support import plan, run_python
from tools.benchmark import awkward, cases, convolutions, products
from tools.benchmark.rnns import rnns
from tools.kernel_report import reports
from tools.offline.code_object import read_kernels
from tools.offline.faults import faults
from tools.offline.toolchains import ALL_BUILDS, AMD_BUILDS, CLANG, HIPRTC, Compiled, run_llvm

pytestmark = pytest.mark.portability


def builds(chosen):
    ids = [f"{toolchain.name}-{architecture}" for toolchain, architecture in chosen]
    return pytest.mark.parametrize(("toolchain", "architecture"), chosen, ids=ids)


def members(families):
    return [problem for family in families.values() for problem in family]


def faults_after_replacing(line, old, new):
    require_toolchain(*CLANG.parts)
    executor = plan(line, HostDevice(TARGETS["gfx942"]))
    text = executor.program.modules[0].source.text
    assert old in text
    kernels = read_kernels(CLANG.compile(text.replace(old, new), "gfx942"))
    return " ".join(faults(executor, kernels))


@builds(ALL_BUILDS)
def test_a_covering_set_compiles(toolchain, architecture, monkeypatch):
    require_toolchain(*toolchain.parts)
    files = sorted(path.relative_to(KERNEL_ROOT).as_posix() for path in KERNEL_ROOT.rglob("*.hip"))
    # A toolchain's targets divide the files that they build in depth.
    share = files[toolchain.architectures.index(architecture) :: len(toolchain.architectures)]
    built_below = []
    if (toolchain, architecture) in AMD_BUILDS:
        built_below = [*cases(), *members(products()), *members(convolutions()), *members(rnns())]
    sources = covering_sources(TARGETS[architecture], share, built_below, monkeypatch)
    texts = {source.file: source.text for source in sources.values()}
    unused = {"tiles/few_rows.hip"} if architecture == "gfx1030" else set()  # no matrix cores
    assert texts.keys() == {*files} - unused
    # Only outside a namespace can a name of ours clash with one of the compiler's.
    own = [text for file, text in texts.items() if file in share]
    alone = {text: Compiled(toolchain.compile(text, architecture)) for text in own}
    rest = (source.text for source in sources.values() if source.text not in alone)
    compiled = alone | toolchain.compile_all(rest, architecture)
    for line, source in sources.items():
        path, prefix = compiled[source.text]
        code = path.read_bytes()
        assert all(f"{prefix}{name}".encode() in code for name in kernel_names(source.text)), line


@builds(ALL_BUILDS)
def test_all_conversions_compile(toolchain, architecture):
    require_toolchain(*toolchain.parts)
    seen = set()
    types = f"#define TYPES {', '.join(element.name for element in CONVERTIBLE)}\n"
    text = (
        types
        + expand("common/plan.h", seen)
        + expand(str(Path(__file__).with_name("conversions.hip")), seen)
    )
    assert b"convert_all" in toolchain.compile(text, architecture).read_bytes()


@builds(AMD_BUILDS)
def test_the_benchmarks_code_is_as_planned(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    assert not [text for text, found in reports(toolchain, architecture, cases()) if found]


@builds([(HIPRTC, "gfx942"), (CLANG, "gfx950"), (HIPRTC, "gfx1100"), (CLANG, "gfx1201")])
def test_awkward_shapes_are_as_planned(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    problems = members(awkward())
    assert not [text for text, found in reports(toolchain, architecture, problems) if found]


@builds(AMD_BUILDS)
def test_products_are_as_planned(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    others = (
        "x=bf16:4096x4096:ba weights=f16:4096x4096",
        "x=f16:4096x4096:ba weights=f16:4096x4096",
        "x=f64:4096x4096 weights=f64:4096x4096",
        "x=f8_e4m3:4096x4096 weights=f8_e4m3:4096x4096:ba",
        "x=f8_e5m2fnuz:4096x4096 weights=f8_e5m2fnuz:4096x4096:ba",
        "x=u8:4096x4096 weights=s8:4096x4096 src_zero_point=3 weights_scale=f32:4096",
        "x=f16:4096x4096 weights=s4:4096x4096:ba group=128,1 weights_scale=f16:32x4096",
        "x=f16:8x4096 weights=f16:4096x4096",
    )
    problems = members(products())
    problems += [Problem.parse(f"matmul {line}") for line in others]
    assert not [text for text, found in reports(toolchain, architecture, problems) if found]


@builds(AMD_BUILDS)
def test_convolutions_are_as_planned(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    others = (
        "convolution_forward x=u8:8x64x56x56:nhwc weights=s8:64x64x3x3 padding=1 src_zero_point=3 "
        "weights_scale=f32:64x1x1x1 dtype=u8 dst_scale=2",
        "convolution_forward x=s8:8x64x56x56:nhwc weights=s8:64x1x3x3 groups=64 src_scale=0.5",
        "convolution_backward x=f32:8x64x4000 weights=f32:64x1x127 groups=64",
        "deconvolution_backward x=bf16:1x64x9x30x30 weights=bf16:64x64x3x3x3 stride=2",
    )
    problems = members(convolutions())
    problems += map(Problem.parse, others)
    assert not [text for text, found in reports(toolchain, architecture, problems) if found]


@builds(AMD_BUILDS)
def test_rnns_are_as_planned(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    problems = members(rnns())
    other = f"{network('vanilla_gru', 'bf16', (9, 40, 64), 64, direction='sum')} lengths=s32:40"
    problems += [Problem.parse(f"rnn_{way} {other}") for way in ("forward", "backward")]
    assert not [text for text, found in reports(toolchain, architecture, problems) if found]


@pytest.mark.parametrize(
    ("fault", "old", "new"),
    [
        ("has no matrix instruction", "using Step = struct Mfma", "using Step = struct Fma"),
        (
            "waits for the next tile before multiplying",
            "columns.fetch();",
            "columns.fetch(); __builtin_amdgcn_s_waitcnt(0);",
        ),
    ],
)
def test_planted_faults_show_in_a_products_code(fault, old, new):
    assert fault in faults_after_replacing("matmul x=f32:512x512 weights=f32:512x512:ba", old, new)


@builds([(HIPRTC, "gfx942"), (CLANG, "gfx1201")])
@pytest.mark.parametrize("way", ["forward", "backward"])
@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_{way} x={t}:4096x{width} scale={t}:{width} shift={t}:{width}",
        "batch_norm_{way} x={t}:{images}x512x{pixels} activation=relu",
    ],
)
def test_the_most_that_is_held_in_registers_does_not_spill(toolchain, architecture, way, line):
    require_toolchain("clang-22", *toolchain.parts)
    device = HostDevice(TARGETS[architecture])
    largest = []
    for t, odd in itertools.product(("bf16", "f32", "f64"), (0, 1)):
        sizes = [
            {"width": 1024 * n - odd, "images": 16 * n, "pixels": 64 - odd} for n in range(1, 70)
        ]
        lines = [line.format(way=way, t=t, **size) for size in sizes]
        held = [line for line in lines if "in_registers" in plan(line, device).plan.variant]
        largest.append(held[-1])
    largest += [
        re.sub(r" scale=\S+", "", line) for line in largest if has_no_room_for_scale(line, device)
    ]
    checked = reports(toolchain, architecture, [Problem.parse(line) for line in largest])
    for line, (text, found) in zip(largest, checked, strict=True):
        if has_no_room_for_scale(line, device):
            found = [f for f in found if not re.match("row_gradients .* one by one", f)]
        assert not found, text


def has_no_room_for_scale(line, device):
    """In registers or in the kernel's 40 KiB of LDS. Its packs then load as they are needed."""
    if not line.startswith("layer_norm_backward") or "scale=" not in line:
        return False
    executor = plan(line, device)
    scale = executor.ports.layouts["scale"]
    too_large = math.prod(scale.shape) * scale.element.itemsize > 40 * 1024
    return too_large and not executor.plan.kernels[0].constants["PREFETCH"]


@builds([(HIPRTC, "gfx942"), (CLANG, "gfx1201")])
def test_norm_backward_is_as_planned_with_an_f32_scale_or_an_addend(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    lines = (
        "layer_norm_backward x=bf16:{x} scale=f32:{width} shift=f32:{width}",
        "layer_norm_backward x=f16:{x} scale=f32:{width} shift=f32:{width}",
        "layer_norm_backward x=bf16:{x} scale=bf16:{width} shift=bf16:{width} add_to_dx=bf16:{x}",
        "layer_norm_backward x=f32:{x} scale=f32:{width} shift=f32:{width} add_to_dx=f32:{x}",
        "rms_norm_backward x=bf16:{x} scale=f32:{width}",
        "rms_norm_backward x=bf16:{x} scale=f32:{width} residual=bf16:{x}",
        "rms_norm_backward x=bf16:{x} scale=bf16:{width} add_to_dx=bf16:{x}",
        "rms_norm_backward x=bf16:{x} scale=f32:{width} add_to_dx=bf16:{x}",
    )
    problems = [
        Problem.parse(line.format(x=f"8192x{width}", width=width))
        for line, width in itertools.product(lines, (768, 1024, 4096, 8192))
    ]
    assert not [text for text, found in reports(toolchain, architecture, problems) if found]


@builds([(HIPRTC, "gfx942"), (CLANG, "gfx1201")])
def test_sharing_a_module_changes_no_figure(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)
    lines = ("layer_norm_backward x=bf16:99x768", "reorder x=f32:64x64 layout=ba post_ops=gelu_erf")
    texts = [
        plan(line, HostDevice(TARGETS[architecture])).program.modules[0].source.text
        for line in lines
    ]
    for text, (path, prefix) in toolchain.compile_all(texts, architecture).items():
        assert prefix
        assert read_kernels(path, prefix) == read_kernels(toolchain.compile(text, architecture))


def test_a_fault_among_good_kernels_is_reported():
    require_toolchain(*CLANG.parts)
    text = plan("reorder x=f32:8", HostDevice(TARGETS["gfx942"])).program.modules[0].source.text
    with pytest.raises(BackendError, match="undeclared_name"):
        CLANG.compile_all([text, f"{text}int n = undeclared_name;"], "gfx942")


@builds([(HIPRTC, "gfx942"), (CLANG, "gfx1201")])
def test_quantization_is_not_fused(toolchain, architecture):
    require_toolchain("clang-22", *toolchain.parts)

    def fused(options):
        executor = plan(f"reorder x=f32:4096 {options}", HostDevice(TARGETS[architecture]))
        code = toolchain.compile(executor.program.modules[0].source.text, architecture)
        return re.findall(r"v_\w*(?:fma|mad|mac)\w*_f32", run_llvm("llvm-objdump", "-d", code))

    assert not fused("src_scale=0.3 dst_zero_point=2")
    assert fused("post_ops=linear(0.3,2)")


def test_the_report_is_one_command():
    require_toolchain(*CLANG.parts)
    output = run_python("-m", "tools.kernel_report", "--target=gfx950", "--match=x=bf16:8x4096")
    assert all(
        word in output for word in ("VGPRs", "LDS", "waves/SIMD", "row_gradients", "0 faults")
    )


@builds([(HIPRTC, "gfx1100"), (CLANG, "gfx1201")])
def test_a_plan_for_the_wrong_wave_size_does_not_build(toolchain, architecture):
    require_toolchain(*toolchain.parts)
    source = plan("reorder x=f32:8", HostDevice(TARGETS["gfx942"])).program.modules[0].source
    with pytest.raises(BackendError, match="planned for another wave size"):
        toolchain.compile(source.text, architecture)


@pytest.mark.parametrize(
    ("fault", "old", "new"),
    [
        (
            "has no 16-byte load",
            "using X = View<f32, VECTOR, IndexMap<1, false>, IndexMap<1, true>>",
            "using X = View<f32, SCATTERED, IndexMap<1, false>, IndexMap<1, false>>",
        ),
        (
            "has no 16-byte store",
            "using Y = View<f32, VECTOR, IndexMap<1, false>, IndexMap<1, true>>",
            "using Y = View<f32, SCATTERED, IndexMap<1, false>, IndexMap<1, false>>",
        ),
        ("spills", "constexpr int PACKS = 8;", "constexpr int PACKS = 40;"),
        ("scratch memory", "constexpr int PACKS = 8;", "constexpr int PACKS = 40;"),
    ],
)
def test_planted_faults_show_in_the_code_object(fault, old, new):
    assert fault in faults_after_replacing("layer_norm_forward x=f32:64x32768", old, new)


def test_flushed_denormals_show_in_the_code_object():
    require_toolchain(*CLANG.parts)
    executor = plan("reorder x=f32:64 dtype=bf16", HostDevice(TARGETS["gfx942"]))
    careless = dataclasses.replace(
        CLANG, options=tuple(o for o in CLANG.options if "ieee" not in o)
    )
    kernels = read_kernels(careless.compile(executor.program.modules[0].source.text, "gfx942"))
    assert list(faults(executor, kernels)) == ["copy_packs flushes denormals"]
