"""Imports the module, class or function that a flag names."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from seed_rl_lite.errors import UserError, one_line


def import_module(name: str, flag: str) -> ModuleType:
    """Imports a module from the installed packages or else the working directory. Errors mention `flag`."""
    if os.curdir not in sys.path:
        sys.path.append(os.curdir)
    importlib.invalidate_caches()  # The working directory may have changed, or the file may be new.
    try:
        return importlib.import_module(name)
    except Exception as error:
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
