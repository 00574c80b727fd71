"""Defaults may change between releases. A run, and a `flags.cfg`, keep those that they began with."""

import functools
import importlib.resources
import json
from collections.abc import Collection, Mapping
from typing import Any

from seed_rl_lite.runs.folder import RunFolder, flag_text, user_path
from seed_rl_lite.runs.progress import say
from seed_rl_lite.settings import defaults, describe

from .flags import parse_settings
from .parts.config import RunConfig
from .presets import presets_of

# Flag texts: the class's defaults under "", and under its name what each preset sets.
Defaults = dict[str, dict[str, str]]
_NETWORK = ("mlp_sizes", "activation", "core_size")


def of_today(config_class: type[RunConfig]) -> Defaults:
    tables = {"": defaults(config_class)} | presets_of(config_class)
    return {preset: {name: flag_text(value) for name, value in table.items()} for preset, table in tables.items()}


def kept(config_class: type[RunConfig], values: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    """What to put in place of `values`, where they are defaults that are newer than the run or the flag file.

    Args:
        config_class: the agent's.
        values: of every setting, by today's defaults.
        given: the settings that the user chose, which always stand.
    """
    first = _of_first_release(config_class)
    before = {
        name: flag_text(x.about.before) for name, x in describe(config_class).items() if x.about.before is not ...
    }
    if values["logdir"] and (folder := RunFolder(values["logdir"])).newest_checkpoint_steps():
        then = json.loads(folder.defaults.read_text()) if folder.defaults.exists() else first
        texts = _changed(before | folder.read_flags(), then | {"": before | then[""]}, of_today(config_class), values)
    else:  # A `flags.cfg` gives every flag of its day, so any that it lacks came later.
        texts = before if first[""] and first[""].keys() <= set(given) else {}
    texts = texts | _of_initial_weights(values)
    texts = {name: text for name, text in texts.items() if name not in given}
    if texts:
        flags = " ".join(f"--{name}={text}" for name, text in sorted(texts.items()))
        say(f"Keeping {flags}: the run, flag file or checkpoint was not made with today's defaults.")
    return parse_settings(config_class, texts)


def _of_initial_weights(values: Mapping[str, Any]) -> dict[str, str]:
    """An `init_checkpoint` fits only the sizes it was made with. Once a run has begun, its own flags tell which."""
    if not (values["init_checkpoint"] and values["logdir"]):
        return {}
    own, path = RunFolder(values["logdir"]), user_path(values["init_checkpoint"])
    sources = (RunFolder(place) for place in (path, *path.parents[:2]) if (place / "checkpoints").is_dir())
    stored = (own if own.newest_checkpoint_steps() else next(sources, own)).read_flags()
    return {name: stored[name] for name in _NETWORK if name in stored and stored[name] != flag_text(values[name])}


def _changed(stored: Mapping[str, str], then: Defaults, now: Defaults, values: Mapping[str, Any]) -> dict[str, str]:
    """The run had the default of its day, and would now get another, with or without a preset."""
    return {
        name: old
        for preset in then.keys() & now.keys()
        for name, old in (then[""] | then[preset]).items()
        if name in now[""] and stored.get(name) == old != (now[""] | now[preset])[name] == flag_text(values[name])
    }


def _of_first_release(config_class: type[RunConfig]) -> Defaults:
    """Its runs hold no record of their own."""
    return next((_first_release()[name] for name in config_class.lineage() if name in _first_release()), {"": {}})


@functools.cache
def _first_release() -> dict[str, Defaults]:
    return json.loads(importlib.resources.files(__package__).joinpath("first_defaults.json").read_text())
