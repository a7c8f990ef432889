"""A model that an earlier release saved. It must load whole, so never make the file again.

It is torch.save of {"model": m, "state": m.state_dict()}, where m is convert(stock(), fuse=True)
after one forward pass in training.
"""

from pathlib import Path

import torch
from torch import nn

import amd_backend.torch as abt
from tests.pytorch.blocks import Preset
from tests.pytorch.support import Block, assert_same


class Shared(nn.SyncBatchNorm):
    pass


def stock():
    return nn.Sequential(Preset(), nn.ReLU(), Block(8, 4), nn.LayerNorm(6), Shared(4))


def test_a_stored_model_and_its_state_load_and_work(host, fresh):
    stored = torch.load(Path(__file__).with_name("fused_model.pt"), weights_only=False)
    ours, plain = stored["model"], stock()
    assert abt.fusions(ours) == ["0 + relu", "2.bn1 + relu", "2.bn2 + add + relu"]
    assert isinstance(ours[0], Preset)
    assert isinstance(ours[0], abt.BatchNorm2d)
    assert isinstance(ours[4], abt.SyncBatchNorm)
    for model in (plain, abt.convert(stock(), fuse=True, verbose=False)):
        model.load_state_dict(stored["state"])
    for training in (True, False):
        assert_same(plain.train(training), ours.train(training), torch.randn(4, 8, 6, 6))
