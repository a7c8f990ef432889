"""SyncBatchNorm."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

import amd_backend.torch as abt
from amd_backend.torch import distributed
from tests.pytorch.support import Block, assert_same, with_converted
from tests.support import finish, start_python


def from_moments(x, parts, eps=1e-5):
    moments = torch.stack([distributed.local_moments(part) for part in parts])
    return distributed.batch_norm_from_moments(x, None, None, None, moments, eps, False)


@pytest.mark.slow
def test_two_ranks_agree_with_one_process(place, tmp_path):
    program = Path(__file__).with_name("two_ranks.py")
    ranks = [
        start_python(program, rank, place, tmp_path / "store", GLOO_SOCKET_IFNAME="lo")
        for rank in range(2)
    ]
    for output in [finish(rank) for rank in ranks]:
        assert output.count("agrees:") == 11
        assert "one collective each way" in output


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float16, 100), (torch.bfloat16, 2.0**100), (torch.float64, 2.0**900)]
)
@pytest.mark.parametrize("shape", [(9, 8, 6, 6), (9000, 3)], ids=["first", "folded"])
def test_uneven_parts_give_the_whole_batchs_result(place, dtype, size, shape):
    x = (torch.randn(shape, device=place, dtype=torch.float64).add(3) * size).to(dtype)
    parts = x.tensor_split([2, 2, 3])
    ys, *_, counts = zip(*(from_moments(part, parts, 0.0) for part in parts), strict=True)
    wanted = nn.functional.batch_norm(x.double() / size, None, None, training=True, eps=1e-99)
    torch.testing.assert_close(torch.cat(ys), wanted.to(dtype))
    assert counts[0].tolist() == [x.numel() // shape[1]] * shape[1]


def test_sums_of_dy_may_overflow_in_one_process_or_in_their_total(place):
    x = torch.randn(40, 3, 5, device=place)
    dy = torch.randn_like(x).add(1) * torch.tensor([1e37, 2.5e36, 1e-30], device=place).view(3, 1)
    *_, workspace, count = from_moments(x, x.chunk(2))
    parts = list(zip(dy.chunk(2), x.chunk(2), strict=True))
    sums = [distributed.local_sums(*part, workspace, False) for part in parts]
    kept = x[:20], None, workspace, sums[0], sums[0] + sums[1], count
    dx = distributed.gradients_from_sums(dy[:20], *kept, False, False)[0]
    wide = x.double().requires_grad_()
    nn.functional.batch_norm(wide, None, None, training=True).backward(dy.double())
    unit = dy.abs().amax((0, 2), keepdim=True)
    torch.testing.assert_close(dx / unit, wide.grad[:20].float() / unit)


def test_a_narrow_process_takes_a_wide_ones_large_sums(place):
    x, dy = torch.randn(2, 40, 3, 5, device=place).half().float()
    dy[20:] = 1e37
    weight, parts = torch.full((3,), 1e-35, device=place), (x[:20].half(), x[20:])
    *_, workspace, count = from_moments(x, parts)
    own = distributed.local_sums(dy[:20].half(), parts[0], workspace, False)
    total = own + distributed.local_sums(dy[20:], parts[1], workspace, False)
    kept = parts[0], weight, workspace, own, total, count
    dx = distributed.gradients_from_sums(dy[:20].half(), *kept, False, False)[0]
    wide = x.double().requires_grad_()
    nn.functional.batch_norm(wide, None, None, weight.double(), training=True).backward(dy.double())
    torch.testing.assert_close(dx, wide.grad[:20].half())


@pytest.mark.parametrize("size", [1, 2.0**100])
def test_processes_may_differ_in_type(place, size):
    """As when only some are under autocast."""
    half, single = torch.randn(2, 4, 8, 6, 6, device=place).add(3)
    parts = half.half(), single * size
    whole = torch.cat([part.double() for part in parts])
    wanted = nn.functional.batch_norm(whole, None, None, training=True).chunk(2)
    for part, own in zip(parts, wanted, strict=True):
        y = from_moments(part, parts)[0]
        torch.testing.assert_close(y, own.to(part.dtype))


def test_without_a_process_group_it_is_a_batch_norm(place):
    stock, ours = with_converted(nn.SyncBatchNorm(8).to(place))
    assert type(ours) is abt.SyncBatchNorm
    assert_same(stock, ours, torch.randn(4, 8, 6, 6, device=place))


synchronize = abt.SyncBatchNorm.convert_sync_batchnorm


class Frozen:
    def train(self, mode=True):
        return super().train(False)

    def reset_parameters(self):
        super().reset_parameters()
        nn.init.constant_(self.weight, 3)

    def _check_input_dim(self, input):
        if input.dim() != 4:
            raise ValueError("images only")

    def _load_from_state_dict(self, *arguments):
        self.loaded = True
        super()._load_from_state_dict(*arguments)


class FrozenStock(Frozen, nn.BatchNorm2d):
    pass


class FrozenSync(Frozen, nn.SyncBatchNorm):
    pass


class FrozenOurs(Frozen, abt.BatchNorm2d):
    pass


class FrozenOurSync(Frozen, abt.SyncBatchNorm):
    pass


class FrozenBase(Frozen, _BatchNorm):
    pass


@pytest.mark.parametrize("kind", [FrozenStock, FrozenSync, FrozenOurs, FrozenOurSync, FrozenBase])
@pytest.mark.parametrize("fused_first", [False, True])
def test_overrides_are_kept(host, kind, fused_first):
    model = nn.Sequential(kind(8), nn.ReLU())
    synchronize(abt.convert(model, fuse=True, verbose=False) if fused_first else model, "group")
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        norm, x = twin.train()[0], torch.randn(4, 8, 6, 6)
        assert isinstance(norm, kind)
        assert isinstance(norm, abt.SyncBatchNorm)
        assert (type(norm).forward, norm.process_group) == (abt.SyncBatchNorm.forward, "group")
        assert abt.fusions(twin) == ["0 + relu"] * (fused_first and kind is not FrozenBase)
        norm.load_state_dict(norm.state_dict())
        norm.reset_parameters()
        torch.testing.assert_close(twin(x), (3 * x).relu(), rtol=1e-4, atol=1e-4)
        assert norm.loaded
        with pytest.raises(ValueError, match="images only"):
            twin(torch.ones(4, 8))


def test_synchronized_norms_keep_their_order(host):
    """Or a process in which a hook undoes the fusion would pair the wrong collectives."""
    stock, ours = with_converted(Block(8, 16), fuse=True)
    assert abt.fusions(synchronize(ours)) == ["bn1 + relu"]
    assert_same(stock, ours, torch.randn(4, 8, 6, 6))


class Own(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


class Grouped(nn.BatchNorm2d):
    process_group = "mine"


class Rebuilt(nn.BatchNorm2d):
    def __reduce__(self):
        return Rebuilt, (self.num_features,)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Own, "1 is a Own, which cannot be synchronized because it has its own forward$"),
        (nn.LazyBatchNorm2d, "it is lazy and has not run yet$"),
        (
            lambda n: parametrize.register_parametrization(nn.BatchNorm2d(n), "bias", nn.Tanh()),
            "it has a parametrization$",
        ),
        (Grouped, "it has its own process_group$"),
        (Rebuilt, "its own __reduce__"),
    ],
)
def test_a_norm_that_cannot_be_synchronized_is_refused_before_any_change(make, reason):
    model = nn.Sequential(nn.BatchNorm2d(8), make(8))
    classes = [type(module) for module in model]
    with pytest.raises(TypeError, match=reason):
        synchronize(model)
    assert [type(module) for module in model] == classes
    assert not hasattr(model[0], "process_group")
