"""Residuals by subgroup and time window, which show the misfits that cancel when everything is pooled.

A mean over rows is a sum over sources. Within a source its variance follows from the model, with the correlation of one
arm's means over time. Between sources it gains a variance that is estimated from how far the sources of one subgroup
disagree (DerSimonian and Laird, pooled over subgroups), with Satterthwaite's degrees of freedom.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from admbayes.diagnostics.covariates import MIXED, covariate_names, is_assumed, levels_of, position
from admbayes.diagnostics.moments import QUANTITY, moments_table
from admbayes.diagnostics.profiles import Profile, Profiles, pooled
from admbayes.errors import InputError, unknown
from admbayes.evidence.covariate_names import same_covariate
from admbayes.kernels.native import Floats

UNREPORTED, OVERALL = "not reported", "all"
_MOST_NUMERIC_LEVELS = 4
_TIME_SLACK, _MOST_UNMATCHED = 0.25, 1 / 3


def label_names(profiles: Profiles) -> list[str]:
    studies = (study for group in profiles.likelihood.groups for study in group.studies)
    return list(dict.fromkeys(name for study in studies for name in study.labels))


def _value(stratum: Profile, by: str, levels: Mapping[float, str]) -> Any:
    """The text or number that places a stratum: its label, or else its covariate."""
    for study in stratum.group.studies:
        if study.labels.get(by) is not None:
            return study.labels[by]
    if (place := position(stratum.population, by)) is None or is_assumed(stratum.group, by):
        return UNREPORTED
    if levels:
        return levels.get(place.centre, MIXED) if place.is_single else MIXED
    return place.centre


def _shown(number: Any) -> str:
    """Four figures, but every digit of a large number, which may be a code."""
    return f"{number:.0f}" if abs(number) >= 1e4 else f"{number:.4g}"


def _named(values: Sequence[Any], sizes: Sequence[float]) -> dict[Any, str]:
    """Each value's subgroup, in the order of the table. Many different numbers are split at the subjects' median."""
    numeric = [(x, n) for x, n in zip(values, sizes, strict=True) if isinstance(x, Real) and not isinstance(x, bool)]
    numbers = sorted({x for x, _ in numeric})
    names = {x: _shown(x) for x in numbers}
    if len(numbers) > _MOST_NUMERIC_LEVELS:
        x, n = np.array(numeric, float).T
        middle = min(float(np.quantile(x, 0.5, weights=n, method="inverted_cdf")), float(numbers[-2]))
        names = {x: f"{'≤' if x <= middle else '>'} {_shown(middle)}" for x in numbers}
    rest = sorted({x for x in values if x not in names}, key=lambda x: (x in (MIXED, UNREPORTED), str(x)))
    return names | {x: str(x) for x in rest}


def _pieces(profiles: Profiles, by: str) -> list[tuple[str, Profile, Profile]]:
    """Each study's part in each subgroup, under population and under study-specific predictions."""
    groups = profiles.likelihood.groups
    labels, covariates = label_names(profiles), covariate_names(groups)
    if by not in labels + covariates:
        alike = [name for name in labels + covariates if isinstance(by, str) and same_covariate(name, by)]
        if not alike:
            raise unknown("covariate or study label", by, dict.fromkeys(labels + covariates), "by")
        by = alike[0]
    levels = levels_of(groups, by)
    population, study = (
        [x for strata in profiles.strata(level, by) for x in strata] for level in ("population", "study")
    )
    values = [_value(stratum, by, levels) for stratum in population]
    names = _named(values, [stratum.n.max() for stratum in population])
    members: dict[str, dict[Any, list[int]]] = {name: {} for name in names.values()}
    for index, value in enumerate(values):
        members[names[value]].setdefault(population[index].group, []).append(index)
    return [
        (name, pooled([population[i] for i in part]), pooled([study[i] for i in part]))
        for name, parts in members.items()
        for part in parts.values()
    ]


def _rows(pieces: Sequence[tuple[str, Profile, Profile]]) -> pd.DataFrame:
    names, population, study = zip(*pieces, strict=True)
    table, own = moments_table(population), moments_table(study)
    table.insert(0, "group", np.repeat(names, [len(profile.n) for profile in population]))
    return table.assign(study_pred_mean=own["pred_mean"], study_z=own["z"])


