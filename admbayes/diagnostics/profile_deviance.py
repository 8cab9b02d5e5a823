"""Residual deviance, leverage and DIC of a population fit. Each group of subjects is one block of values.

A block's deviance is the quadratic form of its log means and log variances in their sampling covariance; for a
published model, of the shift in its estimates. DIC takes the whole log density of the likelihood that was fitted.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from admbayes.diagnostics.deviance import Deviance, block_deviance, deviance_table
from admbayes.diagnostics.profiles import Profile, Profiles
from admbayes.errors import InputError
from admbayes.evidence.study import Study
from admbayes.inference.problem import Terms
from admbayes.inference.space import Space
from admbayes.kernels.native import Floats
from admbayes.likelihood.calibrated import DEGREES_OF_FREEDOM
from admbayes.likelihood.classic import is_joint
from admbayes.likelihood.groups import Group
from admbayes.likelihood.population import PopulationLikelihood
from admbayes.moments.layout import Layout

_STEP = 0.1  # in SDs


class Block(NamedTuple):
    size: int
    mean: float
    plug_in: float
    gain: float  # how much lower -2 log calibrated density is at the plug-in fit than on average


def axial_points(space: Space, mode: Floats, draws: Floats) -> tuple[Floats, float]:
    """A small step each way along every principal axis of a normal approximation, and their spread against its own.

    Its full-sized `draws` stray from a curved ridge to where no posterior goes. These measure the linearised model.
    """
    centre = space.unconstrain(mode)
    with np.errstate(invalid="ignore"):
        steps = np.hstack([space.unconstrain(draws) - centre, (draws - mode)[:, space.size :]])
    _, lengths, axes = np.linalg.svd(np.where(np.isfinite(steps), steps, 0), full_matrices=False)
    steps = _STEP * lengths[:, None] * axes / np.sqrt(len(draws))
    steps = np.vstack([steps, -steps])
    moved = np.where(np.isfinite(centre), space.constrain(centre + steps[:, : space.size]), mode[: space.size])
    return np.hstack([moved, mode[space.size :] + steps[:, space.size :]]), _STEP / np.sqrt(len(axes))


def affordable_draws(profiles: Profiles) -> int:
    """As many posterior draws as take about a second."""
    likelihood = profiles.likelihood
    rows = sum(len(group.arms) * len(study.times) for group in likelihood.groups for study in group.studies)
    return int(np.clip(5e7 / (rows * likelihood.largest_node_count(profiles.used.rule)), 200, 1000))


def _summaries(residuals: Floats, covariances: Floats) -> Block:
    size, nu = residuals.shape[1], DEGREES_OF_FREEDOM
    mean, plug_in = block_deviance(residuals, covariances)
    precisions = np.linalg.inv(covariances)
    each = np.einsum("ds,dst,dt->d", residuals, precisions, residuals)
    tails = (nu + size) * (np.log1p(each / nu).mean() - np.log1p(plug_in / nu))
    spread = np.linalg.slogdet(precisions.mean(axis=0))[1] - np.linalg.slogdet(precisions)[1].mean()
    return Block(size, mean, plug_in, tails + spread)


def _as_classic(group: Group, covariances: Floats) -> Floats:
    """The classic objective takes summaries as independent unless it has their covariance, and so does its deviance."""
    return covariances if all(map(is_joint, group.studies)) else covariances * np.eye(covariances.shape[-1])


def _blocks(
    scoring: PopulationLikelihood, profiles: Profiles, draws: Floats, calibrated: bool
) -> Iterator[tuple[Group, Block]]:
    """Draws take the rule that the fit used, moved by its difference from the finer rule at the point estimate."""
    rough = iter(scoring.program(profiles.used, residuals=True).probe(np.vstack([profiles.point, draws])))
    exact = iter(scoring.program(profiles.finer, residuals=True).probe(profiles.point))
    for group in scoring.groups:
        residuals = next(rough)
        residuals = residuals[1:] - residuals[0] + next(exact)
        if group.publication is not None:
            projection, centre = group.publication.projection, residuals.mean(axis=0)
            mean = float(np.mean(np.sum(residuals @ projection.precision * residuals, axis=1)))
            plug_in = float(centre @ projection.precision @ centre)
            yield group, Block(projection.rank, mean, plug_in, mean - plug_in)
            continue
        covariances, fine = next(rough), next(exact)
        if not calibrated:
            covariances, fine = _as_classic(group, covariances), _as_classic(group, fine)
        try:
            turn = np.linalg.cholesky(fine) @ np.linalg.inv(np.linalg.cholesky(covariances[0]))
        except np.linalg.LinAlgError:
            raise InputError(
                f"{group.studies[0].place}: the model leaves its summaries no room to differ from each other, so it "
                "has no deviance. Add a residual error, or give the Analysis a delta above zero."
            ) from None
        yield group, _summaries(residuals, turn @ covariances[1:] @ turn.T)


def _calibrated_twin(likelihood: PopulationLikelihood, studies: Sequence[Study]) -> PopulationLikelihood:
    """The same evidence and value vector under the calibrated likelihood, less any model that estimated nothing."""
    if likelihood.calibrated:
        return likelihood
    layout = likelihood.layout
    twin = PopulationLikelihood(layout.structure, studies, layout.between, True, likelihood.delta or 0.0)
    twin.groups = [x for x in twin.groups if not x.publication or Layout(x.publication.source.model.structure).n_values]
    return twin


def _of_means(strata: list[Profile]) -> Block:
    """For a group that the calibrated likelihood cannot score."""
    z = np.concatenate([stratum.z for stratum in strata])
    square = float(np.nansum(z**2))
    return Block(max(int(np.isfinite(z).sum()), 1), square, square, 0.0)


def profile_deviance(
    profiles: Profiles, studies: Sequence[Study], terms: Terms, mode: Floats, draws: Floats, scale: float
) -> Deviance:
    """`draws` lie `scale` times as far from their centre as the posterior's do."""
    likelihood, point = profiles.likelihood, profiles.point
    scoring = _calibrated_twin(likelihood, studies)
    scored = _blocks(scoring, profiles, draws, likelihood.calibrated) if scoring.groups else ()
    found = {(group.title, group.publication is None): block for group, block in scored}
    fitted = profiles.strata("study")
    blocks = [
        found.get((group.title, group.publication is None)) or _of_means(strata)
        for group, strata in zip(likelihood.groups, fitted, strict=True)
    ]
    size, mean, plug_in, gain = np.array(blocks).T

    rough = likelihood.program(profiles.used).terms(np.vstack([point, mode, draws]))
    error = likelihood.program(profiles.finer).terms(point) - rough[0]
    whole = -2 * ((rough[1:] + error) / terms.temper + terms.constant)
    whole_plug_in = whole[1:].mean(axis=0) - gain if likelihood.calibrated else whole[0]
    whole_mean = whole_plug_in + (whole[1:].mean(axis=0) - whole_plug_in) / scale**2
    return deviance_table(
        pd.DataFrame({"study": terms.sources, "label": terms.labels}),
        plug_in + (mean - plug_in) / scale**2,
        plug_in,
        [sum(np.nansum(stratum.z * np.sqrt(stratum.n)) for stratum in strata) for strata in fitted],
        size=size,
        whole=(whole_mean, whole_plug_in),
    )
