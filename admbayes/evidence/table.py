"""A table as people save it, as a clean DataFrame."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from admbayes.errors import InputError, unknown
from admbayes.evidence.cells import Numbers, is_blank, tidy
from admbayes.evidence.checks import MAX_COLUMNS, MAX_FILE_BYTES, MAX_ROWS, listed
from admbayes.evidence.units import is_unit

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROWS_ABOVE_HEADER = 50
_BRACKETED = re.compile(r"\(([^()]*)\)|\[([^\[\]]*)\]")


def words_of(header: object) -> tuple[list[str], str | None]:
    """The lower-case words of a column's name, and what it has in brackets: `Dose (mg/kg)`."""
    text = tidy(str(header))
    bracketed = _BRACKETED.search(text)
    words = re.findall(r"[^\W_]+|%", _BRACKETED.sub(" ", text).lower())
    return words, (bracketed[1] or bracketed[2] or "").strip() or None if bracketed else None


def key_of(header: object) -> str:
    """A column's name without letter case, punctuation or unit."""
    return "".join(words_of(header)[0])


def read_table(
    source: Any,
    *,
    expected_columns: Iterable[str],
    sheet: str | int | None = None,
    text_columns: Iterable[str] = ("study", "arm", "treatment"),
) -> pd.DataFrame:
    """A CSV file, a workbook, an open text file or a DataFrame, with numbers as floats and blanks as NaN.

    The header is the row that holds most of `expected_columns`, in any letter case; they need not all be there. Titles,
    empty rows, repeated headers and footnotes are left out. Columns keep their names, and the index is the row's number
    in the file, or the DataFrame's own. Text in `text_columns` stays text, so that the studies 1.1 and 1.10 stay two.
    A unit in the row above or below the header joins its column's name, in brackets.
    """
    expected, as_text = {key_of(name) for name in expected_columns}, {key_of(name) for name in text_columns}
    if isinstance(source, dict | list):
        source = pd.DataFrame(source)
    title = title_of(source)
    if sheet is not None and Path(title).suffix.lower() not in _WORKBOOKS:
        raise InputError(f"{title} is not a workbook, so it has no sheet {sheet!r}. Leave the sheet out.")
    if isinstance(source, pd.DataFrame):
        if any(name is not None and name not in source.columns for name in source.index.names):
            source = source.reset_index()
        frame = source.dropna(how="all").set_axis([tidy(str(name)) for name in source.columns], axis=1)
    else:
        frame = _frame(_grid(source, title, expected, sheet), title, expected)
    if len(frame) > MAX_ROWS or frame.shape[1] > MAX_COLUMNS:
        raise InputError(f"{title} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Split it.")
    if frame.columns.has_duplicates:
        raise InputError(
            f"{title}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one."
        )
    if frame.empty:
        raise InputError(f"{title} has no rows of data.")
    return _typed(frame, title, as_text)


def title_of(source: Any) -> str:
    """How a message names a table."""
    return Path(source).name if isinstance(source, str | os.PathLike) else "The table"


def _grid(source: Any, title: str, expected: set[str], sheet: str | int | None) -> list[list[Any]]:
    if not isinstance(source, str | os.PathLike | io.TextIOBase):
        raise InputError(f"A table is the path of a CSV or Excel file, or a DataFrame, not {type(source).__name__}.")
    try:
        if isinstance(source, io.TextIOBase):
            text = source.read(MAX_FILE_BYTES + 1)
        else:
            path = Path(source).expanduser()
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"{title} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Split it.")
            if path.suffix.lower() in _WORKBOOKS:
                return _worksheet(path, expected, sheet)
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES or text.count("\n") > MAX_ROWS + _ROWS_ABOVE_HEADER:
            raise InputError(
                f"{title} is over the limit of {MAX_FILE_BYTES // 10**6} MB or {MAX_ROWS:,} rows. Split it."
            )

        def rows(separator: str, strict: bool = False) -> Any:
            return csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True, strict=strict)

        separator = max(",;\t|", key=lambda candidate: _header(rows(candidate), expected)[0])
        grid = list(rows(separator))
        if grid and any(cell.count("\n") and cell.count(separator) > 2 * cell.count("\n") for cell in grid[-1]):
            raise InputError(f"{title}, row {len(grid)}: a quotation mark is never closed. Close or remove it.")
        return grid
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{title} is not UTF-8 text. Save it as 'CSV UTF-8', or as an .xlsx workbook.") from None
    except csv.Error as error:
        raise InputError(f"{title} is not a CSV table ({error}). Look for a quotation mark left open.") from None


def _worksheet(path: Path, expected: set[str], sheet: str | int | None) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is not None:
                if sheet not in names and sheet not in range(len(names)):
                    raise unknown("sheet", sheet, names, path.name)
                names = [sheet if isinstance(sheet, str) else names[int(sheet)]]
            merges = path.suffix.lower() != ".ods"
            grids = {name: _cells(book.get_sheet_by_name(name, load_merged_cells=merges), path) for name in names}
    except CalamineError as error:
        raise InputError(f"{path.name} cannot be opened as a workbook ({error}). Save it again as .xlsx.") from None
    scores = {name: _header(grid, expected)[0] for name, grid in grids.items()}
    best = max(scores.values())
    tables = [name for name, score in scores.items() if score == best or score >= max(3, 0.75 * best)]
    if len(tables) > 1 and best:
        raise InputError(f"{path.name} has a table on each of the sheets {listed(tables)}. Choose one with sheet=.")
    return grids[tables[0]]