def subgroup_moments(profiles: Profiles, by: str) -> pd.DataFrame:
    return _rows(_pieces(profiles, by))


def _windows(windows: Any, times: Floats) -> dict[str, tuple[float, float]]:
    """Each window by name. It holds its start, and its end unless another window starts there."""
    if windows is None:
        distinct = np.unique(times)
        if len(distinct) < 2:
            return {}
        split = distinct[min(int(np.searchsorted(distinct, np.median(times), "right")), len(distinct) - 1)]
        return {"early": (distinct[0], split), "late": (split, distinct[-1])}
    try:
        given = list(windows.values() if isinstance(windows, Mapping) else windows)
        ends = np.array(given, float)
    except (TypeError, ValueError):
        ends = np.full((1, 2), np.nan)
    if ends.ndim == 1 and ends.size and not (isinstance(windows, Mapping | str) or np.isnan(ends).any()):
        edges = [*[times.min()] * int(times.min() < ends[0]), *ends, *[times.max()] * int(times.max() > ends[-1])]
        ends = np.column_stack([edges[:-1], edges[1:]])
    if ends.size and not (ends.shape[1:] == (2,) and (ends[:, 0] <= ends[:, 1]).all()):
        raise InputError(
            f'windows is {windows!r}. Give rising times to cut at, (start, end) pairs, or names for those: {{"early": '
            '(0, 2), "late": (2, 24)}.'
        )
    names = list(map(str, windows)) if isinstance(windows, Mapping) else [f"{a:g} to {b:g}" for a, b in ends]
    if OVERALL in names:
        raise InputError(f"The window {OVERALL!r} is always in the table. Give yours another name.")
    return dict(zip(names, map(tuple, ends), strict=True))


class _Sum(NamedTuple):
    """A weighted sum of residuals, source by source."""

    value: Floats
    variance: Floats  # from sampling subjects
    gearing: Floats  # how far it moves if all the source's means are off by one SD of its subjects


def _by_source(rows: pd.DataFrame, weights: Floats, pieces: Sequence[Profile]) -> _Sum:
    source, piece, row = pd.factorize(rows["source"])[0], rows["piece"].to_numpy(), rows["row"].to_numpy()
    scaled, variance = weights * rows["se"].to_numpy(), np.zeros(source.max() + 1)
    for index in np.unique(piece):
        at = piece == index
        variance[source[at][0]] += (
            scaled[at] @ pieces[index].correlation_of_means[np.ix_(row[at], row[at])] @ scaled[at]
        )
    value, gearing = (np.bincount(source, weights * rows[name].to_numpy()) for name in ("residual", "pred_sd"))
    return _Sum(value, variance, gearing)


def _between_sources(sums: Sequence[_Sum]) -> tuple[float, int]:
    """The variance between sources of one subgroup, in squared subject SDs, and its degrees of freedom."""
    excess, scale, freedom = 0.0, 0.0, sum(len(each.value) - 1 for each in sums)
    for value, variance, gearing in sums:
        effect, weight = value / gearing, gearing**2 / variance
        excess += float(weight @ (effect - np.average(effect, weights=weight)) ** 2)
        scale += float(weight.sum() - weight @ weight / weight.sum())
    return (max(excess - freedom, 0) / scale if freedom else 0.0), freedom


def _estimate(total: _Sum, between: float, freedom: int) -> tuple[float, float, float, float]:
    """The sum, its standard error and its 95% limits."""
    value, added = total.value.sum(), between * np.sum(total.gearing**2)
    se = np.sqrt(total.variance.sum() + added)
    half = se * (stdtrit(freedom * (se**2 / added) ** 2, 0.975) if added > 0 else 1.96)
    return value, se, value - half, value + half


