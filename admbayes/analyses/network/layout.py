"""A network as one sparse linear predictor, and the compiled likelihood over it.

    link(mean) = intercept[study] + d[treatment] + u + x' (beta + interaction[treatment])

A study's random effects `u` have SD tau and correlation 1/2. They are a fixed mixture of independent effects.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln, xlogy

from admbayes.analyses.network.covariates import Covariates, Nodes
from admbayes.analyses.network.links import FAMILY_CODES, Link
from admbayes.evidence.trials import Trial
from admbayes.kernels import network as kernel
from admbayes.kernels.native import Floats, Table
from admbayes.likelihood.compiled import CompiledLikelihood
from admbayes.likelihood.meta import from_kernel

KINDS = ("d", "omega", "beta", "interaction", "tau", "sigma", "intercept")
_HALF_LOG_2PI = np.log(2 * np.pi) / 2


@dataclass(frozen=True)
class Structure:
    """The choices that shape the linear predictor."""

    treatments: tuple[str, ...]  # the reference first
    link: Link
    random: bool
    classes: Mapping[str, str]  # the treatments of a class share their interactions; "" is everyone's class
    consistent: bool = True
    split: tuple[str, str] | None = None
    centred: bool = True  # each intercept takes in its study's mean random effect
    flat: bool = False  # laid out for "ml", whatever the priors

    def interaction(self, term: str, treatment: str) -> str | None:
        """The name of the parameter by which `term` modifies `treatment`'s effect."""
        if (group := self.classes.get(treatment)) is None:
            return None
        return f"interaction[{term}:{group}]" if group else f"interaction[{term}]"


def kind_of(name: str) -> str:
    return name.partition("[")[0]


def _constants(trial: Trial) -> Floats:
    """What the kernel leaves out of each value's log density."""
    y, n = trial.observed, trial.size
    if trial.covariance is not None:
        return -np.log(np.diag(np.linalg.cholesky(trial.covariance))) - _HALF_LOG_2PI
    if trial.family == "normal":
        return -np.log(n) - _HALF_LOG_2PI
    if trial.family == "poisson":
        return xlogy(y, y) - y - gammaln(y + 1)
    return gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1) + xlogy(y, y / n) + xlogy(n - y, 1 - y / n)


def _information(trial: Trial) -> Floats:
    """Each arm's share of what the study says about its level."""
    if trial.family == "normal":
        information = np.bincount(trial.arm, trial.size**-2.0)
    else:
        events, size = np.bincount(trial.arm, trial.observed) + 0.5, np.bincount(trial.arm, trial.size) + 1
        information = events * (1 - events / size) if trial.family == "binomial" else events
    return information / information.sum()


def _treated(trial: Trial, structure: Structure) -> list[str]:
    """The arms that have an effect. The intercept is the reference's level, so all do in a study that lacks it."""
    ordered = sorted(trial.treatments, key=structure.treatments.index)
    return ordered[1:] if ordered[0] == structure.treatments[0] or not structure.consistent else ordered


def _mixture(trial: Trial, structure: Structure) -> Floats:
    """From a study's independent effects to its arms' correlated ones, as (effect, arm)."""
    varying = trial.treatments[1:] if trial.kind == "contrasts" else _treated(trial, structure)
    return np.linalg.cholesky((np.eye(len(varying)) + 1) / 2).T @ np.equal.outer(varying, trial.treatments)


def _predictor(trial: Trial, nodes: Nodes, covariates: Covariates, structure: Structure) -> dict[str | int, Floats]:
    """One study's multipliers at its nodes, by parameter name or by the number of the study's own effect."""
    arm = trial.arm[nodes.row] if trial.kind == "individuals" else nodes.row
    on = {treatment: (arm == place).astype(float) for place, treatment in enumerate(trial.treatments)}
    first, treated = min(trial.treatments, key=structure.treatments.index), _treated(trial, structure)
    columns: dict[str | int, Floats] = {}
    if trial.kind != "contrasts":
        columns[f"intercept[{trial.name}]"] = np.ones(len(arm))
    for treatment in treated:
        columns[f"d[{treatment}]" if structure.consistent else f"d[{treatment} vs {first}]"] = on[treatment]
    if structure.split and set(structure.split) <= set(trial.treatments):
        columns["omega"] = on[structure.split[1]]
    for place, term in enumerate(covariates.names):
        if covariates.predicts[place] and trial.kind != "contrasts":
            columns[f"beta[{term}]"] = nodes.x[:, place]
        for treatment in trial.treatments:
            if covariates.modifies[place] and (name := structure.interaction(term, treatment)):
                columns[name] = columns.get(name, 0) + on[treatment] * nodes.x[:, place]
    if structure.random:
        by_arm = _mixture(trial, structure)
        if structure.centred and trial.kind != "contrasts":
            by_arm -= (by_arm @ _information(trial))[:, None]
        columns |= dict(enumerate(by_arm[:, arm]))
    return columns


