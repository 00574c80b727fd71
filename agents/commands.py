"""The commands: from their flags to `api`."""

import contextlib
import json
import logging
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from seed_rl_lite.errors import TrainingError, UserError
from seed_rl_lite.learner.config import ComputeConfig
from seed_rl_lite.runs import plots, signals
from seed_rl_lite.runs.evaluation import EvaluationConfig
from seed_rl_lite.runs.folder import user_path
from seed_rl_lite.runs.progress import say
from seed_rl_lite.settings import About, Settings, defaults, describe, mark_given, require, settings

from . import api, catalog, earlier_defaults, flags
from .catalog import AGENTS
from .presets import PRESETS, preset_values

_S = TypeVar("_S", bound=Settings)
_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}
_USAGE = {
    "train": "--env_name=CartPole-v1 --logdir=DIR [--agent=vtrace] [--preset=NAME] [--flagfile=F]",
    "evaluate": "--logdir=DIR [--num_episodes=N] [--video=FILE]",
    "export": "--logdir=DIR --export_dir=DIR",
    "plot": "--logdir=DIR [--logdir=DIR ...] --output=FILE",
}


@settings
class _Choice(Settings):
    title = "Agent"

    agent: Annotated[str, About(f"The algorithm, whose flags follow: {', '.join(AGENTS)}, or module:ConfigClass.")] = (
        "vtrace"
    )
    preset: Annotated[str, About(f"Settings for a family of tasks, which flags override: {', '.join(PRESETS)}.")] = ""


@settings
class _OfRun(Settings):
    title = "Flags"

    logdir: Annotated[str, About("The run folder.")] = ""
    best: Annotated[bool, About("Take the policy from the best point of training, not the last.")] = False


@settings
class _Evaluate(EvaluationConfig, _OfRun):
    video: Annotated[str, About("Record the episodes in this .mp4, .webm or .gif file.")] = ""


@settings
class _Export(_OfRun):
    export_dir: Annotated[str, About("A new or empty folder, or an earlier export.")] = ""


@settings
class _Plot(Settings):
    title = "Flags"

    logdir: Annotated[str, About("A run folder, or a folder of them. Repeat the flag for more.")] = ""
    output: Annotated[str, About("The .png, .svg or .pdf file to write.")] = ""
    metric: Annotated[str, About("The figure of metrics.jsonl to draw.")] = "episode_return"


def _train(arguments: list[str]) -> None:
    choice = _build(_Choice, flags.read(describe(_Choice).values(), arguments, known_only=True))
    compute = _build(ComputeConfig, flags.read(describe(ComputeConfig).values(), arguments, known_only=True))
    config_class = catalog.find(choice.agent, compute.onednn)
    preset = preset_values(choice.preset, config_class) if choice.preset else {}
    _help_if_asked("train", arguments, flags.help_text(_Choice, vars(choice)), flags.help_text(config_class, preset))
    owners: dict[str, list[str]] = {}
    for agent, other in AGENTS.items():
        for name in describe(other):
            owners.setdefault(name, []).append(agent)
    hints = {
        name: f"--{name} is not a flag of {choice.agent}, but of --agent={', '.join(agents)}"
        for name, agents in owners.items()
    }
    given = flags.read((describe(_Choice) | describe(config_class)).values(), arguments, hints=hints)
    values = defaults(config_class) | preset | _last(config_class, given)
    for name in describe(config_class):
        require(name in values, f"{choice.agent} has no default for --{name}: pass it")
    # Before the config is checked, since today's defaults may not go with an older run's flags.
    kept = earlier_defaults.kept(config_class, values, given)
    config = mark_given(config_class(**values | kept), [*given, *kept])
    for number in signals.stopping_signals():  # `train` passes one on once it has saved the run.
        signal.signal(number, signals.exit_cleanly)
    api.train(config)


def _evaluate(arguments: list[str]) -> None:
    given = _build(_Evaluate, _read("evaluate", _Evaluate, arguments))
    options = {name: getattr(given, name) for name in describe(EvaluationConfig)}
    with contextlib.redirect_stdout(sys.stderr):  # What environments print is no part of the result.
        scores = api.evaluate(given.logdir, best=given.best, video_path=given.video or None, **options)
    print(json.dumps(scores))


def _export(arguments: list[str]) -> None:
    given = _build(_Export, _read("export", _Export, arguments))
    say(f"The policy is in {api.export(given.logdir, given.export_dir, best=given.best)}")


def _plot(arguments: list[str]) -> None:
    texts = _read("plot", _Plot, arguments)
    given = _build(_Plot, texts)
    require(bool(given.output), "no file to write was given: pass --output")
    plots.plot(texts.get("logdir", []), user_path(given.output), given.metric)
    say(f"The plot is in {user_path(given.output)}")


def _read(command: str, cls: type[Settings], arguments: list[str]) -> dict[str, list[str]]:
    _help_if_asked(command, arguments, flags.help_text(cls))
    return flags.read(describe(cls).values(), arguments)


def _build(cls: type[_S], given: dict[str, list[str]]) -> _S:
    return cls(**_last(cls, given))


def _last(cls: type[Settings], given: dict[str, list[str]]) -> dict[str, Any]:
    """Where a flag was given several times, the last one counts."""
    return flags.parse_settings(cls, {name: texts[-1] for name, texts in given.items()})


def _help_if_asked(command: str, arguments: list[str], *sections: str) -> None:
    if _HELP.intersection(arguments):
        print(f"usage: seed-rl-lite {command} {_USAGE[command]}", *sections, sep="\n\n")
        sys.exit(0)


def _run(argv: Sequence[str]) -> None:
    commands = {"train": _train, "evaluate": _evaluate, "export": _export, "plot": _plot}
    if argv and argv[0] in {*_HELP, "help"}:
        lines = [f"  seed-rl-lite {name:8} {usage}" for name, usage in _USAGE.items()]
        print("usage:", *lines, "\nAdd --help to a command for its flags.", sep="\n")
        return
    require(bool(argv) and argv[0] in commands, f"begin with a command, one of {', '.join(commands)}; see --help")
    commands[argv[0]](flags.expand_flag_files(argv[1:]))


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"warning: {record.getMessage()}")


def run(argv: Sequence[str]) -> None:
    """Exits with 2 for a user's mistake and 1 for a run that failed."""
    logger = logging.getLogger("seed_rl_lite")
    logger.handlers, logger.propagate = [_Console()], False
    try:
        _run(argv)
    except UserError as error:
        say(f"error: {error}")
        sys.exit(2)
    except (TrainingError, OSError) as error:
        if error.__cause__ is not None:  # An inline environment's own traceback.
            say("".join(traceback.format_exception(error.__cause__)).rstrip())
        say(f"error: {error}")
        sys.exit(1)
