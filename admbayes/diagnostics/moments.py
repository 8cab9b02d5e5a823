"""Observed against predicted means, SDs and covariances, as tables."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from admbayes.diagnostics.profiles import Profile
from admbayes.errors import unknown
from admbayes.evidence.study import Study
from admbayes.evidence.units import value_unit
from admbayes.kernels.native import Floats
from admbayes.likelihood.groups import positive_outputs
from admbayes.model.expression import ONE, ZERO
from admbayes.model.structure import Residual, Structure
from admbayes.moments.population import fine_rule, node_moments

STANDARD_ERRORS = ("fourth-moment", "normal")
QUANTITY = ["output", "statistic"]  # rows that agree in these share a scale, and so an axis
_STAR_LIMITS = (1.96, 2.58, 3.29)


def stars(z: Floats) -> list[str]:
    return ["*" * count for count in np.searchsorted(_STAR_LIMITS, np.abs(np.nan_to_num(z)))]


def _error_name(residual: Residual) -> str:
    if residual.family not in ("normal", "t") or residual.transform != "none":
        return f"{residual.family if residual.transform == 'none' else residual.transform} error"
    kinds = {"additive": residual.add, "proportional" if residual.power is ONE else "power": residual.prop}
    named = " and ".join(name for name, size in kinds.items() if size is not ZERO)
    return named and f"{named} error"


def _structural_terms(profile: Profile) -> str:
    """What makes these subjects differ before residual error."""
    arm, population = profile.parts[0][0], profile.population
    levels = {
        block.level
        for block in arm.layout.structure.eta_blocks
        if any(eta.startswith(name) for name in block.names for eta in arm.etas)
    }
    kinds = " and ".join(f"between-{level}" for level in ("subject", "occasion") if level in levels)
    varying = [
        name
        for name in arm.covariates
        if population and (len(population.levels(name) or ()) > 1 or name in population.continuous([name]))
    ]
    return " + ".join(filter(None, [kinds and f"{kinds} variability", ", ".join(varying)]))


def units_of(structure: Structure, study: Study, name: str) -> tuple[str, str]:
    """The units of what a study reports on one output, and of its times; empty where nobody stated them."""
    clock = structure.time_unit or study.units.get("time") or ""
    unit = next(x.unit for x in structure.outputs if x.name == name) or value_unit(study.units, name) or ""
    if study.exposure and study.exposure.kind == "auc":
        unit = value_unit(study.units, name) or unit
        timed = "*" in unit or clock in re.findall(r"[A-Za-z]+", unit)
        unit = unit if timed or not unit else f"{unit}*{clock or 'time'}"
    return unit, clock


def _described(profile: Profile, study: Study, name: str) -> tuple[str, ...]:
    """The statistic, its window, the units, and the residual error of one output of a study."""
    structure, exposure = profile.parts[0][0].layout.structure, study.exposure
    output = next(x for x in structure.outputs if x.name == name)
    statistic = exposure.kind if exposure else "value" if study.baseline is None else "change"
    window = f"{exposure.start:g} to {exposure.end:g}" if exposure else ""
    return statistic, window, *units_of(structure, study, name), _error_name(output.residual)


def _rows(profile: Profile) -> dict[str, Any]:
    """The columns that say what each row is."""
    studies = profile.group.studies
    described = []
    for study in studies:
        each = {name: _described(profile, study, name) for name in set(study.outputs)}
        described += [each[name] for name in study.outputs]
    return {
        "study": [profile.name] * len(described),
        "source": [profile.source] * len(described),
        "output": [name for study in studies for name in study.outputs],
        "time": np.concatenate([study.times for study in studies]),
        **dict(zip(("statistic", "window", "unit", "time_unit", "error"), zip(*described, strict=True), strict=True)),
    }


def _table(parts: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Studies agree on their units, so one that states none takes the others'."""
    table = pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    return table.assign(unit=table.groupby(QUANTITY)["unit"].transform("max"), time_unit=table["time_unit"].max())


def _interval(draws: Floats) -> Floats:
    return np.quantile(draws, [0.025, 0.975], axis=0) if len(draws) > 1 else np.full((2, draws.shape[1]), np.nan)


