"""What the portability tests share."""

from offline.toolchains import absent
from tests.support import missing


def require_toolchain(*parts):
    if lacking := absent(*parts):
        missing(f"{lacking[0]}: run scripts/install-toolchains")
