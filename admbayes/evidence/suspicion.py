"""Signs that a table was extracted wrongly. Each check yields a study's position and what looks wrong with it."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy.special import chdtr

from admbayes.evidence.checks import listed
from admbayes.evidence.dose import Dose
from admbayes.evidence.routes import central_compartment
from admbayes.evidence.study import Study
from admbayes.model.expression import ZERO, substitute, symbol, symbols
from admbayes.model.structure import Structure

type Findings = Iterator[tuple[int, str]]

_SPECIMENS = ("matrix", "specimen", "fluid", "tissue", "sample", "sample_type", "analyte")
_LOWEST_CONCENTRATION_CV = 0.08
_TYPICAL_SIZE = {None: 1, "WT": 70, "BSA": 1.8}


def suspicions(studies: Sequence[Study], structure: Structure, positive: Mapping[str, bool]) -> Findings:
    profiles = {i: s for i, s in enumerate(studies) if isinstance(s.output, str) and not np.isnan(s.mean).all()}
    concentrations = _concentrations(structure)
    continuous = {output.name for output in structure.outputs if output.residual.family in ("normal", "t")}
    for i, study in enumerate(studies):
        yield from ((i, concern) for concern in _alone(study, structure, concentrations))
    for (output, exposure), group in _grouped(profiles, lambda s: (s.output, s.exposure and s.exposure.kind)).items():
        yield from _mixed_specimens(group)
        yield from _copies(group)
        if output in continuous:
            relative = positive[output] and all(study.baseline is None for study in group.values())
            yield from _mislabelled_spreads(group, relative, output in concentrations)
            yield from _pooled_errors(group)
        if output in concentrations and not exposure:
            yield from _out_of_scale(group)
    yield from _rising_sizes(profiles)
    yield from _uncontrolled(profiles)


def _grouped[Key: Hashable](studies: Mapping[int, Study], key: Callable[[Study], Key]) -> dict[Key, dict[int, Study]]:
    groups: dict[Key, dict[int, Study]] = defaultdict(dict)
    for i, study in studies.items():
        groups[key(study)][i] = study
    return groups


def _concentrations(structure: Structure) -> dict[str, str]:
    """The outputs that follow the drug in one compartment, with that compartment."""
    empty = {compartment.name for compartment in structure.compartments if compartment.initial is ZERO}
    found = {}
    for output in structure.outputs:
        states = [state.name for state in symbols([output.prediction], "state")]
        if (
            len(states) == 1
            and states[0] in empty
            and substitute([output.prediction], {symbol("state", states[0]): 0})[0] is ZERO
        ):
            found[output.name] = states[0]
    return found


def _alone(study: Study, structure: Structure, concentrations: Mapping[str, str]) -> Iterator[str]:
    if study.lloq and study.blq_value is None and (low := study.mean < study.lloq).any():
        yield (
            f"the mean is below the limit of quantification at times {listed(study.times[low])}, so the paper put some"
            " value in place of those below it. Give that as blq_value, or leave the rows out"
        )
    if study.output in concentrations and not study.doses:
        yield f"it has no dose, so the model predicts zero for {study.output}. Give the dose"
    yield from _doubtful_regimen(study)
    compartments = {compartment.name: compartment for compartment in structure.compartments}
    for dose in study.doses:
        if not compartments:
            return
        target = compartments[dose.compartment]
        instant = not (dose.duration or dose.rate) and target.rate is None and target.duration is None
        if dose.route not in (None, "iv") and instant and target.name == central_compartment(structure):
            yield f"its {dose.route} dose goes straight into {target.name}, because the model has no depot"
        if dose.additional and not study.exposure and study.times.max() <= dose.time + (dose.interval or 0):
            yield "every time precedes the second dose. Times count from the first dose, not from the last"
        if instant and target.lag is ZERO and concentrations.get(study.output) == target.name and not study.exposure:
            yield from _troughs_at_boluses(study, dose)
            if len(study.doses) == 1 and not dose.additional:
                yield from _rising_bolus(study, dose.time)


def _doubtful_regimen(study: Study) -> Iterator[str]:
    for i, dose in enumerate(study.doses):
        if not (dose.interval and dose.amount):
            continue
        second = dose.time + dose.interval
        if dose.steady_state:
            earlier = (x for x in study.doses[:i] if x.amount and x.compartment == dose.compartment)
            # Steady-state doses within one interval are one regimen, such as a morning and an evening dose.
            if any(x.time < dose.time and (not x.steady_state or x.time <= dose.time - dose.interval) for x in earlier):
                yield (
                    f"the steady-state dose at time {dose.time:g} has been given for ever, so it adds to the earlier"
                    " doses. List the real doses with additional=, or give each period its own arm"
                )
        elif not dose.additional and len(study.doses) == 1 and study.times.max() > second:
            yield "its dose has an interval, but is given only once. Give the number of doses, or steady_state"
        elif dose.additional and study.exposure and study.exposure.end <= second:
            yield f"its {study.exposure.kind.upper()} ends before the second dose. Windows count from the first dose"


def _troughs_at_boluses(study: Study, dose: Dose) -> Iterator[str]:
    """A row at the time of a bolus is taken just after it, where a paper's sample is usually just before."""
    given = dose.time + (dose.interval or 0) * np.arange(dose.additional + 1)
    given = given if dose.steady_state else given[given > study.doses[0].time]
    at_dose = np.isclose(study.times[:, None], given).any(axis=1) & (study.mean > 0)
    is_peak = np.append(study.mean[:-1] > study.mean[1:], False)
    if (troughs := at_dose & ~is_peak).any():
        yield (
            f"the rows at times {listed(study.times[troughs])} are taken as just after a bolus, but look like troughs."
            " If they are, enter them a moment earlier, such as 11.99 for 12"
        )


