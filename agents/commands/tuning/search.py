"""Reads the search file, which is TOML with a range or a list of choices for each flag to search."""

import tomllib
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seed_rl_lite.config.fields import Setting
from seed_rl_lite.config.flags import flag_text
from seed_rl_lite.errors import UserError, require

_RESERVED: tuple[str, ...] = (
    "agent",
    "preset",
    "logdir",
    "seed",
    "env_name",
    "eval_every_frames",
)  # `tune` sets these.
_RESERVED += ("eval_env_kwargs", "held_out_fraction", "competitive")  # These decide what a score means.
_FORMS = "a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }"


class Range(NamedTuple):
    """A numeric range to search. It includes `low`, and `high` unless `step` leads past it."""

    low: float
    high: float
    log: bool = False
    step: float | None = None


Search = dict[str, Range | list[str]]  # Each choice is written as on the command line.


def read_search(path: Path, settings: Mapping[str, Setting], check: Callable[[dict[str, str]], object]) -> Search:
    """Reads and validates a search file.

    Args:
        path: The TOML file.
        settings: The agent's settings, by name.
        check: A function that raises a `UserError` for flag values that `train` would refuse.

    Returns:
        The range or the choices of each flag to search.
    """
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read --search={path}, which must be TOML in UTF-8: {error}") from None
    require(bool(entries), f"--search={path} names no flag: give each as name = {_FORMS}")
    search: Search = {}
    for key, entry in entries.items():
        name = key.lstrip("-")
        try:
            require(name not in _RESERVED, f"--{name} cannot be searched")
            if name not in settings:
                check({name: ""})
            search[name] = _dimension(entry, settings[name])
        except UserError as error:
            raise UserError(f"in {path}, at {key}: {error}") from None
    _check_values(path, search, check)
    return search


def suggest(trial: Any, search: Search) -> dict[str, str]:
    """Returns an Optuna trial's text for each flag to search. It samples those that the trial does not have yet."""

    def of(name: str, dimension: Range | list[str]) -> Any:
        if not isinstance(dimension, Range):
            return trial.suggest_categorical(name, dimension)
        low, high, log, step = dimension
        if isinstance(low, int):
            return trial.suggest_int(name, low, high, log=log, step=step or 1)
        return trial.suggest_float(name, low, high, log=log, step=step)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not divisible by `step`")
        return {name: flag_text(of(name, dimension)) for name, dimension in search.items()}


def extremes(search: Search) -> list[dict[str, str]]:
    """Returns a few combinations of the searched flags that include every choice, and both ends of every range."""
    ends = {name: _ends(dimension) for name, dimension in search.items()}
    return [{name: own[i % len(own)] for name, own in ends.items()} for i in range(max(map(len, ends.values())))]


def _ends(dimension: Range | list[str]) -> Sequence[str]:
    return [flag_text(end) for end in dimension[:2]] if isinstance(dimension, Range) else dimension


def _dimension(entry: Any, setting: Setting) -> Range | list[str]:
    choices = entry["choices"] if isinstance(entry, dict) and entry.keys() == {"choices"} else entry
    if isinstance(choices, list):
        require(bool(choices), "the list of choices is empty: give at least one")
        return list(dict.fromkeys(map(flag_text, choices)))
    require(isinstance(entry, dict) and {"low", "high"} <= entry.keys() <= set(Range._fields), f"give it {_FORMS}")
    require(setting.kind in (int, float), "only a number has a range: give it a list of choices")
    low, high = (setting.validated(entry[end]) for end in ("low", "high"))
    log, step = entry.get("log", False), entry.get("step")
    require(low < high, "low must be below high")
    require(isinstance(log, bool), "log must be true or false")
    require(not log or (low > 0 and step is None), "with log, low must be above 0, and there can be no step")
    fits = type(step) in (int, setting.kind) and 0 < step <= high - low
    require(step is None or fits, "step must be a positive number of the flag's type, and at most high - low")
    return Range(low, high, log, step)


def _check_values(path: Path, search: Search, check: Callable[[dict[str, str]], object]) -> None:
    """Refuses a choice or an end of a range that is invalid with each tried combination of the other flags."""
    others = extremes(search)
    for name, text in ((name, text) for name, dimension in search.items() for text in _ends(dimension)):
        errors = []
        for rest in ({}, *others):
            try:
                check(rest | {name: text})
                break
            except UserError as error:
                errors.append(error)
        else:
            raise UserError(f"in {path}, at {name}: {errors[0]}")
