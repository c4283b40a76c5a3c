"""Builds the native parts of the wheel. DEVBOUND_BUILD_PROFILE names Cargo's profile, which is otherwise `release`."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("devbound cannot be installed as editable, since its libraries go inside the package")
        root, profile = Path(self.root), os.environ.get("DEVBOUND_BUILD_PROFILE", "release")
        target = root / os.environ.get("CARGO_TARGET_DIR", "target")
        built = target / ("debug" if profile == "dev" else profile)
        cargo = ["cargo", "build", "--locked", "--workspace", "--profile", profile, "--target-dir", str(target)]
        subprocess.run(cargo, cwd=root, check=True)

        extension, sources = built / "_native.abi3.so", sorted(root.glob("adapters/python/native/*.cpp"))
        flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]
        flags += [f"-I{sysconfig.get_path('include')}", f"-I{root / 'include'}"]
        # As one unit, they compile in a third of the time.
        unit = "".join(f'#include "{source}"\n' for source in sources).encode()
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        subprocess.run([*compiler, *flags, "-xc++", "-", "-o", extension], input=unit, check=True)

        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{sysconfig.get_platform().replace('-', '_')}"
        build_data["shared_scripts"] = {str(built / "devbound"): "devbound"}
        build_data["force_include"] = {
            str(extension): "devbound/_native.abi3.so",
            str(built / "libdevbound.so"): "devbound/lib/libdevbound.so.0",
            str(built / "libdevbound_sim.so"): "devbound/lib/libdevbound_sim.so",
        }
