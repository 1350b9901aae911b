"""Keeps the module paths and names of earlier releases working, each with a `DeprecationWarning`.

`table` says what has moved where, and `adapters` has what has no direct successor. Nothing else knows of either.
"""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from seatrial_common._deprecated.table import METHODS, MODULES, NAMES


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in MODULES:
            return ModuleSpec(name, _MovedLoader())
        if (name in NAMES or name in METHODS) and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _RenamedLoader(name, spec.origin)
            return spec
        return None


class _MovedModule(ModuleType):
    """Stands at a module's old path. It reads from the new one, and writes to it, as a test's patch does."""

    def __getattr__(self, name: str) -> Any:
        successor, renamed = import_module(MODULES[self.__name__]), NAMES.get(self.__name__, {})
        if name == "__all__":
            return [each for each in {**vars(successor), **renamed} if not each.startswith("_")]
        return _renamed(self.__name__, name, stacklevel=3) if name in renamed else getattr(successor, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(import_module(MODULES[self.__name__]), name, value)


class _MovedLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _warn(module.__name__, MODULES[module.__name__], stacklevel=2)


class _RenamedLoader(SourceFileLoader):
    """Loads a module as usual, and then gives it the old names of what it holds."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_renamed, self.name)
        for old, new in METHODS.get(self.name, {}).items():
            owner, _, method = old.partition(".")
            setattr(getattr(module, owner), method, _forwarding(old, new))


def _renamed(module: str, name: str, stacklevel: int = 2) -> Any:
    if (new := NAMES.get(module, {}).get(name)) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    place = new if ":" in new else f"{MODULES.get(module, module)}:{new}"
    _warn(
        f"{module}.{name}", "the seatrial package" if "._deprecated." in place else place.replace(":", "."), stacklevel
    )
    return resolve_name(place)


def _forwarding(old: str, new: str) -> property:
    def get(instance: object) -> Any:
        _warn(old, new, stacklevel=2)
        return getattr(instance, new)

    return property(get)


def _warn(old: str, new: str, stacklevel: int) -> None:
    warnings.warn(f"{old} is deprecated. See {new}.", DeprecationWarning, stacklevel=stacklevel + 1)
