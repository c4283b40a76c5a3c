"""The command `devbound-flags`, for C and C++ programs that use the package's copy of the library."""

import shlex
from pathlib import Path

from ._nvidia import pip_libraries


def main() -> None:
    package = Path(__file__).parent
    folders = dict.fromkeys([package / "lib", *(path.parent for path in pip_libraries())])
    flags = [f"-I{package / 'include'}", str(package / "lib/libdevbound.so.0")]
    # The older kind of search path also holds for the libraries that devbound opens.
    flags += ["-Wl,--disable-new-dtags", *(f"-Wl,-rpath,{folder}" for folder in folders)]
    print(shlex.join(flags))
