"""Cells of text as numbers, whichever decimal mark the file uses."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

from admbayes.errors import InputError

_BLANK = frozenset(
    ["", "na", "n/a", "#n/a", "nan", "null", "nr", "n.r.", "n.a.", "not reported", ".", "-", "--", "–", "—"]
)
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{mark}]\d+)?") for mark, marks in
            ((".", ", '’"), (",", ". '’"))}  # fmt: skip
_TYPOGRAPHY = str.maketrans(
    {"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u200b": None, "\ufeff": None}
)


def tidy(cell: str) -> str:
    """A cell without padding or typographic stand-ins."""
    return cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell).translate(_TYPOGRAPHY).strip()


def is_blank(text: str) -> bool:
    return text.lower() in _BLANK


def _read(text: str, mark: str) -> float | None:
    """`text` as a number, if `mark` is the decimal mark."""
    if (_PLAIN if mark == "." else _COMMA).fullmatch(text) or text.lstrip("+-").isdecimal() and _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if _GROUPED[mark].fullmatch(text):
        return float(re.sub(rf"[^\d+\-{mark}]", "", text).replace(",", "."))
    return None


class Numbers:
    """Reads the numbers of one table. 1,234 is settled by the table's other cells, or refused."""

    def __init__(self, texts: Collection[str]) -> None:
        self.marks = {"."}
        if any("," in text and (_read(text, ",") or _read(text, ".")) is not None for text in texts):
            self.marks = set(_decisive_marks(texts))

    def __call__(self, text: str) -> Any:
        """A number, NaN for a blank, or the text itself."""
        if self.marks == {"."} and _PLAIN.fullmatch(text):
            return float(text)
        if is_blank(text):
            return math.nan
        point, comma = _read(text, "."), _read(text, ",")
        if point is None or comma is None or point == comma:
            return comma if comma is not None else text if point is None else point
        if len(self.marks) == 1 and "," in text:
            return point if "." in self.marks else comma
        raise InputError(
            f"{text!r} could be {point:g} or {comma:g}. Save it with one decimal mark and no thousands separator."
        )


def _decisive_marks(texts: Iterable[str]) -> Iterable[str]:
    for text in texts:
        readable = [mark for mark in ".," if _read(text, mark) is not None]
        if len(readable) == 1:
            yield readable[0]
