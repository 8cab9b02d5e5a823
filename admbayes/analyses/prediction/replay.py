"""Each study of a population analysis run again, at its own size and design, on simulated subjects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from admbayes.analyses.checks import PredictiveCheck
from admbayes.diagnostics.moments import units_of
from admbayes.diagnostics.profiles import enrolled
from admbayes.errors import InputError, warn
from admbayes.evidence.study import Study
from admbayes.kernels.native import Floats
from admbayes.likelihood.groups import Group
from admbayes.model.structure import Structure
from admbayes.moments.layout import Layout
from admbayes.moments.simulation import sample_summaries
from admbayes.moments.subjects import Arm

STATISTICS = ("mean", "sd")


class ProfileCheck(PredictiveCheck):
    """`table` has every mean's and SD's tail probability, `summary()` the totals, and `idata` the draws for ArviZ."""

    def plot(self) -> dict[str, Any]:
        """Each arm's means and SDs over time among their replicates, and all their tail probabilities."""
        from admbayes.plots.predictive_profiles import predictive_figures

        return predictive_figures(self.table, prior=self.group == "prior_predictive")


def _reported(group: Group) -> tuple[Floats, Floats]:
    """Means and SDs. A published model stands for what it implies of all its subjects together."""
    if (publication := group.publication) is None:
        return np.concatenate([x.mean for x in group.studies]), np.concatenate([x.sd for x in group.studies])
    sizes, means = [stratum.n for stratum in publication.strata], np.array(publication.means)
    mean = np.average(means, axis=0, weights=sizes)
    variances = np.diagonal(publication.covariances, axis1=1, axis2=2) + (means - mean) ** 2
    return mean, np.sqrt(np.average(variances, axis=0, weights=sizes))


def _quantities(study: Study) -> list[str]:
    if study.exposure:
        kind, start, end, _ = study.exposure
        return [f"{'AUC' if kind == 'auc' else 'Cmax'} {start:g}-{end:g} of {study.output}"]
    return [output if study.baseline is None else f"change in {output}" for output in study.outputs]


class Replay:
    """`points` lists every reported mean, then every reported SD."""

    def __init__(self, groups: Sequence[Group], structure: Structure) -> None:
        self._groups, self._arms = groups, dict[Layout, list[Arm]]()
        rows = pd.DataFrame(
            [
                (study.name, study.title, index, quantity, time, n)
                for index, group in enumerate(groups)
                for study in group.studies
                for quantity, time, n in zip(_quantities(study), study.times, study.n, strict=True)
            ],
            columns=["source", "study", "arm", "output", "time", "n"],
        )
        # Two arms can spell one title, such as a published model and a profile from one paper.
        copy = rows.groupby("study")["arm"].rank(method="dense").astype(int)
        rows["study"] = rows["study"].where(copy == 1, rows["study"] + " #" + copy.astype(str))
        rows["label"] = rows["study"] + ", " + rows["output"] + rows["time"].map(" at {:.12g}".format)
        reported = map(np.concatenate, zip(*map(_reported, groups), strict=True))
        tables = {
            name: rows.drop(columns="arm").assign(statistic=name, observed=column).dropna(subset="observed")
            for name, column in zip(STATISTICS, reported, strict=True)
        }
        self._rows = {name: table.index.to_numpy() for name, table in tables.items() if len(table)}
        self.points = pd.concat(tables.values(), ignore_index=True)
        stated = [
            (quantity, *units_of(structure, study, output))
            for study in (study for group in groups for study in group.studies)
            for quantity, output in dict(zip(_quantities(study), study.outputs, strict=True)).items()
        ]
        self.points.attrs["units"] = {quantity: unit for quantity, unit, _ in stated if unit}
        self.points.attrs["time_unit"] = max(clock for *_, clock in stated)

    def observed(self) -> dict[str, pd.Series]:
        by_statistic = self.points.groupby("statistic", sort=False)
        return {name: rows.set_index("label")["observed"].rename_axis(f"{name}_point") for name, rows in by_statistic}

    def simulate(self, layout: Layout, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Replicates of `observed`, as (draw, point)."""
        if layout not in self._arms:
            self._arms[layout] = [Arm(layout, replace(x.arms[0].design, population=enrolled(x))) for x in self._groups]
        drawn = []
        for group, arm in zip(self._groups, self._arms[layout], strict=True):
            n = np.concatenate([study.n for study in group.studies])
            stated = np.concatenate([np.nan * x.n if x.mean_se is None else x.mean_se for x in group.studies])
            drawn.append(sample_summaries(arm, group.source, values, n, rng, stated))
        whole = dict(zip(STATISTICS, map(np.hstack, zip(*drawn, strict=True)), strict=True))
        return {name: whole[name][:, rows] for name, rows in self._rows.items()}

    def check(self, tree: Any, group: str, new_studies: bool) -> ProfileCheck:
        """The check of a tree of replicates, less the draws at which the model could not be solved."""
        solved = np.logical_and.reduce([np.isfinite(tree[group][name][0]).all(axis=1) for name in self._rows])
        if not solved.any():
            raise InputError("The model could not be solved at any draw. Check its equations, and narrow the priors.")
        if not solved.all():
            warn(f"The model could not be solved at {np.sum(~solved)} of {solved.size} draws, which were left out.")
            tree = tree.map_over_datasets(lambda data: data.isel(draw=solved, missing_dims="ignore"))
        return ProfileCheck(self.points, tree, group, new_studies)
