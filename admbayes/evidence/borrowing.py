"""Completing a population for the covariates that a model reads, one covariate at a time."""

import functools
import itertools
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from admbayes.errors import InputError
from admbayes.evidence.covariate_names import SEXES, same_covariate, usual_name
from admbayes.evidence.dose import Dose
from admbayes.evidence.margins import Binary, Categorical, Fixed, LogNormal, Margin, MeanOnly, Normal, sex_codes
from admbayes.evidence.population import Population, as_population, covariate_value
from admbayes.model.expression import symbols, walk
from admbayes.model.structure import Structure


def needed_covariates(structure: Structure, doses: Iterable[Dose]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*structure.covariates, *(dose.per for dose in doses if dose.per)]))


def typical_cvs(populations: Iterable[Population | None]) -> dict[str, float]:
    """Each continuous covariate's median coefficient of variation, over the populations that give one."""
    cvs: dict[str, list[float]] = {}
    for population in populations:
        for name, margin in population.margins.items() if population else ():
            if isinstance(margin, Normal | LogNormal) and margin.mean > 0:
                cvs.setdefault(_key(name), []).append(margin.sd / margin.mean)
    return {key: statistics.median(values) for key, values in cvs.items()}


def _key(name: str) -> str:
    return usual_name(name) or name.casefold()


def spelt_as(names: Iterable[str], needed: Iterable[str]) -> dict[str, str]:
    """The new spelling of each of `names` that is one of `needed` under another name, such as weight for WT."""
    names, needed = list(names), list(needed)
    spare = [name for name in names if name not in needed]
    return {old: new for new in needed if new not in names for old in spare if same_covariate(old, new)}


def borrow(
    population: Population, names: Iterable[str], stated: Population | None, cvs: Mapping[str, float] | None = None
) -> tuple[Population, list[str]]:
    """`population` with as much of `names` as can be had, and a note for each imputation."""
    names = list(names)
    population, notes = _with_sexes(population.renamed(spelt_as(population.names, names)), names)
    stated = (stated or Population()).renamed(spelt_as(stated.names if stated else (), names))
    lent = []
    for name in names:
        margin = population.margins.get(name)
        if margin is None and name in stated.margins:
            lent.append(name)
            notes.append(
                f"{name} was not reported, and is borrowed from the stated population: {stated.describe(name)}"
            )
        elif isinstance(margin, MeanOnly):
            lender = stated.margins.get(name)
            if lender is not None and not isinstance(lender, MeanOnly | Categorical):
                filled, origin = _with_spread(margin.mean, lender), "the stated population"
            elif (cv := (cvs or {}).get(_key(name))) and margin.mean > 0:
                filled, origin = LogNormal(mean=margin.mean, sd=cv * margin.mean), "the other studies"
            else:
                continue
            population = population.with_margins({name: filled}, "spread")
            notes.append(f"{name} has a mean but no spread, which is borrowed from {origin}: {filled}")
    return (population.borrowing(lent, stated) if lent else population), notes


def _with_sexes(population: Population, names: list[str]) -> tuple[Population, list[str]]:
    """`population` with each of `names` that is its sexes in another coding, such as SEXF from MALE, and notes."""
    notes = []
    for name, known in itertools.product(names, population.names):
        if name in population.margins or not (codes := _sex_coding(population.margins[known], known, name)):
            continue
        margin, held = population.margins[known], population.at.get(known)
        if isinstance(margin, Categorical):
            share = sum(codes[level] * p for level, p in zip(margin.levels, margin.probabilities, strict=True))
        else:
            share = margin.mean if codes[1] else 1 - margin.mean
        population = population.with_margins({name: Binary(min(1, share))}, population.borrowed.get(known))
        if known not in names and isinstance(margin, Categorical):
            population = population.moving_correlations(known, name, 1 if codes[max(codes)] else -1)
        if held in codes:
            population, share = population.given({name: codes[held]}), codes[held]
        coding = " (female is 0 and male is 1)" if usual_name(name) == "SEX" else ""
        notes.append(f"{name} is 1 in {share:.0%} of subjects, from {known}{coding}")
    return population, notes


