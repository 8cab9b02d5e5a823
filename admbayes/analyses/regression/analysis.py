"""Describing a meta-regression."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from admbayes.analyses.meta import MetaAnalysis, is_random
from admbayes.analyses.regression.fit import RegressionFit
from admbayes.errors import InputError, warn
from admbayes.evidence.columns import Columns, frame_from_dict, frame_to_dict, read_columns
from admbayes.evidence.design import Design, factor_values, require_identified
from admbayes.evidence.formula import read_formula
from admbayes.inference.priors import Prior
from admbayes.inference.problem import Effects, Parameter, Problem, Terms
from admbayes.kernels.native import Floats, Table
from admbayes.likelihood.meta import from_kernel


class MetaRegression(MetaAnalysis):
    """Effect sizes against moderators: y_i ~ Normal(f(x_i), se_i^2 + tau^2).

    `formula` takes numeric and categorical columns, interactions and penalised smooths, as in
    `"yi ~ design + s(dose)"`; `"yi ~ 1"` is a plain meta-analysis. `data` is a DataFrame or a CSV or Excel file.
    `se` names its standard errors, or `variance` their squares. `effects="fixed"` holds tau at zero.
    A column `study` names the rows. The studies' own effects are integrated out exactly.
    """

    fit_class = RegressionFit

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        se: str = "sei",
        priors: Mapping[str, Any] | None = None,
        variance: str | None = None,
        effects: str = "random",
        sheet: str | int | None = None,
    ) -> None:
        response, terms = read_formula(formula)
        if response is None or not terms:
            raise InputError(f'The formula {formula!r} needs both sides, as in "yi ~ dose" or "yi ~ 1".')
        if not isinstance(error := variance or se, str):
            raise InputError('se and variance each name a column of the data, as in se="sei".')
        self.formula, self.random = formula, is_random(effects)
        self._options = {"se": se, "variance": variance, "effects": effects}
        used = [name for factor in (response, *sum(terms, ())) for name in factor.columns]
        table = read_columns(data, ["study", error, *used], sheet=sheet)
        self.response, self.y = response.text, factor_values(response, table, table)
        self.se = table.numbers(error, positive=True) ** (0.5 if variance else 1)
        self.design, self.table = Design(terms, table), table.only(["study", error, *used])
        self.studies = table.names("study") if table.filled("study") else np.arange(1, len(table) + 1).astype(str)
        studies = pd.Series(self.studies)
        repeated = studies.duplicated(keep=False)
        self.labels = np.where(
            repeated, studies + " (" + (studies.groupby(studies).cumcount() + 1).astype(str) + ")", studies
        )
        if repeated.any():
            warn(
                f"Study {studies[repeated].iloc[0]} has several rows, which count as independent. If they share "
                "subjects, such as one control arm, the intervals will be too narrow: pool them, or use a Network."
            )

        names, smooths = self.design.names, [f"sd({name})" for name in self.design.smooths]
        for name in {"tau", "I2"} & set(names):
            raise InputError(f"The moderator {name} has the name of a result. Rename its column.")
        self.names = [*names, *smooths, *["tau"] * self.random]
        self.matrix = self.matrix_at(table)
        fix = "Remove a term that repeats another (s(x) includes x), merge levels, or add studies."
        require_identified(self.matrix[:, : len(names)], names, fix)
        self._omitted: list[str] = []
        self._set_priors(priors)

    def matrix_at(self, rows: Columns) -> Floats:
        """The conditional mean at `rows` is this times a value vector."""
        scales = np.zeros((len(rows), len(self.names) - len(self.design.names)))
        return np.hstack([self.design.linear(rows), scales, self.design.curved(rows)])

    def tau(self, values: Floats) -> Floats:
        return values[..., len(self.names) - 1] if self.random else np.zeros(values.shape[:-1])

    def _default_problem(self, method: str) -> Problem:
        names, y, se = self.design.names, self.y, self.se
        spread = np.sqrt(y.var() + np.median(se) ** 2)
        linear = self.matrix[:, : len(names)]
        norms = np.linalg.norm(linear, axis=0)
        solver = np.linalg.pinv(linear / norms) / norms[:, None]
        # How far one study's worth of data could move each coefficient, whatever the units and the collinearity.
        reach = np.sqrt(len(y)) * np.linalg.norm(solver, axis=1)
        parameters = [
            Parameter(
                name, start, Prior("Normal", mu=0, sigma=5 * each * np.hypot(spread, y.mean())), scale=each * spread
            )
            for name, start, each in zip(names, solver @ y, reach, strict=True)
        ]
        scale_prior = Prior("HalfNormal", sigma=2 * spread)
        parameters += [Parameter(name, spread / 2, scale_prior, lower=0) for name in self.names[len(names) :]]
        pieces = [(name, j + 1) for name, smooth in self.design.smooths.items() for j in range(smooth.width)]
        effects = Effects(
            ("all studies",) * bool(pieces),
            tuple(f"{name}[{j}]" for name, j in pieces),
            tuple((f"sd({name})",) for name, _ in pieces),
            (1.0,) * len(pieces),
        )
        kept = ~np.isin(self.studies, self._omitted)
        table = Table(y[kept], se[kept] ** 2, self.matrix[kept], np.array([len(self.names) - 1 if self.random else -1]))
        likelihood = from_kernel("regression", table, self.matrix.shape[1], int(kept.sum()))
        terms = Terms(tuple(self.labels[kept].tolist()), tuple(self.studies[kept].tolist()))
        return Problem(tuple(parameters), likelihood, terms, effects)

    def _typical_variance(self) -> float:
        """Higgins and Thompson's typical sampling variance, given the linear terms, as metafor takes it."""
        linear = self.matrix[:, : len(self.design.names)]
        hat = np.sum(np.linalg.qr(linear / self.se[:, None])[0] ** 2, axis=1)
        freedom = len(self.y) - linear.shape[1]
        return float(freedom / np.sum((1 - hat) / self.se**2) if freedom else np.mean(self.se**2))

    def _reported(self, problem: Problem, values: Floats) -> dict[str, Floats]:
        rows, between = super()._reported(problem, values), self.tau(values) ** 2
        return rows | {"I2": 100 * between / (between + self._typical_variance())} if self.random else rows

    def _points(self) -> pd.DataFrame:
        return pd.DataFrame({"study": self.studies, "label": self.labels, "statistic": "yi", "observed": self.y})

    def _replicate(self, values: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(values @ self.matrix.T, np.hypot(self.se, self.tau(values)[:, None]))

    def _without(self, source: str) -> Self:
        fewer = self.with_priors({})
        fewer._omitted = [*self._omitted, source]
        return fewer.with_priors({})  # Afresh, so that no problem with the study in it is kept.

    def _to_data(self) -> dict[str, Any]:
        data = frame_to_dict(self.table.frame)
        return {"formula": self.formula, "data": data, "options": self._options, "omitted": self._omitted}

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> Self:
        analysis = cls(data["formula"], frame_from_dict(data["data"]), **data["options"])
        analysis._omitted = data["omitted"]
        return analysis

    def __repr__(self) -> str:
        lines = [f"Meta-regression {self.formula}", f"{len(self.y)} effect sizes, {self._options['effects']} effects"]
        lines += [
            f"{name}: levels {', '.join(levels)}; the first is the baseline"
            for name, levels in self.design.levels.items()
        ]
        lines += [f"{name}: a line and {smooth.width} penalised curves" for name, smooth in self.design.smooths.items()]
        return "\n".join([*lines, "Priors:", repr(self.priors)])
