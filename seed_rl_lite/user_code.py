"""Importing the module that a flag names."""

import importlib
import os
import sys
from types import ModuleType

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
