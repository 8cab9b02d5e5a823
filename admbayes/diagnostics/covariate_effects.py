"""Each estimated covariate effect, beside what the sources themselves say about it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from admbayes.diagnostics.covariates import SPAN, Position, is_conditional, levels_of, located, position, spelling
from admbayes.diagnostics.profiles import Profiles, enrolled
from admbayes.evidence.population import Population
from admbayes.kernels.native import Floats
from admbayes.likelihood.groups import Group
from admbayes.model.expression import Expr, evaluate, substitute, symbols
from admbayes.model.roles import covariate_effects
from admbayes.moments.layout import Layout

COLUMNS = ["parameter", "covariate", "kind", "origin", "study", "source", "discrete", "level", "x", "value"]
COLUMNS += ["lower", "upper", "n", *SPAN, "extrapolated"]
_GRID, _LINE = 61, 21


def _definition(layout: Layout, parameter: str) -> Expr | None:
    """A named quantity in terms of the value vector; None if there is none, or it needs the equations solved."""
    named = {output.name: output.prediction for output in layout.structure.outputs} | dict(layout.structure.definitions)
    matches = [name for name in named if name.casefold() == parameter.casefold()]
    if not matches:
        return None
    [found] = substitute([named[parameter if parameter in named else matches[0]]], dict(layout.replacements(1)))
    known = ("parameter", "free", "effect", "z", "covariate", "time", "dose")
    return found if all(name.kind in known for name in symbols([found])) else None


def _typical(layout: Layout, quantity: Expr, values: Floats, source: int | None, at: Mapping[str, Any]) -> Floats:
    """The quantity with no random effect, as (..., x). With no `source`, study effects are at their centre."""
    known: dict[Expr, Any] = {}
    for name in symbols([quantity]):
        if name.kind in ("covariate", "time", "dose"):
            known[name] = at[name.name if name.kind == "covariate" else f"<{name.kind}>"]
        elif name.kind == "z" or (name.kind == "effect" and source is None):
            known[name] = 0.0
        else:
            sources = range(len(layout.sources)) if source is None else [source]
            known[name] = values[..., [layout.position(name, each) for each in sources]].mean(axis=-1, keepdims=True)
    shape = np.broadcast_shapes(values.shape[:-1] + (1,), *map(np.shape, at.values()))
    return np.broadcast_to(evaluate([quantity], known)[0], shape)


def _size(group: Group) -> float:
    return float(max(study.n.max() for study in group.studies))


def _shares(population: Population | None, covariate: str) -> dict[float, float]:
    """The share of subjects at each level."""
    if population is None or (name := spelling(population, covariate)) is None:
        return {}
    found = np.asarray(population.quantile(name, (np.arange(2_000) + 0.5) / 2_000))
    levels, counts = np.unique(found, return_counts=True)
    return dict(zip(levels.tolist(), (counts / found.size).tolist(), strict=True))


def _centre(groups: Sequence[Group], covariate: str) -> float:
    """The n-weighted mean of the studies' medians, or the commonest level."""
    if levels := levels_of(groups, covariate):
        counted = [(_size(group), _shares(enrolled(group), covariate)) for group in groups]
        return max(levels, key=lambda level: sum(n * shares.get(level, 0) for n, shares in counted))
    placed = [(place.centre, _size(group)) for group in groups if (place := position(enrolled(group), covariate))]
    centres, sizes = np.array(placed).T
    return float(np.average(centres, weights=sizes))


def _covered(group: Group, covariate: str) -> Position | None:
    """A conditional source speaks for its whole range of enrolment, where it states one."""
    population = enrolled(group)
    place = position(population, covariate)
    if population is None or place is None or place.is_single or not is_conditional(group, covariate):
        return place
    low, high = population.ranges.get(covariate, (-np.inf, np.inf))
    return place._replace(low=low if np.isfinite(low) else place.low, high=high if np.isfinite(high) else place.high)


