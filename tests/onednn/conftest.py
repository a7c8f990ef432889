import pytest

from tests.onednn import library
from tests.portability.support import require_toolchain


@pytest.fixture(scope="package", autouse=True)
def _onednn():
    require_toolchain("onednn")
    assert library.version() == (3, 13, 4)
    yield
    library.worker().shutdown()
    library.worker.cache_clear()
