"""The covariance of the reported estimates, and what it says about the model in words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from admbayes.inference.mode import Mode
from admbayes.kernels.native import Floats, Ints

type Report = Callable[[Floats], dict[str, Floats]]

HIGH, EXTREME, ILL_CONDITIONED = 0.95, 0.99, 1000.0
MOST_LISTED = 10
SIMPLIFY_TERMS = "If they are one moderator's terms, centre it. Otherwise remove one of them, or merge levels."
SIMPLIFY_MODEL = (
    "Fix or remove one of them, or use a simpler form, such as a line for an Emax curve with no plateau, "
    "or apparent clearance and volume in place of a bioavailability."
)


def reported_at(mode: Mode, report: Report, points: Floats) -> Iterator[Floats]:
    """The reported quantities at unconstrained `points`, with the effects at their mode, in blocks of rows."""
    for start in range(0, len(points), 256):
        parameters = mode.space.constrain(points[start : start + 256])
        effects = np.broadcast_to(mode.values[mode.space.size :], (len(parameters), mode.space.active.size))
        with np.errstate(all="ignore"):
            block = np.array(list(report(np.hstack([parameters, effects])).values())).T
        yield block


def jacobian(mode: Mode, report: Report) -> Floats:
    """The slope of each reported quantity in each unconstrained parameter."""
    steps = 1e-5 * mode.space.scales
    ahead, behind = (np.vstack([*reported_at(mode, report, mode.point + side * np.diag(steps))]) for side in (1, -1))
    return (ahead - behind).T / (2 * steps)


def independent(slopes: Floats) -> Ints:
    """The rows that earlier rows do not determine. A derived quantity would make any correlation matrix singular."""
    if (np.count_nonzero(slopes, axis=1) == 1).all() and (np.count_nonzero(slopes, axis=0) <= 1).all():
        return np.arange(len(slopes))
    kept, basis = list[int](), np.zeros(slopes.shape)
    for i, row in enumerate(slopes):
        rest = row - (basis[: len(kept)] @ row) @ basis[: len(kept)]
        if np.linalg.norm(rest) > 1e-6 * np.linalg.norm(row):
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(i)
    return np.array(kept, int)


def direction_in_words(names: Sequence[str], direction: Floats) -> str:
    """Its main parameters with their loadings, such as "emax (+0.71), ec50 (+0.70)"."""
    order = np.argsort(-abs(direction), kind="stable")
    loadings = direction / np.linalg.norm(direction) * np.sign(direction[order[0]])
    main = [i for i in order[:MOST_LISTED] if abs(loadings[i]) >= 0.1 * loadings[order[0]]]
    return ", ".join(f"{names[i]} ({loadings[i]:+.2f})" for i in main)


@dataclass(frozen=True, repr=False)
class Covariance:
    """After a failed step every number is NaN, and `findings` says why.

    Eigenvalues and condition numbers leave out derived quantities and estimates on a boundary.
    """

    method: str
    matrix: pd.DataFrame
    core: Ints
    failures: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    advice: str = SIMPLIFY_TERMS

    @classmethod
    def of_posterior(cls, values: Floats, mode: Mode, report: Report, advice: str = SIMPLIFY_TERMS) -> "Covariance":
        draws = pd.DataFrame(report(values))
        matrix = pd.DataFrame(np.atleast_2d(np.cov(draws.to_numpy().T)), draws.columns, draws.columns)
        return cls("posterior", matrix, independent(jacobian(mode, report)), advice=advice)

    @property
    def failed(self) -> bool:
        return bool(self.failures)

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.matrix)), self.matrix.index, name="se")

    @property
    def correlation(self) -> pd.DataFrame:
        return self.matrix / np.outer(self.se, self.se)

    def _spectrum(self, matrix: pd.DataFrame) -> tuple[Floats, Floats]:
        core = matrix.to_numpy()[np.ix_(self.core, self.core)]
        if not core.size or not np.isfinite(core).all():
            return np.full(max(len(core), 1), np.nan), core
        eigenvalues, vectors = np.linalg.eigh(core)
        return eigenvalues.clip(1e-300), vectors

    @cached_property
    def _correlation_spectrum(self) -> tuple[Floats, Floats]:
        return self._spectrum(self.correlation)

    @property
    def eigenvalues(self) -> Floats:
        """Of the correlation matrix, in rising order, as NONMEM prints them."""
        return self._correlation_spectrum[0]

    @property
    def condition_number(self) -> float:
        """The largest of `eigenvalues` over the smallest."""
        return float(self.eigenvalues[-1] / self.eigenvalues[0])

    @property
    def covariance_condition_number(self) -> float:
        """The same ratio for the covariance matrix, which depends on the parameters' units."""
        eigenvalues = self._spectrum(self.matrix)[0]
        return float(eigenvalues[-1] / eigenvalues[0])

    @cached_property
    def findings(self) -> list[str]:
        """What is wrong, and what to do about it. Empty if nothing is."""
        said = [*self.failures, *self.remarks]
        if self.failed:
            return said
        names = self.matrix.index[self.core].tolist()
        correlation = np.triu(self.correlation.to_numpy()[np.ix_(self.core, self.core)], 1)
        pairs = sorted(np.argwhere(abs(correlation) > HIGH).tolist(), key=lambda pair: -abs(correlation[*pair]))
        for i, j in pairs[:MOST_LISTED]:
            verdict = (
                f"{EXTREME}: the model is over-parameterised. {self.advice}"
                if abs(correlation[i, j]) > EXTREME
                else f"{HIGH}: the data barely tell them apart. Consider simplifying before adding to the model."
            )
            said.append(f"The correlation of {names[i]} and {names[j]} is {correlation[i, j]:+.3f}, beyond {verdict}")
        if len(pairs) > MOST_LISTED:
            said.append(f"{len(pairs) - MOST_LISTED} more pairs have a correlation beyond {HIGH}.")
        if self.condition_number > ILL_CONDITIONED:
            eigenvalues, vectors = self._correlation_spectrum
            weak = vectors.T[eigenvalues < eigenvalues[-1] / ILL_CONDITIONED][:MOST_LISTED]
            said.append(
                f"The condition number is {self.condition_number:,.0f}, over {ILL_CONDITIONED:.0f}: the model is "
                f"ill-conditioned. The data fix only a combination of "
                f"{'; and of '.join(direction_in_words(names, direction) for direction in weak)}. {self.advice}"
            )
        return said

    def __repr__(self) -> str:
        if self.failed:
            return "\n".join([f"Covariance step ({self.method}): FAILED", *self.findings])
        conditions = (
            f"Condition number {self.condition_number:.4g} "
            f"(of the covariance matrix: {self.covariance_condition_number:.4g})"
        )
        errors = self.se.to_frame().to_string(float_format="{:.4g}".format, max_rows=80)
        return "\n".join([f"Covariance step ({self.method})", errors, conditions, *(self.findings or ["No findings."])])
