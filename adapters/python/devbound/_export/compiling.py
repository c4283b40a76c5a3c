"""Compiles a traced method, and puts compiled methods into a package with their signatures."""

import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor.package import package_aoti

from .sizes import Point, Sizes
from .tracing import Traced

SIGNATURE_VERSION = 1

_OPTIONS = {
    "aot_inductor.package": True,
    "cpp.cxx": (None, str(Path(__file__).with_name("portable-g++"))),
    "cpp.vec_isa_ok": False,
}
# Weights inside the libraries would be stored once for each method.
_SHARED_WEIGHTS = {
    "aot_inductor.package_constants_in_so": False,
    "aot_inductor.package_constants_on_disk_format": "pickle_weights",
}


class Compiled:
    def __init__(self, traced: Traced, is_alone: bool, options: Mapping[str, Any]) -> None:
        self.traced = traced
        # PyTorch's loader looks for this name.
        self.name = "model" if traced.name == "forward" else traced.name
        options = {**_OPTIONS, **({} if is_alone else _SHARED_WEIGHTS), **options}
        # Inductor adds to this dictionary, and its default is one for the whole process.
        options["aot_inductor.metadata"] = dict(options.get("aot_inductor.metadata", {}))
        graph: Any = traced.program.module(check_guards=False)
        with warnings.catch_warnings():
            # One is about PyTorch's own code, and the other about a setting that devbound has at the load.
            warnings.filterwarnings("ignore", ".*LeafSpec|TensorFloat32")
            self._files: Any = torch._inductor.aot_compile(graph, traced.args, traced.kwargs, options=options)
        self.sizes = Sizes(traced)

    def signature(self, least: Point) -> dict[str, Any]:
        traced = self.traced
        described = zip(
            traced.input_names(), traced.inputs, self.sizes.bounds(least), traced.changes_input, strict=True
        )
        inputs = [
            {
                "name": name,
                "dtype": str(example.dtype).removeprefix("torch."),
                "min": least_shape,
                "max": largest_shape,
                "order": example.dim_order(),
                "changed": is_changed,
            }
            for name, example, (least_shape, largest_shape), is_changed in described
        ]
        return {
            "version": SIGNATURE_VERSION,
            "inputs": inputs,
            "relations": self.sizes.relations(),
            "guards": self.sizes.guards(),
            "state": traced.state,
        }

    def files_with(self, metadata: Mapping[str, str], folder: Path) -> list[Any]:
        """The metadata's files are copied to `folder`, since the originals are in Inductor's cache."""
        folder.mkdir(exist_ok=True)

        def amended(file: Any) -> Any:
            if not (isinstance(file, str) and file.endswith("_metadata.json")):
                return file
            copy = folder / Path(file).name
            copy.write_text(json.dumps({**json.loads(Path(file).read_text()), **metadata}))
            return str(copy)

        return [amended(file) for file in self._files]


def pack(methods: Sequence[Compiled], least: Sequence[Point], metadata: Mapping[str, str], path: Path) -> None:
    """`least` has each method's lower bounds. Other files are left beside `path`."""
    files = {}
    for index, (method, bounds) in enumerate(zip(methods, least, strict=True)):
        # The methods are those of one module, so a name means one buffer.
        stated = {"devbound.signature": json.dumps(method.signature(bounds)), "devbound.state": "shared"}
        files[method.name] = method.files_with({**metadata, **stated}, path.with_name(f"metadata{index}"))
    package_aoti(str(path), files)
