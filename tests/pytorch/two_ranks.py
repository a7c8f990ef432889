"""two_ranks.py RANK PLACE FILE: SyncBatchNorm under DistributedDataParallel, beside one process."""

import copy
import datetime
import sys
from unittest import mock

import torch
from torch import distributed, nn

import amd_backend.torch as abt
from tests.pytorch.support import Block

SPLITS = {"even": 3, "uneven": 5, "one sample": 1, "empty": 0}


def mine(tensor, split):
    return tensor[:split] if distributed.get_rank() == 0 else tensor[split:]


def compare(whole, wrapped, x, split, tolerance, dx_unit=1):
    """`whole` sees all the batch, in float64."""
    weights = torch.randn_like(x)
    all_x, own_x = x.double().requires_grad_(), mine(x, split).requires_grad_()
    whole.zero_grad(), wrapped.zero_grad()
    all_y, own_y = whole(all_x), wrapped(own_x)
    (all_y * weights).sum().backward()
    (own_y * mine(weights, split)).sum().mul(2).backward()  # the ranks' gradients are averaged
    own_dx, all_dx = own_x.grad.double() / 2 / dx_unit, all_x.grad / dx_unit
    found = own_y, own_dx, [p.grad for p in wrapped.parameters()], [*wrapped.buffers()]
    wanted = mine(all_y, split), mine(all_dx, split), [p.grad for p in whole.parameters()]
    torch.testing.assert_close(
        found, (*wanted, [*whole.buffers()]), rtol=tolerance, atol=tolerance, check_dtype=False
    )


def models(stock, fuse=False):
    ours = abt.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(stock))
    ours = abt.convert(ours, fuse=fuse, verbose=False)
    return stock.double(), nn.parallel.DistributedDataParallel(ours)


def main(place):
    for fuse, memory_format in ((False, torch.contiguous_format), (True, torch.channels_last)):
        block = Block(8, 8).to(place, memory_format=memory_format)
        block.bn1.momentum = None
        whole, wrapped = models(block, fuse)
        assert len(abt.fusions(wrapped)) == 2 * fuse
        for name, split in SPLITS.items():
            x = torch.randn(6, 8, 6, 6, device=place).contiguous(memory_format=memory_format)
            compare(whole, wrapped, x, split, 2e-4)
            print("agrees:", name)

    # The ranks' means differ by less than their rounding, which the merge must not lose.
    whole, wrapped = models(nn.BatchNorm2d(8, momentum=1.0).to(place))
    x = torch.randn(6, 8, 6, 6, device=place) + 1e6
    compare(whole, wrapped, x, 2, 2e-4)
    torch.testing.assert_close(wrapped.module.running_var, whole.running_var.float())
    print("agrees: large mean")

    # Variances beyond f32 both ways, and a channel that is large in only one rank.
    sizes = torch.tensor([1e-28, 3e-24, 1, 3e19, 1e30, 1e37, 1, 1], device=place).view(8, 1, 1)
    extreme = torch.randn_like(x) * sizes
    extreme[:2, 6] *= 1e30
    extreme[2:, 7] *= 1e30
    untracked = nn.BatchNorm2d(8, eps=1e-99, track_running_stats=False)
    deviation = extreme.double().std((0, 2, 3), keepdim=True)
    compare(*models(untracked.to(place)), extreme, 2, 2e-4, dx_unit=1 / deviation)
    print("agrees: any size")

    norm, x = wrapped.module, mine(x - 1e6, 2).requires_grad_()
    collectives = {
        name: mock.Mock(wraps=getattr(distributed, name))
        for name in ("all_gather_into_tensor", "all_reduce")
    }
    with mock.patch.multiple(distributed, **collectives):
        y = norm(x)
        assert [collective.call_count for collective in collectives.values()] == [1, 0]
        (wanted,) = torch.autograd.grad(y.sin().sum(), x)
        norm.eval()(x).sum().backward()
        assert [collective.call_count for collective in collectives.values()] == [1, 1]
    print("one collective each way")

    # On the CPU: with gloo, PyTorch 2.11 crashes in any compiled all-gather of GPU tensors.
    norm, x, wanted = norm.cpu(), x.detach().cpu().requires_grad_(), wanted.cpu()
    compiled = torch.compile(norm.train(), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(torch.autograd.grad(compiled(x).sin().sum(), x)[0], wanted)
    print("agrees: compiled")


if __name__ == "__main__":
    rank, place, file = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    distributed.init_process_group(
        "gloo", f"file://{file}", datetime.timedelta(seconds=120), world_size=2, rank=int(rank)
    )
    main(place)
    distributed.destroy_process_group()
