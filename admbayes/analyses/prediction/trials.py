"""Trials simulated from a model, summarised as a paper would print them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from admbayes.analyses.arguments import generator, whole_number
from admbayes.errors import InputError, unknown
from admbayes.evidence.borrowing import resolve_population
from admbayes.evidence.checks import vector
from admbayes.evidence.prepare import resolve_output
from admbayes.evidence.routes import resolve_doses
from admbayes.evidence.studies import Studies
from admbayes.evidence.study import Study, naming
from admbayes.kernels.native import Floats
from admbayes.model.model import Model
from admbayes.model.structure import Structure
from admbayes.moments.design import Design, series_of
from admbayes.moments.layout import Layout
from admbayes.moments.population import MomentProgram, fine_rule
from admbayes.moments.simulation import Simulated, Simulator, summarise
from admbayes.moments.subjects import Arm

MOST_OBSERVATIONS = 100_000_000  # trials times subjects times rows
MOST_TRIALS = 50_000
_KEYWORDS = ("n", "times", "dose", "output", "population", "at", "arm", "labels", "baseline", "lloq", "blq_value",
             "occasions", "exact", "spread", "individuals")  # fmt: skip


def simulate_study(
    model: Model,
    name: str,
    *,
    n: Any,
    times: Any,
    dose: Any,
    trials: int | None = None,
    seed: int | np.random.Generator | None = None,
    **options: Any,
) -> Any:
    """A `Study` of `n` subjects drawn from `model` at its present values, or a list of `trials` of them.

    `n` may fall over time. `times` may map each output to its own. `dose` may map arms to their doses, which makes each
    trial a sequence of studies; `n` may then map them to their sizes. `spread` is "sd", "cov" or None. `exact=True`
    gives the population's own moments in place of a sample's. `individuals=True` returns the subjects' table too.
    `output`, `population`, `at`, `arm`, `labels`, `baseline`, `lloq`, `blq_value` and `occasions` are as for `Study`.
    """
    if not isinstance(model, Model):
        raise InputError(f"model is a {type(model).__name__}. Read it with read_model or parse_model first.")
    layout = Layout(model.structure)
    values = np.tile(layout.start(), (count_of(trials), 1))
    options |= {"n": n, "times": times, "dose": dose}
    return simulated_trials(layout, values, generator(seed), name, trials is None, **options)


def count_of(trials: int | None) -> int:
    return 1 if trials is None else whole_number("trials", trials, 1, MOST_TRIALS)


def _rows(structure: Structure, times: Any, output: Any) -> tuple[list[str], Floats]:
    """Each row's output and time. Without an `output`, every one is observed."""
    if not isinstance(times, Mapping):
        names = [output] if isinstance(output, str) else output or [item.name for item in structure.outputs]
        times = dict.fromkeys(names, times)
    each = {resolve_output(key, structure): vector(value, "times") for key, value in times.items()}
    return [key for key, value in each.items() for _ in value], np.concatenate([np.zeros(0), *each.values()])


def simulated_trials(
    layout: Layout,
    values: Floats,
    rng: np.random.Generator,
    name: str,
    single: bool,
    inspect: Callable[[Arm], None] | None = None,
    **options: Any,
) -> Any:
    """One trial for each value vector, in source 0. The arms of a trial share its values. `inspect` sees each."""
    for key in options.keys() - _KEYWORDS:
        raise unknown("keyword", key, (*_KEYWORDS, "trials", "seed"))
    if options.get("spread") not in ("sd", "cov", None):
        raise unknown("spread", options["spread"], ("sd", "cov", None))
    individuals, doses = options.pop("individuals", False), options["dose"]
    if individuals and options.get("exact"):
        raise InputError("Exact moments come from no subjects. Leave out exact=True or individuals=True.")
    designs = [{"arm": arm, "dose": dose} for arm, dose in doses.items()] if isinstance(doses, Mapping) else [{}]
    if not designs:
        raise InputError("dose names no arm. Give a dose, or a mapping from each arm to its dose.")
    if isinstance(sizes := options["n"], Mapping):
        if not isinstance(doses, Mapping) or sizes.keys() != doses.keys():
            raise InputError("n maps arms to their sizes, so dose must map the same arms to their doses.")
        designs = [design | {"n": sizes[design["arm"]]} for design in designs]
    arms = [_arm(layout, values, rng, name, inspect, **options | design) for design in designs]
    trials = list(map(Studies, zip(*(studies for studies, _ in arms), strict=True))) if designs[0] else arms[0][0]
    result = trials[0] if single else trials
    if not individuals:
        return result
    tables = [_individuals(studies[0], subjects) for studies, subjects in arms]
    first_ids = np.cumsum([0, *(table["ID"].max() for table in tables)])
    table = pd.concat([x.assign(ID=x["ID"] + first) for x, first in zip(tables, first_ids, strict=False)])
    table = table.sort_values("trial", kind="stable", ignore_index=True)
    return result, table.drop(columns=["trial"] * single + ["arm"] * (not designs[0]))


