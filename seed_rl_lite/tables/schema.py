"""Decides the role and the encoding of each column of a table, and turns its cells into numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seed_rl_lite.envs.table_columns import TRUTH, TableColumn, tidy
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.tables.options import Roles
from seed_rl_lite.tables.reading import UNNAMED, Chunk, Table
from seed_rl_lite.tables.survey import MAX_CATEGORIES, Cell, Survey, decimal_mark, flags, numbers, times

_NEXT = re.compile(r"next[_ .-](.+)|(.+)[_ .-]next")
_DATE_NAME = re.compile(r"date|date.?time|time.?stamp")  # Such a column may count days or seconds.
_NO_STEP = ". If the row is no step, but a total or a note, delete it"


class Schema:
    """Reads a table once, to count the rows of its episodes and to learn what its columns hold.

    Attributes:
        roles: The columns that the user has named.
        episodes: The number of rows with each value of the episode column, in the order of their first rows.
        observation: The columns of the observation.
        action: The columns of the action.
        successors: For a column of the observation, the one that holds its next value, such as `next_stock`.
        dates: The columns of dates that are left out of the observation.
        left_out: The reason for each column that is left out of the observation.
        dtype: The structured dtype of an encoded row, with `row` and `cells` [C].
        places: The index of each column in `cells`.
    """

    def __init__(self, table: Table, roles: Roles) -> None:
        self.roles, self.episodes, self.left_out = roles, dict[str, int](), dict[str, str]()
        observed = list(roles.observation) or [name for name in table.names if name not in roles.not_observed]
        self._surveys = {name: Survey(name) for name in (*observed, *roles.action, roles.reward)}
        self.names = list(dict.fromkeys([*roles.not_observed, *observed]))
        self._read(table)
        self.dates, self.successors = list[str](), dict[str, str]()
        if not roles.observation:
            observed = self._observable(observed)
        require(bool(observed), "the table has no column for the observation: add what was known before each action")
        used = [*observed, *roles.action, roles.reward, *self.successors.values()]
        numeric = [self._surveys[x] for x in used if self._surveys[x].kind == "number" and x not in roles.categories]
        self._mark = decimal_mark(numeric, table.separator) if roles.decimal == "auto" else roles.decimal
        self.observation = [self._column(name) for name in observed]
        self.action = [self._column(name) for name in roles.action]
        self._columns = {x.name: x for x in (*self.observation, *self.action, self._column(roles.reward))}
        self._columns |= {later: self._columns[name]._replace(name=later) for name, later in self.successors.items()}
        self.places = {name: place for place, name in enumerate([*self._columns, *roles.ends, *self.dates])}
        self.dtype = np.dtype([("row", np.int64), ("cells", np.float64, (len(self.places),))])

    def encoded(self, chunk: Chunk) -> np.ndarray:
        """Returns the rows [N] of a chunk as numbers. NaN stands for an empty action, reward or next value."""
        rows, roles = np.zeros(len(chunk.rows), self.dtype), self.roles
        rows["row"] = chunk.rows
        for name, place in self.places.items():
            cells = chunk.cells[name]
            if name in roles.ends:
                values = flags(cells, chunk.rows, name, self._mark)
            elif name in self.dates:
                values = times(cells, self._mark, "month first" in self._surveys[name].first)
            else:
                values = self._values(self._columns[name], cells)
                may_be_empty = name in (*roles.action, roles.reward)
                bad = ~(np.abs(values) <= np.finfo(np.float32).max) & (name not in self.successors.values())
                for index in np.flatnonzero(bad & ~(np.asarray(pc.equal(cells, "")) & may_be_empty))[:1]:
                    cell = Cell(chunk.rows[index], name, cells[index].as_py())
                    remedy = f"write a number below 3e38, with a decimal {self._mark}" if cell.text else "fill it in"
                    leave = ", or name the other columns in --observation" * (not may_be_empty)
                    raise UserError(f"{cell}: {remedy}{leave}{_NO_STEP * (not cell.text)}")
            rows["cells"][:, place] = values
        return rows

    def _read(self, table: Table) -> None:
        for chunk in table.chunks(self.names):
            for name, survey in self._surveys.items():
                survey.add(chunk.cells[name], chunk.rows)
            keys = chunk.cells[self.roles.episode]
            if (index := pc.index(keys, "").as_py()) >= 0:
                cell = Cell(chunk.rows[index], self.roles.episode, "")
                raise UserError(f"{cell}: name the episode in every row{_NO_STEP}")
            for entry in keys.value_counts().to_pylist():
                key = tidy(entry["values"])
                self.episodes[key] = self.episodes.get(key, 0) + entry["counts"]
        require(bool(self.episodes), "the table has no rows below its header: export it again")

    def _observable(self, names: list[str]) -> list[str]:
        """Returns the `names` without the columns that no policy could use, and notes why each is left out."""
        for name in (name for name in names if name not in self.roles.categories):
            kind, later = self._surveys[name].kind, _NEXT.fullmatch(name)
            if kind == "empty":
                self.left_out[name] = "it is empty"
            elif UNNAMED.fullmatch(name):
                self.left_out[name] = "it has no name"
            elif kind == "date" or _DATE_NAME.fullmatch(name):
                self.left_out[name] = "it holds dates or times, which a later row never has again"
                self.dates.append(name)
            elif later and (now := later[1] or later[2]) in (*names, *self.roles.not_observed):
                self.left_out[name] = f"it holds the next value of {now!r}, and so gives the future away"
                self.successors[now] = name
        kept = [name for name in names if name not in self.left_out]
        self.successors = {name: later for name, later in self.successors.items() if name in kept}
        return kept

    def _column(self, name: str) -> TableColumn:
        """Returns a column with its labels, if it has categories, after checking that its cells agree."""
        survey, roles = self._surveys[name], self.roles
        kind, is_action, chosen = survey.kind, name in roles.action, name in roles.categories
        if kind == "empty":
            raise UserError(f"{survey.first['empty']}, as is that whole column: fill it in, or name another")
        as_categories = f", or pass --categories={name!r} if they are categories" * (name != roles.reward)
        if not chosen:
            survey.check_uniform(as_categories)
            if kind == "date" or (kind == "text" and name in (roles.reward, *roles.numbers)):
                raise UserError(f"{survey.first[kind]}, which is no number: write numbers{as_categories}")
        if name in (roles.reward, *roles.numbers) or (kind != "text" and not is_action and not chosen):
            return TableColumn(name)
        labels: list[object] = [*sorted(survey.texts)]
        values = numbers(pa.array(labels), self._mark)
        if kind == "boolean" and all(text.lower() in TRUTH for text in survey.texts):
            labels = [*sorted({TRUTH[text.lower()] for text in survey.texts})]
        elif np.all((values % 1 == 0) & (np.abs(values) < 2**53)):
            labels = [*sorted(set(map(int, values)))]
        elif kind == "number" and not chosen:
            return TableColumn(name)
        elif not np.isnan(values).any():
            labels = [*sorted(set(values.tolist()))]
        remedy = f"pass --numbers={name!r} if they are amounts" if kind == "number" else "group them"
        require(
            len(survey.texts) <= MAX_CATEGORIES,
            f"the column {name!r} has more than {MAX_CATEGORIES:,} categories, which is the limit: {remedy}"
            + ", or name the other columns in --observation" * (not is_action),
        )
        return TableColumn(name, labels)

    def _values(self, column: TableColumn, cells: pa.Array) -> np.ndarray:
        """Returns the number [N] that stands for each cell in the space, or NaN if there is none."""
        texts = (encoded := cells.dictionary_encode()).dictionary
        if column.labels and isinstance(column.labels[0], str):
            read = list(map(tidy, texts.to_pylist()))
        else:
            truth = np.asarray(pc.index_in(pc.utf8_lower(texts), pa.array(list(TRUTH))).cast(pa.float64()))
            values = np.where(np.isnan(truth), numbers(texts, self._mark), truth)
            if not column.labels:
                return values[np.asarray(encoded.indices)]
            read = values.tolist()
        codes = {label: code for code, label in enumerate(column.labels, column.start)}
        return np.array([codes.get(value, np.nan) for value in read], float)[np.asarray(encoded.indices)]