class Layout:
    """`names` are the parameters, and `active` marks each study's effects. Together they make a vector of values.

    A *point* is one observed value: `points` has its `trial`, `observed` (whitened, for contrasts), `size` and `term`.
    `matrix` takes values to the nodes' linear predictors, and `averaging` takes the nodes to the points.
    """

    def __init__(self, trials: Sequence[Trial], covariates: Covariates, structure: Structure) -> None:
        self.trials, self.structure = trials, structure
        blocks, node_sets, parts = [], [], []
        self.terms: list[tuple[str, str]] = []  # label, study
        for index, trial in enumerate(trials):
            nodes = covariates.nodes[trial.name]
            if trial.kind == "contrasts" or structure.link.name == "identity":
                nodes = nodes.means()
            columns, observed, size = _predictor(trial, nodes, covariates, structure), trial.observed, trial.size
            if trial.covariance is None:
                term = len(self.terms) + trial.arm
                self.terms += [(f"{trial.name}: {treatment}", trial.name) for treatment in trial.treatments]
            else:
                whiten, count = np.linalg.inv(np.linalg.cholesky(trial.covariance)), len(observed)
                columns = {key: whiten @ (column[1:] - column[0]) for key, column in columns.items()}
                observed, size, term = whiten @ observed, np.ones(count), np.full(count, len(self.terms))
                nodes = Nodes(nodes.x[1:], np.arange(count), size)
                self.terms.append(
                    (f"{trial.name}: {', '.join(trial.treatments[1:])} vs {trial.treatments[0]}", trial.name)
                )
            blocks.append(columns)
            node_sets.append(nodes)
            parts.append((np.full(len(term), index), observed, size, term, _constants(trial)))
        fields = ("trial", "observed", "size", "term", "constant")
        self.points = pd.DataFrame(dict(zip(fields, map(np.concatenate, zip(*parts, strict=True)), strict=True)))
        owner = self.points["trial"].to_numpy()

        sigmas = [f"sigma[{t.name}]" if (t.kind, t.family) == ("individuals", "normal") else None for t in trials]
        found = [f"d[{treatment}]" for treatment in structure.treatments[1:] if structure.consistent]
        found += [key for columns in blocks for key in columns if isinstance(key, str)]
        found += ["tau"] * structure.random + [name for name in sigmas if name]
        self.names = sorted(dict.fromkeys(found), key=lambda name: KINDS.index(kind_of(name)))
        self.place = {name: place for place, name in enumerate(self.names)}
        effects = np.array([sum(isinstance(key, int) for key in columns) for columns in blocks])
        self.active = np.arange(effects.max()) < effects[:, None]
        self.n_values = len(self.names) + self.active.size

        self.matrix = sparse.vstack([self._rows(index, columns) for index, columns in enumerate(blocks)], "csr")
        first_node = np.cumsum([0, *np.concatenate([np.bincount(nodes.row) for nodes in node_sets])])
        weight = np.concatenate([nodes.weight for nodes in node_sets])
        self.averaging = sparse.csr_array((weight, np.arange(len(weight)), first_node))
        self.contrast = np.array([trial.kind == "contrasts" for trial in trials])[owner]
        self.sigma = np.array([self.place[name] if name else -1 for name in sigmas])[owner]
        self.family = np.array([FAMILY_CODES[trial.family] for trial in trials])[owner]
        self._linked_nodes = np.repeat(~self.contrast, np.diff(first_node))

    def _rows(self, study: int, columns: dict[str | int, Floats]) -> Any:
        first_effect = len(self.names) + study * self.active.shape[1]
        places = np.array([self.place[key] if isinstance(key, str) else first_effect + key for key in columns])
        block = np.column_stack(list(columns.values()))
        rows, kept = np.nonzero(block)
        return sparse.csr_array((block[rows, kept], (rows, places[kept])), shape=(len(block), self.n_values))

    def reference_level(self, values: Floats, study: str) -> Floats:
        """A study's linear predictor on the reference, at the covariates' centre."""
        level = values[:, self.place[f"intercept[{study}]"]]
        if not (self.structure.random and self.structure.centred):
            return level
        index = [trial.name for trial in self.trials].index(study)
        mixture, width = _mixture(self.trials[index], self.structure), self.active.shape[1]
        effects = values[:, len(self.names) + index * width :][:, : len(mixture)]
        return level - effects @ mixture @ _information(self.trials[index])

    def likelihood(self) -> CompiledLikelihood:
        points, matrix, averaging = self.points, self.matrix, self.averaging
        table = Table(
            *(matrix.indptr, matrix.indices, matrix.data, averaging.indptr, averaging.data, self.family),
            np.where(self.contrast, kernel.IDENTITY, self.structure.link.code),
            *(points["term"].to_numpy(), self.sigma, points["observed"].to_numpy(), points["size"].to_numpy()),
            np.array([self.n_values, len(self.terms), np.diff(averaging.indptr).max()]),
        )
        return from_kernel("network", table, self.n_values, len(self.terms))

    def fitted(self, values: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Each point's expected value and `size` (its SD, where that is estimated), in batches of draws."""
        size = self.points["size"].to_numpy()
        for batch in np.array_split(values, min(len(values), 1 + len(values) * self.matrix.shape[0] // 2_000_000)):
            nodes = self.matrix @ batch.T
            nodes[self._linked_nodes] = self.structure.link.inverse(nodes[self._linked_nodes])
            mean = (self.averaging @ nodes).T
            mean = np.where(self.family == kernel.BINOMIAL, np.minimum(mean, 1), mean)  # Weights sum to 1 + rounding.
            yield (
                np.where(self.family == kernel.NORMAL, mean, mean * size),
                np.where(self.sigma < 0, size, batch[:, self.sigma]),
            )
