"""Summaries as a paper prints them: `12.3 ± 4.5` or `12 (8-17)` in one cell, under a header such as `Median (IQR)`."""

import math
import re
from typing import Any, NamedTuple

# A comma is a decimal mark unless it could be a thousands separator.
NUMBER = r"(?:0,\d+|\d+,(?!\d{3}(?!\d))\d+|\d*\.?\d+)"
_SIGNED = rf"([+-]?{NUMBER})"
_ENDS = rf"{_SIGNED}\s*(?:[-–;]|to|,\s)\s*{_SIGNED}"
_PAIR = re.compile(rf"[(\[]?{_ENDS}[)\]]?")
_WITH_SPREAD = re.compile(rf"{_SIGNED}\s*(?:(?:±|\+/?-)\s*({NUMBER})|[(\[]±?\s*({NUMBER})\s*%?[)\]])")
_WITH_ENDS = re.compile(rf"{_SIGNED}\s*[(\[]{_ENDS}[)\]]")
_SPREADS = {
    "sd": r"s\.?d\.?",
    "sem": r"s\.?e\.?(?:m\.?)?",
    "geometric_cv": r"%?(?:geometric[ _]|geo|g)cv\s?%?",
    "cv": r"%?cv\s?%?",
    "ci": r"ci|confidence[ _]interval",
    "quartiles": r"iqr|interquartile[ _]range|q1\W+q3",
    "range": r"range|min\W+max",
}
_LEVEL = re.compile(r"(?<!\d)([5-9]\d(?:\.\d+)?)\s*%?")


class Printed(NamedTuple):
    centre: float = math.nan
    spread: float = math.nan
    low: float = math.nan
    high: float = math.nan


def as_float(text: str) -> float:
    return float(text.replace(",", "."))


def printed(cell: Any) -> Printed | None:
    """The parts of a cell that holds several numbers."""
    if not isinstance(cell, str):
        return None
    if found := _WITH_SPREAD.fullmatch(cell):
        return Printed(as_float(found[1]), as_float(found[2] or found[3]))
    if found := _WITH_ENDS.fullmatch(cell):
        return Printed(as_float(found[1]), low=as_float(found[2]), high=as_float(found[3]))
    found = _PAIR.fullmatch(cell)
    return found and Printed(low=as_float(found[1]), high=as_float(found[2]))


def _without(text: str, found: re.Match[str]) -> str:
    return re.sub(r"\(\W*?\)|\[\W*?\]", " ", f"{text[: found.start()]} {text[found.end() :]}")


def split_level(text: str) -> tuple[str, float]:
    """`text` without the level of the confidence interval that it names, and that level."""
    found = _LEVEL.search(text) if re.search(r"(?i)(?<![a-z])[lu]?c[il](?![a-z])|confidence", text) else None
    return (_without(text, found), float(found[1])) if found else (text, math.nan)


def split_spread(header: str) -> tuple[str, str | None]:
    """`header` without the spread that it names, and the kind of that spread."""
    text = split_level(header)[0]
    for kind, pattern in _SPREADS.items():
        if found := re.search(rf"(?i)(?<![a-z])(?:{pattern})(?![a-z])", text):
            return _without(text, found), kind
    return header, None
