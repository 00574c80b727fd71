"""Describes an environment in a dataset's metadata, and makes it again from there.

A dataset is made for sharing. So by default it holds only the names of the environment's arguments, and the code that
it names is checked before it is imported.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from seed_rl_lite import stored_names
from seed_rl_lite.config import wrappers
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.source import EnvSource, make_source
from seed_rl_lite.errors import UserError, one_line, require

_log = logging.getLogger(__name__)
OWN_KEY = "seed_rl_lite"  # Under this key of a dataset's metadata, `record` saves the environment's settings as JSON.
_PUBLIC = ("gymnasium.", "ale_py.")  # The arguments with which these packages register an id are no secret.
_CHOOSE = "name an environment that has the dataset's spaces with --env_name"
_TRUST = f"{_CHOOSE}, which may be that code if you trust it"


def own_metadata(source: EnvSource, share_arguments: bool) -> dict[str, str]:
    """Returns the metadata that `DatasetEnv` reads. Unless the arguments are shared, it has only their names."""
    own = dict(source.settings)
    if not share_arguments:
        applied = wrappers.parsed(own["env_wrappers"])
        own["withheld"] = [*own["env_kwargs"], *_wrapper_arguments(applied)]
        own["env_kwargs"] = {}
        own["env_wrappers"] = wrappers.flag_text([x._replace(kwargs=dict.fromkeys(x.kwargs)) for x in applied])
    return {OWN_KEY: json.dumps(own)}


def minari_spec(source: EnvSource, share_arguments: bool) -> EnvSpec | None:
    """Returns the spec for Minari's `recover_environment`, if it may be stored and makes the same environment."""
    with contextlib.suppress(Exception), contextlib.closing(source.make()) as env:
        spec = dataclasses.replace(env.spec, vector_entry_point=None)
        if callable(made_by := spec.entry_point):
            spec.entry_point = f"{made_by.__module__}:{made_by.__qualname__}"
        public = gym.spec(spec.id).kwargs if str(spec.entry_point).startswith(_PUBLIC) else {}
        has_arguments = source.settings["env_kwargs"] or spec.kwargs != public
        if not share_arguments and (has_arguments or any(x.kwargs for x in spec.additional_wrappers)):
            return None
        spec = EnvSpec.from_json(spec.to_json())
        with contextlib.closing(gym.make(spec)) as again:
            same = (again.observation_space, again.action_space) == (source.spaces.observation, source.spaces.action)
        return spec if same and source.repeats == 1 else None
    return None


