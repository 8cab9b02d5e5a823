"""An arm's population, from a table's baseline columns."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import number
from admbayes.evidence.covariate_names import POSITIVE, SEXES, same_covariate, usual_name
from admbayes.evidence.layout import Layout, as_name, is_gap
from admbayes.evidence.margins import (
    SEX_CODES,
    TRUTH_CODES,
    Binary,
    Categorical,
    Fixed,
    LogNormal,
    Margin,
    MeanOnly,
    Normal,
    text_codes,
)
from admbayes.evidence.population import Population
from admbayes.evidence.printed import NUMBER, as_float, printed, split_spread
from admbayes.evidence.summaries import ENDS
from admbayes.evidence.table import key_of, words_of
from admbayes.evidence.units import factor

_PARTS = {
    **{part: part for part in ("mean", "median", "sd", "sem", "cv", "min", "max", "q1", "q3", "range", "iqr")},
    **{"se": "sem", "avg": "mean", "p25": "q1", "p75": "q3", "n": "count", "count": "count"},
    **dict.fromkeys(["pct", "percent", "perc", "%"], "percent"),
    **dict.fromkeys(["prop", "proportion", "frac", "fraction", "p"], "proportion"),
}
_SHARES = ("count", "percent", "proportion")
_UNIT_WORDS = ("kg", "lb", "lbs", "g", "y", "yr", "yrs", "years", "cm", "m2", "ml")
_COMMON_UNITS = {"AGE": ("y", "yr", "yrs", "year", "years"), "HT": ("cm",)}
_SEX_RATIO = re.compile(r"(?i)(?<![a-z])(?:(m)(?:ales?|en)?\s*[/:]\s*[fw]|(?:f(?:emales?)?|women)\s*[/:]\s*m)")


def _split(header: str) -> tuple[list[str], str, str | None]:
    """A header as the covariate's words, the part of its summary, and its unit: `weight_sd (kg)`."""
    rest, spread = split_spread(header)
    if spread and re.search(r"(?i)(?<![a-z])(mean|median)(?![a-z])", rest):  # the cells hold both: 72 ± 12
        header = rest
    words, unit = words_of(header)
    if unit and unit.lower() in _PARTS:
        words, unit = words if words[-1:] == ["n"] else [*words, unit.lower()], None  # `n (%)` is a count
    if words[-2:] == ["ml", "min"]:
        words = words[:-2]
    unit = unit or next((word for word in words[1:] if word in _UNIT_WORDS), None)
    words = words[:1] + [word for word in words[1:] if word not in _UNIT_WORDS]
    if len(words) > 1 and words[-1] in _PARTS:
        return words[:-1], _PARTS[words[-1]], unit
    if len(words) > 1 and words[0] in _PARTS and (words[0] != "p" or usual_name("".join(words[1:]))):
        return words[1:], _PARTS[words[0]], unit
    return words, "value", unit


def _is_weight_unit(key: str) -> bool:
    stem = re.sub(r"units?$", "", key)
    return stem != key and usual_name(stem) == "WT"


def _is_percent(cell: Any) -> bool:
    return isinstance(cell, str) and re.fullmatch(rf"{NUMBER} ?%", cell) is not None


def _is_word(cell: Any) -> bool:
    return isinstance(cell, str) and not printed(cell) and not _is_percent(cell)


