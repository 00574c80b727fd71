"""Migrates what a search of `tune` stores in its study."""

from collections.abc import Mapping
from typing import Any


def attributes(stored: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """Returns a study's attributes in today's format. The trials of a search of format 2 count up from its `seed`."""
    return {"first seed": seed, **stored} if stored else {}