class DatasetEnv:
    """The environment that a dataset names: by the settings that `record` stored, or else by Minari's spec.

    Attributes:
        name: The environment's name, or "" if the dataset names none.
        arguments: The names of the arguments that the environment was made with.
    """

    def __init__(self, dataset: str, folder: Path, metadata: Mapping[str, Any]) -> None:
        self._dataset, self._folder, self._opening_spec = dataset, folder, None
        if not {"observation_space", "action_space"} <= metadata.keys():
            if '\\"' in metadata["env_spec"]:  # Minari cuts pieces from this text, which could then name other code.
                raise ValueError("it has no spaces, and its env_spec has quotes inside a string")
            self._opening_spec = _parsed_spec(metadata["env_spec"])
        own = json.loads(metadata.get(OWN_KEY, "{}"))
        self._withheld = list(map(str, own.pop("withheld", ())))
        known = {field.name for field in dataclasses.fields(RuntimeConfig)}
        self._own = RuntimeConfig(**{key: x for key, x in own.items() if key in known}) if own.get("env_name") else None
        text = metadata.get("eval_env_spec") or metadata.get("env_spec")
        self._spec = _parsed_spec(text) if text and not self._own else None
        self.name = self._own.env_name if self._own else self._spec.id if self._spec else ""
        stored = self._own.env_kwargs if self._own else self._spec.kwargs if self._spec else {}
        self.arguments = [*self._withheld, *stored]

    def check_opening(self) -> None:
        """Checks the code that Minari runs when it opens a dataset: it makes the environment if a space is missing."""
        if self._opening_spec:
            self._check_spec(self._opening_spec, "add its spaces to data/metadata.json, or use another dataset")

    def source(self, config: RuntimeConfig) -> EnvSource | None:
        """Returns the environment, or None if there is none. Arguments in `config` override the stored ones."""
        make = None
        if self._own:
            config = self._completed(self._own, config)
            stored_names.check(config.env_name, self._folder, _TRUST)
        elif self._spec:
            self._check_spec(self._spec, _TRUST)
            make = functools.partial(gym.make, self._spec)
        else:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                source = make_source(config, make)
        except UserError as error:
            cause = one_line(error.__cause__) if error.__cause__ else f"this ({error})"
            raise UserError(
                f"making {self.name}, the environment of the dataset {self._dataset}, failed with {cause}: "
                f"{'correct --env_kwargs, or ' * bool(config.env_kwargs)}{_CHOOSE}"
            ) from None
        return source if self._own else dataclasses.replace(source, name=self.name, factory="")

    @property
    def settings(self) -> dict[str, Any]:
        """The recorded flags that shape observations and actions, for a run that cannot make the environment."""
        names = ("env_name", "env_wrappers", "num_action_repeats")
        own = {name: getattr(self._own, name) for name in names} if self._own else {"env_name": self.name}
        return own | {"env_kwargs": dict.fromkeys(self.arguments)}

    def check_task(self, config: RuntimeConfig, frames: int) -> None:
        """Raises `UserError` if `config`, whose steps last `frames`, leaves out what the dataset was recorded with."""
        if not self._own or config.env_mode == "as_given":
            return
        require(
            self._own.num_action_repeats == frames,
            f"a step of the dataset {self._dataset} lasts {self._own.num_action_repeats} frames, but one of this run "
            f"lasts {frames}: pass --num_action_repeats={self._own.num_action_repeats}",
        )
        if config.env_name.rpartition(":")[2] != self.name.rpartition(":")[2]:
            return
        applied = wrappers.parsed(self._own.env_wrappers)
        names = [x for x in self.arguments if x not in config.env_kwargs and x not in _wrapper_arguments(applied)]
        require(
            not names,
            f"the dataset {self._dataset} was recorded in {self.name} with the arguments {', '.join(names)}: give "
            "their values in --env_kwargs, or other values for another task",
        )
        if applied and not config.env_wrappers:  # They may be gone, and the spaces are the same without them.
            _log.warning("--env_name is made without the wrappers that the dataset %s was recorded with", self._dataset)

    def _completed(self, own: RuntimeConfig, config: RuntimeConfig) -> RuntimeConfig:
        """Returns the recorded settings with the user's arguments, or raises `UserError` if one is missing."""
        applied, given = wrappers.parsed(own.env_wrappers), dict(config.env_kwargs)
        of_wrappers = _wrapper_arguments(applied)
        missing = [x for x in self._withheld if x not in given and not (config.env_wrappers and x in of_wrappers)]
        values = ", ".join(f"{json.dumps(name)}: ..." for name in missing)
        require(
            not missing,
            f"the dataset {self._dataset} was recorded in {self.name} with arguments whose values it does not hold: "
            f"pass them as --env_kwargs='{{{values}}}'",
        )
        for name, (wrapper, argument) in of_wrappers.items():
            wrapper.kwargs[argument] = given.pop(name, wrapper.kwargs[argument])
        for wrapper in () if config.env_wrappers else applied:
            stored_names.check(wrapper.name, self._folder, _TRUST)
        return dataclasses.replace(
            own,
            env_kwargs={**own.env_kwargs, **given},
            env_wrappers=config.env_wrappers or wrappers.flag_text(applied),
            observation_keys=config.observation_keys or own.observation_keys,
            info_keys=config.info_keys,
            env_mode="as_given" if config.env_mode == "as_given" else own.env_mode,
        )

    def _check_spec(self, spec: EnvSpec, remedy: str) -> None:
        for name in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
            stored_names.check(str(name), self._folder, remedy)


def _wrapper_arguments(applied: Sequence[wrappers.Wrapper]) -> dict[str, tuple[wrappers.Wrapper, str]]:
    """Names each argument of the wrappers as `Class.argument`. The second wrapper of a class is `Class2`."""
    classes = [wrapper.name.rpartition(":")[2] for wrapper in applied]
    named: dict[str, tuple[wrappers.Wrapper, str]] = {}
    for index, wrapper in enumerate(applied):
        count = classes[: index + 1].count(classes[index])
        named |= {f"{classes[index]}{count if count > 1 else ''}.{key}": (wrapper, key) for key in wrapper.kwargs}
    return named


def _parsed_spec(text: str) -> EnvSpec:
    """Parses a spec from any version of Gymnasium. It drops the render mode, which could open a window."""
    known = {field.name for field in dataclasses.fields(EnvSpec) if field.init}
    fields = {name: value for name, value in json.loads(text).items() if name in known}
    spec = EnvSpec.from_json(json.dumps({"additional_wrappers": []} | fields))
    if spec.kwargs.get("render_mode") == "human":
        spec.kwargs["render_mode"] = None
    return spec
