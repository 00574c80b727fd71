"""The gate for the `module:name` strings that a run folder or a dataset stores. They may come from someone else.

A name passes if the user has given it before, for the same file. Any other must lie outside the folder that stores it,
in a module that uses Gymnasium, PettingZoo or this package, and must be an environment, a wrapper, an agent's config,
or a function that is seen to make an environment.
"""

import contextlib
import hashlib
import importlib.machinery
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

import platformdirs

from seed_rl_lite import user_code
from seed_rl_lite.errors import UserError

_LIBRARIES = ("gymnasium", "pettingzoo", "envpool", "seed_rl_lite")
_BASES = {"Env", "VectorEnv", "AECEnv", "ParallelEnv", "RuntimeConfig"}  # Every wrapper derives from one of them.
_IMPORTERS = ("gymnasium.envs.registration", "seed_rl_lite.")  # Their functions import whatever an argument names.
_DEEPEST = 3  # How many calls are followed from a function, in search of the environment that it makes.


def trust(name: str) -> None:
    """Notes that the user has given `name`, so that their own folders may store it. The note holds only a digest."""
    with contextlib.suppress(OSError):  # Without the note, the name is checked like someone else's.
        (note := _note(name)).parent.mkdir(parents=True, exist_ok=True)
        note.touch()


def is_trusted(name: str) -> bool:
    """Returns whether the user has given `name` before, on this machine."""
    return os.path.exists(_note(name))  # noqa: PTH110 (Path.exists raises if the folder cannot be read)


def check(name: str, folder: Path, remedy: str) -> None:
    """Raises a `UserError` that ends in `remedy`, unless `name`, which `folder` stores, is safe to import and call."""
    if ":" in name and not is_trusted(name) and (doubt := _doubt(name, folder.resolve())):
        raise UserError(f"{folder} names the code {name}, which is not run because {doubt}: {remedy}")


def _doubt(name: str, folder: Path) -> str:
    module_name, _, attribute = name.strip().rpartition(":")
    files = _files(module_name)
    if any(file.is_relative_to(folder) for file in files):
        return "it lies inside that folder"
    parts = module_name.split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts or not all(map(str.isidentifier, parts)):
        return "it is no environment, wrapper or agent"
    if module_name == "envpool" or (not files and parts[0] not in sys.modules):
        return ""  # It names one of EnvPool's tasks, or nothing can be imported and the caller says what to install.
    if parts[0] not in _LIBRARIES and not any(map(_uses_a_library, files)):
        return "its module is not seen to use Gymnasium or PettingZoo"
    found = user_code.lookup(user_code.import_module(module_name, name), attribute)
    if found is None or _is_of_a_base(found):  # A registered id is no attribute.
        return ""
    is_factory = inspect.isfunction(found) and not found.__module__.startswith(_IMPORTERS) and _makes_one(found, 0)
    return "" if is_factory else "it is not seen to make an environment"


def _files(module_name: str) -> list[Path]:
    """Returns the files that importing a module would run, its parent packages first, without running any."""
    files, places, parts = list[Path](), None, module_name.split(".")
    for part in parts if all(map(str.isidentifier, parts)) and parts[0] != "__main__" else ():
        if places is None:
            spec = user_code.top_level_spec(part)
        else:  # By its last name alone, since a namespace package would look for its parent among those imported.
            spec = importlib.machinery.PathFinder.find_spec(part, places)
        if spec is None:
            break
        places = list(spec.submodule_search_locations or ())
        files += [Path(spec.origin).resolve()] if spec.has_location and spec.origin else []
    return files


def _uses_a_library(file: Path) -> bool:
    """Returns whether a module, or the package that it begins, imports one of the libraries of environments."""
    sources = file.parent.glob("*.py") if file.name == "__init__.py" else [file]
    pattern = rf"^\s*(import|from)\s[^#\n]*\b({'|'.join(_LIBRARIES)})\b"
    return any(re.search(pattern, source.read_text(errors="replace"), re.MULTILINE) for source in sources)


def _is_of_a_base(found: Any) -> bool:
    bases = found.__mro__ if inspect.isclass(found) else ()
    return any(base.__name__ in _BASES and base.__module__.partition(".")[0] in _LIBRARIES for base in bases)


def _makes_one(function: Any, depth: int) -> bool:
    """Returns whether a function's code refers to an environment's class or to `gymnasium.make`."""
    held, package = inspect.getclosurevars(function), function.__module__.partition(".")[0]
    used = [*held.globals.values(), *held.nonlocals.values()]
    for _ in range(2):  # As in gym.wrappers.TimeLimit.
        used += [vars(x).get(name) for x in used if inspect.ismodule(x) for name in function.__code__.co_names]
    functions = [x for x in used if inspect.isfunction(x)]
    if any(map(_is_of_a_base, used)) or any(x.__module__ == _IMPORTERS[0] for x in functions):
        return True
    own = (x for x in functions if x.__module__.partition(".")[0] == package)
    return depth < _DEEPEST and any(_makes_one(x, depth + 1) for x in own)


def _note(name: str) -> Path:
    identity = repr((name.strip(), _files(name.strip().rpartition(":")[0])[-1:]))
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    return platformdirs.user_state_path("seed-rl-lite") / "trusted" / digest
