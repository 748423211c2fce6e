"""The libraries and modules that a Cornac model imports only when it is fitted."""

import importlib
import importlib.metadata
import pkgutil
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from cfbench.errors import InputError
from cfbench.models.adapters.cornac_parameters import get_constructor_defaults
from cfbench.models.adapters.cornac_profiles import get_profile, is_defined_by_cornac

# The library of each value of the `backend` parameter, and the suffix of Cornac's modules for it.
_BACKENDS = {"pytorch": ("torch", "_pt"), "tensorflow": ("tensorflow", "_tf")}
# The modules that a library imports on first use.
_LAZY_IMPORTS = {
    "torch": (
        "torch._dynamo",
        "torch._subclasses.schema_check_mode",
        "cornac.models.seq_utils.losses",
        "cornac.models.seq_utils.optim",
    ),
    "transformers": tuple(
        f"transformers.models.{n}.modeling_{n}" for n in ("bert", "gpt2", "xlnet", "electra")
    ),
}


@cache
def list_fit_imports(algorithm_class: type, backend: str | None) -> tuple[str, ...]:
    """Return the modules that a fit with this `backend` imports, with the libraries first."""
    module_names = list(get_profile(algorithm_class).fit_imports)
    if backend in _BACKENDS:
        module_names.append(_BACKENDS[backend][0])
    for library in list(module_names):
        module_names += _LAZY_IMPORTS.get(library, ())
    unused_suffixes = tuple(
        suffix for library, suffix in _BACKENDS.values() if library not in module_names
    )
    for base in filter(is_defined_by_cornac, algorithm_class.__mro__):
        package_name = base.__module__.rpartition(".")[0]
        if package_name != "cornac.models":
            modules = pkgutil.iter_modules(sys.modules[package_name].__path__, f"{package_name}.")
            module_names += [m.name for m in modules if not m.name.endswith(unused_suffixes)]
    return tuple(dict.fromkeys(module_names))


def import_libraries(algorithm_class: type, backend: str | None) -> None:
    """Import what a fit needs, or raise InputError with the command that installs it."""
    for module_name in list_fit_imports(algorithm_class, backend):
        try:
            importlib.import_module(module_name)
        except ImportError as error:
            # Installing a declared library also installs whichever of its dependencies is missing.
            is_declared = not module_name.startswith("cornac.")
            library = (module_name if is_declared else str(error.name)).partition(".")[0]
            hint = ", or set `backend: pytorch`" if backend == "tensorflow" else ""
            raise InputError(
                f"{algorithm_class.__name__} needs {library} ({error}). Install it with "
                f"`pip install {library}`{hint}"
            ) from None


def get_library_versions(algorithm_class: Any) -> dict[str, str]:
    """Return the version of each installed library that the model can use, with any parameters."""
    libraries = ["cornac", *get_profile(algorithm_class).fit_imports]
    has_backends = "backend" in get_constructor_defaults(algorithm_class)
    if has_backends or not is_defined_by_cornac(algorithm_class):
        libraries += [library for library, _ in _BACKENDS.values()]
    versions = {}
    for library in sorted({name.partition(".")[0] for name in libraries}):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions
