"""The `import` command."""

import os
from typing import Any

from seed_rl_lite.errors import import_extra, require
from seed_rl_lite.storage.files import PathLike, user_path
from seed_rl_lite.tables.options import Roles


def import_table(table: PathLike, dataset: str, **options: Any) -> str:
    """Stores a table of logs as a new Minari dataset.

    Args:
        table: A CSV or Parquet file with one row for each step.
        dataset: The id of the new dataset, such as `shop/logs-v0`.
        **options: The other flags of the `import` command: `episode`, `action` and `reward`, and optionally
            `observation`, `terminated`, `truncated`, `categories`, `numbers`, `decimal` and `encoding`.

    Returns:
        A text that says what became of each column, and gives the episodes' count, lengths and returns.

    Raises:
        UserError: The dataset exists, or the table is ambiguous or has a bad cell. Nothing has been written.
    """
    require(bool(os.fspath(table)), "no file was given: pass --table")
    for module in ("minari", "pyarrow"):
        import_extra(module, "import", "datasets")
    from seed_rl_lite.tables import importing

    return importing.import_table(user_path(table), dataset, Roles(**options))
