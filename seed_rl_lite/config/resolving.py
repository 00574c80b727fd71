"""Where each setting's value comes from. Everything here is a pure function of its arguments."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from seed_rl_lite.config.fields import AUTO, defaults, describe
from seed_rl_lite.config.runtime import PLANNED, RuntimeConfig
from seed_rl_lite.errors import require

if TYPE_CHECKING:
    from seed_rl_lite.envs.spaces import Spaces

_C = TypeVar("_C", bound=RuntimeConfig)


@dataclasses.dataclass(frozen=True)
class Sources(Generic[_C]):
    """The values from which a run's settings are merged, each by name.

    Attributes:
        config_class: The agent's config class, which has the defaults.
        passed: The flags that were typed, or from Python the fields that differ from their defaults.
        preset: The preset's values, and the network sizes of `--init_checkpoint`. Only a new run takes them.
        stored: The settings in the run folder. It is empty for a new run.
        observed: What trying the environment has shown. It fills only settings that are `auto`.
    """

    config_class: type[_C]
    passed: Mapping[str, Any]
    preset: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    stored: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    observed: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def merged(self) -> _C:
        """Returns the settings before any is derived. Later sources win."""
        values = {**(self.stored or self.preset), **self.passed}
        values |= {name: x for name, x in self.observed.items() if values.get(name, AUTO) == AUTO}
        for name in describe(self.config_class).keys() - defaults(self.config_class).keys():
            require(name in values, f"{self.config_class.agent} has no default for --{name}: pass it")
        return self.config_class(**values)


def resolve(sources: Sources[_C], spaces: "Spaces") -> _C:
    """Returns a run's settings: the merged sources, with each `auto` filled, and checked against each other."""
    merged = with_choices_standing(sources, spaces).merged()
    config = dataclasses.replace(merged, **derived_values(merged, spaces))
    config.check()
    return config


def with_choices_standing(sources: Sources[_C], spaces: "Spaces") -> Sources[_C]:
    """Returns `sources` with each switch back at `auto` that would otherwise overrule a passed setting.

    A resumed run has stored its switches, and a copied flag file passes them beside the values that were derived. So a
    passed switch stays only as long as its settings have those values.
    """
    passed, usual = dict(sources.passed), _implied(sources.merged(), spaces)
    for name, setting in describe(sources.config_class).items():
        chosen = [x for x in setting.about.adapts if passed.get(x, AUTO) != AUTO]
        if name in passed:
            is_outdated = any(passed[x] != usual.get(x) for x in chosen) and passed[name] is True
        else:
            is_outdated = bool(chosen) or any(x in passed for x in setting.about.adapts[:1])
        if is_outdated:
            passed[name] = AUTO
    return dataclasses.replace(sources, passed=passed)


def derived_values(config: RuntimeConfig, spaces: "Spaces") -> dict[str, Any]:
    """Returns what the `implied_defaults` of the config's classes give for the settings that are still `auto`."""
    implied, cls = _implied(config, spaces), type(config)
    known = describe(cls)
    for name in implied:
        require(
            name in known and known[name].derived,
            f"{cls.__name__}.implied_defaults gives {name}, which is never auto: declare its default as AUTO",
        )
    for name, setting in known.items():
        may_stay = name in (*PLANNED, "max_set_size") or setting.kind is str or AUTO in setting.choices
        require(
            name in implied or may_stay or getattr(config, name) != AUTO,
            f"--{name} is auto, but {cls.__name__}.implied_defaults gives it no value: return one in every case",
        )
    return {name: value for name, value in implied.items() if getattr(config, name) == AUTO}


def kept_values(sources: Sources[_C], spaces: "Spaces") -> dict[str, Any]:
    """Returns the stored values that a resumed run keeps, where a new run would get others."""
    merged, preset = sources.merged(), sources.preset
    usual = {**defaults(sources.config_class), **preset, **sources.observed}
    kept = {name: getattr(merged, name) for name in sources.stored if name not in sources.passed}
    # A derived value may depend on whether another was chosen, so those that a new run would derive go back to `auto`.
    unchosen = {name: AUTO for name, value in _implied(merged, spaces).items() if (name, value) in kept.items()}
    implied = _implied(dataclasses.replace(merged, **unchosen), spaces)
    usual |= {name: value for name, value in implied.items() if usual.get(name) == AUTO}
    return {name: value for name, value in kept.items() if value != usual.get(name)}


def changed_fields(config: RuntimeConfig) -> dict[str, Any]:
    """Returns what a config from Python counts as passing: the fields that differ from its class's defaults."""
    usual, flags = defaults(type(config)), describe(type(config))
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config) if field.init}
    return {name: x for name, x in values.items() if name not in flags or name not in usual or x != usual[name]}


def _implied(config: RuntimeConfig, spaces: "Spaces") -> dict[str, Any]:
    hooks = (vars(cls).get("implied_defaults") for cls in reversed(type(config).__mro__))
    return {name: value for hook in hooks if hook for name, value in hook(config, spaces).items()}