def moments_table(profiles: Sequence[Profile]) -> pd.DataFrame:
    parts = []
    for profile in profiles:
        rows, drawn = _rows(profile), profile.drawn
        part = {name: rows.pop(name) for name in ("study", "source", "output", "time")}
        part |= {"n": profile.n, "obs_mean": profile.obs_mean, "pred_mean": profile.mean}
        part |= {"obs_sd": np.sqrt(np.diag(profile.obs_cov)), "pred_sd": profile.sd}
        part |= {"struct_sd": np.sqrt(drawn.structural.mean(axis=0)), "z": profile.z}
        part |= {"residual": profile.obs_mean - profile.mean, "se": profile.se}
        part["pred_lower"], part["pred_upper"] = _interval(drawn.mean)
        part["pred_sd_lower"], part["pred_sd_upper"] = _interval(np.sqrt(drawn.variance))
        positive = positive_outputs(profile.parts[0][0].layout.structure)
        rows["positive"] = np.isin(part["output"], list(positive)) & (np.array(rows["statistic"]) != "change")
        parts.append(part | rows | {"variability": [_structural_terms(profile)] * len(profile.n)})
    return _table(parts)


def _variance_of_products(profile: Profile) -> Floats:
    """Var[(y_s - mu_s)(y_t - mu_t)] across subjects, for every pair of rows."""
    size, arms = len(profile.n), [arm for arm, _ in profile.parts]
    rule = fine_rule(arms, int(np.clip(min(8_000, 40_000 // len(arms), 2e7 // size**2), 64, None)))
    nodes = [node_moments(arm, profile.group.source, rule, profile.values) for arm in arms]
    weights = [share * each.weights for (_, share), each in zip(profile.parts, nodes, strict=True)]
    mean = sum(w @ each.f for w, each in zip(weights, nodes, strict=True))
    second, fourth = np.zeros((2, size, size))
    for w, each in zip(weights, nodes, strict=True):
        d = each.f - mean
        square = d**2 + each.m2
        second += (d.T * w) @ d + np.diag(w @ each.m2)
        fourth += (square.T * w) @ square
        fourth += np.diag(w @ (4 * d**2 * each.m2 + 2 * each.m2**2 + 4 * d * each.m3 + each.k4))
        if each.linked is not None:
            second += np.tensordot(w, each.linked, 1)
            fourth += np.tensordot(w, each.linked * (4 * d[:, :, None] * d[:, None] + 2 * each.linked), 1)
    # As a shape, so that it fits the fit's own variances, which come from another rule or from the whole posterior.
    scale = profile.sd**2 / np.maximum(np.diag(second), 1e-300)
    return np.maximum(fourth - second**2, 0) * np.outer(scale, scale)


def _standard_errors(profile: Profile, se: str) -> Floats:
    matrix, n = profile.covariance, np.minimum.outer(profile.n, profile.n)
    normal = (np.outer(np.diag(matrix), np.diag(matrix)) + matrix**2) / np.where(n > 1, n - 1, np.nan)
    return np.sqrt(normal if se == "normal" else (_variance_of_products(profile) + normal) / n)


def covariance_table(profiles: Sequence[Profile], se: str) -> pd.DataFrame:
    if se not in STANDARD_ERRORS:
        raise unknown("kind of standard error", se, STANDARD_ERRORS, "se")
    parts = []
    for profile in profiles:
        rows = {name: np.array(column) for name, column in _rows(profile).items()}
        s, t = np.nonzero(np.all([rows[name][:, None] == rows[name] for name in QUANTITY], axis=0))
        observed, predicted = profile.obs_cov[s, t], profile.covariance[s, t]
        errors = _standard_errors(profile, se)[s, t]
        part = {name: rows[name][s] for name in ("study", "source", "output", "time")}
        part |= {"other_time": rows["time"][t], "n": np.minimum(profile.n[s], profile.n[t])}
        part |= {"obs_cov": observed, "pred_cov": predicted, "residual": observed - predicted, "se": errors}
        part["z"] = (observed - predicted) / np.where(errors > 0, errors, np.nan)
        parts.append(part | {name: rows[name][s] for name in ("statistic", "window", "unit", "time_unit")})
    return _table(parts)