def _held_sexes(population: Population, at: Mapping[str, Any]) -> dict[str, float]:
    """The sex that `at` holds, in the population's own codings, so that what is correlated with them shifts too."""
    held: dict[str, float] = {}
    for name, (known, margin) in itertools.product(at, population.margins.items()):
        if known not in at and isinstance(margin, Categorical) and (codes := _sex_coding(margin, known, name)):
            value = covariate_value(name, at[name], population.margins.get(name))
            held.update((known, level) for level in population.levels(known) or () if codes[level] == value)
    return held


def _sex_coding(margin: Margin, known: str, name: str) -> dict[Any, float] | None:
    """The value of `name` at each level of `known`, where both tell the sexes apart."""
    source, target = usual_name(known), usual_name(name)
    if source not in SEXES or target not in SEXES or source == target:
        return None
    if isinstance(margin, Categorical) and margin.labels:
        codes = [sex_codes(name).get(label.casefold()) for label in margin.labels]
        if None not in codes:
            return dict(zip(margin.levels, codes, strict=True))  # type: ignore[arg-type]
    levels = margin.levels if isinstance(margin, Categorical) else (0, 1)
    if source == "SEX" or not ({*levels} <= {0, 1} and 0 <= margin.mean <= 1):  # only names say which SEX is which
        return None
    return {0: 1, 1: 0} if "FEMALE" in (source, target) else {0: 0, 1: 1}


def _with_spread(mean: float, lender: Margin) -> Margin:
    if not lender.sd:
        return Fixed(mean)
    if mean > 0 and lender.quantile(1e-9) > 0:
        return LogNormal(mean=mean, sd=mean * lender.sd / lender.mean)
    return Normal(mean, lender.sd)


@functools.lru_cache(32)
def _must_be_positive(structure: Structure) -> frozenset[str]:
    """The covariates that the model takes the logarithm or a root of, or divides by, as they are or scaled."""
    roots = [output.prediction for output in structure.outputs] + [item.derivative for item in structure.compartments]
    pending = []
    for node in walk(roots):
        whole = node.op == "pow" and node.args[1].op == "number" and node.args[1].value.is_integer()
        if node.op in ("log", "sqrt", "pow") and not whole:
            pending.append(node.args[0])
        elif node.op == "div":
            pending.append(node.args[1])
    factors = set(pending)
    while pending:
        node = pending.pop()
        new = set(node.args) - factors if node.op in ("mul", "div") else set()
        factors |= new
        pending += new
    return frozenset(node.name for node in symbols(roots, "covariate") if node in factors)


def resolve_population(
    population: Any,
    structure: Structure,
    doses: Iterable[Dose] = (),
    *,
    at: Mapping[str, Any] | None = None,
    stated: Any = None,
    cvs: Mapping[str, float] | None = None,
    also: Iterable[str] = (),
) -> tuple[Population | None, list[str]]:
    """A population, given `at`, that has every covariate which the model reads or a dose is `per`, with notes.

    What is missing comes from the `stated` population; a missing spread may also come from `cvs`.
    """
    doses = tuple(doses)
    needed = list(dict.fromkeys([*needed_covariates(structure, doses), *also]))
    population = as_population(population)
    if not needed and not at:
        return population, []
    population = population or Population()
    population = population.renamed(spelt_as(population.names, needed))
    sizes = _must_be_positive(structure) | {dose.per for dose in doses if dose.per}
    spelling = spelt_as(at or (), needed)
    at = {spelling.get(name, name): value for name, value in (at or {}).items()}
    population, notes = borrow(population.given(at | _held_sexes(population, at)), needed, as_population(stated), cvs)
    for name in needed:
        margin = population.margins.get(name)
        if margin is None or isinstance(margin, MeanOnly):
            use = "the model reads it" if name in structure.covariates or name in also else "the dose depends on it"
            lack = "is not given" if margin is None else "has a mean but no spread"
            known = f" (it has {', '.join(population.names)})" if margin is None and population.names else ""
            raise InputError(
                f"the covariate {name} {lack}{known}, but {use} and there is nothing to borrow. Give it, or state once"
                f" what to assume: population=Population({name}=LogNormal(mean=..., sd=...))."
            )
        if name in sizes:
            population = population.with_margins({name: margin.positive()})
            if population.at.get(name, population.margins[name].quantile(1e-12)) < 0:
                raise InputError(f"{name} can be negative ({margin}), but is used as a positive quantity. Correct it.")
    return population, notes
