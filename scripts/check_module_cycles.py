"""Fails if the source files of a Rust crate or of the Python package import each other in a cycle.

A file depends on the file that defines a name which it imports. A re-export is followed to the definition, and is not
itself a dependency. Test modules are ignored.
"""

from __future__ import annotations

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ModulePath = tuple[str, ...]
Dependencies = dict[Path, set[Path]]

COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|'(?:\\.|[^\\'])'|r(#*)".*?"\1|"(?:\\.|[^\\"])*\"""", re.DOTALL
)
USE_ITEM = re.compile(r"(pub(?:\([\w: ]+\))? )?\buse ([^;]+);")
QUALIFIED_PATH = re.compile(r"(?<![\w:])[a-z_]+(?:::\w+)+")


def expand_use_tree(text: str) -> Iterator[ModulePath]:
    """Yields the paths of a `use` tree: `a::{b, c}` gives `a::b` and `a::c`."""
    prefixes: list[ModulePath] = [()]
    segments: ModulePath = ()
    for token in re.findall(r"\bas \w+|\w+|[{},*]", text + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + segments)
        elif token in ",}":
            if segments:
                yield prefixes[-1] + segments
            if token == "}":
                prefixes.pop()
        elif not token.startswith("as "):
            segments += (token,)
            continue
        else:
            continue
        segments = ()


class RustCrate:
    """The files of one crate, by module path."""

    def __init__(self, source_directory: Path) -> None:
        self.files: dict[ModulePath, Path] = {}
        self.imports: dict[ModulePath, list[ModulePath]] = {}
        self.reexports: dict[ModulePath, list[ModulePath]] = {}
        self.code: dict[ModulePath, str] = {}
        for file in sorted(source_directory.rglob("*.rs")):
            if file.stem not in ("tests", "main"):
                parts = file.relative_to(source_directory).with_suffix("").parts
                self.add_file(
                    tuple(part for part in parts if part not in ("mod", "lib")), file
                )

    def add_file(self, module: ModulePath, file: Path) -> None:
        code = COMMENT_OR_STRING.sub("", file.read_text()).split(
            "#[cfg(test)]\nmod tests {"
        )[0]
        self.files[module], self.imports[module], self.reexports[module] = file, [], []
        for visibility, tree in USE_ITEM.findall(code):
            (self.reexports if visibility else self.imports)[module].extend(
                expand_use_tree(tree)
            )
        self.code[module] = USE_ITEM.sub("", code)

    def find_defining_module(
        self, module: ModulePath, path: ModulePath
    ) -> ModulePath | None:
        """Returns the module that defines `path` as written in `module`, or None if it is in another crate."""
        for index, segment in enumerate(path):
            if segment == "crate":
                module = ()
            elif segment == "super":
                module = module[:-1]
            elif (*module, segment) in self.files:
                module = (*module, segment)
            elif segment != "self":
                for imported in self.reexports[module] + self.imports[module]:
                    if imported[-1] == segment and imported[0] != segment:
                        return self.find_defining_module(
                            module, imported + path[index + 1 :]
                        )
                return module if index > 0 else None
        # A module alone is no dependency. The paths that start with its name are.
        return None

    def collect_dependencies(self) -> Dependencies:
        dependencies: Dependencies = {}
        for module, file in self.files.items():
            code = self.code[module]
            paths = self.imports[module] + [
                tuple(path.split("::")) for path in QUALIFIED_PATH.findall(code)
            ]
            paths += [
                path
                for path in self.reexports[module]
                if re.search(rf"\b{re.escape(path[-1])}\b(?!;)", code)
            ]
            targets = {self.find_defining_module(module, path) for path in paths}
            dependencies[file] = {
                self.files[target] for target in targets if target not in (None, module)
            }
        return dependencies


def collect_python_dependencies(package_directory: Path) -> Dependencies:
    dependencies: Dependencies = {}
    for file in sorted(package_directory.rglob("*.py")):
        dependencies[file] = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level > 0:
                base = file.parents[node.level - 1].joinpath(
                    *(node.module or "").split(".")
                )
                for alias in node.names:
                    candidates = [
                        base / f"{alias.name}.py",
                        base / f"{alias.name}.pyi",
                        base.with_suffix(".py"),
                        base / "__init__.py",
                    ]
                    dependencies[file].add(
                        next(
                            candidate for candidate in candidates if candidate.exists()
                        )
                    )
    return dependencies


def iter_cycles(dependencies: Dependencies) -> Iterator[list[Path]]:
    """Yields cycles, and removes one edge of each from `dependencies`, until there is none."""
    while True:
        try:
            graphlib.TopologicalSorter(dependencies).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        dependencies[cycle[0]].remove(cycle[1])
        yield cycle


def main() -> int:
    dependencies = collect_python_dependencies(ROOT / "python/dhncheck")
    for source_directory in [
        ROOT / "src",
        ROOT / "grammar/src",
        ROOT / "python/binding/src",
        *ROOT.glob("crates/*/src"),
    ]:
        dependencies |= RustCrate(source_directory).collect_dependencies()
    cycles = sorted(iter_cycles(dependencies))
    for cycle in cycles:
        print(
            "import cycle:", " -> ".join(str(file.relative_to(ROOT)) for file in cycle)
        )
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())
