"""The command line: it parses each command's flags, prints its help, and reports errors."""

import contextlib
import json
import logging
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

from seed_rl_lite.analysis import comparison, plots
from seed_rl_lite.config import flags
from seed_rl_lite.config.fields import About, Settings, describe, settings
from seed_rl_lite.console import alert, say
from seed_rl_lite.errors import TrainingError, UserError, require
from seed_rl_lite.storage.files import user_path
from seed_rl_lite.tables.options import Roles
from seed_rl_lite.training import signals

from ..catalog import AGENTS
from . import estimate, evaluate, export, importing, playing_env, seeds, train
from .train_flags import TrainFlags, expand_flag_files, without_flag_files
from .tuning.study import TuneConfig, tune

_S = TypeVar("_S", bound=Settings)
_HELP = {"-h", "-help", "--help", "--helpfull", "--helpshort"}


@settings
class _OfRun(Settings):
    logdir: Annotated[str, About("The run folder.")] = ""
    best: Annotated[bool, About("Use the run's best policy. By default it is used if the last is clearly worse.")] = (
        False
    )
    last: Annotated[bool, About("Use the last policy, even if it is clearly worse than the best.")] = False


@settings
class _Evaluate(playing_env.Evaluation, _OfRun):
    video: Annotated[str, About("Record the episodes in this .mp4, .webm or .gif file.")] = ""


@settings
class _Record(playing_env.Playing, _OfRun):
    dataset: Annotated[str, About("The id of the new Minari dataset, such as cartpole/expert-v0.")] = ""
    share_env_kwargs: Annotated[
        bool, About("Store the values of the environment's and its wrappers' arguments, not only their names.")
    ] = False


@settings
class _Export(_OfRun):
    export_dir: Annotated[str, About("The folder to write to: a new or empty one, or an earlier export.")] = ""
    format: Annotated[
        Literal["saved_model", "litert", "onnx"], About("litert writes policy.tflite, and onnx policy.onnx.")
    ] = "saved_model"
    team: Annotated[str, About("The team whose policy to export, if the run has several.")] = ""
    dataset: Annotated[str, About("The task that a few-shot policy performs as LiteRT or ONNX.")] = ""
    share_env_kwargs: Annotated[bool, About("Write the values of the environment's arguments to the manifest.")] = False
    max_set_size: Annotated[int | None, About("The most items in a set. none keeps the run's.", least=1)] = None


@settings
class _Estimate(estimate.Estimation, _OfRun):
    pass


@settings
class _Import(Roles):
    table: Annotated[str, About("The CSV or Parquet file, with one row for each step.")] = ""
    dataset: Annotated[str, About("The id of the new Minari dataset, such as shop/logs-v0.")] = ""


@settings
class _Plot(Settings):
    logdir: Annotated[str, About("A run folder, or a folder of them. Repeat the flag for more.")] = ""
    output: Annotated[str, About("The .png, .svg or .pdf file to write.")] = ""
    metric: Annotated[str, About("The metric to plot, by its name in metrics.jsonl. By default, a return.")] = ""


@settings
class _Compare(Settings):
    logdir: Annotated[str, About("A run folder, or a folder of them. Repeat the flag for more.")] = ""
    metric: Annotated[str, About("The metric, by default a return. Write -NAME if lower is better.")] = ""
    json: Annotated[bool, About("Print JSON instead of a table.")] = False


def _train(typed: list[str]) -> None:
    arguments = expand_flag_files(typed)
    early = flags.build(seeds.Early, arguments, known_only=True)
    several = () if _HELP.intersection(arguments) else early.chosen()
    for number in signals.stopping_signals():  # `train` raises the signal again after it has saved the run.
        signal.signal(number, signals.exit_cleanly)
    if several:
        # --seeds replaces the seed of a flag file, such as a run's flags.cfg.
        seeds.refuse_seed(without_flag_files(typed) if early.seeds else arguments, early.logdir)
        return seeds.train_seeds(several, early.logdir, arguments)
    train_flags = TrainFlags(arguments)
    _help_if_asked("train", arguments, flags.help_text(seeds.Seeds), *train_flags.help())
    texts = train_flags.texts(arguments, seeds.Seeds)
    require("seeds" not in texts, "--seeds is empty: give a list such as --seeds=1,2,3")
    train.train_from(train_flags.sources(texts))


def _evaluate(arguments: list[str]) -> None:
    given = _read("evaluate", _Evaluate, arguments)
    options = {name: getattr(given, name) for name in describe(playing_env.Evaluation)}
    with contextlib.redirect_stdout(sys.stderr):  # Keep whatever environments print out of the JSON result.
        scores = evaluate.evaluate(
            given.logdir, best=given.best, last=given.last, video_path=given.video or None, **options
        )
    print(json.dumps(scores))


def _record(arguments: list[str]) -> None:
    given = _read("record", _Record, arguments)
    with contextlib.redirect_stdout(sys.stderr):
        scores = evaluate.record(**vars(given))
    print(json.dumps(scores))


