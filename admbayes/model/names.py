"""Which names a model may declare, and which mean something unless it declares them."""

import re

from admbayes.errors import InputError
from admbayes.model.expression import Expr, symbol
from admbayes.model.functions import CONSTANTS
from admbayes.model.structure import ARM_DOSE, TIME, last_dose_amount, last_dose_time

_RESERVED = {"t", "time", "if", "else", "for", "while", "repeat", "function", "NULL", *CONSTANTS}
_IMPLICIT = {
    "time": TIME,
    "dose": ARM_DOSE,
    "tad": TIME - last_dose_time(),
    "tlast": last_dose_time(),
    "podo": last_dose_amount(),
}
_RECORD_COLUMNS = {"amt", "evid", "cmt", "dv", "dvid", "id", "mdv", "addl", "newind", "tafd", "tfirst"}


def is_name(name: object) -> bool:
    valid = isinstance(name, str) and re.fullmatch(r"([^\W\d]|\.(?!\d))[\w.]*", name)
    return bool(valid) and name not in _RESERVED


def check_name(name: str) -> str:
    if not is_name(name):
        reason = "it is reserved" if name in _RESERVED else "use letters, digits, `.` and `_`, and start with a letter"
        raise InputError(f"{name!r} cannot be a name in a model: {reason}. Rename it.")
    return name


def is_scratch(name: str) -> bool:
    """Whether `name` is of the form that the writer gives to unnamed parts. Those stay out of the definitions."""
    return re.fullmatch(r"tmp\.\d+", name) is not None


def undeclared(name: str) -> Expr:
    """What a name means when the model does not declare it: time, the dose, a constant or else a covariate."""
    if name in CONSTANTS:
        return CONSTANTS[name]
    if name == "t" or name.lower() in _IMPLICIT:
        return _IMPLICIT.get(name.lower(), TIME)
    if name.lower() in _RECORD_COLUMNS:
        raise InputError(
            f"`{name}` belongs to a subject's records, which summaries do not have. "
            "Equations can read `time`, `dose`, `tad()`, `podo()` and covariates."
        )
    return symbol("covariate", check_name(name))
