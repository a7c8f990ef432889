"""What the portability tests share."""

from tests.support import missing
from tools.offline.toolchains import absent


def require_toolchain(*parts):
    if lacking := absent(*parts):
        missing(f"{lacking[0]}: run scripts/install-toolchains")
