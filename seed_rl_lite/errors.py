"""The errors that a command reports when the cause is not a bug in this package."""

import importlib
import importlib.util
from typing import Any


class UserError(ValueError):
    """Signals a mistake in what the user asked for. The message is one line with the cause and the remedy."""


class TrainingError(RuntimeError):
    """Signals that a run cannot continue, after repeated environment failures, NaN or infinity, or a failed write."""


class WriteError(TrainingError):
    """Signals that a file could not be written, as on a full disk. What was saved before is intact."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause}, and what was saved before is intact: once it can be written, run the same command again"


class BadData(TrainingError):
    """Signals that an environment returned data that cannot be trained on. A restart would only hide the problem."""


def require(holds: bool, message: str) -> None:
    """Raises a `UserError` with `message` unless the condition holds."""
    if not holds:
        raise UserError(message)


def missing_extra(purpose: str, extra: str) -> UserError:
    """Returns the error that tells the user which extra to install for `purpose`."""
    return UserError(f"{purpose} needs the '{extra}' extra: in the checkout, run pip install '.[{extra}]'")


def import_extra(module: str, purpose: str, extra: str) -> Any:
    """Imports an optional dependency, or raises a `UserError` that names the extra to install."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise missing_extra(purpose, extra)
    return importlib.import_module(module)


def one_line(error: BaseException) -> str:
    """Returns the type and the message of an exception as a single line."""
    return f"{type(error).__name__} ({' '.join(str(error).split())})"