def _cells(sheet: Any, path: Path) -> list[list[Any]]:
    last_row, last_column = sheet.end or (0, 0)
    if last_row > MAX_ROWS or last_column > MAX_COLUMNS:
        raise InputError(f"{path.name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. Split it.")
    grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:  # a cell merged downwards holds for all its rows
            row[left : left + 1] = grid[top][left : left + 1]
        heads_columns = top + 1 < len(grid) and any(grid[top + 1][:left]) and left < len(grid[top])  # not a title
        if heads_columns and (unit := _unit_in(grid[top][left])):  # a unit merged across holds for all its columns
            grid[top][left + 1 : right + 1] = [unit] * len(grid[top][left + 1 : right + 1])
    return grid


def _unit_in(cell: Any) -> str | None:
    """The unit that a cell is, or has in brackets."""
    text = words_of(cell)[1] or tidy(str(cell))
    return text if is_unit(text) else None


def _names(grid: list[list[Any]], position: int) -> tuple[list[str], int]:
    """The header's names, with any units from the row just above or below it, and where the data start."""
    header = [tidy(str(cell)) for cell in grid[position]]

    def beside(offset: int) -> list[str]:
        row = grid[position + offset] if 0 <= position + offset < len(grid) else []
        texts = (tidy(str(cell)) for cell in row)
        return ["" if is_blank(text) or text == name else text for text, name in zip(texts, header, strict=False)]

    above, below = beside(-1), beside(1)
    start = next(i for i, name in enumerate(header) if name)
    title = start + len(list(itertools.takewhile(bool, above[start:])))
    units = {i: unit for i, text in enumerate(above) if i >= title and (unit := _unit_in(text))}
    has_units = any(below) and all(is_unit(text) or _BRACKETED.fullmatch(text) for text in below if text)
    units |= {i: words_of(text)[1] or text for i, text in enumerate(below) if text and has_units}
    for i, unit in units.items():
        if header[i] and not is_unit(words_of(header[i])[1] or ""):
            name, bracket, rest = header[i].partition("(")  # the unit goes first: Mean (ng/mL) (SD)
            header[i] = f"{name.strip()} ({unit}) {bracket}{rest}".strip()
    return header, position + 1 + has_units


def _header(rows: Iterable[list[Any]], expected: set[str]) -> tuple[int, int]:
    """How many expected names the likeliest header has, and its position."""
    top = [row[:MAX_COLUMNS] for row in itertools.islice(rows, _ROWS_ABOVE_HEADER)]
    counts = [len(expected.intersection(map(key_of, row))) for row in top]
    return max(zip(counts, itertools.count()), key=lambda pair: pair[0], default=(0, 0))


def _frame(grid: list[list[Any]], title: str, expected: set[str]) -> pd.DataFrame:
    found, position = _header(grid, expected)
    if not found:
        first = next((row for row in grid if any(row)), [])
        raise InputError(
            f"{title} has no header row with known column names; its first row is {listed(first)[:200]!r}. Name the"
            " columns in a row above the data, separated by commas, semicolons or tabs, and save it as UTF-8."
        )
    header, start = _names(grid, position)
    width = max(i for i, name in enumerate(header) if name) + 1
    if width > MAX_COLUMNS:
        raise InputError(f"{title} is over the limit of {MAX_COLUMNS:,} columns.")
    rows = {}
    for number, row in enumerate(grid[start:], start + 1):
        filled = len(row) - row.count("")
        if not filled or row == grid[position] or filled == 1 and str(row[0]).startswith("#"):
            continue
        if any(str(cell).strip() for cell in row[width:]):
            raise InputError(
                f"{title}, row {number} has more cells than the header has names. Name every column, and put quotes"
                " round a cell that holds the separator, such as a decimal comma."
            )
        if any(str(cell).strip() for cell in row):
            rows[number] = row[:width] + [""] * (width - len(row))
    while width > 2 and rows and (last := rows[next(reversed(rows))]).count("") == width - 1 and _is_remark(last):
        rows.popitem()
    names = [name or f"column {i + 1}" for i, name in enumerate(header[:width])]
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    return frame.loc[:, [bool(name) or (frame.iloc[:, i] != "").any() for i, name in enumerate(header[:width])]]


def _is_remark(row: list[Any]) -> bool:
    return any(isinstance(cell, str) and cell for cell in row[:2])


def _typed(frame: pd.DataFrame, title: str, as_text: set[str]) -> pd.DataFrame:
    cells = {
        name: column.tolist()
        for name, column in frame.items()
        if not (pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype))
    }
    texts = {name: {c: tidy(c) for c in {c for c in column if isinstance(c, str)}} for name, column in cells.items()}
    read = Numbers({text for name in texts if key_of(name) not in as_text for text in texts[name].values()})
    typed = {}
    for name, column in cells.items():
        values: dict[str, Any] = {}
        names = key_of(name) in as_text
        for cell, text in texts[name].items():
            try:
                values[cell] = (math.nan if is_blank(text) and text.lower() != "nr" else text) if names else read(text)
            except InputError as error:
                raise InputError(f"{title}, row {frame.index[column.index(cell)]}, {name}: {error}") from None
        column = [values[c] if isinstance(c, str) else math.nan if c is None or c is pd.NA else c for c in column]
        numeric = {type(cell) for cell in column} <= {float, int}
        typed[name] = pd.Series(column, dtype=float if numeric else object).array
    return pd.DataFrame({name: typed.get(name, frame[name].array) for name in frame.columns}, index=frame.index)
