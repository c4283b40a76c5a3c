"""Fail if the top-level modules of src/, or the files of src/aoti/, import each other in a circle.

A name counts as an import of the file that its path leads to. So inside a folder, import a name from the file that
defines it, and not through a `mod.rs` that uses your file.
"""

import re
import sys
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

# Comments, and the tests at the end of a file.
IGNORED = re.compile(r"//[^\n]*|#\[cfg\(test\)\]\nmod \w+ \{.*", re.DOTALL)
INNERMOST_LIST = re.compile(r"((?:\w+::)+)\{([^{}]*)\}")


def paths_in(code: str) -> Iterator[Module]:
    """Yield every path, with `a::{b, c}` as `a::b` and `a::c`."""
    code = IGNORED.sub("", code)
    while INNERMOST_LIST.search(code):
        code = INNERMOST_LIST.sub(lambda found: ",".join(found[1] + item.strip() for item in found[2].split(",")), code)
    return (tuple(path.split("::")) for path in re.findall(r"\w+(?:::\w+)+", code))


def imports_of(module: Module, code: str, modules: set[Module]) -> Iterator[Module]:
    """Yield the module that each path leads to. That is `module` itself for a path into another crate."""
    for path in paths_in(code):
        target = module
        for name in path:
            if name in ("crate", "super"):
                target = target[:-1] if name == "super" else ()
            elif (*target, name) in modules:
                target = (*target, name)
            elif name != "self":
                break
        yield target


def find_circle(sources: dict[Module, str], node_of: Callable[[Module], Module]) -> list[Module]:
    """Return a circle in which each node imports the next, or an empty list.

    >>> sources = {("a",): "use crate::b::{self, c::{X, Y}};", ("b",): "", ("b", "c"): "super::super::a::run();"}
    >>> find_circle(sources, lambda module: module)
    [('a',), ('b', 'c'), ('a',)]
    >>> find_circle(sources | {("b", "c"): "// crate::a"}, lambda module: module)
    []
    """
    imports: dict[Module, set[Module]] = {}
    for module, code in sources.items():
        targets = set(map(node_of, imports_of(module, code, set(sources))))
        imports.setdefault(node_of(module), set()).update(targets - {node_of(module)})
    try:
        TopologicalSorter({node: sorted(targets) for node, targets in imports.items()}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main(root: Path) -> str | None:
    """Return what is wrong, if anything is."""
    sources = {}
    for file in sorted(root.rglob("*.rs")):
        parts = file.relative_to(root).with_suffix("").parts
        sources[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = file.read_text()
    in_aoti = {module: code for module, code in sources.items() if module[:1] == ("aoti",)}
    circle = find_circle(sources, lambda module: module[:1]) or find_circle(in_aoti, lambda module: module)
    names = " -> ".join("::".join(("crate", *module)) for module in circle)
    return f"these modules import each other in a circle: {names}" if circle else None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else "src")))
