"""A paper's fitted model as evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from admbayes.errors import InputError, unknown
from admbayes.evidence.checks import MAX_STRATA_NODES, by_name, finite_or_none, interval, names, number
from admbayes.evidence.cohort import subjects_of
from admbayes.evidence.dose import Dose
from admbayes.evidence.routes import resolve_doses
from admbayes.evidence.study import Study, naming

if TYPE_CHECKING:
    from admbayes.model.model import Model


class PublishedModel(Study):
    """A model with the design of the trial that it was fitted to. Its `mean` and `sd` are gaps: the model implies them.

    `n` and `times` are the trial's real ones; `n` defaults to the rows of a DataFrame `population`. With several
    outputs, each is observed at all `times`, or `times` maps each output to its own. `estimates` replace the model's
    initial values. `at` fixes covariates, `by` names those whose subgroups the paper reported, `ranges` are the limits
    of enrolment, and `strata_nodes` is the number of strata along a continuous covariate. `population` is kept as it
    was given, before `at` and `ranges` apply. `times` and `dose` are in the units of its own model, which are converted
    to the analysis model's; between moles and grams that takes the `molar_mass`, in g/mol.
    """

    model: Model
    by: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]
    strata_nodes: int
    own_doses: tuple[Dose, ...]  # for its own model; once prepared, `doses` and `outputs` are for the analysis model
    own_names: dict[str, str]  # its own model's name for an output, where the analysis model's differs

    def __init__(
        self,
        name: str,
        model: Any,
        *,
        n: Any = None,
        times: Any,
        dose: Any,
        estimates: Mapping[str, float] | None = None,
        arm: str | None = None,
        output: str | Sequence[str] | None = None,
        population: Any = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        ranges: Mapping[str, Any] | None = None,
        strata_nodes: int | None = None,
        labels: Mapping[str, Any] | None = None,
        occasions: Sequence[float] = (),
        molar_mass: float | None = None,
    ) -> None:
        with naming(f"Study {name!r}"):
            if not hasattr(model, "structure"):
                raise InputError("model must be a Model. Read it with read_model or parse_model first.")
            model = model.update(by_name(estimates, "estimates", "{'tcl': 1.6}"))
            if n is None and not hasattr(population, "columns"):
                raise InputError("give n, the number of subjects that the model was fitted to. It sets the weight.")
            declared = [item.name for item in model.structure.outputs]
            if not isinstance(times, Mapping):
                times = dict.fromkeys(names(output) or declared, times)
            for key in times:
                if key not in declared:
                    raise unknown("output of its model", key, declared)
            rows = [(key, time) for key, each in times.items() for time in np.ravel(each)]
        n = len(subjects_of(population)) if n is None else n
        design = dose, population, at, labels, occasions, {"time": model.structure.time_unit, "molar_mass": molar_mass}
        self._describe(name, arm, n, [time for _, time in rows], [key for key, _ in rows], *design)
        with naming(self.place):
            by = names(by)
            for covariate in by:
                if covariate not in model.structure.covariates:
                    raise InputError(
                        f"by names {covariate!r}, which its model does not read, so the subgroups would show an effect"
                        " of zero that the paper never found. Enter each subgroup's own model as an arm, with at=."
                    )
            nodes = number(9 if strata_nodes is None else strata_nodes, "strata_nodes", least=1)
            if nodes % 1 or nodes > MAX_STRATA_NODES:
                raise InputError(f"strata_nodes must be a whole number from 1 to {MAX_STRATA_NODES}, not {nodes:g}.")
            ranges = by_name(ranges, "ranges", "{'WT': (50, 90)}")
            cuts = {str(key): interval(ends, f"the range of {key}") for key, ends in ranges.items()}
            gaps = np.full(self.times.size, np.nan)
            vars(self).update(model=model, by=by, ranges=cuts, strata_nodes=int(nodes), mean=gaps, sd=gaps)
            vars(self).update(own_doses=resolve_doses(self.doses, model.structure), own_names={})
            self._sort()

    @property
    def own_outputs(self) -> tuple[str, ...]:
        """Each row's output, as its own model names it."""
        return tuple(self.own_names.get(name, name) for name in self.outputs)

    @property
    def conditional(self) -> tuple[str, ...]:
        """The covariates on which the paper reported a contrast: its model estimated their effect, or `by` has them."""
        from admbayes.model.roles import estimated_covariates

        structure = self.model.structure
        reported = {*estimated_covariates(structure), *self.by}
        return tuple(name for name in structure.covariates if name in reported and name not in self.at)

    def to_data(self) -> dict[str, Any]:
        ranges = {name: finite_or_none(ends) for name, ends in self.ranges.items()}
        own = {"model": self.model.to_nlmixr2(), "own_doses": [dose.to_data() for dose in self.own_doses]}
        return Study.to_data(self.replace(model=None)) | own | {"ranges": ranges}

    @staticmethod
    def model_from_data(data: Mapping[str, Any]) -> dict[str, Any]:
        from admbayes.model.parser import parse_model

        ranges = {name: interval(ends, name) for name, ends in data["ranges"].items()}
        doses = tuple(map(Dose.from_data, data["own_doses"]))
        return {"model": parse_model(data["model"]), "ranges": ranges, "own_doses": doses}
