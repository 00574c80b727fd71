"""Imports the module, class or function that a flag names."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from seed_rl_lite.errors import UserError, one_line


def top_level_spec(name: str) -> ModuleSpec | None:
    """Finds a module without importing it, among the installed packages or else in the working directory."""
    importlib.invalidate_caches()  # The working directory may have changed, or the file may be new.
    return _installed(name) or PathFinder.find_spec(name, [str(Path.cwd())])


def import_module(name: str, flag: str) -> ModuleType:
    """Imports a module from the installed packages or else the working directory. Errors mention `flag`."""
    importlib.invalidate_caches()
    # The working directory may be someone else's run folder, so it joins the path only for a module that needs it.
    installed, local = _installed(top := name.partition(".")[0]), PathFinder.find_spec(top, [str(Path.cwd())])
    if os.curdir not in sys.path and local and not installed:
        sys.path.append(os.curdir)
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and installed and local and installed.origin != local.origin:
            raise UserError(f"{installed.origin} hides the {top} in the working directory: rename yours") from error
        raise UserError(
            f"importing {name!r} for {flag} failed with {one_line(error)}: it must be a module, named without "
            ".py, that is installed or in the working directory"
        ) from error


def lookup(module: ModuleType, name: str) -> Any:
    """Returns the module's attribute `name`, which may contain dots, or None if there is no such attribute."""
    found: Any = module
    for key in name.split("."):
        found = getattr(found, key, None)
    return found


def find(path: str, flag: str) -> Any:
    """Imports and returns the object that a `path` of the form `module:name` refers to."""
    module, _, name = path.rpartition(":")
    if (found := lookup(import_module(module, flag), name)) is None:
        raise UserError(f"{flag}={path} names nothing: {module} has no {name}")
    return found


def _installed(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except ValueError:  # The name is empty, or its module was made in memory.
        return None
