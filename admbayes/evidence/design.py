"""A formula's terms as matrices. Levels, centres and spline bases are fixed by the fitted rows and serve new ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from admbayes.errors import InputError
from admbayes.evidence.columns import Columns, as_text
from admbayes.evidence.formula import Factor, evaluate
from admbayes.evidence.smooth import Smooth
from admbayes.kernels.native import Floats

MOST_COLUMNS = 300


def factor_values(factor: Factor, rows: Columns, fitted: Columns) -> Floats:
    values = np.broadcast_to(evaluate(factor.tree, rows.numbers, fitted.numbers), len(rows)).astype(float)
    for row in np.flatnonzero(~np.isfinite(values))[:1]:
        raise InputError(f"{rows.places[row]}: {factor.text} is {values[row]}. Change the term, or leave the row out.")
    return values


def _levels(factor: Factor, rows: Columns) -> list[str] | None:
    """A categorical factor's levels, the baseline first. None for a numeric factor."""
    if not isinstance(factor.tree, str) or factor.kind == "smooth":
        return None
    cells = rows[factor.tree]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return [as_text(level) for level in cells.cat.remove_unused_categories().cat.categories]
    numbers = pd.to_numeric(cells.dropna(), errors="coerce")
    # A stray "NR" among numbers must be refused by name, not turn every dose into a level.
    if factor.kind == "plain" and not numbers.isna().mean() > 0.5:
        if numbers.isna().any():
            rule = f"Other rows hold numbers. Correct it, or write C({factor.text}) for categories."
            rows.require(pd.to_numeric(cells, errors="coerce").notna() | cells.isna(), factor.tree, rule)
        return None
    return sorted(
        set(rows.names(factor.tree)), key=float if numbers.notna().all() and cells.dtype != bool else str.lower
    )


class Design:
    """`names` are the columns of `linear`: the intercept, numeric terms, levels, and each smooth's straight part."""

    def __init__(self, terms: Sequence[tuple[Factor, ...]], fitted: Columns) -> None:
        self._terms, self._fitted = terms, fitted
        self._factors = {factor.text: factor for term in terms for factor in term}
        if len({factor for term in terms for factor in term}) > len(self._factors):
            raise InputError("The formula has two smooths of one variable. Keep one.")
        self.columns = list(dict.fromkeys(name for factor in self._factors.values() for name in factor.columns))
        self.levels = {text: found for text, factor in self._factors.items() if (found := _levels(factor, fitted))}
        self.level_columns = {self._factors[text].tree: levels for text, levels in self.levels.items()}
        for text, levels in self.levels.items():
            if len(levels) < 2:
                raise InputError(f"{text} is {levels[0]!r} in every row, so it has no effect to estimate. Remove it.")
        width = sum(np.prod([len(self.levels.get(factor.text, "1")) for factor in term]) for term in terms)
        if width > MOST_COLUMNS:
            raise InputError(
                f"The formula has up to {width:.0f} coefficients; the limit is {MOST_COLUMNS}. Merge levels."
            )
        self.smooths: dict[str, Smooth] = {}
        self._centres: dict[str, float] = {}
        for text, factor in self._factors.items():
            if factor.kind == "smooth":
                x = factor_values(factor, fitted, fitted)
                if (distinct := len(np.unique(x))) < 4:
                    raise InputError(f"{text} needs 4 or more distinct values and has {distinct}. Use a linear term.")
                self.smooths[text], self._centres[text] = Smooth(x, factor.k), x.mean()
        example = self._linear(fitted.rows([0]))
        self.names = [str(name).replace("[T.", "[") for name in example.columns]
        widths = [len(part.columns) for part in example.model_spec.structure]
        self.term_of_name = np.repeat(np.arange(len(terms)), widths)

    def _linear(self, rows: Columns) -> Any:
        from formulaic import SimpleFormula
        from formulaic.parser import types

        finished = pd.DataFrame(index=range(len(rows)))
        for text, factor in self._factors.items():
            if text in self.levels:
                names, levels = rows.names(factor.tree), self.levels[text]
                rows.require(np.isin(names, levels), factor.tree, f"The fitted levels are: {', '.join(levels)}.")
                finished[text] = pd.Categorical(names, levels)
            else:
                finished[text] = factor_values(factor, rows, self._fitted) - self._centres.get(text, 0)
        one = [types.Factor("1", eval_method="literal")]
        lookups = [[types.Factor(factor.text, eval_method="lookup") for factor in term] or one for term in self._terms]
        formula = SimpleFormula([types.Term(factors) for factors in lookups], _ordering="none")
        return formula.get_model_matrix(finished, context={})

    def linear(self, rows: Columns) -> Floats:
        return self._linear(rows).to_numpy(float)

    def curved(self, rows: Columns) -> Floats:
        """The penalised columns of every smooth, side by side."""
        parts = [basis(factor_values(self._factors[text], rows, self._fitted)) for text, basis in self.smooths.items()]
        return np.hstack([np.empty((len(rows), 0)), *parts])


def require_identified(matrix: Floats, names: Sequence[str], fix: str) -> None:
    """Refuse the first column that the columns before it already explain."""
    scaled = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    own = np.zeros(len(names))
    own[: min(matrix.shape)] = np.abs(np.diag(np.linalg.qr(scaled, mode="r")))
    for column in np.flatnonzero(own < 1e-9)[:1]:
        raise InputError(f"The data cannot tell {names[column]} apart from the other terms. {fix}")
