"""SyncBatchNorm."""

from pathlib import Path

import pytest
import torch
from torch import nn

import amd_backend.torch as abt
from tests.pytorch.support import assert_same, with_converted
from tests.support import finish, start_python


@pytest.mark.slow
def test_two_ranks_agree_with_one_process(place, tmp_path):
    program = Path(__file__).with_name("two_ranks.py")
    ranks = [
        start_python(program, rank, place, tmp_path / "store", GLOO_SOCKET_IFNAME="lo")
        for rank in range(2)
    ]
    for output in [finish(rank) for rank in ranks]:
        assert output.count("agrees:") == 10
        assert "one collective each way" in output


def test_without_a_process_group_it_is_a_batch_norm(place):
    stock, ours = with_converted(nn.SyncBatchNorm(8).to(place))
    assert type(ours) is abt.SyncBatchNorm
    assert_same(stock, ours, torch.randn(4, 8, 6, 6, device=place))


def test_a_norm_that_cannot_be_synchronized_is_refused_before_any_change():
    class Own(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).relu()

    model = nn.Sequential(nn.BatchNorm2d(8), Own(8))
    with pytest.raises(TypeError, match="1 is a Own"):
        abt.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(model[0]) is nn.BatchNorm2d
