"""What one group of subjects was given and how it was observed, apart from any result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from admbayes.evidence.dose import Dose
from admbayes.evidence.population import Population
from admbayes.evidence.study import Exposure, Study
from admbayes.kernels.native import Floats
from admbayes.moments.exposure import exposure_grid


@dataclass(frozen=True, eq=False)
class Series:
    """One output at some times: as it is, less its value at `baseline`, or reduced to one `exposure`."""

    output: str
    times: Floats
    baseline: float | None = None
    censoring: tuple[float, float] | None = None  # the limit of quantification, and what stood in below it
    exposure: Exposure | None = None


@dataclass(frozen=True, eq=False)
class Design:
    doses: tuple[Dose, ...]
    series: tuple[Series, ...]
    population: Population | None = None
    occasions: tuple[float, ...] = ()

    def solved_at(self, series: Series) -> Floats:
        """The times that a series needs from the solver. A baseline comes last."""
        if series.exposure is not None:
            return exposure_grid(series.exposure, self.doses).times
        return series.times if series.baseline is None else np.append(series.times, series.baseline)

    @cached_property
    def times(self) -> Floats:
        return np.unique(np.concatenate([self.solved_at(series) for series in self.series]))


def series_of(study: Study) -> list[Series]:
    """A study's rows, output by output."""
    censoring = None if study.lloq is None or study.blq_value is None else (study.lloq, study.blq_value)
    outputs = np.array(study.outputs, object)
    return [
        Series(output, study.times[outputs == output], study.baseline, censoring, study.exposure)
        for output in dict.fromkeys(study.outputs)
    ]


def population_of(study: Study) -> Population | None:
    return (study.population or Population()).given(study.at) if study.at else study.population


def design_of(studies: list[Study]) -> Design:
    """The design that entries for the same subjects share."""
    series = tuple(series for study in studies for series in series_of(study))
    return Design(studies[0].doses, series, population_of(studies[0]), studies[0].occasions)
