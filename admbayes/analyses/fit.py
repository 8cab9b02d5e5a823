"""The result of fitting any kind of analysis."""

import html
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from admbayes.analyses.arguments import generator
from admbayes.errors import InputError, unknown, warn
from admbayes.inference.covariance import Covariance
from admbayes.inference.importance import describe
from admbayes.inference.mixing import mixing
from admbayes.inference.mode import Mode
from admbayes.inference.problem import Problem
from admbayes.inference.sampling import Chains
from admbayes.inference.sandwich import Information
from admbayes.inference.space import Space
from admbayes.kernels.native import Floats

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from admbayes.analyses.base import BaseAnalysis

COLUMNS = ["estimate", "sd", "lower", "upper"]
LAPLACE_DRAWS = 1000


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `fit`. The seed is always a number, so that any fit can be repeated."""

    method: str
    seed: int
    draws: int = 1000
    chains: int = 4
    restarts: int = 1
    restart_sd: float = 0.5
    max_evaluations: int | None = None
    progress: bool = False


@dataclass(frozen=True)
class Estimate:
    """What the estimation step hands back."""

    problem: Problem
    mode: Mode
    chains: Chains | None = None
    objective: float | None = None  # to report in place of the mode's
    notes: tuple[str, ...] = ()  # printed with the fit
    warnings: tuple[str, ...] = ()  # printed, and raised as warnings
    state: dict[str, Any] = field(default_factory=dict)  # plain data from which `_restore_problem` works


def panel(module: str, function: str) -> Callable[[Any], Mapping[str, Any]]:
    """An entry of `Fit.panels` that imports `admbayes.plots.<module>`, and so matplotlib, only when it is drawn."""
    return lambda fit: getattr(import_module(f"admbayes.plots.{module}"), function)(fit)


class Fit:
    """A fitted analysis.

    A subclass extends `panels`, which maps each `which` of `plot` to a function from the fit to figures by name (none
    where the panel does not apply). It gets value vectors from `value_draws` and `point_values`.
    """

    panels: ClassVar[dict[str, Callable[[Any], Mapping[str, Any]]]] = {
        "nll": panel("optimiser", "objective_trace"),
        "par": panel("optimiser", "parameter_trace"),
        "covariance": panel("covariance_step", "covariance_step"),
        "trace": panel("sampler", "trace"),
        "rank": panel("sampler", "rank"),
    }
    on_request: ClassVar[frozenset[str]] = frozenset({"rank"})  # panels that a bare `plot()` leaves out
    replicates_per_chain: ClassVar[int | None] = None  # in `idata.posterior_predictive`; None for every draw

    def __init__(self, analysis: "BaseAnalysis", settings: Settings, estimate: Estimate) -> None:
        self.analysis: Any = analysis
        self.settings, self.estimate, self.method = settings, estimate, settings.method
        self.problem, self.mode, self.chains = estimate.problem, estimate.mode, estimate.chains

    # Value vectors.

    @cached_property
    def space(self) -> Space:
        """Has `names`, `effect_sds(values)` and `with_new_effects(values, rng)`."""
        return Space(self.problem)

    @property
    def point_values(self) -> Floats:
        """One value vector: the mode, or after NUTS the posterior median of each value."""
        return self.mode.values if self.chains is None else np.median(self.chains.flat, axis=0)

    def value_draws(self, n: int | None = None, rng: np.random.Generator | None = None) -> Floats:
        """Value vectors as (draw, value): at most `n` evenly spaced posterior draws, or `n` from the Laplace
        approximation after "map", and with the sandwich covariance after "ml". The same on every call without `rng`."""
        if self.chains is None:
            return self.information.draws(n or LAPLACE_DRAWS, rng or np.random.default_rng(self.settings.seed))
        flat = self.chains.flat
        return flat if n is None or n >= len(flat) else flat[np.linspace(0, len(flat) - 1, n).astype(int)]

    def reported(self, values: Floats) -> dict[str, Floats]:
        """The rows of `summary()` for any stack of value vectors."""
        return self.analysis._reported(self.problem, values)

    def _needs(self, posterior: bool, what: str) -> None:
        if posterior and self.chains is None:
            raise InputError(f'{what} needs a posterior, but this fit used "{self.method}". Fit with method="nuts".')
        if not posterior and self.chains is not None:
            raise InputError(f'{what} needs an optimum, but this fit used "nuts". Fit with method="ml" or "map".')

    # Tables.

    @cached_property
    def information(self) -> Information:
        """R and S at the mode."""
        score = self.analysis._score_covariance(self) if self.method == "ml" else None
        return Information(self.mode, self.reported, score, self.analysis._advice())

    @cached_property
    def _summary(self) -> pd.DataFrame:
        if self.chains is None:
            table = pd.DataFrame(self.information.summary(), self.information.names, COLUMNS)
        else:
            reported = self.reported(self.chains.values)
            draws = np.stack(list(reported.values()), axis=-1)
            flat = draws.reshape(-1, len(reported))
            table = pd.DataFrame(describe(flat), list(reported), COLUMNS)
            table["ess_bulk"], table["r_hat"] = mixing(draws)[::-1]
        maps = {name: back for name, back in self.analysis._back_transforms().items() if name in table.index}
        if maps:
            with np.errstate(all="ignore"):
                ends = dict(zip(table.index, table[["estimate", "lower", "upper"]].to_numpy(), strict=True))
                rows = np.array([back(ends[name]) for name, back in maps.items()])
            rows[:, 1:] = np.where(rows[:, 1:2] > rows[:, 2:], rows[:, :0:-1], rows[:, 1:])
            table = table.join(pd.DataFrame(rows, list(maps), ["back_transformed", "back_lower", "back_upper"]))
        return table

    def summary(self) -> pd.DataFrame:
        """Estimates with SDs and 95% intervals: posterior means and quantiles after NUTS, Laplace intervals after
        "map", and sandwich intervals after "ml". An interval is NaN where the covariance step failed."""
        return self._summary.copy()

    @property
    def objective(self) -> float:
        """The final objective of "map" or "ml", on the -2 log scale."""
        self._needs(False, "The objective")
        return self.mode.objective if self.estimate.objective is None else self.estimate.objective

    @property
    def history(self) -> pd.DataFrame:
        """The objective and the reported quantities at every step of every restart."""
        self._needs(False, "The optimiser's history")
        steps = self.mode.history
        parameters = steps.iloc[:, 3:].to_numpy()
        effects = np.broadcast_to(self.mode.values[self.space.size :], (len(steps), self.space.active.size))
        return pd.concat([steps.iloc[:, :3], pd.DataFrame(self.reported(np.hstack([parameters, effects])))], axis=1)

    def covariance(self, method: str = "sandwich") -> Covariance:
        """The covariance of the estimates by "sandwich", "r" or "s", with findings. After NUTS, the posterior's."""
        if method not in ("sandwich", "r", "s"):
            raise unknown("covariance method", method, ("sandwich", "r", "s"))
        if self.chains is not None:
            return Covariance.of_posterior(self.chains.flat, self.mode, self.reported, self.analysis._advice())
        covariance = self.information.covariance(method)
        if covariance.failed:
            warn(" ".join(covariance.findings))
        return covariance

    @cached_property
    def idata(self) -> Any:
        """The DataTree that ArviZ takes. After "map" or "ml" its draws are from the normal approximation."""
        from admbayes.analyses.idata import fit_tree

        return fit_tree(self)

    def posterior_predictive(self, draws: int = 500, *, new_studies: bool = False, seed: int | None = None) -> Any:
        """Replicates of the data as a DataTree for ArviZ: of the same studies, or of new ones with their designs."""
        from admbayes.analyses.idata import predictive_tree

        rng = generator(self.settings.seed if seed is None else seed)
        values = self.value_draws(self.analysis._replicate_count(self.problem, draws), rng)
        return predictive_tree(self, self.space.with_new_effects(values, rng) if new_studies else values, rng)

    # The rest of the workflow, each part in its own module.

    def information_criteria(self) -> pd.Series:
        """AIC and BIC after "ml", plain and with the sandwich's effective number of parameters."""
        from admbayes.analyses.comparison import information_criteria

        return information_criteria(self)

    def likelihood_ratio_test(self, reduced: "Fit") -> pd.Series:
        """Test this "ml" fit against one of a model nested in it, plainly and corrected by the sandwich."""
        from admbayes.analyses.comparison import likelihood_ratio_test

        return likelihood_ratio_test(self, reduced)

    def profile(self, name: str, values: Iterable[float] | None = None) -> Any:
        """The objective as one parameter is held at `values` and the rest are fitted again, with a 95% interval."""
        from admbayes.inference.profile import profile

        self._needs(False, "A profile")
        return profile(self.information, name, values)

    def prior_sensitivity(
        self, alternatives: Any = None, *, quantities: Any = None, executor: "Executor | None" = None
    ) -> Any:
        """How far the results move with the priors: by power-scaling, or under each of `alternatives`.

        `alternatives` maps a label to a mapping of priors, or a parameter to a list of priors, which makes a grid.
        `quantities` lists rows of `summary()`, or maps new names to functions of a mapping of those rows' draws.
        """
        from admbayes.analyses.refits import prior_sensitivity

        self._needs(True, "Prior sensitivity")
        return prior_sensitivity(self, alternatives, quantities, executor)

    def loo(self, *, refit: bool = True, executor: "Executor | None" = None) -> Any:
        """Leave each study out in turn, with its own effects integrated out; refit where reweighting is unreliable."""
        from admbayes.analyses.refits import leave_one_out

        self._needs(True, "Leave-one-out")
        return leave_one_out(self, refit, executor)

    @cached_property
    def finished(self) -> dict[Any, Any]:
        """Refits that are done, so that a batch which was interrupted carries on where it stopped."""
        return {}

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `admbayes.load` and ArviZ both read."""
        from admbayes.analyses.storage import save

        save(self, path)

    def plot(self, which: str | Iterable[str] | None = None) -> dict[str, Any]:
        """Matplotlib figures by name: every panel that applies to this fit, or those in `which`."""
        return self._figures(self.panels, which)

    def _figures(self, panels: Mapping[str, Any], which: str | Iterable[str] | None) -> dict[str, Any]:
        from admbayes.plots.style import Figures

        asked = which if which is None or (isinstance(which, Iterable) and not isinstance(which, str)) else [which]
        names = [name for name in panels if name not in self.on_request] if asked is None else list(asked)
        for name in names:
            if name not in panels:
                raise unknown("panel", name, panels)
        figures = Figures()
        for name in names:
            figures.update(panels[name](self))
        if names and not figures:
            raise InputError(f'{", ".join(names)}: no such figure applies to this analysis fitted by "{self.method}".')
        return figures

    # Words.

    @cached_property
    def warnings(self) -> list[str]:
        """Everything that makes this fit unsafe to use as it stands."""
        if self.chains is not None:
            return [*self.chains.problems(), *self.estimate.warnings]
        return [*self.mode.problems(), *self.information.failures(), *self.estimate.warnings]

    @cached_property
    def prior_driven(self) -> list[str]:
        """The parameters that their priors, rather than the data, decided."""
        from admbayes.diagnostics.sensitivity import prior_driven

        return prior_driven(self.mode, self.chains)

    @property
    def notes(self) -> list[str]:
        """How the fitting went."""
        said = [*(self.chains or self.mode).statements(), *self.estimate.notes]
        if names := self.prior_driven:
            listed = ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
            said.append(f"The prior, more than the data, decided {listed}.")
        return said

    def _lines(self) -> tuple[str, list[str]]:
        title = f'{type(self.analysis).__name__} fitted by "{self.method}"'
        title += f", seed {self.settings.seed}" if self.chains else f", objective {self.objective:.3f}"
        return title, self.notes + [f"WARNING: {problem}" for problem in self.warnings]

    def _shown(self) -> dict[str, Any]:
        formats = {"ess_bulk": "{:.0f}".format, "r_hat": "{:.3f}".format}
        return {"float_format": "{:.4g}".format, "formatters": formats, "na_rep": "", "max_rows": 80}

    def __repr__(self) -> str:
        title, lines = self._lines()
        return "\n".join([title, self._summary.to_string(**self._shown()), *lines])

    def _repr_html_(self) -> str:
        title, lines = self._lines()
        paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        table = self._summary.to_html(**self._shown())
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(title)}</b>{table}{paragraphs}</div>'

    def __reduce__(self) -> tuple[Any, ...]:
        from admbayes.analyses.storage import pack, unpack

        return unpack, (self.analysis, *pack(self))
