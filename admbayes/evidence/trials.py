"""The studies of a network: arms, contrasts or individual subjects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from admbayes.errors import InputError
from admbayes.evidence.columns import Columns
from admbayes.kernels.native import Floats, Ints

_DIFFERENCE, _SE = ("diff", "yi"), ("se", "sei", "sem")
COLUMNS = (
    "study",
    "treatment",
    "events",
    "n",
    "exposure",
    "mean",
    "sd",
    *_DIFFERENCE,
    *_SE,
    "comparator",
    "baseline_se",
)
SUBJECT_COLUMNS = ("study", "treatment", "outcome", "events", "y", "exposure")
_FORMS = (
    "Give events and n; events and exposure; mean with sd and n, or with se; or contrasts as diff and se. "
    "`columns=` maps these names to yours."
)


@dataclass(frozen=True)
class Trial:
    """One study. `observed` has a value per arm, per subject, or per arm after the first (its contrast with that)."""

    name: str
    kind: str  # "arms", "individuals" or "contrasts"
    family: str | None  # "binomial", "poisson" or "normal"; contrasts are on whatever scale the network has
    treatments: tuple[str, ...]
    observed: Floats
    size: Floats  # each value's n, exposure or standard error
    arm: Ints  # each value's place in `treatments`
    n: Floats  # subjects per arm, NaN where unknown
    rows: Columns
    covariance: Floats | None = None  # of the contrasts

    @property
    def is_uniform(self) -> bool:
        """Whether no one had an event, or everyone did."""
        everyone = self.family == "binomial" and np.array_equal(self.observed, self.size)
        return everyone or (self.family in ("binomial", "poisson") and not self.observed.any())


def _optional_n(rows: Columns) -> Floats:
    return rows.numbers("n", blanks=True, positive=True) if rows.filled("n") else np.full(len(rows), np.nan)


def _distinct_treatments(rows: Columns) -> tuple[str, ...]:
    treatments = rows.names("treatment")
    rule = "The study has that treatment already. Pool the two arms, or give them different names."
    rows.require(~pd.Index(treatments).duplicated(), "treatment", rule)
    return tuple(treatments)


def _arms(name: str, rows: Columns) -> Trial:
    if rows.filled("events") and rows.filled("mean"):
        raise InputError(f"Study {name} has both events and mean. Keep the one that is the outcome.")
    if rows.filled("events"):
        observed = rows.numbers("events", count=True)
        if rows.filled("exposure"):
            family, size = "poisson", rows.numbers("exposure", positive=True)
        else:
            family, size = "binomial", rows.numbers("n", positive=True, count=True)
            rows.require(observed <= size, "events", "It cannot exceed n. For repeated events, give exposure.")
    elif rows.filled("mean") and rows.filled("sd", *_SE):
        family, observed = "normal", rows.numbers("mean")
        error = rows.filled(*_SE)
        size = rows.numbers(error, blanks=bool(rows.filled("sd")), positive=True) if error else observed * np.nan
        if rows.filled("sd"):
            from_sd = rows["sd"].notna().to_numpy() | np.isnan(size)
            part, size = rows.rows(from_sd), size.copy()
            size[from_sd] = part.numbers("sd", positive=True) / np.sqrt(part.numbers("n", positive=True))
    else:
        raise InputError(f"Study {name} has no complete outcome. {_FORMS}")
    treatments = _distinct_treatments(rows)
    return Trial(name, "arms", family, treatments, observed, size, np.arange(len(rows)), _optional_n(rows), rows)


def _contrasts(name: str, rows: Columns, difference: str) -> Trial:
    """Contrasts with one baseline arm, whose own row is blank or whose name is in `comparator`; or every pair."""
    error = rows.filled(*_SE) or "se"
    values, errors = rows.numbers(difference, blanks=True), rows.numbers(error, blanks=True, positive=True)
    rows.require(np.isnan(values) | ~np.isnan(errors), error, "Every contrast needs its standard error.")
    if rows.filled("comparator"):
        pairs = list(zip(rows.names("comparator"), rows.names("treatment"), strict=True))
        rows.require(~np.isnan(values), difference, "Fill it in, or leave the row out.")
        rows.require([first != second for first, second in pairs], "comparator", "It must differ from treatment.")
        rows.require(~pd.Index(map(frozenset, pairs)).duplicated(), "treatment", "The study has that pair already.")
        counts = Counter([*(first for first, _ in pairs), *(second for _, second in pairs)])
        treatments = tuple(treatment for treatment, _ in counts.most_common())
        n = np.full(len(treatments), np.nan)
        given = rows.filled("baseline_se")
        baseline_se = np.nanmean(rows.numbers(given, blanks=True, positive=True)) if given else np.nan
    else:
        order = np.argsort(~np.isnan(values), kind="stable")
        if np.isnan(values).sum() != 1:
            raise InputError(
                f"Study {name} does not say what its contrasts are against. Give its baseline arm one row with a blank "
                f"{difference}, or add a column `comparator`."
            )
        rows, baseline_se = rows.rows(order), errors[order[0]]
        treatments, n = _distinct_treatments(rows), _optional_n(rows)
        pairs = [(treatments[0], treatment) for treatment in treatments[1:]]
        values, errors = values[order[1:]], errors[order[1:]]

    count = len(treatments)
    differences, variances = np.zeros((count, count)), np.where(np.eye(count), 0, np.nan)
    for pair, value, se in zip(pairs, values, errors, strict=True):
        i, j = map(treatments.index, pair)
        differences[i, j], differences[j, i], variances[i, j], variances[j, i] = value, -value, se**2, se**2
    observed, own = differences[0, 1:], variances[0, 1:]
    covariance = (own[:, None] + own - variances[1:, 1:]) / 2
    covariance[np.isnan(covariance)] = baseline_se**2
    if np.isnan(own).any() or np.isnan(covariance).any():
        raise InputError(
            f"Study {name} has {count} arms, so its contrasts are correlated. Give each against one baseline arm, with "
            f"that arm's own standard error ({error} on its row, or a column `baseline_se`), or give every pair."
        )
    if np.linalg.eigvalsh(covariance)[0] <= 1e-10 * own.max():
        raise InputError(
            f"Study {name}: its standard errors cannot all be right. An arm's is below that of each of its contrasts."
        )
    if np.any(np.abs(differences[1:, 1:] - (observed - observed[:, None])) > 0.25 * np.sqrt(variances[1:, 1:])):
        raise InputError(f"Study {name}: its contrasts do not add up. Check that each is treatment less comparator.")
    return Trial(name, "contrasts", None, treatments, observed, np.sqrt(own), np.arange(1, count), n, rows, covariance)


def _by_study(table: Columns) -> list[tuple[str, Columns]]:
    table.names("treatment")
    codes, names = pd.factorize(table.names("study"))
    return [(name, table.rows(np.flatnonzero(codes == code))) for code, name in enumerate(names)]


def read_trials(table: Columns) -> list[Trial]:
    """Each study is read as arms or as contrasts, by the columns that it fills."""
    trials = []
    for name, rows in _by_study(table):
        difference = None if rows.filled("events", "mean") else rows.filled(*_DIFFERENCE)
        trials.append(_contrasts(name, rows, difference) if difference else _arms(name, rows))
    return trials


def read_individuals(table: Columns, family: str | None) -> list[Trial]:
    """A row per subject, with `study, treatment, outcome`. `family` is that of the network's arms, if it has any."""
    column = table.filled("outcome", "events", "y") or "outcome"
    binary = np.isin(table.numbers(column), (0, 1))
    family = family or ("poisson" if table.filled("exposure") else "binomial" if binary.all() else "normal")
    if family == "binomial":
        table.require(binary, column, "The network's outcome is binary, so it must be 0 or 1.")
    trials = []
    for name, rows in _by_study(table):
        arm, treatments = pd.factorize(rows.names("treatment"))
        observed = rows.numbers(column, count=family == "poisson")
        size = rows.numbers("exposure", positive=True) if family == "poisson" else np.ones(len(rows))
        if family == "normal" and not pd.Series(observed).groupby(arm).std().max() > 0:
            raise InputError(f"Study {name}: no two subjects in an arm differ, so it has no SD. Give it as arms.")
        n = np.bincount(arm).astype(float)
        trials.append(Trial(name, "individuals", family, tuple(treatments), observed, size, arm, n, rows))
    return trials


