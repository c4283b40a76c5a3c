"""Write the table of PyTorch's C functions for ATen operators, from the headers in PyTorch's folder.

The functions' own headers give the C types, and the operators' schemas say what those mean and what is written.
With --check, it changes nothing and fails if the table is stale.
"""

import argparse
import re
import sys
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "src/aoti/imports/foreign/table.rs"
FAMILIES = ("cuda", "cpu", "aten")

# Each of a schema's types, with its kind in src/aoti/foreign/shim.rs and its type in C.
KINDS = {
    "Tensor": ("Tensor", "AtenTensorHandle"),
    "Tensor?": ("MaybeTensor", "AtenTensorHandle*"),
    "Tensor[]": ("Tensors", "AtenTensorHandle*"),
    "Tensor?[]": ("MaybeTensors", "AtenTensorHandle**"),
    "int": ("Int", "int64_t"),
    "int?": ("MaybeInt", "int64_t*"),
    "int[]": ("Ints", "int64_t*"),
    "int[]?": ("MaybeInts", "int64_t**"),
    "float": ("Float", "double"),
    "float?": ("MaybeFloat", "double*"),
    "float[]?": ("MaybeFloats", "double**"),
    "bool": ("Bool", "int32_t"),
    "bool?": ("MaybeBool", "int32_t*"),
    "bool[]": ("Bools", "int32_t*"),
    "str": ("Text", "char*"),
    "str?": ("MaybeText", "char**"),
    "ScalarType": ("DType", "int32_t"),
    "ScalarType?": ("MaybeDType", "int32_t*"),
    "Layout?": ("MaybeLayout", "int32_t*"),
    "MemoryFormat?": ("MaybeMemoryFormat", "int32_t*"),
    "Device?": ("MaybeDevice", "int32_t*"),
    "Generator?": ("Generator", "AtenGeneratorHandle*"),
}
# The parameters that C adds, by the pattern of their names.
ADDED = {
    (r".*_len_", "int64_t"): "Length",
    (r".*_index_", "int32_t"): "DeviceIndex",
    (r"ret\d+", "AtenTensorHandle*"): "Result",
    (r"ret\d+", "int64_t*"): "KnownResult",
}
# A copy of plain elements cannot stand for what these give or do.
NOT_ELEMENTS = re.compile(r"aten::(resize_|resize_as_|set_|_?to_sparse|_efficientzerotensor)(\..*)?")


def schemas(include: Path) -> dict[str, tuple[str, str, str]]:
    """The name, the parameters and the results of each operator, by its name in C."""
    text = (include / "ATen/RegistrationDeclarations.h").read_text()
    found = re.findall(r'"schema": "aten::([\w.]+)\((.*)\) -> (.*?)", "dispatch"', text)
    return {name.replace(".", "_"): (f"aten::{name}", parameters, results) for name, parameters, results in found}


def functions(include: Path) -> dict[str, tuple[str, list[str]]]:
    """The parameters of each function, and the families that have it."""
    found: dict[str, tuple[str, list[str]]] = {}
    for family in FAMILIES:
        text = (include / f"torch/csrc/inductor/aoti_torch/generated/c_shim_{family}.h").read_text()
        for name, parameters in re.findall(rf"AOTITorchError aoti_torch_{family}_(\w+)\((.*)\);", text):
            known, families = found.setdefault(name, (parameters, []))
            if known != parameters:
                sys.exit(f"{name} has other parameters for {family}")
            families.append(family)
    return found


def kind_of(name: str, c_type: str, types: dict[str, str]) -> str:
    if name not in types:
        return next(kind for (pattern, its), kind in ADDED.items() if re.fullmatch(pattern, name) and its == c_type)
    plain = re.sub(r"\(.*\)|(?<=\[)\d+", "", types[name]).replace("SymInt", "int")
    kind, expected = KINDS[re.sub(r"Scalar\b", "float", plain)]
    if c_type != expected:
        sys.exit(f"the parameter {name} is a {types[name]}, but C has {c_type} for it")
    return kind


def line(function: str, c_parameters: str, families: list[str], schema: tuple[str, str, str]) -> str | None:
    operator, parameters, results = schema
    returns_view = re.search(r"Tensor\(\w+( -> \*)?\)", results)
    if returns_view or NOT_ELEMENTS.fullmatch(operator):
        return None
    types = {name: its for its, name in re.findall(r"(?:^|, )([A-Za-z]\S*) (\w+)", parameters)}
    fields = []
    for parameter in c_parameters.split(", "):
        c_type, name = parameter.removeprefix("const ").split()
        written = " written" * ("!" in types.get(name, ""))
        # These two are keywords of Rust.
        fields.append(f"{name}{'_' * (name in ('self', 'unsafe'))}: {kind_of(name, c_type, types)}{written}")
    return f'    "{operator}" {function} [{" ".join(map(str.upper, families))}] ({", ".join(fields)})\n'


def table(include: Path) -> str:
    known = schemas(include)
    # A function that gained a parameter has a number for each later version.
    lines = (
        line(name, *its, known.get(name) or known[re.sub(r"_v\d+$", "", name)])
        for name, its in sorted(functions(include).items())
    )
    head = "//! PyTorch's C functions for ATen operators. Written by tools/generate_shims.py.\n\n"
    return head + "shims! {\n" + "".join(filter(None, lines)) + "}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", type=Path, help="the folder that has PyTorch's `include`")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    text = table(options.torch / "include")
    if not options.check:
        TABLE.write_text(text)
    elif TABLE.read_text() != text:
        sys.exit(f"{TABLE} is stale; run {sys.argv[0]} {options.torch}")


if __name__ == "__main__":
    main()
