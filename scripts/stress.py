#!/usr/bin/env python3
"""Hammers amd_backend with seeded random problems. See docs/checking.md."""

import os
import sys
from pathlib import Path

path = filter(None, [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")])
command = [sys.executable, "-P", "-m", "tools.stressing", *sys.argv[1:]]
os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": os.pathsep.join(path)})