def _arm(
    layout: Layout,
    values: Floats,
    rng: np.random.Generator,
    name: str,
    inspect: Callable[[Arm], None] | None,
    *,
    times: Any,
    output: Any = None,
    exact: bool = False,
    spread: str | None = "sd",
    **design: Any,
) -> tuple[list[Study], Any]:
    structure = layout.structure
    outputs, times = _rows(structure, times, output)
    if np.ndim(design["n"]) == 1 and len(design["n"]) * len(set(outputs)) == len(times):
        design["n"] = np.tile(design["n"], len(set(outputs)))
    blank = Study(name, times=times, output=outputs, mean=np.ones(len(times)), **design)
    with naming(blank.place):
        doses = resolve_doses(blank.doses, structure)
        population = resolve_population(blank.population, structure, doses, at=blank.at)[0]
        arm = Arm(layout, Design(doses, tuple(series_of(blank)), population, blank.occasions))
        if inspect:
            inspect(arm)
        if exact:
            found = MomentProgram([(arm, 0)], fine_rule([arm]), 1e-8, full=spread == "cov")(values)[0]
            subjects, summaries = None, (found.mean, np.sqrt(found.variance), found.covariance)
        else:
            subjects, summaries = _sampled(arm, blank.n, values, rng, spread == "cov")
        if not np.isfinite(summaries[0]).all():
            raise InputError("the model cannot be solved for this design. Check the doses and the parameters' values.")
        each: list[list[Any]] = [[part if part is None else part[k] for part in summaries] for k in range(len(values))]
        return [_filled(blank, spread, *parts) for parts in each], subjects


def _sampled(arm: Arm, n: Floats, values: Floats, rng: np.random.Generator, full: bool) -> tuple[Simulated, Any]:
    count = int(n.max())
    if (n % 1).any():
        raise InputError("n must be a whole number of subjects.")
    if len(values) * count * len(n) > MOST_OBSERVATIONS:
        raise InputError(f"that is over {MOST_OBSERVATIONS:,} observations. Ask for fewer trials, or use exact=True.")
    if full and (np.ptp(n) or count < 2):
        raise InputError('a covariance needs the same two or more subjects at every time. Give one n, or spread="sd".')
    if (values == values[0]).all():  # then trials need no solve of their own
        drawn = Simulator(arm, 0, count * len(values))(values[0], rng)
        observed, predicted = (x.reshape(len(values), count, -1) for x in drawn[:2])
        drawn = Simulated(observed, predicted, {key: x.reshape(-1, count) for key, x in drawn.covariates.items()})
    else:
        drawn = Simulator(arm, 0, count)(values, rng)
    mean, sd = summarise(drawn.observed, n)
    centred = drawn.observed - mean[:, None] if full else None
    return drawn, (mean, sd, None if centred is None else centred.mT @ centred / (count - 1))


def _filled(blank: Study, spread: str | None, mean: Floats, sd: Floats, cov: Floats | None) -> Study:
    if cov is not None and not (sd > 0).all():
        raise InputError(
            f"nothing varies at time {blank.times[~(sd > 0)][0]:g}, so it has no covariance. Leave it out."
        )
    return blank.replace(mean=mean, sd=np.where((sd > 0) & (blank.n > 1) & bool(spread), sd, np.nan), cov=cov)


def _individuals(study: Study, subjects: Simulated) -> pd.DataFrame:
    present = np.arange(subjects.observed.shape[1])[:, None] < study.n
    trial, subject, row = at = np.nonzero(np.broadcast_to(present, subjects.observed.shape))
    columns = {"trial": trial + 1, "arm": study.arm, "ID": subject + 1, "TIME": study.times[row]}
    columns |= {"output": np.array(study.outputs)[row], "DV": subjects.observed[at], "IPRED": subjects.predicted[at]}
    return pd.DataFrame(columns | {name: column[trial, subject] for name, column in subjects.covariates.items()})
