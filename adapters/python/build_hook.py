"""Builds the native parts of the wheel. DEVBOUND_BUILD_PROFILE names Cargo's profile, which is otherwise `release`."""

import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nanobind
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# nanobind needs the stable ABI of 3.12.
IS_STABLE_ABI = sys.version_info >= (3, 12)


def compile_extension(root: Path, target: Path, is_optimized: bool) -> Path:
    """An earlier result is kept while the sources, the flags and nanobind stay the same."""
    bindings, native = Path(nanobind.__file__).parent, root / "adapters/python/native"
    flags = ["-std=c++17", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-DNDEBUG"]
    flags += ["-O2" if is_optimized else "-O0", "-fno-strict-aliasing"]
    flags += ["-DPy_LIMITED_API=0x030c0000"] if IS_STABLE_ABI else []
    command = [*shlex.split(os.environ.get("CXX", "c++")), *flags, f"-I{sysconfig.get_path('include')}"]
    texts = [file.read_text() for file in (*sorted(native.iterdir()), root / "include/devbound.h")]
    digest = hashlib.sha256(repr([command, sys.version, nanobind.__version__, texts]).encode()).hexdigest()
    extension = target / f"python-extension/{digest[:16]}.so"
    if not extension.exists():
        extension.parent.mkdir(parents=True, exist_ok=True)
        command += [f"-I{root}/include", f"-isystem{bindings}/include", f"-isystem{bindings}/ext/robin_map/include"]
        # As one unit, the files compile in a third of the time.
        unit = "".join(f'#include "{source}"\n' for source in sorted(native.glob("*.cpp")))
        partial = extension.with_suffix(f".{os.getpid()}")
        command += [f"{bindings}/src/nb_combined.cpp", "-xc++", "-", "-o", str(partial)]
        subprocess.run(command, input=unit, text=True, check=True)
        partial.rename(extension)
    return extension


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("devbound cannot be installed as editable, since its libraries go inside the package")
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            raise RuntimeError("devbound needs the GIL, so it cannot be built for a free-threaded Python")
        root, profile = Path(self.root), os.environ.get("DEVBOUND_BUILD_PROFILE", "release")
        target = root / os.environ.get("CARGO_TARGET_DIR", "target")
        built = target / ("debug" if profile == "dev" else profile)
        with ThreadPoolExecutor() as beside_cargo:
            extension = beside_cargo.submit(compile_extension, root, target, profile != "dev")
            cargo = ["cargo", "build", "--locked", "--workspace", "--profile", profile, "--target-dir", str(target)]
            subprocess.run(cargo, cwd=root, check=True)

        python_tag = "cp312-abi3" if IS_STABLE_ABI else "cp311-cp311"
        suffix = ".abi3.so" if IS_STABLE_ABI else sysconfig.get_config_var("EXT_SUFFIX")
        build_data["pure_python"] = False
        build_data["tag"] = f"{python_tag}-{sysconfig.get_platform().replace('-', '_')}"
        build_data["shared_scripts"] = {str(built / "devbound"): "devbound"}
        build_data["force_include"] = {
            str(extension.result()): f"devbound/_native{suffix}",
            str(built / "libdevbound.so"): "devbound/lib/libdevbound.so.0",
            str(built / "libdevbound_sim.so"): "devbound/lib/libdevbound_sim.so",
            str(root / "include"): "devbound/include",
        }