def _rising_sizes(profiles: Mapping[int, Study]) -> Findings:
    """Once for each paper, whose arms were all analysed in one way."""
    rising = {i: study for i, study in profiles.items() if (np.diff(study.n) > 0).any()}
    for arms in _grouped(rising, lambda study: study.name).values():
        first, study = next(iter(arms.items()))
        i, others = np.argmax(np.diff(study.n) > 0), len({each.arm for each in arms.values()}) - 1
        also = f", and in {others} other arm{'s' * (others > 1)}" if others else ""
        yield (
            first,
            f"n rises from {study.n[i]:g} to {study.n[i + 1]:g} at time {study.times[i + 1]:g}{also}. Check it: if"
            " missing values were carried forward, the later means are not those of observed subjects",
        )


def _rising_bolus(study: Study, start: float) -> Iterator[str]:
    rows = np.flatnonzero((study.times > start) & (study.mean > 0))
    if rows.size < 2:
        return
    first, peak = rows[0], rows[np.argmax(study.mean[rows])]
    error = np.sqrt(np.nansum(study.sd[[first, peak]] ** 2 / study.n[[first, peak]]))
    if study.mean[peak] - study.mean[first] > max(0.2 * study.mean[first], 2.5 * error):
        yield (
            f"it is entered as a bolus, but the mean rises from {study.mean[first]:.3g} at time {study.times[first]:g}"
            f" to {study.mean[peak]:.3g} at {study.times[peak]:g}. Check the route, and give any infusion's duration"
        )


def _mixed_specimens(group: Mapping[int, Study]) -> Findings:
    kinds = {
        i: (name, str(value).lower())
        for i, study in group.items()
        for name, value in study.labels.items()
        if name.lower() in _SPECIMENS and isinstance(value, str)
    }
    counts = Counter(kind for _, kind in kinds.values())
    for i, (name, kind) in kinds.items():
        usual = max(counts, key=lambda each: (counts[each], each == "plasma", each))
        if kind != usual:
            yield i, f"its {name} is {kind}, among {usual}. Convert it, give it its own output, or leave it out"


def _copies(group: Mapping[int, Study]) -> Findings:
    for same in _grouped(group, lambda study: (study.mean.tobytes(), study.sd.tobytes(), study.n.tobytes())).values():
        (_, first), *others = same.items()
        for i, _ in others if first.times.size > 2 else ():
            yield i, f"its numbers are those of {first.title}, so the same subjects may be counted twice"


