"""Describing a network meta-analysis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from admbayes.analyses.fit import Fit, Settings
from admbayes.analyses.meta import MetaAnalysis, is_random
from admbayes.analyses.network import checks
from admbayes.analyses.network.covariates import Covariates, read_populations, read_terms
from admbayes.analyses.network.fit import NetworkFit, network_figure, split_row
from admbayes.analyses.network.layout import Layout, Structure, kind_of
from admbayes.analyses.network.links import choose_link
from admbayes.analyses.network.parameters import are_vague, default_parameters, pinned
from admbayes.errors import InputError, unknown
from admbayes.evidence import trials as evidence
from admbayes.evidence.columns import Columns, as_text, frame_from_dict, frame_to_dict, read_columns
from admbayes.evidence.design import require_identified
from admbayes.evidence.population import Population
from admbayes.inference.problem import Effects, Problem, Terms
from admbayes.kernels.native import Floats


def _classes(interactions: Any, treatments: Sequence[str]) -> dict[str, str]:
    reference, *others = treatments
    if not isinstance(interactions, Mapping):
        if interactions not in ("common", "independent"):
            raise unknown("kind of interactions", interactions, ("common", "independent"))
        return {treatment: "" if interactions == "common" else treatment for treatment in others}
    given = {as_text(treatment): as_text(group) for treatment, group in interactions.items()}
    for treatment in given.keys() - set(treatments):
        raise unknown("treatment", treatment, treatments, "interactions")
    classes = {treatment: given.get(treatment, treatment) for treatment in others}
    return {treatment: group for treatment, group in classes.items() if group != given.get(reference)}


class Network(MetaAnalysis):
    """Treatments compared through all the studies that link them.

        link(mean) = intercept[study] + d[treatment] + u + x' (beta + interaction[treatment])

    `data` has a row per arm: `study, treatment` with `events, n`; `events, exposure`; `mean, sd, n`; or `mean, se`.
    A study may give contrasts instead, as `diff, se`. `individuals` has a row per subject: `study, treatment, outcome`.
    `columns` maps these names to yours. Random effects `u` have SD tau, and correlation 1/2 within a study.

    `modifiers` change treatment effects and `prognostic` covariates only the outcome; each is a list of columns or
    text such as `"age + log(weight)"`. `populations` maps a study, or a (study, treatment) pair, to the Population
    over which its arms are integrated. `interactions` is "common", "independent", or each treatment's class.
    """

    fit_class = NetworkFit

    def __init__(
        self,
        data: Any = None,
        *,
        reference: Any,
        effects: str = "random",
        priors: Mapping[str, Any] | None = None,
        lower_is_better: bool = False,
        link: str | None = None,
        modifiers: str | Sequence[str] | None = None,
        prognostic: str | Sequence[str] | None = None,
        interactions: str | Mapping[str, str] = "common",
        populations: Mapping[Any, Any] | None = None,
        individuals: Any = None,
        columns: Mapping[str, str] | None = None,
        sheet: str | int | None = None,
    ) -> None:
        used = [
            name for term in read_terms(modifiers) + read_terms(prognostic) for each in term for name in each.columns
        ]
        for name in set(columns or ()) - {*evidence.COLUMNS, *evidence.SUBJECT_COLUMNS, *used}:
            raise unknown("name", name, dict.fromkeys([*evidence.COLUMNS, "outcome", *used]), "columns")

        def read(source: Any, known: Sequence[str], sheet: Any = None) -> Columns:
            mapped = {ours: theirs for ours, theirs in (columns or {}).items() if ours in (*known, *used)}
            table = read_columns(source, [*known, *used], columns=mapped, sheet=sheet)
            # With two tables, a mapped name may be in only one of them.
            mapped = {ours: theirs for ours, theirs in mapped.items() if table.find(theirs) or not table.find(ours)}
            return table.renamed(mapped).only([*known, *used])

        self._tables: dict[str, Columns] = {}
        self.trials: list[evidence.Trial] = []
        if data is not None:
            self._tables["data"] = read(data, evidence.COLUMNS, sheet)
            self.trials += evidence.read_trials(self._tables["data"])
        if individuals is not None:
            self._tables["individuals"] = read(individuals, evidence.SUBJECT_COLUMNS)
            self.trials += evidence.read_individuals(self._tables["individuals"], evidence.common_family(self.trials))
        if not self.trials:
            raise InputError("The network has no studies. Give `data`, `individuals` or both.")
        evidence.check_network(self.trials)
        self.family, self.lower_is_better = evidence.common_family(self.trials), bool(lower_is_better)
        names = sorted({treatment for trial in self.trials for treatment in trial.treatments})
        if (reference := as_text(reference)) not in names:
            raise unknown("reference treatment", reference, names)
        order = (reference, *(name for name in names if name != reference))
        classes = _classes(interactions, order)
        self.structure = Structure(order, choose_link(self.family, link), is_random(effects), classes)
        self._populations = read_populations(populations, self.trials)
        self.covariates = Covariates(self.trials, modifiers, prognostic, self._populations)
        self._options = {
            "reference": reference,
            "effects": effects,
            "lower_is_better": self.lower_is_better,
            "link": link,
            "modifiers": modifiers if isinstance(modifiers, str | None) else list(modifiers),
            "prognostic": prognostic if isinstance(prognostic, str | None) else list(prognostic),
            "interactions": interactions
            if isinstance(interactions, str)
            else {as_text(k): as_text(v) for k, v in interactions.items()},
        }
        self._omitted: list[str] = []
        self.layout = Layout(self.trials, self.covariates, self.structure)
        self._set_priors(priors)

    def _set_priors(self, priors: Mapping[str, Any] | None) -> None:
        super()._set_priors(priors)
        # Random effects that are centred within each study are orthogonal to its intercept. Otherwise the two make a
        # funnel for the sampler, and a mode shrinks tau badly. Only a narrow prior on an intercept can tell.
        given = [prior for name, prior in self._user_priors.items() if kind_of(name) == "intercept"]
        centred = self.structure.flat or not self.structure.random or are_vague(given, self.trials, self.structure)
        if centred != self.structure.centred:
            self.structure = replace(self.structure, centred=centred)
            self.layout, self._problems = Layout(self.layout.trials, self.covariates, self.structure), {}

    def _fit(self, settings: Settings) -> Fit:
        flat = settings.method == "ml"
        if (flat and not self.structure.centred) or (self.structure.flat and not flat):
            return self._changed(flat=flat)._fit(settings)
        self._check_identified(settings.method)
        return super()._fit(settings)

    def _apply_priors(self, problem: Problem, method: str) -> Problem:
        problem = super()._apply_priors(problem, method)
        return replace(problem, parameters=pinned(problem.parameters, self.trials)) if method == "ml" else problem

    def _check_identified(self, method: str) -> None:
        """A covariate's coefficient needs data that vary in it, unless the user's own prior is to decide it."""
        if not self.covariates.names or self._omitted:
            return
        layout, given = self.layout, {} if method == "ml" else self._user_priors
        names = [name for kind in ("intercept", "d", "omega") for name in layout.names if kind_of(name) == kind]
        slopes = [name for name in layout.names if kind_of(name) in ("beta", "interaction")]
        names += [name for name in slopes if name not in given and kind_of(name) not in given]
        matrix = (layout.averaging @ layout.matrix[:, [layout.place[name] for name in names]]).toarray()
        fix = "It needs studies that differ in it, or individuals. Share interactions, remove it, or give it a prior."
        require_identified(matrix, names, fix)

    @property
    def treatments(self) -> pd.DataFrame:
        """Each treatment's numbers of studies and subjects."""
        arms = pd.DataFrame([arm for trial in self.trials for arm in zip(trial.treatments, trial.n, strict=True)])
        table = pd.DataFrame(
            {"studies": arms.groupby(0).size(), "subjects": arms.groupby(0)[1].agg(lambda n: n.sum(skipna=False))}
        )
        return table.loc[list(self.structure.treatments)].rename_axis("treatment")

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each directly compared pair: its number of studies, and whether it has `indirect` evidence too."""
        return evidence.direct_comparisons(self.trials, self.structure.treatments)

    def plot(self) -> dict[str, Any]:
        """The network's diagram, which needs no fit."""
        return network_figure(self)

    def _changed(self, omitted: Iterable[str] = (), **structure: Any) -> Self:
        changed = self.with_priors({})
        changed.structure, changed._omitted = replace(self.structure, **structure), [*self._omitted, *omitted]
        kept = [trial for trial in self.trials if trial.name not in changed._omitted]
        changed.layout = Layout(kept, self.covariates, changed.structure)
        valid = {*changed.layout.names, *map(kind_of, changed.layout.names)}
        changed._user_priors = {name: prior for name, prior in self._user_priors.items() if name in valid}
        return changed.with_priors({})

    def unrelated(self) -> Self:
        """The unrelated-mean-effects model: each study's arms against its first, with no consistency assumed.

        A clearly lower DIC or tau than the consistent model's says that direct and indirect evidence disagree.
        """
        return self._changed(consistent=False, split=None)

    def split(self, comparator: Any, treatment: Any) -> Self:
        """The model in which one pair's direct evidence may differ from its indirect evidence, by `omega`."""
        pair, loops = (as_text(comparator), as_text(treatment)), self.comparisons.query("indirect")
        pairs = list(zip(loops["comparator"], loops["treatment"], strict=True))
        if pair not in pairs and pair[::-1] not in pairs:
            raise unknown("pair with both direct and indirect evidence", pair, pairs)
        return self._changed(consistent=True, split=pair)

    def node_split(self, *, executor: Executor | None = None, **fit_options: Any) -> pd.DataFrame:
        """Split each pair that has both direct and indirect evidence, in turn. `fit_options` go to `fit`.

        `p_value` is twice the smaller posterior probability that `omega`, direct less indirect, is above or below 0.
        """
        loops = self.comparisons.query("indirect")
        if loops.empty:
            raise InputError("No pair has both direct and indirect evidence, so there is nothing to split.")
        models = [self.split(*pair) for pair in zip(loops["comparator"], loops["treatment"], strict=True)]
        rows = (executor.map if executor else map)(partial(split_row, **{"progress": False} | fit_options), models)
        return pd.DataFrame(list(rows), pd.Index(loops["treatment"] + " vs " + loops["comparator"], name="comparison"))

    def _default_problem(self, method: str) -> Problem:
        layout = self.layout
        width = layout.active.shape[1]
        groups = tuple(trial.name for trial in layout.trials if width)
        names = tuple(f"u{j + 1}" for j in range(width))
        effects = Effects(groups, names, (("tau",),) * width, (1.0,) * width, layout.active if width else None)
        labels, sources = zip(*layout.terms, strict=True)
        terms = Terms(labels, sources, constant=np.bincount(layout.points["term"], layout.points["constant"]))
        parameters = default_parameters(layout.names, self.trials, self.covariates, self.structure)
        return Problem(parameters, layout.likelihood(), terms, effects)

    def _reported(self, problem: Problem, values: Floats) -> dict[str, Floats]:
        rows = {name: row for name, row in super()._reported(problem, values).items() if kind_of(name) != "intercept"}
        if pair := self.structure.split:
            indirect: Any = rows.get(f"d[{pair[1]}]", 0) - rows.get(f"d[{pair[0]}]", 0)
            rows |= {"direct": indirect + rows.get("omega", 0), "indirect": indirect}
        return rows

    def _back_transforms(self) -> dict[str, Callable[[Floats], Floats]]:
        ratios = self.structure.link.effect.startswith("Log")
        return {name: np.exp for name in self.layout.names if ratios and kind_of(name) == "d"}

    def _points(self) -> pd.DataFrame:
        return checks.reported_points(self.layout)[0]

    def _replicate(self, values: Floats, rng: np.random.Generator) -> Floats:
        return checks.replicate(self.layout, values, rng)

    def _sample_size(self) -> float:
        return len(self.layout.points)

    def _without(self, source: str) -> Self:
        return self._changed([source])

    def _to_data(self) -> dict[str, Any]:
        return {
            "tables": {name: frame_to_dict(table.frame) for name, table in self._tables.items()},
            "populations": [[*key, population.to_data()] for key, population in self._populations.items()],
            "options": self._options,
            "changes": {
                "omitted": self._omitted,
                "consistent": self.structure.consistent,
                "flat": self.structure.flat,
                "split": self.structure.split,
            },
        }

    @classmethod
    def _from_data(cls, data: dict[str, Any]) -> Self:
        tables = {name: frame_from_dict(table) for name, table in data["tables"].items()}
        populations = {(s, t) if t else s: Population.from_data(each) for s, t, each in data["populations"]}
        network = cls(**tables, populations=populations, **data["options"])
        changes = data["changes"]
        return network._changed(**changes | {"split": changes["split"] and tuple(changes["split"])})

    def __repr__(self) -> str:
        structure, covariates = self.structure, self.covariates
        kinds = pd.Series([trial.kind for trial in self.trials]).value_counts()
        lines = [
            f"Network of {len(structure.treatments)} treatments in {len(self.trials)} studies "
            f"({', '.join(f'{count} as {kind}' for kind, count in kinds.items())})",
            f"{structure.link.effect} against {structure.treatments[0]}; {self._options['effects']} effects; "
            f"{'lower' if self.lower_is_better else 'higher'} outcomes rank better",
            *["Unrelated mean effects"] * (not structure.consistent),
            *([f"Direct and indirect evidence split for {' and '.join(structure.split)}"] if structure.split else []),
            self.treatments.rename_axis(None).to_string(na_rep="", float_format="{:.0f}".format),
        ]
        for name, centre, modifies in zip(covariates.names, covariates.centre, covariates.modifies, strict=True):
            lines.append(f"{name}: {'effect modifier' if modifies else 'prognostic'}, centred at {centre:.4g}")
        lines += [f"{': '.join(filter(None, key))}: {population}" for key, population in self._populations.items()]
        return "\n".join([*lines, "Priors:", repr(self.priors)])
