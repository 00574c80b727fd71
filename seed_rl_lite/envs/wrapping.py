"""Applies the wrappers that `--env_wrappers` names."""

from collections.abc import Callable, Sequence
from typing import Any

from seed_rl_lite import user_code
from seed_rl_lite.config.wrappers import Wrapper
from seed_rl_lite.errors import UserError, one_line


class Wrapped:
    """A factory that makes an environment and then wraps it, with the first wrapper innermost."""

    def __init__(self, make: Callable[..., Any], wrappers: Sequence[Wrapper]) -> None:
        self._make, self._wrappers = make, [(user_code.find(x.name, "--env_wrappers"), x) for x in wrappers]

    def __call__(self, **kwargs: Any) -> Any:
        env = self._make(**kwargs)
        for wrap, (name, arguments) in self._wrappers:
            try:
                env = wrap(env, **arguments)
            except Exception as error:
                env.close()
                raise UserError(f"{name} of --env_wrappers failed with {one_line(error)}") from error
        return env
