"""The counts and seeds that every verb takes."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from admbayes.errors import InputError


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} is {value!r}. Give a whole number {limits}.")
    return int(value)


def generator(seed: Any) -> np.random.Generator:
    given = seed is None or isinstance(seed, np.random.Generator | np.random.SeedSequence)
    return np.random.default_rng(seed if given else whole_number("seed", seed, 0))
