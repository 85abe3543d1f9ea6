"""CSV files as spreadsheets save them, and as spreadsheets can safely open them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcomp.errors import UsageError

DELIMITERS = ",;\t|"
TITLE_ROWS = 50


def _text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the path of a CSV file.") from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    if b"\0" in raw:
        raise UsageError(f"{path} is not a text file. If it is a workbook, save it as CSV.")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip("\ufeff\"' \t\xa0").lower()) for cell in cells]


def _header(lines: list[str], columns: Collection[str]) -> tuple[int, str]:
    """The index of the line, and the delimiter, that name the most `columns`."""

    def named(candidate: tuple[int, str]) -> int:
        return len(set(_names(lines[candidate[0]].rstrip().split(candidate[1]))) & set(columns))

    return max(((i, d) for i in range(min(len(lines), TITLE_ROWS)) for d in DELIMITERS), key=named)


def rows(path: Path, required: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each data row's line number, and its cells by lower-case column name."""
    lines = io.StringIO(_text(path), newline=None).readlines() or [""]
    start, delimiter = _header(lines, required)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        names = _names(next(reader, []))
        where = f"{path}, line {start + 1}"
        if missing := [name for name in required if name not in names]:
            raise UsageError(f"{where}: no column {missing[0]!r}. The header needs: {', '.join(required)}.")
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise UsageError(f"{where}: two columns are named {twice[0]!r}. Remove or rename one.")
        for raw in reader:
            cells, line = [cell.strip() for cell in raw], start + reader.line_num
            # Files joined end to end repeat their header.
            if not any(cells) or (_names(cells[:1]) == names[:1] and _names(cells) == names):
                continue
            if any(cells[len(names) :]):
                raise UsageError(
                    f"{path}, line {line}: {len(cells)} cells under {len(names)} columns. "
                    f"Quote any cell that holds {delimiter!r}."
                )
            yield line, dict(zip(names, cells + [""] * len(names), strict=False))
    except csv.Error as error:
        raise UsageError(f"{path}, line {start + reader.line_num}: {error}. Check its quotes.") from None


def number(row: dict[str, str], column: str) -> float:
    """A cell's finite value. A comma is a decimal mark, since no value here reaches a thousand."""
    try:
        value = float(row[column].replace(",", ".").replace("−", "-").replace("_", "?"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(f"{column} is {row[column]!r}. It must be a number.")
    return value


def whole(row: dict[str, str], column: str, count: int) -> int:
    """A cell's value, from 0 to `count - 1`."""
    value = number(row, column)
    if not (value.is_integer() and 0 <= value < count):
        raise UsageError(f"{column} is {row[column]!r}. It must be a whole number from 0 to {count - 1}.")
    return int(value)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write(frame: pd.DataFrame, path: Path) -> None:
    """Save a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = {name: frame[name].map(_inert) for name in frame.select_dtypes(exclude=["number", "bool"])}
    # Quoted, so that a spreadsheet that splits at semicolons cannot start a cell inside the text.
    risky = any(column.astype(str).str.contains("[;\t]").any() for column in text.values())
    quoting = csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL
    frame.assign(**text).round(6).to_csv(path, index=False, quoting=quoting)


def folder(out: Path) -> Path:
    """Make an output folder."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {out}: {error.strerror}. Choose another --out.") from None
    return out