def _mislabelled_spreads(group: Mapping[int, Study], relative: bool, concentration: bool) -> Findings:
    """A SEM taken for an SD is too small by the root of n. Positive outputs compare CVs; others, SDs at equal times."""
    spreads = {i: study.sd / np.where(study.mean > 0, study.mean, np.nan) if relative else study.sd
               for i, study in group.items()}  # fmt: skip
    if not relative:
        by_time: dict[float, list] = defaultdict(list)
        for i, study in group.items():
            for time, sd in zip(study.times.tolist(), spreads[i].tolist(), strict=True):
                by_time[time] += [sd] if sd > 0 else []
        usual_at = {time: _median(sds) if len(sds) > 2 else np.nan for time, sds in by_time.items()}
        spreads = {i: sd / [usual_at[time] for time in group[i].times.tolist()] for i, sd in spreads.items()}
    levels = {i: _median(spread[spread > 0].tolist()) for i, spread in spreads.items() if (spread > 0).any()}
    # A paper mislabels all its arms alike, so it counts once, and is no yardstick for itself.
    papers = _grouped({i: group[i] for i in levels}, lambda study: study.name)
    by_paper = {name: _median(levels[i] for i in arms) for name, arms in papers.items()}
    ordered = sorted(by_paper.values())
    for i, level in levels.items():
        usual = _median_without(ordered, by_paper[group[i].name]) if len(papers) > 1 else _median(levels.values())
        n, ratio = float(group[i].n.max()), level / usual
        size = f"its SDs are {level:.0%} of the mean" if relative else f"its SDs are {level:.0%} of the usual"
        size += f", against {usual:.0%} in other studies" if relative and ratio != 1 else ""
        too_small = ratio < min(0.5, n**-0.25)
        if n >= 4 and (too_small or relative and concentration and level < _LOWEST_CONCENTRATION_CV):
            yield i, f"{size}, so they may be SEMs labelled as SDs. Check the paper, and enter a SEM as sem"
        elif ratio > max(3, n**0.25) and len(papers) != 2:
            yield i, f"{size}, so an SD may have been entered as a SEM. Check the paper"


def _median(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _median_without(ordered: Sequence[float], value: float) -> float:
    skipped, size = bisect.bisect_left(ordered, value), len(ordered) - 1
    return sum(ordered[i + (i >= skipped)] for i in (size // 2, (size - 1) // 2)) / 2


def _pooled_errors(group: Mapping[int, Study]) -> Findings:
    """Arms' own SDs scatter by about 1 / sqrt(2n) on the log scale. Far less means one SD served them all."""
    from_errors = {i: study for i, study in group.items() if any("from the SEM" in note for note in study.notes)}
    for arms in _grouped(from_errors, lambda study: study.name).values():
        by_time: dict[float, list] = defaultdict(list)
        for study in arms.values() if len(arms) > 1 else ():
            for time, n, sd in zip(study.times, study.n, study.sd, strict=True):
                by_time[time] += [(2 * (n - 1), np.log(sd))] if sd > 0 else []
        scatter, freedom = 0.0, 0
        for weights, logs in (np.array(rows).T for rows in by_time.values() if len(rows) > 1):
            scatter += weights @ (logs - np.average(logs, weights=weights)) ** 2
            freedom += logs.size - 1
        if freedom >= 2 and chdtr(freedom, scatter) < 1e-3:
            yield (
                min(arms),
                "its standard errors imply the same SD in every arm of the trial, so they probably come from an"
                " adjusted analysis and say nothing of each arm's spread. If so, mark the arms with adjusted=True",
            )


def _out_of_scale(group: Mapping[int, Study]) -> Findings:
    peaks = {}
    for i, study in group.items():
        amount = max((dose.amount * _TYPICAL_SIZE.get(dose.per, np.nan) for dose in study.doses), default=0)
        if amount > 0 and (peak := np.nanmax(study.mean)) > 0:
            peaks[i] = peak / amount
    usual = _median(peaks.values()) if len(peaks) > 2 else np.nan
    for i, peak in peaks.items():
        if peak > 50 * usual or peak < usual / 50:
            yield i, f"its peak for the dose is {peak / usual:.3g} times the other studies'. Check its units"


def _uncontrolled(profiles: Mapping[int, Study]) -> Findings:
    trials = _grouped(profiles, lambda study: study.name)
    controlled = {name for name, arms in trials.items() if any(map(is_control, arms.values()))}
    if len(controlled) * 2 < len(trials):
        return
    starts = {name: min(study.times[0] for study in arms.values()) for name, arms in trials.items()}
    usual = _median(starts[name] for name in controlled) if controlled else np.inf
    for name in trials.keys() - controlled:
        late = f" It starts late, at time {starts[name]:g}, and may be an extension of another trial."
        yield (
            min(trials[name]),
            "the trial has no control arm, unlike most here, so a free placebo response would absorb the drug's effect."
            + (late if starts[name] > usual else "")
            + " Consider leaving it out",
        )


def is_control(study: Study) -> bool:
    return not any(dose.amount for dose in study.doses)
