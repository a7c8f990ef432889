"""Small models, and comparisons of a converted one with the stock one."""

import contextlib
import copy

import pytest
import torch
from torch import nn

from amd_backend.torch import convert, report, tally

only_on_gpu = pytest.mark.parametrize("place", ["gpu"], indirect=True)


class Block(nn.Module):
    """Written as torchvision's are."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs)
        self.relu, self.downsample = nn.ReLU(inplace=True), None
        if inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


def resnet():
    stem = nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)
    return nn.Sequential(*stem, Block(8, 8), Block(8, 16), *head)


def transformer():
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, 2, nn.RMSNorm(32), enable_nested_tensor=False)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(6 * 32, 4))


def with_converted(stock, **options):
    """The model with random norm parameters, and a converted copy."""
    for module in stock.modules():
        if "Norm" in type(module).__name__:
            for parameter in module.parameters():
                nn.init.uniform_(parameter, 0.5, 1.5)
    return stock, convert(copy.deepcopy(stock), verbose=False, **options)


def results_of(model, x, run=None):
    """The output, each gradient and the state after one pass."""
    x = x.detach().requires_grad_()
    model.zero_grad()
    y = (run or model)(x)
    weights = torch.arange(y.numel(), device=y.device).sin().reshape(y.shape)
    (y * weights).sum().backward()
    gradients = {f"{name}.grad": p.grad for name, p in model.named_parameters()}
    return {"y": y, "dx": x.grad, **gradients, **model.state_dict()}


@contextlib.contextmanager
def counting():
    """Gives a dict, which is then filled with the rows of `report` for the calls within."""
    tally.start_again()
    yield (rows := {})
    rows.update({row.operator: row for row in report()})


def declined(rows):
    return {reason for row in rows.values() for reason in row.reasons}


def assert_same(stock, ours, x, run=None, declines=False, **tolerances):
    """Unless it `declines`, every call must run on our kernels."""
    with counting() as rows:
        found = results_of(ours, x, run)
    assert declines or not declined(rows)
    wanted = results_of(stock, x)
    torch.testing.assert_close(found, wanted, **({"rtol": 2e-4, "atol": 2e-4} | tolerances))
    return found, wanted
