"""Import of a plug-in from a snapshot of its files, so that the hashed code is the code that runs.

Each plug-in module gets its own `__import__`, which resolves the snapshot's names whenever the
import happens. `sys.path` and `sys.meta_path` are never changed.
"""

import builtins
import importlib
import importlib.util
import sys
import threading
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakSet

from cfbench.models.plugins.source_hash import SourceSnapshot, read_snapshot

# Prepended to the name in a lazy import, so that Python cannot resolve it from sys.modules.
_LAZY_PREFIX = "<plug-in>"

_lock = threading.RLock()
_importers: dict[str, _SnapshotImporter] = {}  # The latest one for each top-level module name.
_replaced_importers: list[_SnapshotImporter] = []  # A run in progress may still use their classes.
_plugin_modules: WeakSet[ModuleType] = WeakSet()


def import_plugin(
    module_name: str, plugin_directories: Sequence[Path]
) -> tuple[ModuleType, SourceSnapshot]:
    """Return the module and its snapshot. It is imported again if any of its files has changed."""
    root = module_name.partition(".")[0]
    with _lock:
        importlib.invalidate_caches()
        snapshot = read_snapshot(root, plugin_directories)
        if root in _importers and _importers[root].snapshot != snapshot:
            _replaced_importers.append(_importers.pop(root))
            _replaced_importers[-1].unexport_modules()
        importer = _importers.setdefault(root, _SnapshotImporter(snapshot))
        return importer.import_module(module_name), snapshot


def get_plugin_files(model_name: str, model_class: type) -> dict[str, bytes]:
    """Return the source that `model_class` was imported from, by path relative to its directory.

    It is empty unless `model_name` is the `module:Class` of a plug-in that is not installed.
    """
    module_name, _, class_name = model_name.partition(":")
    with _lock:
        for importer in reversed([*_replaced_importers, *_importers.values()]):
            modules, root = importer.modules, module_name.partition(".")[0]
            is_own = next(iter(importer.snapshot.directories), None) == root
            if is_own and getattr(modules.get(module_name), class_name, None) is model_class:
                return importer.snapshot.select_used_files(modules)
    return {}


class _SnapshotImporter:
    """Imports the modules of one snapshot, and delegates all other imports to Python.

    A module is "exported" if it stays in sys.modules after it has been executed.
    """

    def __init__(self, snapshot: SourceSnapshot) -> None:
        self.snapshot = snapshot
        self.modules: dict[str, ModuleType] = {}
        hooks = {"__import__": self._import, "__lazy_import__": self._import_lazily}
        self._builtins = vars(builtins) | hooks
        self._is_exported: dict[str, bool] = {}  # By top-level module name.

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        """Implement `importlib.import_module` for plug-in code."""
        name = importlib.util.resolve_name(name, package)
        if name.partition(".")[0] not in self.snapshot.directories:
            return importlib.import_module(name)
        parent_name, _, child_name = name.rpartition(".")
        with _lock:
            parent = self.import_module(parent_name) if parent_name else None
            if name not in self.modules:
                directories = self.snapshot.directories
                path = _get_package_path(parent) if parent else [str(directories[name])]
                self._execute_module(_find_spec(name, path))
                if parent:
                    setattr(parent, child_name, self.modules[name])
            return self.modules[name]

    def unexport_modules(self) -> None:
        """Remove this importer's modules from sys.modules."""
        for name, module in self.modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Implement `__import__` for plug-in code."""
        name = name.removeprefix(_LAZY_PREFIX)
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        root = name.partition(".")[0]
        if root not in self.snapshot.directories:
            module = builtins.__import__(name, globals, locals, fromlist)
            if module is importlib:  # Dynamic imports must use the snapshot too.
                module = ModuleType("importlib")
                vars(module).update(vars(importlib), import_module=self.import_module)
            return module
        module = self.import_module(name)
        imported_names = fromlist or ()
        for child in getattr(module, "__all__", ()) if "*" in imported_names else imported_names:
            if PathFinder.find_spec(child, _get_package_path(module)) and child not in vars(module):
                setattr(module, child, self.import_module(f"{name}.{child}"))
        return module if fromlist else self.modules[root]

    def _import_lazily(
        self, name: str, globals: Any, locals: Any, fromlist: Any, level: int
    ) -> Any:
        """Handle Python 3.15's `lazy import`, which can bypass `__import__` in two ways."""
        name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        if name.partition(".")[0] in self.snapshot.directories:
            if "." in name and not fromlist:  # Python would load the b of `lazy import a.b` itself.
                return self._import(name)
            name = _LAZY_PREFIX + name  # `lazy from a import b` would take a from sys.modules.
        # The built-in function refuses to be called from a frame that is not at module level.
        call = partial(vars(builtins)["__lazy_import__"], name, globals, locals, fromlist, 0)
        return eval("call()", {"__builtins__": self._builtins, "call": call})

    def _execute_module(self, spec: ModuleSpec) -> None:
        """Create the module of `spec`, and execute its source from the snapshot."""
        name, root = spec.name, spec.name.partition(".")[0]
        if name == root:
            self._is_exported[root] = _can_export(spec)
        is_exported = self._is_exported[root]
        module, previous_module = importlib.util.module_from_spec(spec), sys.modules.get(name)
        vars(module)["__builtins__"] = self._builtins
        _plugin_modules.add(module)
        # dataclasses and pydantic look up a class's module in sys.modules.
        self.modules[name] = sys.modules[name] = module
        try:
            if spec.origin and spec.origin.endswith(".py"):
                # Not from cached bytecode, which misses an edit of equal size in the same second.
                source = self.snapshot.contents[Path(spec.origin)]
                exec(compile(source, spec.origin, "exec", dont_inherit=True), vars(module))
            elif spec.loader:
                spec.loader.exec_module(module)
        except BaseException:
            del self.modules[name]
            is_exported = False
            raise
        finally:
            if not is_exported:
                sys.modules.pop(name, None)
                sys.modules.update({name: previous_module} if previous_module else {})


def _get_package_path(module: ModuleType) -> list[str]:
    return list(vars(module).get("__path__", []))


def _find_spec(name: str, path: list[str]) -> ModuleSpec:
    """Return the spec of the module `name` in `path`, or raise ModuleNotFoundError."""
    # By the last component only: PathFinder would look up a dotted name's parent in sys.modules.
    child_spec = PathFinder.find_spec(name.rpartition(".")[2], path)
    if child_spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    spec = child_spec.origin and importlib.util.spec_from_file_location(name, child_spec.origin)
    spec = spec or ModuleSpec(name, None)
    if child_spec.submodule_search_locations is not None:
        spec.submodule_search_locations = list(child_spec.submodule_search_locations)
    return spec


def _can_export(spec: ModuleSpec) -> bool:
    """Return whether a top-level module can stay in sys.modules, for pickle and numba's cache.

    It must not shadow a module that the calling program has imported or could import.
    """
    if spec.name in sys.modules and sys.modules[spec.name] not in _plugin_modules:
        return False
    importable_spec = PathFinder.find_spec(spec.name)
    return importable_spec is None or importable_spec.origin == spec.origin
