"""The names under which tables and models know the usual covariates."""

import re

_SPELLINGS = {
    "WT": "wt weight bw bwt wgt bodyweight bodywt tbw",
    "AGE": "age",
    "HT": "ht height hgt",
    "BSA": "bsa bodysurfacearea",
    "BMI": "bmi bodymassindex",
    "CRCL": "crcl clcr creatinineclearance",
    "EGFR": "egfr gfr",
    "FFM": "ffm fatfreemass",
    "LBM": "lbm lbw leanbodymass",
    "ALB": "alb albumin",
    "SCR": "scr creat creatinine serumcreatinine",
    "FEMALE": "female females women sexf",
    "MALE": "male males men sexm",
    "SEX": "sex gender",
}
_USUAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
SEXES = ("FEMALE", "MALE", "SEX")
POSITIVE = frozenset(_SPELLINGS) - frozenset(SEXES)


def usual_name(name: str) -> str | None:
    """Our name for a well-known covariate, however it is spelt."""
    return _USUAL.get(re.sub(r"[\W_]", "", name.lower()))


def same_trait(a: str, b: str) -> bool:
    """Whether two covariates tell of one thing, perhaps in different codings, as MALE and SEXF do."""
    return same_covariate(a, b) or usual_name(a) in SEXES and usual_name(b) in SEXES


def same_covariate(a: str, b: str) -> bool:
    return (usual_name(a) or a.casefold()) == (usual_name(b) or b.casefold())