def _export(arguments: list[str]) -> None:
    given = _read("export", _Export, arguments)
    say(f"The policy is in {export.export(**vars(given))}")


def _import(arguments: list[str]) -> None:
    given = _read("import", _Import, arguments)
    text, encoding = importing.import_table(**vars(given)), sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))  # A label may be in any script.
    say(f"The dataset is {given.dataset}")


def _estimate(arguments: list[str]) -> None:
    result = estimate.estimate(**vars(_read("estimate", _Estimate, arguments)))
    say(estimate.summary(result))
    print(json.dumps(result))


def _plot(arguments: list[str]) -> None:
    given = _read("plot", _Plot, arguments)
    require(bool(given.output), "no file to write was given: pass --output")
    plots.plot(_logdirs(_Plot, arguments), AGENTS, user_path(given.output), given.metric)
    say(f"The plot is in {user_path(given.output)}")


def _compare(arguments: list[str]) -> None:
    given = _read("compare", _Compare, arguments)
    result = comparison.compare(_logdirs(_Compare, arguments), AGENTS, given.metric)
    print(json.dumps(result) if given.json else comparison.table(result))


def _tune(arguments: list[str]) -> None:
    train_flags = TrainFlags(arguments)
    _help_if_asked("tune", arguments, flags.help_text(TuneConfig), *train_flags.help())
    texts = train_flags.texts(arguments, TuneConfig)
    own = {name: texts.pop(name) for name in describe(TuneConfig) if name in texts}
    _exit_on_signals()
    with contextlib.redirect_stdout(sys.stderr):
        result = tune(TuneConfig(**flags.parse_settings(TuneConfig, own)), train_flags, texts)
    print(json.dumps(result))


def _exit_on_signals() -> None:
    """Makes a stopping signal raise an exception, as Ctrl-C does, so that the command can clean up."""
    for number in set(signals.stopping_signals()) - {signal.SIGINT}:
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def _read(command: str, cls: type[_S], arguments: list[str]) -> _S:
    _help_if_asked(command, arguments, flags.help_text(cls))
    _exit_on_signals()
    return flags.build(cls, arguments)


def _logdirs(cls: type[Settings], arguments: list[str]) -> list[str]:
    return flags.read(describe(cls).values(), arguments).get("logdir", [])


def _help_if_asked(command: str, arguments: list[str], *sections: str) -> None:
    if _HELP.intersection(arguments):
        print(f"usage: seed-rl-lite {command} {_COMMANDS[command][1]}", *sections, sep="\n\n")
        sys.exit(0)


# Maps each command to its function and its usage line.
_COMMANDS = {
    "train": (_train, "--logdir=DIR [--env_name=ID] [--agent=vtrace] [--preset=NAME] [--flagfile=F] [--seeds=1,2,3]"),
    "evaluate": (_evaluate, "--logdir=DIR [--num_episodes=N] [--video=FILE] [--opponent=random|RUN]"),
    "record": (_record, "--logdir=DIR --dataset=ID --num_episodes=N [--sample] [--env_kwargs=JSON]"),
    "export": (_export, "--logdir=DIR --export_dir=DIR [--format=saved_model|litert|onnx] [--team=NAME]"),
    "import": (_import, "--table=FILE --dataset=ID --episode=COLUMN --action=COLUMNS --reward=COLUMN"),
    "estimate": (_estimate, "--logdir=DIR --dataset=ID"),
    "plot": (_plot, "--logdir=DIR [--logdir=DIR ...] --output=FILE"),
    "compare": (_compare, "--logdir=DIR [--logdir=DIR ...] [--json]"),
    "tune": (_tune, "<train's flags> --search=FILE --num_trials=N"),
}


def _run(argv: Sequence[str]) -> None:
    if argv and argv[0] in {*_HELP, "help"}:
        lines = [f"  seed-rl-lite {name:8} {usage}" for name, (_, usage) in _COMMANDS.items()]
        print("usage:", *lines, "\nAdd --help to a command for its flags.", sep="\n")
        return
    require(bool(argv) and argv[0] in _COMMANDS, f"begin with a command, one of {', '.join(_COMMANDS)}; see --help")
    # A flag file may be a pipe, so it is read only once. `train` reads its own, to tell their flags from typed ones.
    _COMMANDS[argv[0]][0](list(argv[1:]) if argv[0] == "train" else expand_flag_files(argv[1:]))


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        alert(f"warning: {record.getMessage()}")


def run(argv: Sequence[str]) -> None:
    """Runs the command that `argv` names. It exits with status 2 for a user's mistake, and 1 for a failed run."""
    logger = logging.getLogger("seed_rl_lite")
    logger.handlers, logger.propagate = [_Console()], False
    try:
        _run(argv)
    except UserError as error:
        say(f"error: {error}")
        sys.exit(2)
    except (TrainingError, OSError) as error:
        if error.__cause__ is not None:  # Show the traceback of an environment that failed in this process.
            say("".join(traceback.format_exception(error.__cause__)).rstrip())
        say(f"error: {error}")
        sys.exit(1)