def _unpacked(name: str, cells: dict[str, Any], headers: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """A number for each part, from cells such as 72 ± 12, 72 (50-95), 18-45 or 40%, with what had to be assumed."""
    parts, assumed = {}, []
    for part, cell in cells.items():
        if _is_percent(cell) and (part in ("cv", *_SHARES) or part == "value" and usual_name(name) not in POSITIVE):
            parts["cv" if part == "cv" else "proportion"] = as_float(cell[:-1]) / (1 if part == "cv" else 100)
        elif (found := printed(cell)) is None:
            if part in ("range", "iqr"):
                raise InputError(f"give both ends of the {part}, as 50-90.")
            parts[part] = cell
        elif part in _SHARES:
            if math.isnan(found.spread):
                raise InputError(f"{cell!r} is not one share. Give a count or a percent.")
            parts["count"] = found.centre  # 4 (40%)
        else:
            kind, paired = split_spread(headers[part])[1] or "", math.isnan(found.spread)
            if kind not in (("range", "quartiles") if paired else ("sd", "sem", "cv")):
                if kind:
                    raise InputError(f"{cell!r} is not a {kind} that can be read. Give an SD, quartiles or a range.")
                kind = "range" if paired else "sd"
                assumed.append(f"is printed as {cell}, which was read as its {'range' if paired else 'mean and SD'}")
            if not math.isnan(found.centre):
                parts[part if part in ("mean", "median") else "median" if kind == "quartiles" else "mean"] = (
                    found.centre
                )
            parts |= dict(zip(ENDS[kind], found[2:], strict=True)) if paired else {kind: found.spread}
    return parts, assumed


class BaselineTable:
    """Takes from `layout` the columns that describe covariates. `covariates` maps a model's names to the table's.

    The `stated` population shows what else is a covariate, of what kind it is, and how its text levels are numbered.
    """

    def __init__(self, layout: Layout, covariates: Mapping[str, Any], stated: Population | None) -> None:
        self.layout = layout
        self.stated = stated.margins if stated else {}
        self.parts: dict[str, dict[str, str]] = {}  # by covariate, the header of each part of its summary
        self.levels: dict[str, dict[Any, str]] = {}  # by covariate, the header of each level's share
        self.correlations: dict[tuple[str, str], str] = {}
        self.codes: dict[str, dict[str, float]] = {}
        self.weight_unit = next((h for h in layout.spare if _is_weight_unit(key_of(h))), None)
        if self.weight_unit:
            layout.take(self.weight_unit)
        families: dict[str, dict[str, str]] = defaultdict(dict)
        for header in layout.spare:
            words, part, _ = _split(header)
            if words and families["_".join(words)].setdefault(part, header) != header and usual_name("".join(words)):
                raise InputError(f"{layout.title}: {header!r} repeats {families['_'.join(words)][part]!r}. Ignore one.")
        for name, theirs in covariates.items():
            if isinstance(theirs, Mapping):
                self.levels[name] = {level: layout.take(header) for level, header in theirs.items()}
                continue
            stem = "_".join(_split(str(theirs))[0])
            if stem not in families and key_of(theirs) not in map(key_of, layout.cells):
                raise unknown("column", theirs, layout.cells, layout.title)
            self.parts[name] = families.pop(stem, {}) or {"value": layout.take(theirs)}
        shares: dict[str, dict[Any, str]] = defaultdict(dict)
        for stem, parts in families.items():
            name = usual_name(stem) or stem.upper()
            if name in self.parts or not all(header in layout.spare for header in parts.values()):
                continue
            if "_" in stem and not usual_name(stem) and parts.keys() <= {*_SHARES}:
                shares[stem.split("_")[0].upper()][stem.split("_", 1)[1]] = next(iter(parts.values()))
            elif self._describes_subjects(name, parts):
                self.parts[name] = parts
        self.levels |= {name: levels for name, levels in shares.items() if len(levels) > 1 and name not in self.parts}
        for header in [header for parts in (*self.parts.values(), *self.levels.values()) for header in parts.values()]:
            layout.take(header)
        for header in layout.spare:
            opening, *rest = words_of(header)[0] or [""]
            pair = [name for word in rest for name in self.parts if same_covariate(name, word)]
            if opening in ("cor", "corr", "correlation", "r") and len(set(pair)) == len(rest) == 2:
                self.correlations[pair[0], pair[1]] = layout.take(header)
        for name, parts in self.parts.items():
            cells = layout.cells[parts["value"]] if "value" in parts else []
            texts = [cell.lower() for cell in set(cells) if isinstance(cell, str)]
            if texts and usual_name(name) not in POSITIVE and any(map(_is_word, texts)):
                own = SEX_CODES if usual_name(name) == "SEX" else text_codes(texts)
                self.codes[name] = self._stated_codes(name, texts) or own

    def _stated(self, name: str) -> Margin | None:
        return next((margin for known, margin in self.stated.items() if same_covariate(known, name)), None)

    def _stated_codes(self, name: str, levels: Collection[Any]) -> dict[str, float] | None:
        """The stated population's number for each of `levels`, if it names them all."""
        if not isinstance(margin := self._stated(name), Categorical):
            return None
        codes = dict(zip(map(str.casefold, margin.labels), margin.levels, strict=False)) or TRUTH_CODES
        found = {level: codes[key] for level in levels if (key := str(level).casefold()) in codes}
        return found if found.keys() == {*levels} else None

    def _describes_subjects(self, name: str, parts: dict[str, str]) -> bool:
        cells = [cell for cell in set(self.layout.cells.get(parts.get("value", ""), ())) if not is_gap(cell)]
        if name not in SEXES and parts.keys() == {"value"} and all(_is_word(x) for x in cells):
            return bool(self._stated_codes(name, cells))  # else a label, as "adult" under age
        if name in SEXES and "value" in parts:  # 4 under "female" may be a count or a percent
            return all(
                (name == "SEX") != _is_percent(cell) if isinstance(cell, str) else 0 <= cell <= 1 for cell in cells
            )
        spread = parts.keys() - {"value", "mean", "median", *_SHARES}
        shared = parts.keys() & {"percent", "proportion"}
        return bool(
            usual_name(name) or self._stated(name) or shared or spread and parts.keys() & {"value", "mean", "median"}
        )

    def population(self, rows: list[int], n: float) -> tuple[Population | None, list[str], dict[str, str]]:
        """The population of the arm in `rows`, notes on what was estimated, and labels for what is incomplete."""
        margins: dict[str, Margin] = {}
        notes, labels = [], {}
        for name, parts in self.parts.items():
            cells = {part: cell for part, h in parts.items() if (cell := self.layout.constant(h, rows)) is not None}
            try:
                cells, assumed = (cells, []) if name in self.codes else _unpacked(name, cells, parts)
                margin, note = self._margin(name, cells, n, rows) if cells else (None, "")
            except InputError as error:
                raise InputError(f"{' and '.join(parts.values())}: {error}") from None
            margins |= {name: margin} if margin else {}
            notes += [f"{name} {text}" for text in assumed] + ([f"{name} {note}: {margin}"] if note else [])
            unit, common = self._unit(name), _COMMON_UNITS.get(usual_name(name) or "")
            if margin and unit and common and unit.lower() not in common:
                notes.append(f"{name} is in {unit}, and the model must read it in that unit")
        for name, levels in self.levels.items():
            shares = {level: self.layout.constant(header, rows) for level, header in levels.items()}
            shares = {level: number(share or 0, levels[level], least=0) for level, share in shares.items()}
            total, kinds = sum(shares.values()), {_split(header)[1] for header in levels.values()}
            whole = 1 if total < 1.025 and "count" not in kinds else 100 if "percent" in kinds else n
            if total >= 0.975 * whole or total and kinds.isdisjoint(_SHARES):
                margins[name] = Categorical(shares, codes=self._stated_codes(name, shares))
            elif total:
                labels[name] = f"given for only {total / whole:.0%} of subjects"
        pairs = {pair: self.layout.constant(h, rows) for pair, h in self.correlations.items() if {*pair} <= {*margins}}
        correlation = {pair: value for pair, value in pairs.items() if value}
        return (Population(margins, correlation=correlation) if margins else None), notes, labels

    def _margin(self, name: str, cells: dict[str, Any], n: float, rows: list[int]) -> tuple[Margin | None, str]:
        if name in self.codes and "value" in cells:
            text, codes = as_name(cells["value"]).lower(), self.codes[name]
            counts, order = re.fullmatch(r"(\d+) ?[/:] ?(\d+)", text), _SEX_RATIO.search(self.parts[name]["value"])
            if counts and order:
                sexes = ("male", "female") if order[1] else ("female", "male")
                return Categorical(dict(zip(sexes, map(int, counts.groups()), strict=True))), ""
            if text not in codes and usual_name(name) != "SEX":
                raise InputError(f"{text!r} stands among text levels. Use text or numbers throughout.")
            return (Categorical({text: 1}, codes=codes) if text in codes else None), ""
        values = {
            part: number(cell, "a cell that is not empty, or like 72 ± 12 or 50-90,") for part, cell in cells.items()
        }
        if usual_name(name) == "WT":
            stated = self.weight_unit and self.layout.constant(self.weight_unit, rows)
            for part in values.keys() - {"cv", *_SHARES}:
                unit = _split(self.parts[name].get(part, ""))[2] or stated or self._unit(name)
                values[part] *= factor(unit and str(unit).lower().rstrip("s"), "kg")
        if values.keys() <= {*_SHARES} or usual_name(name) in SEXES or isinstance(self._stated(name), Binary):
            part, share = next(iter(values.items()))
            if part == "percent" and max(self._all(name, part), default=100) <= 1:  # a spreadsheet keeps 40% as 0.4
                part = "proportion"
            share /= {"count": n, "percent": 100}.get(part, 1)
            if not 0 <= share <= 1:
                raise InputError(f"it makes {share:.0%} of the {n:g} subjects. Correct it.")
            return Binary(share), ""
        return _continuous(name, values, n, varies=isinstance(self._stated(name), Normal | LogNormal))

    def _unit(self, name: str) -> str | None:
        return next(filter(None, (_split(header)[2] for header in self.parts[name].values())), None)

    def _all(self, name: str, part: str) -> list[float]:
        return [
            cell
            for cell in set(self.layout.cells[self.parts[name][part]])
            if isinstance(cell, int | float) and cell >= 0
        ]


def _continuous(name: str, values: dict[str, float], n: float, varies: bool) -> tuple[Margin | None, str]:
    positive = usual_name(name) in POSITIVE
    mean = values.get("mean", values.get("value"))
    centre = values.get("median") if mean is None else mean
    if centre is not None and not values.get("min", centre) <= centre <= values.get("max", centre):
        raise InputError(f"{centre:g} lies outside its own range. Correct it.")
    if positive and centre is not None:
        number(centre, "it", above=0)
    summary: dict[str, Any] = {"mean": mean} if mean is not None else {"median": centre}
    ends = {
        key: (values[low], values[high])
        for key, low, high in (("range", "min", "max"), ("iqr", "q1", "q3"))
        if low in values and high in values and values[low] != values[high] and n >= 2
    }
    note = ""
    if centre is not None and (values.get("sd") or values.get("sem")):
        summary["sd"] = values.get("sd") or values["sem"] * n**0.5
    elif centre is not None and values.get("cv"):
        summary["cv"] = values["cv"]
    elif ends:
        summary |= ends | {"n": n}
        source = "quartiles" if "iqr" in ends else "range"
        note = f"{'was' if centre is None else 'has a spread'} estimated from its {source} and n"
    elif centre is None:
        return None, ""
    else:
        exact = n == 1 or values.get("sd") == 0 or not (positive or varies) and values.keys() == {"value"}
        if exact and not positive and 0 < centre < 1 and n > 1:
            return Fixed(centre), "is one value for every subject; for a share of subjects, name the column prop_..."
        return (Fixed if exact else MeanOnly)(centre), ""
    lowest = min(value for part, value in values.items() if part not in ("sd", "sem", "cv"))
    skewed = lowest > 0 and (positive or "mean" not in summary or summary.get("sd", 0) < lowest)
    return (LogNormal if skewed else Normal)(**summary), note
