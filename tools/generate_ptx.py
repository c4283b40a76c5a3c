"""Compile each CUDA source of the library to the PTX that is committed in src/kernel/generated.

Needs `pip install nvidia-cuda-nvrtc-cu12==12.4.127`: the oldest supported driver must be able to read the result.
With --check, it changes nothing and fails if any PTX is stale.

A source is compiled for sm_70, unless it has lines like `// Builds NAME.ptx with OPTIONS`: then once for each.
"""

import argparse
import ctypes
import re
import sys
from importlib import metadata
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"
GENERATED = SOURCES / "kernel/generated"


def open_nvrtc() -> ctypes.CDLL:
    wheel = metadata.distribution("nvidia-cuda-nvrtc-cu12")
    folder = Path(str(wheel.locate_file("nvidia/cuda_nvrtc/lib")))
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.12.4"))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def read_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_to_ptx(nvrtc: ctypes.CDLL, source: Path, own_options: str) -> str:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    options = [option.encode() for option in ("--std=c++17", f"--include-path={SOURCES}", *own_options.split())]
    if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) != 0:
        sys.exit(read_text(nvrtc, program, "ProgramLog"))
    return read_text(nvrtc, program, "PTX")


def builds(source: Path) -> list[tuple[str, str]]:
    stated = re.findall(r"^// Builds (\S+) with (.*)$", source.read_text(), re.MULTILINE)
    return stated or [(f"{source.stem}.ptx", "-arch=compute_70")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    nvrtc = open_nvrtc()
    for source in sorted(SOURCES.rglob("*.cu")):
        for name, options in builds(source):
            ptx = compile_to_ptx(nvrtc, source, options)
            target = GENERATED / name
            if not check:
                target.write_text(ptx)
            elif target.read_text() != ptx:
                sys.exit(f"{target} is stale; run {sys.argv[0]}")


if __name__ == "__main__":
    main()
