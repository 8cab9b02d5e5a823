"""Studies sorted into groups of the same subjects, less the rows that say nothing about the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from admbayes.errors import InputError
from admbayes.evidence.checks import listed
from admbayes.evidence.published import PublishedModel
from admbayes.evidence.study import Study, naming
from admbayes.integration.rules import Sobol
from admbayes.likelihood.published import Publication
from admbayes.model.expression import ONE, ZERO
from admbayes.model.signs import is_positive
from admbayes.model.structure import Structure
from admbayes.moments.design import design_of
from admbayes.moments.layout import Layout
from admbayes.moments.population import MomentProgram, fine_rule
from admbayes.moments.subjects import Arm


@dataclass(frozen=True, eq=False)
class Group:
    """The entries for one set of subjects, in one arm; or a published model, with an arm for each stratum."""

    source: int
    studies: list[Study]
    arms: list[Arm]
    publication: Publication | None = None

    @property
    def title(self) -> str:
        return self.studies[0].title

    def rows(self) -> list[np.ndarray]:
        """Where each study's rows are among the arm's."""
        sizes = [len(study.times) for study in self.studies]
        return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


@lru_cache(maxsize=64)
def positive_outputs(structure: Structure) -> frozenset[str]:
    return frozenset(output.name for output in structure.outputs if is_positive(structure, output))


def logged_rows(structure: Structure, studies: Sequence[Study]) -> np.ndarray:
    """Which rows have their means scored on the log scale."""
    positive = positive_outputs(structure)
    return np.array([name in positive and study.baseline is None for study in studies for name in study.outputs])


def _fixed_at_zero(layout: Layout, study: Study, calibrated: bool) -> np.ndarray:
    """The rows that are zero for every subject whatever the parameters, and that the likelihood cannot score."""
    undosed = study.times <= min((dose.time for dose in study.doses if dose.amount), default=0.0)
    if study.baseline is not None:
        return study.times == study.baseline
    arm = Arm(layout, design_of([study]))
    delays = [part.lag for part in arm.equations.dosing.values() if part.lag is not ZERO]
    delays += [flips for flips, _ in arm.equations.switches.values()]
    # Under an estimated delay, a row that is zero at the initial values need not stay so.
    possible = undosed if any(delay.op != "number" for delay in delays) else np.ones(len(undosed), bool)
    placebo = not any(dose.amount for dose in study.doses)
    if study.exposure is not None and not placebo or not (undosed.any() or delays or placebo):
        return np.zeros(len(undosed), bool)
    start = layout.start()
    rule = fine_rule([arm], 32) if len(arm.dimensions) < 3 else Sobol(32)
    moments = MomentProgram([(arm, 0)], rule)(np.stack([start, start * 0.97 + 1e-3]))[0]
    # A lognormal residual floors its prediction, so zero comes back as a number too small to be anything else.
    zero = possible & (np.abs(moments.mean) + moments.structural < 1e-20).all(axis=0)
    exact = (moments.variance < 1e-40).all(axis=0)
    return zero & (exact | (calibrated & (logged_rows(layout.structure, [study]) | undosed)))


def _scorable(layout: Layout, study: Study, calibrated: bool) -> tuple[Study | None, list[str]]:
    notes = []
    zero = _fixed_at_zero(layout, study, calibrated and not isinstance(study, PublishedModel))
    if zero.any():
        notes.append(f"{study.place}: the model is zero at times {listed(study.times[zero])}, so they were left out.")
    keep = ~zero & (isinstance(study, PublishedModel) | ~np.isnan(study.mean) | ~np.isnan(study.sd))
    if not keep.any():
        return None, notes
    study = study if keep.all() else study.select(keep)
    if not calibrated or isinstance(study, PublishedModel):
        return study, notes

    residuals = {output.name: output.residual for output in layout.structure.outputs}
    binary = np.array([residuals[x].family == "binom" and residuals[x].size is ONE for x in study.outputs])
    binary &= ~np.isnan(study.sd) & (study.baseline is None)
    if binary.any():
        notes.append(f"{study.place}: a responder rate decides its own SD, so only the rate is scored.")
    no_spread = binary | (study.sd == 0)
    unloggable = logged_rows(layout.structure, [study]) & (study.mean <= 0)
    if unloggable.any():
        notes.append(
            f"{study.place}: a mean of zero has no logarithm, and was left out at {listed(study.times[unloggable])}."
        )
    if no_spread.any() or unloggable.any():
        study = study.replace(sd=np.where(no_spread, np.nan, study.sd), mean=np.where(unloggable, np.nan, study.mean))
    return (None if np.isnan(study.mean).all() and np.isnan(study.sd).all() else study), notes


def group_studies(layout: Layout, studies: Sequence[Study], calibrated: bool) -> tuple[list[Group], list[str]]:
    """The groups, and notes of what was left out."""
    together: dict[object, list[Study]] = {}
    notes: list[str] = []
    for given in studies:
        with naming(given.place):
            study, said = _scorable(layout, given, calibrated)
        notes += said
        if study is not None:
            together.setdefault((study.name, study.arm, isinstance(study, PublishedModel) and id(study)), []).append(
                study
            )
    if not together:
        raise InputError("The model is zero at every reported time, so there is nothing to fit. Check the doses.")

    position = {name: index for index, name in enumerate(layout.sources)}
    groups = []
    for entries in together.values():
        first = entries[0]
        with naming(first.place):
            publication = Publication(first, layout.structure.covariates) if isinstance(first, PublishedModel) else None
            designs = list(map(publication.design, publication.strata)) if publication else [design_of(entries)]
            groups.append(Group(position[first.name], entries, [Arm(layout, x) for x in designs], publication))
    return groups, notes
