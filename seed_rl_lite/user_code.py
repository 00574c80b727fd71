"""Importing the module, class or function that a flag names."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from seed_rl_lite.errors import UserError, one_line


def import_module(name: str, flag: str) -> ModuleType:
    """From the installed packages, or else from the working directory."""
    if os.curdir not in sys.path:
        sys.path.append(os.curdir)
    importlib.invalidate_caches()  # The working directory may have changed, or the file be new.
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise UserError(
            f"importing {name!r} for {flag} failed with {one_line(error)}: it must be a module, named without "
            ".py, that is installed or in the working directory"
        ) from error


def lookup(module: ModuleType, name: str) -> Any:
    """None if it has no such attribute. The name may have dots."""
    found: Any = module
    for key in name.split("."):
        found = getattr(found, key, None)
    return found


def find(path: str, flag: str) -> Any:
    """What `module:name` stands for."""
    module, _, name = path.rpartition(":")
    if (found := lookup(import_module(module, flag), name)) is None:
        raise UserError(f"{flag}={path} names nothing: {module} has no {name}")
    return found
