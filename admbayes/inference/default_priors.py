"""Weakly informative priors for a population model, from how each parameter enters it.

Their widths have no units, or take them from the data, so neither the units nor a start ten times off matters.
"""

import math
from dataclasses import replace

import numpy as np

from admbayes.inference.priors import Prior
from admbayes.inference.problem import Parameter
from admbayes.integration.nodes import node_set
from admbayes.integration.rules import Sobol
from admbayes.likelihood.population import PopulationLikelihood
from admbayes.model.expression import Expr, evaluate, symbols
from admbayes.model.roles import Role, eta_roles, roles
from admbayes.model.structure import Structure
from admbayes.moments.layout import Slot
from admbayes.moments.population import MomentProgram

_LINKED_WIDTH = {"log": 2.0, "logit": 1.75, "probit": 1.0}
_MOST_GROUPS = 40  # looked at for a scale


def with_natural_bounds(structure: Structure) -> Structure:
    """A theta that is plainly a clearance, volume or rate is estimated above zero, even if it was not declared so."""
    kinds = roles(structure)
    thetas = (
        replace(theta, lower=max(theta.lower, 0.0))
        if not theta.fixed and kinds[theta.name].kind == "positive"
        else theta
        for theta in structure.thetas
    )
    return replace(structure, thetas=tuple(thetas))


