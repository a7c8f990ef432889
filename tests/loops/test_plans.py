"""Plans for problems too large to run, on every target."""

import dataclasses
import math
import mmap

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import amd_backend as ab
from amd_backend.checking.dice import Dice
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.trial import plan
from amd_backend.core import plan as planning
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests import support
from tests.support import normal

MOST_BITS = 34
DEVICES = [HostDevice(target) for target in TARGETS.values()]


@st.composite
def shapes(draw):
    """Often next to a power of two in all, where the limits are."""
    bits = draw(st.sampled_from([29, 30, 31, 32, 33, MOST_BITS]) | st.integers(0, MOST_BITS))
    extents = []
    for _ in range(draw(st.integers(1, 4))):
        room = 2**bits // math.prod(extents)
        extent = 2 ** draw(st.integers(0, room.bit_length() - 1)) + draw(st.integers(-1, 3))
        extents.append(min(max(extent, 1), room))
    extents.append(max(1, 2**bits // math.prod(extents) - draw(st.integers(0, 1))))
    return tuple(draw(st.permutations(extents)))


IN_SLICES = (
    "in_turns",
    "into_slices",
    "through_a_temporary",
    "scales_then_map",
    "in_two_halves",
    "gradient_in_two_halves",
)


def assert_within_limits(executor):
    """From the layouts and the arguments, not from the plan's own bound."""
    for module in executor.program.modules:
        assert_step_within_limits(executor, module.step, "Index = s32" in module.source.constants)


def assert_step_within_limits(executor, chosen, narrow):
    target, largest = executor.runs_on.target, 2 ** (31 if narrow else 63) - 1
    assert 0 < chosen.threads <= 1024
    assert chosen.threads % target.wave_size == 0
    for _, blocks in chosen.grid(target):
        assert 0 < blocks * chosen.threads < 2**32

    # A step of another Op sees only its own slices, and a workspace's parts each start from 0.
    whole = executor.plan.variant not in IN_SLICES and chosen is executor.plan.kernels[0]
    used = executor.ports.layouts
    kind = type(executor).__name__.lower()
    if (in_passes := "convolution" in kind or "rnn" in kind) or "tiles/" in chosen.file:
        used = {place.array for place in chosen.places}
    if in_passes:
        whole = True
        if chosen.file.endswith("in_tiles.hip"):  # a box of an input has its own start
            used &= executor.results.keys()
        if "rnn" in kind:  # as has a layer's part of a state
            used &= {"x", "y", "dx", "dy"}
    for name, layout in executor.ports.layouts.items():
        if whole and name in used and name not in ("workspace", "scratch"):
            # A step that clears only the last block's padding starts there.
            start = min((p.offset for p in chosen.places if p.array == name), default=0)
            reach = (layout.nbytes - start) // layout.element.itemsize
            assert max(0 if start else layout.size, reach) <= largest, name
    for (_, tiles, *_), (_, blocks) in zip(
        [x for x in chosen.launches if x.tiles], chosen.grid(target), strict=True
    ):
        assert tiles + blocks <= largest
    for split in chosen.arguments.values():
        if isinstance(split, dict) and "round_step" in split:
            assert split["members"] + split["round_step"] <= largest
            assert split["parts"] * max(split["segments"], split["part_step"]) <= largest


def assert_scratch_is_small(executor, problem, shape):
    """Apart from batch norm's stand-ins, and the temporary of a long sum or a Packed concat."""
    primitive = problem.primitive
    x = max(executor.ports.layouts.values(), key=lambda layout: layout.size)
    x, parts = executor.ports.layouts.get("x", x), executor.plan.temporaries
    names = ("scale", "shift", "dscale", "dshift", "total", "whole")
    stand_ins = sum(size for name, (_, size) in parts.items() if name.split()[-1] in names)
    limit = max(0.05 * x.size * x.element.itemsize, 64 * 2**20)
    if primitive == "matmul":
        limit = 256 * 2**20
    if "convolution" in primitive:
        limit = 256 * 2**20 + executor.ports.layouts["weights"].nbytes
    if primitive.startswith("rnn"):  # one layer's gates and input, and its state twice
        network = executor.op.network
        gates = network.directions * network.gates * (network.hidden + 31)
        line = 2 * gates + 2 * max(network.outputs, x.shape[-1])
        limit = 256 * 2**20 + (network.steps + 2) * network.batch * line * x.element.itemsize * 2
    if primitive.startswith("sync_"):  # four stages, which pass on tables by channel
        limit = 4 * limit + 40 * 8 * shape[1]
    assert executor.scratch_size - stand_ins <= limit, (problem.line, executor.runs_on.target)


@pytest.mark.slow
@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
@settings(
    max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(shape=shapes(), seed=st.integers(0, 2**32))
def test_launches_are_legal_offsets_fit_and_scratch_is_small(record, shape, seed):
    problem = record.draw(Dice(seed), shape)
    for device in DEVICES:
        executor = plan(problem, device)
        assert_within_limits(executor)
        assert_scratch_is_small(executor, problem, shape)


def test_the_property_notices_a_narrow_index(monkeypatch):
    monkeypatch.setattr(planning, "INDEX_LIMIT", 2**40)
    with pytest.raises(AssertionError):
        assert_within_limits(support.plan(f"reorder x=u8:2x2:{2**31 - 1},1", DEVICES[0]))


def test_the_property_notices_a_grid_past_the_limit():
    device = HostDevice(dataclasses.replace(TARGETS["gfx942"], max_blocks=2**31))
    with pytest.raises(AssertionError):
        assert_within_limits(support.plan(f"layer_norm_forward x=f16:{2**28}x512", device))


def test_offsets_past_32_bits_reach_the_right_memory(host):
    """Only the pages that are touched take memory."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0)
    memory = mmap.mmap(-1, 2**33 + 4096, flags)
    x = np.ndarray((3, 16), np.float16, memory, strides=(2**32 + 32, 2))
    x[...] = values = normal(3, 16, dtype=np.float16)
    for function in (ab.layer_norm, ab.batch_norm, ab.reorder):
        assert np.array_equal(function(x), function(values))
