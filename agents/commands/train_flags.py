"""Turns the command line of `train` into the sources of a run's settings."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from seed_rl_lite.config import flag_files, flags
from seed_rl_lite.config.fields import About, Settings, describe, settings
from seed_rl_lite.config.resolving import Sources
from seed_rl_lite.config.runtime import Switch
from seed_rl_lite.console import say
from seed_rl_lite.errors import require
from seed_rl_lite.storage.files import user_path
from seed_rl_lite.storage.folder import RunFolder

from .. import catalog
from ..catalog import AGENTS
from ..config import RunConfig
from ..presets import PRESETS, preset_values
from . import sb3_names
from .sources import CODE_FLAGS, check_stored_code, sources_for, stored_flags

_FLAGFILE = ("--flagfile", "-flagfile")
_ABOUT_AUTO = "A value of auto is derived when the run starts. The run's first lines show what it became."


@settings
class Choice(Settings):
    """The flags that choose the agent and the preset."""

    title = "Agent"

    agent: Annotated[str, About(f"The algorithm: {', '.join(AGENTS)}, or module:ConfigClass.")] = "vtrace"
    preset: Annotated[str, About(f"Settings that a new run starts from: {', '.join(PRESETS)}.")] = ""


@settings
class _Early(Choice):
    """The flags that are read before the agent's config class is known."""

    logdir: str = ""
    env_name: str = ""
    dataset: str = ""
    serve: str = ""
    onednn: Switch = "auto"


class TrainFlags:
    """Parses the flags of the agent that `arguments` choose, or else of the agent whose run they resume."""

    def __init__(self, arguments: Sequence[str]) -> None:
        typed = flags.build(_Early, arguments, known_only=True)
        stored = stored_flags(typed.logdir, names_task=bool(typed.env_name or typed.dataset or typed.serve))
        self._resumes = bool(stored)
        earlier = [f"--{name}={stored[name]}" for name in ("agent", "onednn") if name in stored]
        self._choice = choice = flags.build(_Early, [*earlier, *arguments], known_only=True)
        if "agent" in stored and "agent" not in flags.read(describe(_Early).values(), arguments, known_only=True):
            check_stored_code(RunFolder(typed.logdir), stored, ["agent"], "if you trust it, pass {flag}")
        require(choice.agent.lower() != "td3", "TD3 is --agent=ddpg here, which has twin critics by default")
        self.config_class = catalog.find(choice.agent, choice.onednn)
        self._preset = preset_values(choice.preset, self.config_class) if choice.preset else {}

    def help(self) -> list[str]:
        """Returns the sections of `train --help`."""
        own = flags.help_text(self.config_class, self._preset)
        return [flags.help_text(Choice, vars(self._choice)), own, _ABOUT_AUTO]

    def texts(self, arguments: Sequence[str], *others: type[Settings]) -> dict[str, str]:
        """Returns the last value given for each flag, as text. The classes in `others` declare more flags to accept."""
        owners = {agent: describe(cls) for agent, cls in AGENTS.items()}
        having = {name: ", ".join(x for x in owners if name in owners[x]) for own in owners.values() for name in own}
        hints = {
            name: f"--{name} is not a flag of {self._choice.agent}, but of --agent={x}" for name, x in having.items()
        }
        classes: list[type] = [Choice, self.config_class, *others]
        known = {name: x for cls in classes for name, x in describe(cls).items()}
        # Without this, a flag that the agent has would be suggested only to other agents.
        hints = {name: hint for name, hint in hints.items() if name not in known}
        hints |= sb3_names.hints(self._choice.agent, known)
        given = {name: texts[-1] for name, texts in flags.read(known.values(), arguments, hints=hints).items()}
        if not self._resumes:
            sb3_names.check(given, self.config_class)
        return given

    def sources(self, texts: Mapping[str, str]) -> Sources[RunConfig]:
        """Returns the sources of the run's settings, given the flags that were typed."""
        return sources_for(self.config_class, flags.parse_settings(self.config_class, texts), self._preset)


def expand_flag_files(arguments: Sequence[str], inside: tuple[Path, ...] = ()) -> list[str]:
    """Replaces each `--flagfile` by the flags in it. `inside` lists the files being read, to break cycles."""
    expanded, remaining = [], list(arguments)
    while remaining:
        argument = remaining.pop(0)
        name, equals, value = argument.partition("=")
        if name not in _FLAGFILE:
            expanded.append(argument)
            continue
        require(bool(equals or remaining), "--flagfile needs the name of a file")
        path = user_path(value if equals else remaining.pop(0))
        of_run = path.name == "flags.cfg" and path.with_name("checkpoints").is_dir()
        lines = [] if path.resolve() in inside else flag_files.read(path, strict=not of_run)
        own = expand_flag_files(lines, (*inside, path.resolve()))
        if of_run:
            own += _of_run_folder(path.parent, has_logdir=any(re.match(r"--?logdir\b", x) for x in remaining))
            code = [x for x in describe(RunConfig).values() if x.name in CODE_FLAGS] + [describe(Choice)["agent"]]
            given = {name: texts[-1] for name, texts in flags.read(code, own, known_only=True).items()}
            check_stored_code(
                RunFolder(path.parent), given, given, "if you trust it, use a copy of flags.cfg elsewhere"
            )
        expanded += own
    return expanded


def without_flag_files(arguments: Sequence[str]) -> list[str]:
    """Returns the arguments that were typed on the command line itself, leaving out each `--flagfile` and its file."""
    pairs = itertools.pairwise(["", *arguments])
    return [x for before, x in pairs if before not in _FLAGFILE and x.partition("=")[0] not in _FLAGFILE]


def _of_run_folder(path: Path, has_logdir: bool) -> list[str]:
    """Returns the flags that a run's `flags.cfg` stands for: its migrated settings, and its current folder."""
    stored = RunFolder(path).read_flags()
    named = stored.pop("logdir", "")
    if not has_logdir and user_path(named).resolve() != path.resolve():
        say(f"Using the run in {path}, where the flag file is, not {named}. Add --logdir for another folder.")
    return [f"--{name}={text}" for name, text in stored.items() if text] + [f"--logdir={path}"] * (not has_logdir)
