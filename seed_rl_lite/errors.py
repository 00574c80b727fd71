"""The ways a command fails without it being a bug here."""

import importlib
import importlib.util
from typing import Any


class UserError(ValueError):
    """A mistake in what the user asked for. The message is one line with the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run could not go on: an environment kept failing, numbers stopped being finite, or a write failed."""


class BadData(TrainingError):
    """An environment returned what cannot be trained on. A restart would only hide that."""


def require(holds: bool, message: str) -> None:
    """Raises a `UserError` with `message` unless the condition holds."""
    if not holds:
        raise UserError(message)


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the '{extra}' extra: in the checkout, run pip install '.[{extra}]'")


def import_extra(module: str, purpose: str, extra: str) -> Any:
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise missing_extra(purpose, extra)
    return importlib.import_module(module)


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__} ({' '.join(str(error).split())})"
