"""run_nvrtc.py SOURCE OUTPUT OPTION...: NVRTC, in a process that has its libraries on the path."""

import ctypes
import sys
from pathlib import Path


def main(source: str, output: str, *options: str) -> None:
    nvrtc, program = ctypes.CDLL("libnvrtc.so.13"), ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, data)
        return data.raw

    text = Path(source).read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, b"kernel.cu", 0, None, None)
    flags = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    if nvrtc.nvrtcCompileProgram(program, len(flags), flags):
        sys.exit(fetch("ProgramLog").decode(errors="replace"))
    Path(output).write_bytes(fetch("CUBIN"))


if __name__ == "__main__":
    main(*sys.argv[1:])
