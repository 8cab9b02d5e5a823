"""Checked columns of a meta-analysis table, with errors that name the row."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from admbayes.errors import InputError, unknown
from admbayes.evidence.table import key_of, read_table, title_of
from admbayes.kernels.native import Floats

_key = lru_cache(4096)(key_of)


def as_text(value: object) -> str:
    """A cell as a name. The study numbered 3.0 is "3"."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


class Columns:
    """A table whose columns are found in any letter case, with or without a unit. `places` names each row in errors."""

    def __init__(self, frame: pd.DataFrame, title: str, places: ArrayLike | None = None) -> None:
        self.frame, self.title = frame, title
        if places is None:
            places = [f"{title}, row {row}" for row in frame.index]
            if self.find("study") is not None:
                studies = zip(places, self["study"], strict=True)
                places = [place if pd.isna(name) else f"{place} (study {as_text(name)})" for place, name in studies]
        self.places = np.asarray(places, object)

    def __len__(self) -> int:
        return len(self.frame)

    def find(self, *names: str) -> str | None:
        """The table's own spelling of the first of `names` that it has."""
        for name in names:
            if name in self.frame.columns:
                return name
            matches = [column for column in self.frame.columns if _key(column) == _key(name)]
            if len(matches) > 1:
                raise InputError(f"{self.title}: the columns {matches} could each be {name}. Rename one.")
            if matches:
                return matches[0]
        return None

    def __getitem__(self, name: str) -> pd.Series:
        if (found := self.find(name)) is None:
            raise unknown("column", name, self.frame.columns, self.title)
        return self.frame[found]

    def rows(self, chosen: Any) -> "Columns":
        return Columns(self.frame.iloc[chosen], self.title, self.places[chosen])

    def only(self, names: Iterable[str]) -> "Columns":
        """Without the columns that an analysis never reads, which a saved fit must not carry."""
        found = dict.fromkeys(name for name in map(self.find, names) if name is not None)
        return Columns(self.frame[list(found)], self.title, self.places)

    def renamed(self, columns: Mapping[str, str] | None) -> "Columns":
        """`columns` maps our names to the table's."""
        if not columns:
            return self
        shadowed = [name for name in map(self.find, columns) if name is not None]
        mapped = {ours: self[theirs] for ours, theirs in columns.items()}
        return Columns(self.frame.drop(columns=shadowed).assign(**mapped), self.title)

    def filled(self, *names: str) -> str | None:
        """The first of `names` with any value."""
        return next((name for name in names if self.find(name) is not None and self[name].notna().any()), None)

    def require(self, holds: ArrayLike, name: str, rule: str) -> None:
        """Refuse the first row where `holds` is false, quoting its cell in the column `name`."""
        for row in np.flatnonzero(~np.asarray(holds, bool))[:1]:
            cell = self[name].iloc[row]
            shown = "blank" if pd.isna(cell) else repr(cell) if isinstance(cell, str) else as_text(cell)
            raise InputError(f"{self.places[row]}: {name} is {shown}. {rule}")

    def numbers(self, name: str, *, blanks: bool = False, positive: bool = False, count: bool = False) -> Floats:
        cells = self[name]
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
        self.require(cells.notna() | blanks, name, "Fill it in, or leave the row out.")
        skipped = cells.isna().to_numpy()
        self.require(np.isfinite(values) | skipped, name, "It must be a finite number.")
        if positive:
            self.require((values > 0) | skipped, name, "It must be above 0.")
        if count:
            whole = (values >= 0) & (values == values.round())
            self.require(whole | skipped, name, "It must be a count: a whole number, 0 or more.")
        return values

    def names(self, name: str) -> np.ndarray:
        """A column of labels. Two that differ only in letter case may or may not be one, so they are refused."""
        texts = np.array(["" if pd.isna(cell) else as_text(cell) for cell in self[name]], object)
        self.require(texts != "", name, "Fill it in on every row.")
        first: dict[str, str] = {}
        same = [first.setdefault(text.lower(), text) == text for text in texts]
        self.require(same, name, "Another row has it in other letter case. Spell it one way, or rename one of them.")
        return texts


def read_columns(
    source: Any, expected: Iterable[str], *, columns: Mapping[str, str] | None = None, sheet: Any = None
) -> Columns:
    """Read a table that should hold some of `expected`, or what `columns` maps them to."""
    expected = list(expected)
    for name in columns or ():
        if name not in expected:
            raise unknown("name", name, expected, "columns")
    theirs = {name: name for name in expected} | dict(columns or {})
    labels = [theirs.get(name, name) for name in ("study", "treatment", "comparator")]
    frame = read_table(source, expected_columns=theirs.values(), sheet=sheet, text_columns=labels)
    return Columns(frame, title_of(source))


def frame_to_dict(frame: pd.DataFrame) -> dict[str, Any]:
    """Plain data for JSON that keeps every digit, and the order of categories."""

    def plain(cell: Any) -> Any:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        return None if pd.isna(cell) else cell if isinstance(cell, int | float) else str(cell)

    levels = frame.select_dtypes("category")
    return {
        "cells": {str(name): [plain(cell) for cell in column] for name, column in frame.items()},
        "levels": {str(name): [plain(level) for level in column.cat.categories] for name, column in levels.items()},
    }


def frame_from_dict(data: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(data["cells"]).astype(
        {name: pd.CategoricalDtype(each) for name, each in data["levels"].items()}
    )