class _Facet:
    def __init__(self, profiles: Profiles, parameter: str, covariate: str, quantity: Expr, at: dict[str, Any]) -> None:
        self.profiles, self.parameter, self.covariate, self.quantity = profiles, parameter, covariate, quantity
        self.layout, groups, self.at = profiles.likelihood.layout, profiles.likelihood.groups, at
        self.levels = levels_of(groups, covariate)
        self.places = {group: place for group in groups if (place := _covered(group, covariate))}

    def _rows(self, x: Any, **columns: Any) -> pd.DataFrame:
        shared = {"parameter": self.parameter, "covariate": self.covariate, "discrete": bool(self.levels)}
        return pd.DataFrame({"x": x, "level": [self.levels.get(each, "") for each in x], **shared} | columns)

    def _fitted(self, x: Floats, source: int | None) -> Floats:
        values = self.profiles.point[None] if self.profiles.draws is None else self.profiles.draws
        return _typical(self.layout, self.quantity, values, source, self.at | {self.covariate: x})

    def fit(self) -> pd.DataFrame:
        lows, highs = np.array([(place.low, place.high) for place in self.places.values()]).T
        low, high = lows.min(), highs.max()
        margin = 0.08 * ((high - low) or abs(high) or 1)
        grid = np.linspace(max(low - margin, low / 2) if low >= 0 else low - margin, high + margin, _GRID)
        x = np.array(list(self.levels)) if self.levels else np.unique([*grid, *lows, *highs])
        drawn = self._fitted(x, None)
        lower, upper = np.quantile(drawn, [0.025, 0.975], axis=0) if len(drawn) > 1 else (np.nan, np.nan)
        outside = ~((lows <= x[:, None]) & (x[:, None] <= highs)).any(axis=1)
        return self._rows(x, kind="fit", value=drawn.mean(axis=0), lower=lower, upper=upper, extrapolated=outside)

    def _own(self, group: Group, x: Floats) -> tuple[str, Floats]:
        """Where a source's own value comes from, and that value. One with neither model nor study effect has none."""
        if group.publication is None:
            own = any(name.kind in ("effect", "free") for name in symbols([self.quantity]))
            return ("study effect", self._fitted(x, group.source).mean(axis=0)) if own else ("none", np.nan * x)
        layout = Layout(group.publication.source.model.structure)
        if (quantity := _definition(layout, self.parameter)) is None:
            return "none", np.nan * x
        own_only = [name for name in layout.structure.covariates if name not in self.at]
        at: dict[str, Any] = {name: _centre([group], name) for name in own_only}
        at |= self.at | {self.covariate: x}
        return "published", _typical(layout, quantity, layout.start(), 0, at)

    def sources(self) -> Iterator[pd.DataFrame]:
        for group, place in self.places.items():
            n, names = _size(group), {"study": group.title, "source": group.studies[0].name}
            kind = "conditional" if is_conditional(group, self.covariate) else "marginal"
            shares = _shares(enrolled(group), self.covariate) if self.levels else {place.centre: 1.0}
            x, weights = np.array(list(shares.items())).T
            origin, value = self._own(group, x)
            span = dict(zip(SPAN, place[1:], strict=True))
            if kind == "marginal":
                spot, names["level"] = located(place, self.levels)
                yield self._rows([spot.centre], kind=kind, origin=origin, value=weights @ value, n=n, **span, **names)
                continue
            yield self._rows(x, kind=kind, origin=origin, value=value, n=n * weights, **span, **names)
            if not self.levels and not place.is_single:
                x = np.linspace(place.low, place.high, _LINE)
                yield self._rows(x, kind="line", origin=origin, value=self._own(group, x)[1], **names)


def effect_table(profiles: Profiles) -> pd.DataFrame:
    layout, groups = profiles.likelihood.layout, profiles.likelihood.groups
    if not (pairs := covariate_effects(layout.structure)):
        return pd.DataFrame(columns=COLUMNS)
    at: dict[str, Any] = {name: _centre(groups, name) for name in layout.structure.covariates}
    # A quantity that reads the time or the dose is shown at the studies' median ones.
    at["<time>"] = np.median(np.concatenate([study.times for group in groups for study in group.studies]))
    at["<dose>"] = np.median([group.arms[0].first_amount for group in groups if group.arms[0].first_amount] or [0])
    tables = []
    for parameter, covariate in pairs:
        if (quantity := _definition(layout, parameter)) is not None:
            facet = _Facet(profiles, parameter, covariate, quantity, at)
            tables += [facet.fit(), *facet.sources()]
    table = pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(columns=COLUMNS)
    return table.assign(extrapolated=table["extrapolated"].eq(True))
