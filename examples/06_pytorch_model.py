"""Take one training step of a PyTorch model: stock, under enable, and converted."""

import copy
from typing import Any

import torch
from torch import nn

import amd_backend.torch as abt

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # PyTorch says "cuda" on ROCm too


def gradients(model: Any, images: Any) -> Any:
    model.zero_grad()
    model(images).square().mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def main() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # so that the three agree closely
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.MaxPool2d(2))
    model, images = model.to(DEVICE), torch.randn(8, 3, 18, 18, device=DEVICE)
    stock = gradients(model, images)

    # The model is unchanged. On a GPU, enable() needs no argument.
    with abt.enable(device=DEVICE):
        torch.testing.assert_close(gradients(model, images), stock)
    print(abt.report())

    # Here the batch norm takes in its activation.
    converted = abt.convert(copy.deepcopy(model), fuse=True)
    torch.testing.assert_close(gradients(converted, images), stock)


if __name__ == "__main__":
    main()
