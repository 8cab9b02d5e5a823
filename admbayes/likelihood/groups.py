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
from admbayes.model.expression import ONE, ZERO, symbol, symbols, walk
from admbayes.model.signs import is_positive
from admbayes.model.structure import TIME, Structure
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


def _positive_rows(structure: Structure, study: Study) -> np.ndarray:
    return np.array([name in positive_outputs(structure) and study.baseline is None for name in study.outputs])


@lru_cache(maxsize=64)
def _noise_before_a_delay(structure: Structure) -> frozenset[str]:
    """The outputs whose samples are additive noise alone until a delay, which the fit is to find, has passed."""
    fixed = {symbol("theta", theta.name) for theta in structure.thetas if theta.fixed}
    parts = list(walk([part.derivative for part in structure.compartments]))
    delays = [part.lag for part in structure.compartments]
    delays += [node for node in parts if node.op in ("lt", "le") and TIME in node.args]
    transit = any(node.kind == "last_dose_time" for node in symbols(parts))
    if not (transit or {*symbols(delays, "theta"), *symbols(delays, "eta")} - fixed):
        return frozenset()
    return frozenset(x.name for x in structure.outputs if x.residual.add is not ZERO and x.residual.transform == "none")


def logged_rows(structure: Structure, studies: Sequence[Study]) -> np.ndarray:
    """Which rows have their means scored on the log scale.

    Not those before a delayed peak: the log of a prediction of zero would force the delay below the first time.
    """
    logged = []
    for study in studies:
        outputs, rising = np.array(study.outputs), np.zeros(len(study.times), bool)
        for name in _noise_before_a_delay(structure) if study.exposure is None else ():
            peak = np.argmax(np.where(outputs == name, np.nan_to_num(study.mean), -np.inf))
            rising |= (outputs == name) & (study.times < study.times[peak])
        logged.append(_positive_rows(structure, study) & ~rising)
    return np.concatenate(logged)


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
    return zero & (exact | (calibrated & (_positive_rows(layout.structure, study) | undosed)))


def _scorable(layout: Layout, study: Study, calibrated: bool) -> tuple[Study | None, list[str]]:
    published, notes = isinstance(study, PublishedModel), []
    zero = _fixed_at_zero(layout, study, calibrated and not published)
    if zero.all() and (study.mean > 0).any() and _positive_rows(layout.structure, study).all():
        raise InputError(
            "the model is zero at all of its times, but its means are not. Check that it has a dose, that the dose "
            "reaches this output, and that its times come after the dose."
        )
    if zero.any():
        notes.append(f"{study.place}: the model is zero at times {listed(study.times[zero])}, so they were left out.")
    # A zero with no spread before the first dose is a definition, or a sample taken just before a bolus.
    undosed = study.times <= min((dose.time for dose in study.doses), default=0.0)
    blank = ~zero & (study.mean == 0) & (logged_rows(layout.structure, [study]) | (undosed & ~(study.sd > 0)))
    if blank.any():
        notes.append(f"{study.place}: the means of zero at times {listed(study.times[blank])} were left out.")
    keep = ~(zero | blank) & (published | ~np.isnan(study.mean) | ~np.isnan(study.sd))
    if not keep.any():
        return None, notes
    study = study if keep.all() else study.select(keep)

    residuals = {output.name: output.residual for output in layout.structure.outputs}
    binary = np.array([residuals[x].family == "binom" and residuals[x].size is ONE for x in study.outputs])
    binary &= ~np.isnan(study.sd) & (study.baseline is None)
    if binary.any():
        notes.append(f"{study.place}: a responder rate decides its own SD, so only the rate is scored.")
        study = study.replace(cov=None)
    no_spread = binary | ((study.sd == 0) & calibrated)
    return study.replace(sd=np.where(no_spread, np.nan, study.sd)) if no_spread.any() else study, notes


def check_autocorrelation(layout: Layout, groups: Sequence[Group]) -> None:
    """The classic objective sees `ar()` only in a covariance matrix."""
    joint = {
        name for group in groups for x in group.studies if x.cov is not None or group.publication for name in x.outputs
    }
    seen = symbols([output.residual.ar for output in layout.structure.outputs if output.name in joint], "theta")
    for output in layout.structure.outputs:
        for theta in symbols([output.residual.ar], "theta"):
            if theta.name in layout.positions and theta not in seen:
                raise InputError(
                    f"Means and SDs cannot show the autocorrelation {theta.name} of {output.name} to the classic "
                    "objective. Give a covariance matrix, fix it, or use the calibrated likelihood."
                )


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