def common_family(trials: Sequence[Trial]) -> str | None:
    examples = {trial.family: trial.name for trial in trials if trial.family}
    if len(examples) > 1:
        mixture = ", ".join(f"study {name} is {family}" for family, name in examples.items())
        raise InputError(
            f"The outcomes are of different kinds: {mixture}. Fill in the gaps, or give some as contrasts."
        )
    return next(iter(examples), None)


def components(trials: Sequence[Trial]) -> list[list[str]]:
    """The groups of treatments that studies link, directly or through others."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(treatment for trial in trials for treatment in trial.treatments)
    for trial in trials:
        for treatment in trial.treatments[1:]:
            linked.merge(trial.treatments[0], treatment)
    return sorted(sorted(group) for group in linked.subsets())


def check_network(trials: Sequence[Trial]) -> None:
    for name, count in Counter(trial.name for trial in trials).items():
        if count > 1:
            raise InputError(f"Study {name} is in both `data` and `individuals`, so it would count twice. Keep one.")
    for trial in trials:
        if len(trial.treatments) < 2:
            raise InputError(f"Study {trial.name} has one arm, so it compares nothing. Add an arm, or leave it out.")
    if len(groups := components(trials)) > 1:
        listed = "; ".join(f"({', '.join(group)})" for group in groups)
        raise InputError(
            f"The network is disconnected: no study links these {len(groups)} groups of treatments: {listed}. "
            "Check the treatments' spelling, or analyse each group apart."
        )


def direct_comparisons(trials: Sequence[Trial], order: Sequence[str]) -> pd.DataFrame:
    """Each pair that some study compares: how many do, and whether the other studies link the pair too."""
    counts = Counter(pair for trial in trials for pair in combinations(sorted(trial.treatments, key=order.index), 2))
    rows = []
    for pair in sorted(counts, key=lambda pair: (order.index(pair[0]), order.index(pair[1]))):
        others = components([trial for trial in trials if not set(pair) <= set(trial.treatments)])
        rows.append((*pair, counts[pair], any(set(pair) <= set(group) for group in others)))
    return pd.DataFrame(rows, columns=["comparator", "treatment", "studies", "indirect"])
