"""Checks on numbers that users type, and the limits on what they may bring."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from admbayes.errors import InputError

MAX_FILE_BYTES = 100_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
MAX_STUDIES = 50_000
MAX_TIMES = 2_000  # in one study
MAX_DOSES = 10_000  # in one study, repeats included
MAX_LEVEL_COMBINATIONS = 10_000
MAX_STRATA_NODES = 50


def number(value: Any, what: str, *, least: float = -math.inf, above: float = -math.inf) -> float:
    """`value` as a finite float. `what` opens the message that refuses it."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{what} must be a finite number, not {value!r}.")
    if result < least or result <= above:
        bound = f"at least {least:g}" if result < least else f"above {above:g}"
        raise InputError(f"{what} must be {bound}, not {result:g}.")
    return result


def vector(values: Any, what: str, size: int | None = None, *, repeat: bool = False) -> np.ndarray:
    """`values` as a new row of floats, with NaN for None. With `repeat`, one number stands for all `size`."""
    try:
        result = np.array(values, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers, with NaN or None for a gap.") from None
    if result.ndim != 1:
        raise InputError(f"{what} must be a flat list of numbers, not of shape {result.shape}.")
    if size is not None and result.size != size:
        if not (repeat and result.size == 1):
            raise InputError(f"{what} has {result.size} values for {size} times. Give one for each, NaN for a gap.")
        result = result.repeat(size)
    if np.isinf(result).any():
        raise InputError(f"{what} holds an infinite value. Correct it, or give NaN for a gap.")
    return result


def interval(ends: Any, what: str) -> tuple[float, float]:
    """A (low, high) pair, in which None leaves that side open."""
    try:
        low, high = ends
        low, high = (-math.inf if low is None else float(low)), (math.inf if high is None else float(high))
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a pair (low, high), not {ends!r}.") from None
    if not low < high:
        raise InputError(f"{what} must run from low to high, not from {low:g} to {high:g}.")
    return low, high


def by_name(values: Any, what: str, example: str) -> dict[Any, Any]:
    """A mapping, a Series or None, as a dict."""
    if values is not None and not isinstance(values, Mapping) and not hasattr(values, "to_dict"):
        raise InputError(f"{what} must map names to values, as in {example}, not be {values!r}.")
    return {} if values is None else dict(values)


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool | int | np.bool_ | np.integer):
        raise InputError(f"{what} must be True or False, not {value!r}.")
    return bool(value)


def names(values: Any) -> tuple[str, ...]:
    """None, one name or several."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return () if values is None else tuple(map(str, values if several else [values]))


def finite_or_none(values: Iterable[float]) -> list[float | None]:
    """`values` for JSON, which has neither NaN nor infinity."""
    return [float(value) if math.isfinite(value) else None for value in values]


def listed(values: Iterable[Any], most: int = 6) -> str:
    """The first few of `values`, for a message."""
    texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
