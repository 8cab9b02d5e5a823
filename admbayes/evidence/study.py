"""One arm of one paper: what was given, to whom, and the summaries that were reported."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import MAX_TIMES, by_name, finite_or_none, flag, interval, listed, names, number, vector
from admbayes.evidence.dose import Dose, as_doses, last_interval
from admbayes.evidence.population import Population, as_population, covariate_value
from admbayes.evidence.summaries import to_moments

if TYPE_CHECKING:
    from admbayes.evidence.published import PublishedModel

_ROWS = ("times", "n", "mean", "sd", "mean_se")
_UNIT_KEYS = {
    **{key: key for key in ("time", "dose", "value", "molar_mass")},
    **dict.fromkeys(("conc", "concentration", "mean", "output"), "value"),
    "dosing": "dose",
}
_BLQ_RULES = {"zero": 0.0, "half": 0.5, "lloq/2": 0.5, "loq/2": 0.5, "lloq": 1.0, "loq": 1.0}


class Exposure(NamedTuple):
    """Each subject's "auc" or "cmax" from `start` to `end`, from samples at `times` or, with none, the whole curve."""

    kind: str
    start: float
    end: float
    times: tuple[float, ...]


def unit_keys(units: Any) -> dict[str, Any]:
    """Units by "time", "dose", "value" and "molar_mass", however those are spelt. Any other key names an output."""
    given = by_name(units, "units", "{'time': 'h', 'value': 'ng/mL'}")
    given = {_UNIT_KEYS.get(str(key).lower(), str(key)): _plain(unit) for key, unit in given.items()}
    if given.get("molar_mass") is not None:
        given["molar_mass"] = number(given["molar_mass"], "molar_mass, in g/mol,", above=0)
    return {key: unit for key, unit in given.items() if unit}


def named_outputs(units: Mapping[str, Any]) -> list[str]:
    return [key for key in units if key not in _UNIT_KEYS]


