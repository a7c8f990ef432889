#!/usr/bin/env python3
"""Times amd_backend on a GPU. See docs/performance.md."""

import os
import sys
from pathlib import Path

path = filter(None, [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")])
command = [sys.executable, "-P", "-m", "tools.benchmark", *sys.argv[1:]]
os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": os.pathsep.join(path)})
