"""run_hiprtc.py SOURCE OUTPUT OPTION...: hipRTC, in a process of its own because it can crash."""

import sys
from pathlib import Path
from typing import Any

from hip import hiprtc


def fetch(program: Any, get_size: Any, get: Any) -> bytearray:
    _, size = get_size(program)
    data = bytearray(size)
    get(program, data)
    return data


def main(source: str, output: str, *options: str) -> None:
    _, program = hiprtc.hiprtcCreateProgram(Path(source).read_bytes(), b"kernel.hip", 0, [], [])
    (status,) = hiprtc.hiprtcCompileProgram(program, len(options), [o.encode() for o in options])
    if int(status):
        log = fetch(program, hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog)
        sys.exit(f"{status!r}\n{log.decode(errors='replace')}")
    Path(output).write_bytes(fetch(program, hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode))


if __name__ == "__main__":
    main(*sys.argv[1:])
