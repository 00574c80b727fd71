"""Reads a CSV or Parquet file in chunks of text cells, each with the row number that a spreadsheet shows."""

import contextlib
import csv
import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seed_rl_lite.envs.table_columns import column_name
from seed_rl_lite.errors import UserError, one_line, require

UNNAMED = re.compile(r"\(column \d+\)|unnamed: \d+|__index_level_\d+__")  # The last two are pandas' row numbers.
_CELLS_PER_CHUNK = 200_000
_SEPARATORS = ",;\t|"
_HEADER_ROWS = 50  # The header is among this many first rows.


class Chunk(NamedTuple):
    """Holds N rows, none of which is empty.

    Attributes:
        rows: [N], the number of each row in the file, counted from 1.
        cells: The N texts of each column, without surrounding spaces. An empty cell is "".
    """

    rows: np.ndarray
    cells: dict[str, pa.Array]


class Table:
    """A file of rows under a header. The header is the first row that has all the `named` columns.

    Attributes:
        names: The names of the columns. One without a name is called by its position, as in `(column 3)`.
        separator: What separates the cells of a CSV file. It is empty for Parquet.
    """

    def __init__(self, path: Path, named: Sequence[str], encoding: str) -> None:
        require(path.is_file(), f"there is no file {path}: give --table the path of a CSV or Parquet file")
        with path.open("rb") as file:
            start = file.read(4)
        require(bool(start), f"{path} is empty: export the table again")
        require(start not in (b"PK\3\4", b"\xd0\xcf\x11\xe0"), f"{path} is a workbook or an archive: save it as CSV")
        self._path, self.separator, self._header_row = path, "", 0
        self._encoding = encoding or "utf-8-sig"
        with self._readable():
            if start == b"PAR1":
                header = pq.read_schema(path).names
            else:
                self.separator, self._header_row, header = self._find_header(named)
        self.names = [column_name(name) or f"(column {place})" for place, name in enumerate(header, 1)]
        for name in named:
            close = difflib.get_close_matches(name, self.names, 1)
            require(
                name in self.names,
                f"{path.name} has no column {name!r}: {f'did you mean {close[0]!r}? Name' if close else 'name'} one of "
                f"{', '.join(self.names):.400}",
            )

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Yields the rows below the header, with the cells of the columns `names`."""
        for name in names:
            require(self.names.count(name) == 1, f"{self._path.name} has two columns called {name!r}: rename one")
        places, size = [self.names.index(name) for name in names], max(1, _CELLS_PER_CHUNK // len(self.names))
        with self._readable():
            for rows, columns in (self._csv_chunks if self.separator else self._parquet_chunks)(places, size):
                columns = [pc.utf8_trim_whitespace(column) for column in columns]
                filled = np.any([np.asarray(pc.not_equal(column, "")) for column in columns], 0)
                if filled.any():
                    yield Chunk(rows[filled], {name: x.filter(filled) for name, x in zip(names, columns, strict=True)})

    def _find_header(self, named: Sequence[str]) -> tuple[str, int, list[str]]:
        """Returns the separator, the row number and the cells of the first row that has the most `named` columns."""
        candidates = []
        for separator in _SEPARATORS:
            with self._path.open(encoding=self._encoding, newline="") as file, contextlib.suppress(csv.Error):
                for number, cells in enumerate(itertools.islice(_reader(file, separator), _HEADER_ROWS), 1):
                    found = len(set(named) & set(map(column_name, cells)))
                    candidates.append(((found, len(cells) > 1, -number), (separator, number, cells)))
        require(bool(candidates), f"{self._path} has no header: give --table a CSV or Parquet file")
        return max(candidates)[1]

    def _csv_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the number and the cells of each row below the header."""
        number = self._header_row
        with self._path.open(encoding=self._encoding, newline="") as file:
            list(itertools.islice(_reader(file, self.separator), number))
            try:  # Without `strict`, a quote that is never closed would swallow the rows after it.
                for cells in _reader(file, self.separator, strict=True):
                    yield (number := number + 1), cells
            except csv.Error as error:
                raise UserError(
                    f"row {number + 1} has a quote that does not close at the end of its cell ({error}): close it "
                    "there, or remove it"
                ) from None

    def _csv_chunks(self, places: Sequence[int], size: int) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        width, rows = len(self.names), self._csv_rows()
        while chunk := list(itertools.islice(rows, size)):
            for number, cells in (row for row in chunk if len(row[1]) != width):
                require(
                    not "".join(cells[width:]).strip(),
                    f"row {number} has {len(cells)} cells, and the header has {width}: put quotes around a cell that "
                    f"contains {self.separator!r}",
                )
                cells[:] = (cells + [""] * width)[:width]
            numbers, body = zip(*chunk, strict=True)
            yield np.array(numbers), [pa.array([cells[place] for cells in body], pa.string()) for place in places]

    def _parquet_chunks(self, places: Sequence[int], size: int) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
        with pq.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
            fields, first = [file.schema_arrow.field(place) for place in places], 1
            for field in fields:
                require(
                    not pa.types.is_nested(field.type),
                    f"the column {field.name!r} holds {field.type}: give each value a column of its own, or leave it "
                    "out by naming the others in --observation",
                )
            for batch in file.iter_batches(size, columns=[field.name for field in fields], use_threads=False):
                texts = [batch.column(field.name).cast(pa.string()).fill_null("") for field in fields]
                yield np.arange(first, first := first + len(batch)), texts

    @contextlib.contextmanager
    def _readable(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise UserError(
                f"{self._path.name} is not text in {self._encoding.removesuffix('-sig')}: save it as CSV in UTF-8, or "
                "name its encoding, as in --encoding=cp1252 or --encoding=utf-16"
            ) from None
        except (pa.ArrowException, OSError, LookupError) as error:
            raise UserError(f"reading {self._path} failed with {one_line(error)}: check the file") from None


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Returns the rows of a CSV file. Unlike pyarrow's reader, this one takes rows of any length, such as a title."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
