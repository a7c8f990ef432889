"""A test that takes `place` runs on PyTorch's CPU, and on its GPU if there is one."""

import importlib.util
import os

import pytest

from tests.support import require

# In CI a missing PyTorch is an error. Elsewhere these tests are left out.
if importlib.util.find_spec("torch") is None and not os.environ.get("CI"):
    collect_ignore_glob = ["*.py"]


@pytest.fixture(params=["cpu", "gpu"])
def place(request):
    torch = require("torch")
    torch.manual_seed(0)
    if request.param == "cpu":
        request.getfixturevalue("host")
        return "cpu"
    request.getfixturevalue("any_gpu")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    torch._C._set_cudnn_allow_tf32(False)  # importing PyTorch's own tests locks the public flag
    return "cuda"


@pytest.fixture
def fresh():
    """The same random numbers, and nothing compiled."""
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(autouse=True)
def _enable_needs_pytorch_2_9(monkeypatch):
    if not hasattr(require("torch").library, "get_kernel"):
        monkeypatch.setattr("amd_backend.torch.enable", lambda **_: pytest.skip("PyTorch is 2.8"))


@pytest.fixture
def without_cudnn():
    """On NVIDIA, most convolutions are served only then."""
    import torch

    torch._C._set_cudnn_enabled(False)
    yield
    torch._C._set_cudnn_enabled(True)
