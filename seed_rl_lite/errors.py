"""The two ways a command fails without it being a bug here."""


class UserError(ValueError):
    """A mistake in what the user asked for. The message is one line with the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run could not go on: an environment kept failing, numbers stopped being finite, or a write failed."""


def missing_extra(purpose: str, extra: str) -> UserError:
    return UserError(f"{purpose} needs the '{extra}' extra: in the checkout, run pip install '.[{extra}]'")
