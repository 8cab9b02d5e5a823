"""Margins and correlations from a table of subjects."""

import itertools
import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from admbayes.errors import InputError
from admbayes.evidence.covariate_names import POSITIVE, usual_name
from admbayes.evidence.margins import Categorical, Fixed, LogNormal, Margin, Normal, text_codes

_IDENTIFIERS = ("id", "subject", "subj", "subjid", "usubjid", "patient")
_MOST_NUMBERED_LEVELS = 6
_CHANCE = 3.0  # standard errors within which a category's association with another covariate is taken as none


def subjects_of(table: Any) -> Any:
    """A row for each subject, from a table that may have one for each sample: the first value of each column."""
    ids = [name for name in table.columns if str(name).lower() in _IDENTIFIERS]
    if not ids or table.columns.has_duplicates or not table.duplicated(ids).any():
        return table
    # Two studies may both have a subject 1, so a subject is a run of rows.
    return table.groupby((table[ids] != table[ids].shift()).any(axis=1).cumsum().to_numpy()).first()


def describe_cohort(table: Any) -> tuple[dict[str, Margin], dict[tuple[str, str], float]]:
    """Lognormal margins with the columns' means and SDs, proportions for categories, and the scores' correlations."""
    import pandas as pd

    if table.columns.has_duplicates or not len(table):
        raise InputError("A population's table needs a row for each subject, and a different name for each column.")
    table, margins, scores = subjects_of(table), {}, {}
    for name, column in table.reset_index(drop=True).items():
        if str(name).lower() not in _IDENTIFIERS and column.notna().any():
            margins[str(name)], score = _column(str(name), column.dropna())
            if score.nunique() > 1:
                scores[str(name)] = score
    observed = pd.DataFrame(scores).corr(min_periods=4).fillna(0)
    matrix = np.eye(len(scores))
    for (i, a), (j, b) in itertools.combinations(enumerate(scores), 2):
        value = observed.loc[a, b]
        categories = [scores[name] for name in (a, b) if isinstance(margins[name], Categorical)]
        if categories and abs(value) * math.sqrt(len(table)) < _CHANCE:
            continue
        # A level's score is the mean of the normal scores behind it, which shrinks a correlation by the scores' SD.
        matrix[i, j] = matrix[j, i] = np.clip(value / math.prod(x.std(ddof=0) for x in categories), -0.99, 0.99)
    lowest = np.linalg.eigvalsh(matrix)[0] if scores else 1
    shrink = min(1, (1 - 1e-4) / (1 - lowest)) if lowest < 1 else 1  # few subjects or gaps can make it singular
    pairs = itertools.combinations(enumerate(scores), 2)
    return margins, {(a, b): float(shrink * matrix[i, j]) for (i, a), (j, b) in pairs if matrix[i, j]}


def _column(name: str, column: Any) -> tuple[Margin, Any]:
    import pandas as pd

    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if numbers.isna().any():
        if numbers.notna().mean() > 0.5:
            raise InputError(f"The population's column {name} holds {column[numbers.isna()].iloc[0]!r} among numbers.")
        declared = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
        texts = column.astype(str).str.strip()
        texts = texts if declared else texts.groupby(texts.str.casefold()).transform("first")
        codes = {str(x): float(i) for i, x in enumerate(column.cat.categories)} if declared else text_codes(texts)
        margin, numbers = Categorical(texts.value_counts().to_dict(), codes=codes), texts.map(codes)
    elif np.isinf(numbers).any():
        raise InputError(f"The population's column {name} holds an infinite value. Correct it or leave it empty.")
    elif usual_name(name) in POSITIVE and numbers.min() < 0:
        raise InputError(f"The population's column {name} holds {numbers.min():g}. Leave a missing value empty.")
    elif isinstance(column.dtype, pd.CategoricalDtype) or _looks_coded(numbers):
        margin = Categorical(numbers.value_counts().to_dict())
    elif numbers.nunique() == 1:
        return Fixed(float(numbers.iloc[0])), numbers
    elif (numbers > 0).all():
        return LogNormal(mean=numbers.mean(), sd=numbers.std()), np.log(numbers)
    else:
        return Normal(numbers.mean(), numbers.std()), numbers
    density = np.exp(-(ndtri(np.clip(np.cumsum((0, *margin.probabilities)), 0, 1)) ** 2) / 2) / math.sqrt(2 * math.pi)
    return margin, numbers.map(dict(zip(margin.levels, -np.diff(density) / margin.probabilities, strict=True)))


def _looks_coded(numbers: Any) -> bool:
    return bool((numbers % 1 == 0).all() and numbers.abs().max() < 10 and numbers.nunique() <= _MOST_NUMBERED_LEVELS)
