"""A fused module takes any arguments, copies whole and keeps nothing alive."""

import copy
import functools
import gc
import inspect
import pickle
import weakref

import pytest
import torch

import amd_backend.torch as abt
from tests.pytorch.support import Block, assert_same, resnet, with_converted
from tests.pytorch.written import (
    RESNET_FUSIONS,
    Calls,
    Written,
    images,
    own_fusions,
)

pytestmark = pytest.mark.usefixtures("host", "fresh")


class Skip(Written):
    def forward(self, x, skip, gain=1):
        return (skip + self.bn(x)).relu() * gain


class Subtracting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        function = torch.sub if function.__name__ == "add" else function
        return super().__torch_function__(function, types, arguments, keywords or {})


@pytest.mark.parametrize(
    "residual",
    [
        lambda x: x,
        lambda x: 2,
        lambda x: x[:1],
        lambda x: x.double(),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.as_subclass(Subtracting),
    ],
)
def test_any_residual(residual):
    (stock, ours), x, skip = with_converted(Skip(None), fuse=True), images(), residual(images())
    assert own_fusions(ours) == "bn + add + relu"
    found, wanted = ours(x, skip), stock(x, skip)
    torch.testing.assert_close(found, wanted, check_stride=True, rtol=1e-5, atol=1e-5)
    assert type(found) is type(wanted)


def test_an_add_in_place_keeps_its_type():
    stock, ours = with_converted(Block(8, 8), fuse=True)
    with torch.autocast("cpu"):
        assert ours(images()).dtype == stock(images()).dtype == torch.bfloat16


def test_a_fused_module_passes_for_its_class():
    (stock, ours), x = with_converted(Skip(None), fuse=True), images()
    assert list(inspect.signature(ours.forward).parameters) == ["x", "skip", "gain"]
    torch.testing.assert_close(ours(x, skip=x), stock(x, skip=x))
    torch.testing.assert_close(ours(x, x, 3), stock(x, x, 3))
    torch.testing.assert_close(ours.tail[:2](x), stock.tail[:2](x))


def test_fusion_survives_copies_and_a_second_conversion():
    stock, ours = with_converted(resnet(), fuse=True)
    again = abt.convert(copy.deepcopy(ours), fuse=True, verbose=False)
    shallow = copy.copy(copy.deepcopy(ours))
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), again, shallow):
        assert abt.fusions(twin) == RESNET_FUSIONS
        assert_same(copy.deepcopy(stock), twin, torch.randn(4, 3, 6, 6))


def test_a_replica_runs_its_own_submodules():
    (_, ours), (stock, other) = (with_converted(Block(8, 8), fuse=True) for _ in range(2))
    replica = ours._replicate_for_data_parallel()
    replica._modules.update(other._modules)
    assert len(abt.fusions(replica)) == 2
    torch.testing.assert_close(replica(x := images()), stock(x), rtol=1e-5, atol=1e-5)


def _keeps_nothing(m, x):
    return m.second(m.bn(m.first(x)).relu())


def test_results_are_freed_after_their_last_use():
    collected = []

    def first(x):
        collected.append(weakref.ref(y := x * 2))
        return y

    make = functools.partial(Written, _keeps_nothing, first=Calls(first))
    ours = abt.convert(make(second=Calls(lambda x: collected[0]())), fuse=True, verbose=False)
    assert own_fusions(ours) == "bn + relu"
    with torch.no_grad():
        assert ours(images()) is None
    model = weakref.ref(ours)
    del ours
    gc.collect()
    assert model() is None