def usual_window(doses: Sequence[Dose]) -> tuple[float, float]:
    """What a paper's exposure covers unless it says otherwise: a regimen's last interval, or else all time."""
    return last_interval(doses if doses and doses[-1].interval else ()) or (0.0, math.inf)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where an InputError arose, if it does not say so itself."""
    try:
        yield
    except InputError as error:
        raise (error if str(error).startswith(place) else InputError(f"{place}: {error}")) from None


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Study:
    """A profile of summaries. `name` is the paper; entries with one name and one `arm` are the same subjects.

    The spread is `sd`, `sem` or `cov`, or one of `variance`, `cv` (percent) and `ci=(lower, upper)` with `ci_level`.
    In place of `mean` may stand `geometric_mean`, with `geometric_sd` or `geometric_cv`, or `median`, with
    `quartiles=(q1, q3)` or `range=(min, max)`. All become a mean and an SD on the n-1 denominator, sorted by output and
    time. NaN is a gap. `docs/evidence.md` describes the other keywords.
    """

    name: str
    arm: str | None
    outputs: tuple[Any, ...]  # one for each row; None until a model's default is filled in
    times: np.ndarray
    n: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    cov: np.ndarray | None
    adjusted: bool
    mean_se: np.ndarray | None
    doses: tuple[Dose, ...]
    population: Population | None
    at: dict[str, float]
    labels: dict[str, Any]
    baseline: float | None
    lloq: float | None
    blq_value: float | None
    occasions: tuple[float, ...]
    exposure: Exposure | None
    units: dict[str, Any]  # of "time", of the "value" or of an output by name, and the drug's "molar_mass" in g/mol
    notes: tuple[str, ...]  # what was converted or left out
    concerns: tuple[str, ...]  # what looks wrong

    def __init__(
        self,
        name: str,
        *,
        n: Any,
        times: Any,
        mean: Any = None,
        sd: Any = None,
        sem: Any = None,
        cov: Any = None,
        dose: Any = None,
        arm: str | None = None,
        output: str | Sequence[str] | None = None,
        population: Any = None,
        at: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        denominator: str = "n-1",
        adjusted: bool = False,
        baseline: float | None = None,
        lloq: float | None = None,
        blq_value: float | str | None = None,
        occasions: Sequence[float] = (),
        units: Mapping[str, Any] | None = None,
        distribution: str = "auto",
        notes: Sequence[str] = (),
        **summaries: Any,
    ) -> None:
        self._describe(name, arm, n, times, output, dose, population, at, labels, occasions, units)
        with naming(self.place):
            adjusted = flag(adjusted, "adjusted")
            if denominator not in ("n", "n-1"):
                raise unknown("denominator", denominator, ("n-1", "n"))
            reported = {"mean": mean, "sd": sd, "sem": sem, **summaries}
            mean, sd, converted, concerns = to_moments(self.place, self.times, self.n, reported, distribution)
            if np.isnan(mean).all():
                raise InputError("it has no mean. Give mean, geometric_mean or median.")
            if cov is not None:
                cov = _covariance(cov, sd)
                sd = np.sqrt(np.diag(cov))
            elif (zero := sd == 0).any():
                sd[zero] = np.nan
                converted.append(f"an SD of zero was read as a gap, at times {listed(self.times[zero])}")
            if (alone := (self.n <= 1) & (sd > 0)).any() and not adjusted:
                raise InputError(f"n is 1 at time {self.times[alone][0]:g}, and one subject has no spread. Correct n.")
            if denominator == "n":
                scale = np.sqrt(self.n / np.where(self.n > 1, self.n - 1, 1))
                sd, cov = sd * scale, None if cov is None else cov * np.outer(scale, scale)
            state = vars(self)
            if adjusted:
                if cov is not None:
                    raise InputError("adjusted means say nothing of the subjects' covariance. Give sem, not cov.")
                state["mean_se"], sd, converted = sd / np.sqrt(self.n), np.full(sd.size, np.nan), []
            state.update(mean=mean, sd=sd, cov=cov, adjusted=adjusted, **_censoring(lloq, blq_value))
            state.update(notes=(*notes, *converted), concerns=tuple(concerns))
            state["baseline"] = None if baseline is None else _baseline(baseline)
            self._sort()

    @classmethod
    def from_model(cls, name: str, model: Any, **design: Any) -> PublishedModel:
        """A paper's fitted model as evidence. `PublishedModel` lists the keywords."""
        from admbayes.evidence.published import PublishedModel

        return PublishedModel(name, model, **design)

    @classmethod
    def from_exposure(
        cls, name: str, kind: str, *, window: Any = None, sampling_times: Any = (), **study: Any
    ) -> Study:
        """A published "auc" or "cmax" over `window`, with `n`, `dose` and one summary, as for any study.

        The window defaults to the last interval of a repeated dose, and otherwise to all time.
        Give the `sampling_times` if the paper's value comes from those samples, not from the whole curve.
        """
        with naming(f"Study {name!r}"):
            if str(kind).lower() not in ("auc", "cmax"):
                raise unknown("exposure", kind, ("auc", "cmax"))
            start, end = interval(usual_window(as_doses(study.get("dose"))) if window is None else window, "the window")
            sampled = sorted({number(time, "a sampling time") for time in vector(sampling_times, "sampling_times")})
            if sampled and sum(start <= time <= end for time in sampled) < 1 + (kind.lower() == "auc"):
                raise InputError(f"too few of its sampling times lie in the window from {start:g} to {end:g}.")
            exposure = Exposure(kind.lower(), number(start, "the window's start"), end, tuple(sampled))
        return Study(name, times=[end if math.isfinite(end) else start], **study).replace(exposure=exposure)

    def _describe(self, name: Any, arm: Any, n: Any, times: Any, output: Any, *design: Any) -> None:
        """Set everything but the summaries."""
        dose, population, at, labels, occasions, units = design
        if name is None or not str(name).strip():
            raise InputError("A study needs a name, such as the paper's first author and year.")
        state = vars(self)
        state.update(name=str(name), arm=None if arm is None else str(arm))
        with naming(self.place):
            times = vector(times, "times")
            if not 0 < times.size <= MAX_TIMES or np.isnan(times).any():
                raise InputError(f"it needs from 1 to {MAX_TIMES} times, with no gap among them.")
            n = vector(n, "n", times.size, repeat=True)
            if not (n >= 1).all():
                raise InputError(f"n is {n[~(n >= 1)][0]:g} at time {times[~(n >= 1)][0]:g}. It must be at least 1.")
            outputs = (output,) * times.size if output is None or isinstance(output, str) else names(output)
            if len(outputs) != times.size:
                raise InputError(f"output has {len(outputs)} names for {times.size} times. Give one, or one for each.")
            population = as_population(population)
            margins = population.margins if population else {}
            at = by_name(at, "at", "{'WT': 70}")
            at = {str(key): covariate_value(key, value, margins.get(key)) for key, value in at.items()}
            if at and population:
                population.given(at)  # refuses a value that no subject can have
            state.update(times=times, n=n, outputs=outputs, doses=as_doses(dose), population=population, at=at)
            labels = by_name(labels, "labels", "{'food': 'fed'}")
            state["labels"] = {str(key): _plain(value) for key, value in labels.items()}
            starts = () if occasions is None else vector(occasions, "occasions")
            state["occasions"] = tuple(sorted({number(time, "an occasion's start") for time in starts}))
            state["units"] = unit_keys(units)
            if unit := state["units"].pop("dose", None):
                state["doses"] = tuple(each if each.unit else replace(each, unit=unit) for each in self.doses)
            state.update(cov=None, mean_se=None, exposure=None, baseline=None, lloq=None, blq_value=None)
            state.update(adjusted=False, notes=(), concerns=())

    def _sort(self) -> None:
        keys = list(zip(self.outputs, self.times.tolist(), strict=True))
        if len(set(keys)) < len(keys):
            repeated = next(time for i, (output, time) in enumerate(keys) if (output, time) in keys[:i])
            raise InputError(f"time {repeated:g} appears twice. Remove one, or tell them apart by arm or output.")
        vars(self).update(self._rows(sorted(range(len(keys)), key=keys.__getitem__)))

    def _rows(self, rows: Any) -> dict[str, Any]:
        state: dict[str, Any] = {key: vars(self)[key][rows] for key in _ROWS if vars(self)[key] is not None}
        if self.cov is not None:
            state["cov"] = self.cov[np.ix_(rows, rows)]
        for array in state.values():
            array.flags.writeable = False
        return state | {"outputs": tuple(self.outputs[row] for row in rows)}

    @property
    def output(self) -> Any:
        """The output's name; with several, a tuple of each name once."""
        names = tuple(dict.fromkeys(self.outputs))
        return names[0] if len(names) == 1 else names

    @property
    def title(self) -> str:
        return self.name if self.arm is None else f"{self.name} ({self.arm})"

    @property
    def place(self) -> str:
        """How a message names this study."""
        return f"Study {self.name!r}" + ("" if self.arm is None else f", arm {self.arm!r}")

    def replace(self, **fields: Any) -> Self:
        """A copy with other values of these attributes, which are not checked again."""
        result = copy.copy(self)
        for key, value in fields.items():
            if key not in vars(self):
                raise unknown("attribute", key, vars(self), self.place)
            if isinstance(value, np.ndarray):
                value = value.copy()
                value.flags.writeable = False
            vars(result)[key] = value
        if "outputs" in fields:
            with naming(self.place):
                result._sort()
        return result

    def select(self, keep: Any) -> Self:
        """A copy with some of the rows, chosen by a mask or by position: `study.select(study.times > 0.5)`."""
        rows = np.unique(np.arange(self.times.size)[keep])
        if not rows.size:
            raise InputError(f"{self.place}: no row is left. Leave the study out.")
        result = copy.copy(self)
        vars(result).update(self._rows(rows))
        return result

    def noting(self, *notes: str) -> Self:
        return self.replace(notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.to_data() == other.to_data()

    def __hash__(self) -> int:
        return hash((self.name, self.arm, self.outputs, self.times.tobytes()))

    def __repr__(self) -> str:
        from admbayes.evidence.transcription import describe_study

        return describe_study(self)

    def to_data(self) -> dict[str, Any]:
        """Plain data that JSON can hold, and `Study.from_data` reads back."""
        data = {key: list(value) if isinstance(value, tuple) else copy.copy(value) for key, value in vars(self).items()}
        data |= {key: finite_or_none(data[key]) for key in _ROWS if data[key] is not None}
        data["cov"] = None if self.cov is None else [finite_or_none(row) for row in self.cov]
        data["doses"] = [dose.to_data() for dose in self.doses]
        data["population"] = self.population and self.population.to_data()
        if self.exposure:
            data["exposure"] = [self.exposure.kind, *finite_or_none(self.exposure[1:3]), list(self.exposure.times)]
        return data

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> Study:
        from admbayes.evidence.published import PublishedModel

        study = object.__new__(PublishedModel if "model" in data else Study)
        state = vars(study)
        state.update({key: tuple(value) if isinstance(value, list) else value for key, value in data.items()})
        state.update({key: np.array(data[key], dtype=float) for key in (*_ROWS, "cov") if data[key] is not None})
        state["doses"] = tuple(map(Dose.from_data, data["doses"]))
        state["population"] = data["population"] and Population.from_data(data["population"])
        if data["exposure"]:
            kind, start, end, times = data["exposure"]
            state["exposure"] = Exposure(kind, *interval((start, end), "The window"), tuple(times))
        if "model" in data:
            state.update(PublishedModel.model_from_data(data))
        study._sort()
        return study


def _plain(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and not math.isfinite(label):
        return None
    return label if label is None or isinstance(label, str | int | float) else str(label)


def _baseline(time: Any) -> float:
    if isinstance(time, bool):
        raise InputError("baseline is the time of the observation that was subtracted, such as 0.")
    return number(time, "the baseline's time")


def _censoring(lloq: Any, blq_value: Any) -> dict[str, float | None]:
    if lloq is None:
        if blq_value is not None:
            raise InputError("blq_value needs the limit of quantification, lloq.")
        return {}
    lloq = number(lloq, "lloq", above=0)
    if isinstance(blq_value, str):
        if (rule := blq_value.lower().replace(" ", "")) not in _BLQ_RULES:
            raise unknown("rule for values below the limit", blq_value, ("a number", *_BLQ_RULES))
        blq_value = lloq * _BLQ_RULES[rule]
    if blq_value is not None and number(blq_value, "blq_value", least=0) > lloq:
        raise InputError(f"blq_value {blq_value:g} is above the limit of quantification, {lloq:g}.")
    return {"lloq": lloq, "blq_value": None if blq_value is None else float(blq_value)}


def _covariance(cov: Any, sd: np.ndarray) -> np.ndarray:
    try:
        matrix = np.array(cov, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (sd.size, sd.size) or not np.isfinite(matrix).all():
        raise InputError(f"cov must be a {sd.size} by {sd.size} matrix of numbers, with no gap. Else give sd alone.")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    correlation = matrix / np.outer(*[np.where(scale > 0, scale, 1)] * 2)
    if np.abs(correlation - correlation.T).max() > 1e-3:
        raise InputError("cov is not symmetric. Fill in both triangles alike.")
    if np.linalg.eigvalsh(correlation)[0] < -1e-3:  # printed digits can take a singular matrix just below zero
        raise InputError("cov is not positive definite, so no sample has it. Check its entries, or give sd alone.")
    if (np.abs(sd - scale) > 0.02 * scale).any():
        raise InputError("the spread disagrees with the diagonal of cov. Give cov alone, as a covariance.")
    return (matrix + matrix.T) / 2
