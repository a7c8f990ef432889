"""python -m amd_backend: the amd-backend command."""

import sys

from amd_backend.cli import main

sys.exit(main())
