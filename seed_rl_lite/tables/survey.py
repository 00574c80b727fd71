"""Finds out what each column of a table holds. Where its cells disagree, it names the one at fault."""

import collections
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seed_rl_lite.envs.table_columns import TRUTH, tidy
from seed_rl_lite.errors import UserError, require

MAX_CATEGORIES = 1000
Mark = Literal["point", "comma"]
Kind = Literal["empty", "number", "boolean", "date", "text"]
_MARKS: dict[Mark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}  # Before decimals, between thousands.
_SPACES = " \u00a0\u202f'"  # These may stand between thousands with either mark.
_DATE = r"^(\d{1,4}[-/.](\d\d?|\pL{3})[-/.]\d{1,4}|\d\d? \pL{3,9} \d{4}|\pL{3,9} \d\d?, \d{4}|\d\d?:\d\d)(\D|$)"
_MONTH_FIRST = r"^\d\d?[-/.](1[3-9]|[23]\d)[-/.]\d{4}"
_QUANTITY = r"^[-+\x{2212}(]?\p{Sc}? ?-?\d[\d.,\s]*(\D{1,8})?$"  # Such as $12, 12 kg, 12% or (12).
_FLAGS = TRUTH | {"no": False, "yes": True, "0": False, "1": True, "0.0": False, "1.0": True, "": False}


class Cell(NamedTuple):
    row: int
    column: str
    text: str

    def __str__(self) -> str:
        shown = f"has {self.text[:60]!r}" if self.text else "is empty"
        return f"row {self.row}, column {self.column!r} {shown}"


