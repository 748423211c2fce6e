"""Discovery and hashing of a plug-in's source files."""

import ast
import hashlib
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path

# The subdirectory of a results directory that holds a copy of the plug-ins' source.
PLUGIN_SOURCE_DIRECTORY_NAME = "plugin-source"
# Top-level modules that are never part of a plug-in.
_RESERVED_MODULES = {"cfbench", *sys.stdlib_module_names}


@dataclass
class SourceSnapshot:
    """The contents of a top-level module and of the local modules that it imports.

    Attributes:
        directories: The directory that contains each local top-level module, by name.
        contents: The bytes of each of those modules' files.
        relative_paths: The keys of `contents`, in order, relative to their `directories` entry.
        external_imports: The imported top-level names that are neither local nor reserved.
    """

    directories: dict[str, Path] = field(default_factory=dict)
    contents: dict[Path, bytes] = field(default_factory=dict)
    relative_paths: list[str] = field(default_factory=list)
    external_imports: set[str] = field(default_factory=set)

    def compute_hash(self) -> str:
        """Hash the files' relative paths and contents, so that moving a plug-in keeps its hash."""
        files = zip(self.relative_paths, self.contents.values(), strict=True)
        return hashlib.sha256(repr(list(files)).encode()).hexdigest()

    def select_used_files(self, imported_names: Iterable[str]) -> dict[str, bytes]:
        """Return the contents of the files that are the plug-in's code, by relative path.

        They are the top-level modules in `imported_names`, and those that their source names,
        transitively. That is all of `contents`, except after a dynamic import, which makes the hash
        cover unrelated modules too. Those may hold secrets.
        """
        files = dict(zip(self.relative_paths, self.contents.values(), strict=True))
        used_paths: set[str] = set()
        name_queue = list(imported_names)
        for name in name_queue:
            for path in files.keys() - used_paths:
                if name and re.split("[./]", path)[0] == name:
                    used_paths.add(path)
                    name_queue += _iter_named_modules(files[path], include_strings=True)
        return {path: content for path, content in files.items() if path in used_paths}

    def is_complete(self) -> bool:
        """Return whether all the code that can run is either in `contents` or installed.

        A local extension module makes it False, since a process cannot reload one after a rebuild.
        """
        has_extension = any(file.suffix != ".py" for file in self.contents)
        return not has_extension and not any(map(is_user_module, self.external_imports))


def read_snapshot(name: str, plugin_directories: Sequence[Path]) -> SourceSnapshot:
    """Read the top-level module `name`, and the local modules that it imports transitively.

    Installed packages take precedence over `plugin_directories`, and are not read.
    """
    search_path = list(map(str, plugin_directories))
    if (spec := _find_spec(name)) and not _is_installed(spec):
        search_path.append(str(_get_directory(spec)))
    library_path = [entry for entry in sys.path if _contains_distributions(Path(entry))]
    snapshot, name_queue = SourceSnapshot(), [name]
    for name in name_queue:
        if name in _RESERVED_MODULES or name in snapshot.directories:
            continue
        spec = None if name == "__main__" else PathFinder.find_spec(name, search_path)
        # A namespace package, such as data/, has lower precedence than any regular module.
        other_spec = spec and PathFinder.find_spec(name, library_path if spec.origin else None)
        if spec is None or (other_spec and (other_spec.origin or _is_installed(other_spec))):
            snapshot.external_imports.add(name)
            continue
        snapshot.directories[name] = _get_directory(spec)
        for file in _list_files(spec):
            snapshot.contents[file] = file.read_bytes()
            relative_path = file.relative_to(snapshot.directories[name], walk_up=True)
            snapshot.relative_paths.append(relative_path.as_posix())
            name_queue += _iter_imports(snapshot.contents[file], search_path)
    return snapshot


def hash_installed_packages(model_class: type) -> str:
    """Hash the installed packages that define `model_class` or its bases."""
    names = {base.__module__.partition(".")[0] for base in model_class.__mro__}
    return "".join(map(_hash_if_installed, sorted(names - _RESERVED_MODULES)))


def is_user_module(name: str) -> bool:
    """Return whether the top-level module `name` exists, and is neither standard nor installed."""
    if name in _RESERVED_MODULES:
        return False
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else _find_spec(name)
    return not _is_installed(spec) if spec and name != "__main__" else name in sys.modules


@cache  # An installed package is imported once, so later changes to its files have no effect.
def _hash_if_installed(name: str) -> str:
    """Hash the files of the top-level module `name`, or no files if it is not installed."""
    files = _list_files(spec) if (spec := _find_spec(name)) and _is_installed(spec) else []
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def _find_spec(name: str) -> ModuleSpec | None:
    """Find a top-level module's spec, ignoring sys.modules, which may hold an earlier plug-in."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def _get_directory(spec: ModuleSpec) -> Path:
    """Return the directory that contains the module's file, or its package directory."""
    return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).absolute().parent


def _is_installed(spec: ModuleSpec) -> bool:
    return _contains_distributions(_get_directory(spec))


def _contains_distributions(directory: Path) -> bool:
    return any(directory.glob("*.dist-info"))


def _list_files(spec: ModuleSpec) -> list[Path]:
    """Return a module's file, or all the source and extension files of a package.

    The copies in results directories are omitted, as are hidden directories, such as .venv.
    """
    if spec.submodule_search_locations is None:
        return [Path(str(spec.origin))]
    return sorted(
        file
        for path in spec.submodule_search_locations
        for file in Path(path).rglob("*")
        if file.name.endswith((".py", *EXTENSION_SUFFIXES))
        and not any(
            name.startswith(".") or name == PLUGIN_SOURCE_DIRECTORY_NAME
            for name in file.relative_to(path).parts
        )
    )


def _iter_imports(source: bytes, search_path: list[str]) -> Iterator[str]:
    """Yield the top-level module names that `source` may import.

    If it has a dynamic import, they include every module on `search_path`.
    """
    if b"import_module" in source or b"__import__" in source:
        yield from (module.name for module in pkgutil.iter_modules(search_path))
    yield from _iter_named_modules(source)


def _iter_named_modules(source: bytes, include_strings: bool = False) -> Iterator[str]:
    """Yield the top-level names in the import statements of `source`.

    With `include_strings`, each string literal counts as a module name too.
    """
    with suppress(SyntaxError, ValueError):  # Importing the file reports these.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif include_strings and isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value.partition(".")[0]