class _Scales:
    """How large a parameter with units may be, read from the evidence."""

    def __init__(self, likelihood: PopulationLikelihood) -> None:
        self.layout = likelihood.layout
        # Sorted, so that the order of the studies changes no prior.
        groups = sorted(likelihood.groups, key=lambda group: group.title)
        self.groups = groups[:: -(-len(groups) // _MOST_GROUPS)]
        self._per_output: dict[str, float] | None = None

    def of_term(self, term: Expr | None) -> float | None:
        """The root mean square, over subjects, of a term in the covariates."""
        names = symbols([term] if term is not None else [])
        if term is None or not names or any(name.kind != "covariate" for name in names):
            return None
        squares, wanted = [], tuple(name.name for name in names)
        for group in self.groups:
            population = group.studies[0].population
            if population is not None and set(wanted) <= set(population.names):
                points = node_set(Sobol(64), (), population, wanted)
                squares.append(points.weights @ evaluate([term], {x: points.covariates[x.name] for x in names})[0] ** 2)
        size = math.sqrt(np.mean(squares)) if squares else 0.0
        return size if 0 < size < math.inf else None

    def of_theta(self, name: str) -> float | None:
        """The change in a theta that moves some prediction by as much as the largest reported value of its output."""
        if self._per_output is None:
            self._per_output = self._measure()
        slope = self._per_output.get(name, 0.0)
        return 1 / slope if 0 < slope < math.inf else None

    def _measure(self) -> dict[str, float]:
        largest: dict[str, float] = {}
        for group in self.groups:
            outputs = [output for study in group.studies for output in study.outputs]
            reported = [np.fmax(np.abs(study.mean), study.sd) for study in group.studies]
            sizes = np.abs(group.publication.means[0]) if group.publication else np.nan_to_num(np.concatenate(reported))
            for output, size in zip(outputs, sizes, strict=True):
                largest[output] = max(largest.get(output, 1e-300), size)
        # Every arm takes the first source's place, so that a theta which is free by source is one value.
        program, start = MomentProgram([(group.arms[0], 0) for group in self.groups], Sobol(32)), self.layout.start()
        steepest = np.zeros(len(program.inputs))
        for group, slope in zip(self.groups, program.slopes(start, 1e-5 * np.where(start, abs(start), 1)), strict=True):
            sizes = np.array([largest[output] for study in group.studies for output in study.outputs])
            steepest = np.fmax(steepest, np.max(np.abs(slope.mean) / sizes, axis=1))
        slots = self.layout.slots
        return {
            slots[at].subject: slope
            for at, slope in zip(program.inputs, steepest, strict=True)
            if at < len(slots) and slots[at].kind in ("theta", "free")
        }


def _theta(slot: Slot, role: Role, scales: _Scales) -> tuple[Prior, float]:
    """The prior, and a plausible move on the scale where the theta has no bounds."""
    start, lower, upper = slot.start, slot.lower, slot.upper
    bounded = math.isfinite(lower) or math.isfinite(upper)
    if role.kind in _LINKED_WIDTH:
        return Prior("Normal", mu=start, sigma=_LINKED_WIDTH[role.kind]), 1.0
    if role.term in ("ar", "probability") and math.isfinite(upper - lower):
        return Prior("Uniform", lower=lower, upper=upper), 1.0
    if role.term in ("power", "shape"):
        return Prior("Normal", mu=start, sigma=0.5 if role.term == "power" else 1.0), 0.5
    if role.kind == "exponent" and start > 0:
        return Prior("LogNormal", mu=math.log(start), sigma=1.0), 1.0 if bounded else start / 2
    if role.kind in ("positive", "residual") and lower >= 0 and start > 0:
        return Prior("LogNormal", mu=math.log(start), sigma=2.0 if role.kind == "positive" else 1.5), 1.0
    if role.kind != "coefficient" and lower < start < upper and math.isfinite(upper - lower):
        centre = math.log((start - lower) / (upper - start))
        return Prior("LogitNormal", mu=centre, sigma=2.0, lower=lower, upper=upper), 1.0
    term = scales.of_term(role.multiplies) if role.kind == "coefficient" else None
    move = 0.5 / term if term else (scales.of_theta(slot.subject) or 4 * abs(start) or 1.0) * 0.8
    return Prior("Normal", mu=start, sigma=3 * max(move, abs(start))), 1.0 if bounded else min(
        move, abs(start) + move / 8
    )


def parameters_of(likelihood: PopulationLikelihood) -> tuple[Parameter, ...]:
    layout, scales = likelihood.layout, _Scales(likelihood)
    # A fixed theta with a study effect needs a role too.
    freed = tuple(replace(theta, fixed=theta.name not in layout.symbolic) for theta in layout.structure.thetas)
    thetas, etas = roles(replace(layout.structure, thetas=freed)), eta_roles(layout.structure)
    declared = {x.name: Slot(x.name, "theta", x.name, x.value, x.lower, x.upper) for x in freed if not x.fixed}
    for_theta = {name: _theta(slot, thetas[name], scales) for name, slot in declared.items()}
    found = []
    for slot in layout.slots:
        start, move = slot.start, 1.0
        if slot.kind in ("theta", "free"):
            prior, move = for_theta[slot.subject]
        elif slot.kind == "sd" and etas[slot.subject].kind == "additive":
            prior = Prior("LogNormal", mu=math.log(start), sigma=1.5)
        elif slot.kind == "sd":  # a light tail, as moments grow very fast with an SD on the log scale
            prior = Prior("Gamma", alpha=2, beta=2 / max(0.5 if etas[slot.subject].kind == "log" else 0.75, start))
        elif slot.kind == "cor":
            prior = Prior("Beta", alpha=slot.shape + 1, beta=slot.shape + 1, lower=-1, upper=1)  # LKJ(2)
        elif slot.kind == "delta":
            prior = Prior("LogNormal", mu=math.log(0.02), sigma=1)
        else:
            theta, width = declared.get(slot.subject), 0.5
            if (
                theta
                and thetas[theta.name].kind not in _LINKED_WIDTH
                and (theta.lower, theta.upper) == (-math.inf, math.inf)
            ):
                width = for_theta[theta.name][0].numbers.get("sigma", 3.0) / 6
            prior, start = Prior("HalfNormal", sigma=width), 0.6 * width
        is_residual = slot.kind in ("theta", "free") and thetas[slot.subject].term in ("add", "prop")
        is_spread = slot.lower == 0 and (is_residual or slot.kind in ("sd", "delta"))
        found.append(Parameter(slot.name, start, prior, slot.lower, slot.upper, move, is_spread))
    return tuple(found)
