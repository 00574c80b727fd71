"""The flags of the `import` command, which say what a table's columns are for."""

import codecs
import dataclasses
from typing import Annotated, Literal

from seed_rl_lite.config.fields import About, Settings, settings
from seed_rl_lite.envs.table_columns import column_name
from seed_rl_lite.errors import UserError, require


@settings
class Roles(Settings):
    """Names the columns of a table by their roles, and says how to read what the file itself leaves open."""

    episode: Annotated[str, About("The column that says which episode a row belongs to.")] = ""
    action: Annotated[tuple[str, ...], About("The columns of the action.")] = ()
    reward: Annotated[str, About("The column of the reward that followed the row's action.")] = ""
    observation: Annotated[tuple[str, ...], About("The columns known before the action. By default, the rest.")] = ()
    terminated: Annotated[str, About("The column that is true where an episode terminates.")] = ""
    truncated: Annotated[str, About("The column that is true where an episode is cut off.")] = ""
    categories: Annotated[tuple[str, ...], About("Columns that hold categories, whatever their cells look like.")] = ()
    numbers: Annotated[tuple[str, ...], About("Columns of the action whose whole numbers are amounts.")] = ()
    decimal: Annotated[Literal["auto", "point", "comma"], About("The decimal mark, if the numbers leave it open.")] = (
        "auto"
    )
    encoding: Annotated[str, About("The encoding of a CSV file that is not in UTF-8.")] = ""

    @property
    def ends(self) -> list[str]:
        """The columns that end episodes."""
        return [name for name in (self.terminated, self.truncated) if name]

    @property
    def not_observed(self) -> list[str]:
        """The columns that have another role than the observation."""
        return [self.episode, *self.action, self.reward, *self.ends]

    @property
    def named(self) -> list[str]:
        """All the columns that the table must have."""
        return [*self.not_observed, *self.observation, *self.categories, *self.numbers]

    def checked(self) -> "Roles":
        """Returns a copy with each name in its one spelling, or raises a `UserError` if the roles do not fit."""
        single = {x: column_name(getattr(self, x)) for x in ("episode", "reward", "terminated", "truncated")}
        lists = {
            x: tuple(map(column_name, getattr(self, x))) for x in ("action", "observation", "categories", "numbers")
        }
        roles = dataclasses.replace(self, **single, **lists)  # type: ignore[arg-type]
        for flag in ("episode", "action", "reward"):
            require(bool(getattr(roles, flag)), f"the {flag} has no column: name it with --{flag}")
        for names in ([*roles.not_observed, *roles.observation], [*roles.categories, *roles.numbers]):
            for name in names:
                require(names.count(name) == 1, f"the column {name!r} is named twice: give it one role")
        require(roles.reward not in roles.categories, "a reward is a number: leave its column out of --categories")
        try:
            codecs.lookup(roles.encoding or "utf-8")
        except LookupError:
            raise UserError(f"--encoding must be a name such as cp1252, not {roles.encoding!r}") from None
        return roles
