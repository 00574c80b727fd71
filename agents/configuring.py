"""From the flags of `train` to an agent's config."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from seed_rl_lite.learner.config import ComputeConfig
from seed_rl_lite.settings import About, Settings, defaults, describe, mark_given, require, settings

from . import catalog, earlier_defaults, flags
from .catalog import AGENTS
from .parts.config import RunConfig
from .presets import PRESETS, preset_values


@settings
class Choice(Settings):
    title = "Agent"

    agent: Annotated[str, About(f"The algorithm, whose flags follow: {', '.join(AGENTS)}, or module:ConfigClass.")] = (
        "vtrace"
    )
    preset: Annotated[str, About(f"Settings for a family of tasks, which flags override: {', '.join(PRESETS)}.")] = ""


class Configurer:
    """For the agent and the preset that the `arguments` choose."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._choice = flags.build(Choice, arguments, known_only=True)
        compute = flags.build(ComputeConfig, arguments, known_only=True)
        self.config_class = catalog.find(self._choice.agent, compute.onednn)
        self._preset = preset_values(self._choice.preset, self.config_class) if self._choice.preset else {}

    def help(self) -> list[str]:
        return [flags.help_text(Choice, vars(self._choice)), flags.help_text(self.config_class, self._preset)]

    def texts(self, arguments: Sequence[str], *others: type[Settings]) -> dict[str, str]:
        """The last text of each flag. The `others` have further flags that may be among them."""
        owners: dict[str, list[str]] = {}
        for agent, other in AGENTS.items():
            for name in describe(other):
                owners.setdefault(name, []).append(agent)
        hints = {
            name: f"--{name} is not a flag of {self._choice.agent}, but of --agent={', '.join(agents)}"
            for name, agents in owners.items()
        }
        classes: list[type] = [Choice, self.config_class, *others]
        known = {name: x for cls in classes for name, x in describe(cls).items()}
        return {name: texts[-1] for name, texts in flags.read(known.values(), arguments, hints=hints).items()}

    def config(self, texts: Mapping[str, str]) -> RunConfig:
        config_class = self.config_class
        values: dict[str, Any] = defaults(config_class) | self._preset | flags.parse_settings(config_class, texts)
        for name in describe(config_class):
            require(name in values, f"{self._choice.agent} has no default for --{name}: pass it")
        # Before the config is checked, since today's defaults may not go with an older run's flags.
        kept = earlier_defaults.kept(config_class, values, texts)
        return mark_given(config_class(**values | kept), [*texts, *kept], self._preset)
