"""PyTorch with the settings that it comes with, for any problem that it has."""

from amd_backend.checking.problem import Problem
from amd_backend.peers import Peer, convolution, formulas, matmul
from amd_backend.peers.pytorch import TorchPeer

_PEERS = TorchPeer({**formulas.TORCH, **convolution.FORMULAS}, vendor=True), matmul.PEER


def stock_peer(problem: Problem) -> Peer:
    return next(peer for peer in _PEERS if peer.takes(problem))
