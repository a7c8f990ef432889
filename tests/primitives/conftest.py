"""Fixtures for the comparisons with PyTorch."""

import pytest

from tests.support import require


@pytest.fixture
def functional():
    return require("torch").nn.functional
