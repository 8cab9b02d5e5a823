"""Exposures as tables name them: `AUC0-24`, `AUCinf`, `Cmax`."""

import math
import re
from typing import Any

from admbayes.errors import InputError
from admbayes.evidence.dose import Dose
from admbayes.evidence.study import usual_window
from admbayes.evidence.units import TIME_UNITS, factor

EXPOSURE = re.compile(
    r"(?P<kind>auc|cmax)[\s_,(\[]*(?:(?P<start>\d+(?:\.\d+)?)\s*(?:-|–|_|to)\s*)?"
    r"(?P<end>\d+(?:\.\d+)?|inf(?:inity)?|∞|tau|τ|last|t)?\s*(?P<unit>(?!ss)[a-z]*)[)\]]?(?:[\s_,]*ss)?"
    r"(?:\s*[(\[](?P<value_unit>.*/.*)[)\]])?"
)
# What a table of exposures lists beside them, and is no observation of an output.
DERIVED = re.compile(
    r"(t[\s_]?(max|lag|1/2|½|half)|half[\s_-]?life|mrt|cl(earance)?|v[dz]?|kel?|lambda[\s_]?z)(/f)?([\s_,]*ss)?\s*([(\[].*)?"
)


def window_of(text: str, clock: str | None, dose: Dose | None) -> tuple[str, tuple[float, float]]:
    """The kind and window of an exposure written like AUC0-24, AUCinf, AUCtau or Cmax."""
    found: Any = EXPOSURE.fullmatch(text)
    start, end = float(found["start"] or 0), found["end"] or "inf"
    interval = dose and dose.interval
    if end == "τ" or interval and found["end"] is None:
        end = "tau"
    if end in ("last", "t") or end == "tau" and not interval or found["unit"] not in ("", *TIME_UNITS):
        raise InputError(f"{text!r} does not say where its window ends. Write it like AUC0-24 or AUCinf.")
    if end == "tau":
        start = start or usual_window([dose] if dose else [])[0]
        return found["kind"], (start, start + (interval or 0))
    scale = factor(found["unit"] or None, clock)
    return found["kind"], (start * scale, (math.inf if end == "∞" else float(end)) * scale)
