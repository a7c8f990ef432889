"""Forks and signals, while a call compiles or runs on the host."""

import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.core import function
from amd_backend.devices import host as host_module
from amd_backend.devices.host import Emulation
from amd_backend.devices.source import KERNEL_ROOT
from tests.support import run_python

# Each thread counts, with no barrier, until it has made `steps` steps or is told to stop.
COUNTING = """
struct Args { volatile long* state; long steps; };
#define KERNEL static void
KERNEL count(const Args a) {
  for (long i = 0; i < a.steps && !a.state[1]; ++i) a.state[0] = a.state[0] + 1;
}
"""
X = np.float32([-1, 2])
SECONDS_TO_REACT = 2  # on a busy machine; the launches below would take days


class Counter:
    def __init__(self, emulation=None):
        self._emulation = emulation or Emulation()
        self._module = self._emulation.load(COUNTING, 64)
        self._state = np.zeros(2, np.int64)
        self.run(steps=0)

    def run(self, blocks=1, steps=2**50):
        arguments = np.int64([self._state.ctypes.data, steps]).tobytes()
        self._emulation.run(self._module, "count", blocks, 64, 64, arguments)

    @property
    def count(self):
        return int(self._state[0])

    def stop(self):
        self._state[1] = 1


def relu_works():
    return ab.eltwise(X, "relu").tolist() == [0, 2]


@pytest.fixture(autouse=True)
def _compiled(host):
    assert relu_works()


@pytest.fixture
def soon():
    """Calls a signal handler in a tenth of a second."""
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1))
    before = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: (signal.signal(signal.SIGUSR1, handler), timer.start())
    timer.join()
    signal.signal(signal.SIGUSR1, before)


@pytest.fixture
def other_launch():
    """A launch that another thread has under way, and that must end well."""
    counter = Counter()
    with ThreadPoolExecutor(1) as pool:
        launch = pool.submit(counter.run)
        while not counter.count:
            time.sleep(0.001)
        yield counter
        assert not launch.done()
        counter.stop()
        launch.result()


def assert_is_interrupted(call, soon):
    soon(signal.default_int_handler)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        call()
    assert time.monotonic() - start < SECONDS_TO_REACT


def holds_in_a_child(condition):
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "flags", [(), pytest.param(("-DPORTABLE_FIBERS",), marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("blocks", "steps"), [(1, 2**50), (2**32 - 1, 0)], ids=["long", "many"])
def test_ctrl_c_ends_a_launch_for_good(soon, flags, blocks, steps):
    counter = Counter(Emulation(flags=flags))
    assert_is_interrupted(lambda: counter.run(blocks, steps), soon)
    count = counter.count
    assert ThreadPoolExecutor(1).submit(relu_works).result(60)
    counter.run(steps=1)
    assert counter.count == count + 64


def test_ctrl_c_ends_a_real_call(soon):
    x = np.broadcast_to(np.float32(1), 2**40)
    executor = ab.Reduce(ab.Layout.of(x), "sum", device="host")
    executor.runs_on.module(executor.program.modules[0].source)
    assert_is_interrupted(lambda: ab.reduce(x, "sum"), soon)
    assert relu_works()


def test_ctrl_c_ends_a_wait_for_another_threads_launch(soon, other_launch):
    assert_is_interrupted(relu_works, soon)


def test_a_signal_handler_may_call_the_library(soon):
    counter, results, steps = Counter(), [], 2**16
    soon(lambda *_: results.append(relu_works()))
    launches = 0
    while not results:
        counter.run(blocks=8, steps=steps)
        launches += 1
    assert (results, counter.count) == ([True], launches * 8 * 64 * steps)


def test_every_loop_of_a_kernel_is_short_or_can_be_interrupted():
    files = [p for p in KERNEL_ROOT.glob("*/*.h*") if p.parent.name != "host"]
    code = re.sub("//.*", "", "".join(path.read_text() for path in files))
    others = host_module._LONG_LOOP.sub("", code)
    assert not re.findall(r".*(?:\bwhile \(|(?<!UNROLLED )(?<!NO_UNROLL )\bfor \().*", others)


def test_a_fork_neither_waits_for_a_launch_nor_carries_it_on(other_launch):
    def goes_its_own_way():
        count = other_launch.count
        return relu_works() and other_launch.count == count

    assert holds_in_a_child(goes_its_own_way)


def test_a_child_finds_the_locks_free(host):
    held, done = threading.Event(), threading.Event()

    def hold():
        with host._compiling, function._changing_cache:
            held.set()
            done.wait()

    threading.Thread(target=hold).start()
    held.wait()
    try:
        assert holds_in_a_child(lambda: ab.softmax(np.float32([[3] * 4])).sum() == 1)
    finally:
        done.set()


FORK_WHILE_COMPILING = """
import os, pathlib, sys, time
from concurrent.futures import ThreadPoolExecutor
from amd_backend.devices.toolchain import Compiler

folder = pathlib.Path(sys.argv[1])
script = f'touch {folder}/started; until [ -e {folder}/go ]; do sleep 0.01; done; cp "$1" "$3"'
build = ThreadPoolExecutor(1).submit(Compiler(("sh", "-c", script, "sh"), "", ()).build, "text")
while not (folder / "started").exists():
    time.sleep(0.001)
if not os.fork():
    sys.exit()  # with all that Python does at exit
assert os.wait()[1] == 0
reader, writer = os.pipe()
if not os.fork():
    os.close(writer)
    os._exit(len(os.read(reader, 1)))  # it outlives the build
(folder / "go").touch()
assert build.result(60).read_text() == "text"
print("built")
"""


def test_children_leave_their_parents_build_alone(tmp_path):
    output = run_python("-c", FORK_WHILE_COMPILING, tmp_path, AMD_BACKEND_CACHE_DIR=tmp_path)
    assert output.endswith("built\n")