def numbers(cells: pa.Array, mark: Mark) -> np.ndarray:
    """Returns the value [N] of each cell with this decimal mark, or NaN where it is no finite number."""
    point, thousands = _MARKS[mark]
    whole = rf"(\d+|[1-9]\d?\d?([{thousands}{_SPACES}]\d\d\d)+)"
    cells = pc.replace_substring(cells, "\u2212", "-")
    valid = pc.match_substring_regex(cells, rf"^[-+]?({whole}(\{point}\d*)?|\{point}\d+)([eE][-+]?\d+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(cells, rf"^\+|[{thousands}{_SPACES}]", ""), point, ".")
    values = np.asarray(pc.if_else(valid, plain, "nan").cast(pa.float64()))
    return np.where(np.isfinite(values), values, np.nan)


def times(cells: pa.Array, mark: Mark, month_first: bool) -> np.ndarray:
    """Returns numbers [N] that are in the order of these dates or serial numbers, or NaN where a month is a word."""
    padded = pc.replace_substring_regex(cells, r"\b(\d)\b", r"0\1")
    order = r"\3-\1-\2" if month_first else r"\3-\2-\1"
    dates = pc.replace_substring_regex(padded, r"^(\d\d)[-/.](\d\d)[-/.](\d{4})", order)
    digits = pc.utf8_rpad(pc.utf8_slice_codeunits(pc.replace_substring_regex(dates, r"\D", ""), 0, 14), 14, "0")
    return numbers(pc.if_else(pc.match_substring_regex(dates, r"^\d{4}\D\d\d\D\d\d"), digits, cells), mark)


def flags(cells: pa.Array, rows: np.ndarray, name: str, mark: Mark) -> np.ndarray:
    """Returns the truth [N] of each cell of a column that ends episodes. An empty cell is false."""
    values = numbers(cells, mark)
    words = cells.dictionary_encode()
    known = np.array([_FLAGS.get(text.lower(), np.nan) for text in words.dictionary.to_pylist()], float)
    values = np.where(np.isnan(values), known[np.asarray(words.indices)], values)
    for index in np.flatnonzero(~np.isin(values, (0, 1)))[:1]:
        raise UserError(f"{Cell(rows[index], name, cells[index].as_py())}: write TRUE or FALSE, or 1 or 0")
    return values


class Survey:
    """Counts the kinds of cell in one column, and remembers the first of each kind.

    Attributes:
        name: The column's name.
        first: The first cell of each kind. `point` and `comma` are numbers only with that decimal mark, and `either`
            is a different number with each. `month first` is a date that cannot begin with its day.
        texts: The first cell with each distinct text, until there are more than `MAX_CATEGORIES`.
    """

    def __init__(self, name: str) -> None:
        self.name, self.first, self.texts = name, dict[str, Cell](), dict[str, Cell]()
        self._counts = collections.Counter[str]()

    def add(self, cells: pa.Array, rows: np.ndarray) -> None:
        """Takes the column's next `cells`, which are in these `rows` [N] of the file."""
        texts = (encoded := cells.dictionary_encode()).dictionary
        _, firsts, counts = np.unique(np.asarray(encoded.indices), return_index=True, return_counts=True)
        point, comma = numbers(texts, "point"), numbers(texts, "comma")
        by_point, by_comma, empty = ~np.isnan(point), ~np.isnan(comma), np.asarray(pc.equal(texts, ""))
        number, boolean = by_point | by_comma, np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(list(TRUTH))))
        date = np.asarray(pc.match_substring_regex(texts, _DATE)) & ~number
        text = ~(empty | number | boolean | date)
        kinds = {"empty": empty, "number": number, "boolean": boolean, "date": date, "text": text}
        kinds |= {"point": by_point & ~by_comma, "comma": by_comma & ~by_point}
        kinds["either"] = by_point & by_comma & (point != comma)
        kinds["month first"] = np.asarray(pc.match_substring_regex(texts, _MONTH_FIRST))
        kinds["quantity"] = text & np.asarray(pc.match_substring_regex(texts, _QUANTITY))

        def cell(index: int) -> Cell:
            return Cell(int(rows[firsts[index]]), self.name, texts[index].as_py())

        for kind, chosen in kinds.items():
            if chosen.any():
                self._counts[kind] += int(counts[chosen].sum())
                self.first.setdefault(kind, cell(int(chosen.argmax())))
        for index in np.flatnonzero(~empty).tolist():
            if len(self.texts) > MAX_CATEGORIES:
                break
            self.texts.setdefault(tidy(texts[index].as_py()), cell(index))

    @property
    def kind(self) -> Kind:
        """What most of the cells hold, of those that are not empty."""
        kinds: tuple[Kind, ...] = ("number", "text", "boolean", "date")
        return max(kinds, key=self._counts.__getitem__) if self.texts else "empty"

    def check_uniform(self, remedy: str) -> None:
        """Raises a `UserError` if a cell is of another kind than most, or if the column may have been meant as numbers.

        Args:
            remedy: What else the user can do than to correct the cell, as the end of a sentence.
        """
        kind = self.kind
        suspects = ("number",) if kind == "text" else {"number", "boolean", "date", "text"} - {kind}
        if strays := [self.first[other] for other in suspects if other in self.first]:
            raise UserError(f"{min(strays)}, but most of that column's cells are {kind}s: correct it{remedy}")
        if kind == "text":
            if self._counts["quantity"] == self._counts["text"]:
                raise UserError(f"{self.first['quantity']}, which is no number: write the number alone{remedy}")
            spellings: dict[str, Cell] = {}
            for text, cell in self.texts.items():
                other = spellings.setdefault(unicodedata.normalize("NFKC", text).lower().rstrip(".\0"), cell)
                require(other is cell, f"{cell}, and row {other.row} has {other.text!r}: spell them alike{remedy}")


def decimal_mark(surveys: Sequence[Survey], separator: str) -> Mark:
    """Returns the decimal mark that the columns of numbers show, or raises a `UserError` if they leave it open."""
    point, comma, either = ([x.first[kind] for x in surveys if kind in x.first] for kind in (*_MARKS, "either"))
    if point and comma:
        raise UserError(f"{min(comma)}, with a decimal comma, but {min(point)}: use one decimal mark throughout")
    # A point that nothing contradicts is a decimal point, except where semicolons suggest a decimal comma.
    for cell in () if point or comma else sorted(either):
        require(
            separator != ";" and "," not in cell.text,
            f"{cell}, whose mark may stand before decimals or between thousands: pass --decimal=point or "
            "--decimal=comma",
        )
    return "comma" if comma else "point"
