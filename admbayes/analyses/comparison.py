"""Comparing fits: by leave-one-study-out after NUTS, and by criteria and tests corrected by the sandwich after "ml"."""

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from itertools import zip_longest

import numpy as np
import pandas as pd

from admbayes.analyses.fit import Fit
from admbayes.analyses.population.fit import PopulationFit
from admbayes.analyses.storage import to_json
from admbayes.errors import InputError, warn
from admbayes.inference.problem import families
from admbayes.integration.rules import FirstOrder
from admbayes.kernels.native import Floats


def _need_ml(fit: Fit, what: str) -> None:
    if fit.method != "ml":
        raise InputError(f'{what} needs maximum likelihood, but this fit used "{fit.method}". Fit with method="ml".')


def _scoring(fit: PopulationFit) -> str:
    kind = "calibrated" if fit.likelihood.calibrated else "classic"
    return f"the {kind} likelihood" + " to first order" * isinstance(fit.precision.rule, FirstOrder)


def _same_spreads(first: PopulationFit, other: PopulationFit) -> bool:
    """Whether the same arms also have the same correlations, standard errors and published covariances."""

    def spreads(fit: PopulationFit) -> Iterator[Floats]:
        for group in sorted(fit.likelihood.groups, key=lambda group: group.title):
            yield from group.publication.covariances if group.publication else ()
            yield from (x for study in group.studies for x in (study.cov, study.mean_se) if x is not None)

    return all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-4, atol=0, equal_nan=True)
        for a, b in zip_longest(spreads(first), spreads(other))
    )


def _need_same_evidence(fits: Mapping[str, Fit]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise InputError(f"{name} is a {type(fit).__name__}, not a fit. Call .fit() on the analysis first.")
    (first, reference), *others = fits.items()
    for name, fit in others:
        if fit.method != reference.method:
            raise InputError(f'{first} used "{reference.method}" and {name} "{fit.method}". Fit both by one method.')
        same = to_json(fit.analysis._evidence(fit)) == to_json(reference.analysis._evidence(reference))
        if isinstance(fit, PopulationFit) and isinstance(reference, PopulationFit):
            if _scoring(fit) != _scoring(reference):
                raise InputError(
                    f"{first} used {_scoring(reference)} and {name} {_scoring(fit)}, whose values are on different "
                    "scales. Fit both with the same likelihood= and integration=."
                )
            same = same and _same_spreads(reference, fit)
        if not same:
            raise InputError(
                f"{first} and {name} were fitted to different data or strata, or by different likelihoods, so they "
                "cannot be compared. Fit both to the same studies, cut into the same strata. To drop a covariate, "
                "fix its coefficient at zero."
            )


def information_criteria(fit: Fit) -> pd.Series:
    """The corrected criteria count trace(R^-1 S) parameters: Takeuchi's criterion, and the composite-likelihood BIC."""
    _need_ml(fit, "An information criterion")
    count, effective = fit.space.size, fit.information.effective_parameters
    if math.isnan(effective):
        warn("The covariance step failed, so only the plain criteria are given. See covariance().findings.")
    objective, log_n = fit.objective, math.log(fit.analysis._sample_size())
    return pd.Series(
        {
            "objective": objective,
            "parameters": count,
            "effective_parameters": effective,
            "aic": objective + 2 * count,
            "bic": objective + log_n * count,
            "corrected_aic": objective + 2 * effective,
            "corrected_bic": objective + log_n * effective,
        }
    )


def _restrictions(full: list[str], reduced: list[str]) -> Floats:
    """Rows of the larger model's parameters that the smaller one holds: those that it lacks, and the differences
    within a family such as `tcl[...]` that it pools as `tcl`."""
    unit, gathered = dict(zip(full, np.eye(len(full)), strict=True)), families(full)
    pooled = [list(gathered[name].values()) for name in reduced if gathered.get(name)]
    kept = set(reduced).union(*pooled)
    rows = [unit[name] for name in full if name not in kept]
    rows += [unit[name] - unit[first] for first, *rest in pooled for name in rest]
    if not rows or len(full) - len(rows) != len(reduced):
        raise InputError(
            "The models are not nested: one must estimate all of the other's parameters, under the same names, and "
            "more. Use adm.compare for other pairs."
        )
    return np.array(rows)


def likelihood_ratio_test(full: Fit, reduced: Fit) -> pd.Series:
    """Under the null, the fall in the objective is a sum of chi-squares, weighted by the eigenvalues of the tested
    parameters' sandwich covariance over their R^-1. Satterthwaite's scaled chi-square stands for that sum."""
    from scipy.special import chdtrc

    _need_same_evidence({"This fit": full, "the other": reduced})
    _need_ml(full, "The likelihood-ratio test")
    if full.space.size < reduced.space.size:
        full, reduced = reduced, full
    tested = _restrictions(full.space.names, reduced.space.names)
    fall = reduced.objective - full.objective
    if fall < -0.05 or not (full.mode.converged and reduced.mode.converged):
        raise InputError(
            f"A fit has not reached its optimum, or the models are not nested: the larger one changes the objective "
            f"by {-fall:+.3g}. Fit both again with more restarts."
        )
    fall, inside = max(fall, 0.0), tested[~tested[:, full.mode.boundary].any(axis=1)]
    scale, freedom = 1.0, float(len(tested))
    if full.information.score is not None:
        plain, sandwich = (inside @ full.information.unconstrained(method) @ inside.T for method in ("r", "sandwich"))
        if full.information.failures():
            warn("The larger model's covariance step failed, so only the plain test is given.")
            scale = math.nan
        else:
            ratio, idle = np.linalg.solve(plain, sandwich), len(tested) - len(inside)
            weight = full.information.mean_weight
            total, squares = np.trace(ratio) + idle * weight, np.trace(ratio @ ratio) + idle * weight**2
            scale, freedom = squares / total, total**2 / squares
    return pd.Series(
        {
            "statistic": fall / scale,
            "df": freedom,
            "p_value": chdtrc(freedom, fall / scale),
            "plain_statistic": fall,
            "plain_df": len(tested),
            "plain_p_value": chdtrc(len(tested), fall),
        }
    )


def compare(fits: Mapping[str, Fit], *, executor: Executor | None = None) -> pd.DataFrame:
    """A table of fits to the same data, best first: by leave-one-study-out after NUTS, by corrected AIC after "ml"."""
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError('compare needs two or more named fits, as in compare({"a": fit_a, "b": fit_b}).')
    _need_same_evidence(fits)
    method = next(iter(fits.values())).method
    if method == "map":
        raise InputError('Modes of different posteriors cannot be compared. Fit with method="nuts" or "ml".')
    if method == "ml":
        table = pd.DataFrame({name: information_criteria(fit) for name, fit in fits.items()}).T
        table = table.sort_values(["corrected_aic", "aic"]).astype({"parameters": int})
        return table.assign(difference=table["corrected_aic"] - table["corrected_aic"].min())
    loos = {name: fit.loo(executor=executor) for name, fit in fits.items()}
    best, rows = max(loos.values(), key=lambda loo: loo.elpd), {}
    for name, loo in loos.items():
        gaps = loo.pointwise["elpd"] - best.pointwise["elpd"]
        rows[name] = {
            "elpd": loo.elpd,
            "se": loo.se,
            "p": loo.p,
            "elpd_diff": gaps.sum(),
            "dse": math.sqrt(len(gaps) * gaps.var()),
            "warning": bool(loo.warnings or fits[name].warnings),
        }
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("elpd", ascending=False)