def _driver(rows: pd.DataFrame, total: _Sum) -> str:
    """The source without which a mean residual beyond sampling error is within it, and less than half as large."""
    sources, counts = rows["source"].unique(), np.bincount(pd.factorize(rows["source"])[0])
    value, variance = total.value.sum(), total.variance.sum()
    if value**2 <= 1.96**2 * variance:
        return ""
    worst = int(np.argmax(np.sign(value) * total.value))
    rest, others = np.sign(value) * (value - total.value[worst]), 1 - counts[worst] / counts.sum()
    gone = rest <= 1.96 * np.sqrt(max(variance - total.variance[worst], 0)) and rest < abs(value) * others / 2
    return str(sources[worst]) if len(sources) == 1 or gone else ""


def _comparable(own: Floats, others: Floats) -> bool:
    """Whether neither set of times has over a third more of its rows done by any time, give or take a quarter of it."""

    def lead(first: Floats, second: Floats) -> float:
        first = np.sort(first)
        done = np.searchsorted(np.sort(second), first + _TIME_SLACK * np.abs(first), "right") / len(second)
        return float(np.max(np.arange(1, len(first) + 1) / len(first) - done))

    return len(others) > 0 and max(lead(own, others), lead(others, own)) <= _MOST_UNMATCHED + 1e-9


def _summarised(rows: pd.DataFrame, pieces: Sequence[Profile], alone: bool) -> list[dict[str, Any]]:
    """A record for each subgroup of the rows in one window."""
    groups = dict(list(rows.groupby("group", sort=False)))
    of_z = {name: _by_source(own, 1 / (len(own) * own["se"].to_numpy()), pieces) for name, own in groups.items()}
    between, records = _between_sources(list(of_z.values())), []
    for name, own in groups.items():
        n = own["n"].to_numpy()
        observed, predicted = (np.average(own[column], weights=n) for column in ("obs_mean", "pred_mean"))
        record = {"group": name, "studies": own["source"].nunique(), "subjects": own.groupby("piece")["n"].max().sum()}
        record |= {"observations": n.sum(), "means": len(own), "obs_mean": observed, "pred_mean": predicted}
        record |= zip(("mean_residual", "se", "lower", "upper"), _estimate(of_z[name], *between), strict=True)
        difference, _, *limits = _estimate(_by_source(own, n / n.sum(), pieces), *between)
        relative = np.array([difference, *limits]) / (abs(predicted) or np.nan)
        record |= zip(("relative_difference", "relative_lower", "relative_upper"), relative, strict=True)
        record |= {"study_residual": own["study_z"].mean(), "pattern": bool(record["lower"] * record["upper"] > 0)}
        times = own["time"].to_numpy(), rows.loc[rows["group"] != name, "time"].to_numpy()
        records.append(record | {"driven_by": _driver(own, of_z[name]), "comparable": alone or _comparable(*times)})
    return records


def subgroup_table(profiles: Profiles, by: str, windows: Any) -> pd.DataFrame:
    found = _pieces(profiles, by)
    pieces, table = [profile for _, profile, _ in found], _rows(found)
    table["piece"] = np.repeat(np.arange(len(pieces)), [len(profile.n) for profile in pieces])
    table["row"] = table.groupby("piece").cumcount()
    records = []
    for (output, statistic), rows in table[np.isfinite(table["z"])].groupby(QUANTITY, sort=False):
        times = rows["time"].to_numpy()
        spans = {} if rows["window"].iloc[0] else _windows(windows, times)
        for name, (start, end) in ({OVERALL: (times.min(), times.max())} | spans).items():
            followed = any(first == end for other, (first, _) in spans.items() if name not in (other, OVERALL))
            inside = (start <= times) & ((times < end) if followed else (times <= end))
            where = {"output": output, "statistic": statistic, "window": name, "start": start, "end": end}
            summary = _summarised(rows[inside], pieces, rows["group"].nunique() == 1)
            records += [{"group": record["group"]} | where | record for record in summary]
    asked = _windows(windows, np.zeros(1)) if windows is not None else {}
    if asked and all(record["window"] == OVERALL for record in records) and (table["window"] == "").any():
        raise InputError(
            f"windows is {windows!r}, but none of them holds a mean: the times run from {table['time'].min():g} to "
            f"{table['time'].max():g}. Give the windows in the model's unit of time."
        )
    order = {name: index for index, name in enumerate(table["group"].unique())}
    return pd.DataFrame(sorted(records, key=lambda x: (x["output"], x["statistic"], order[x["group"]])))
