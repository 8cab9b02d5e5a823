"""How each kind of outcome meets the linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from admbayes.errors import unknown
from admbayes.kernels import network as kernel
from admbayes.kernels.native import Floats


@dataclass(frozen=True)
class Link:
    name: str
    code: int
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    effect: str  # what a difference on this scale is called


def _cloglog(p: Floats) -> Floats:
    return np.log(-np.log1p(-p))


def _inverse_cloglog(eta: Floats) -> Floats:
    return -np.expm1(-np.exp(np.minimum(eta, 50)))


# The first link of each family is its default. A network of contrasts alone has no family.
_LINKS: dict[str | None, list[Link]] = {
    "binomial": [
        Link("logit", kernel.LOGIT, special.logit, special.expit, "Log odds ratio"),
        Link("probit", kernel.PROBIT, special.ndtri, special.ndtr, "Probit difference"),
        Link("cloglog", kernel.CLOGLOG, _cloglog, _inverse_cloglog, "Log hazard ratio"),
    ],
    "poisson": [Link("log", kernel.LOG, np.log, np.exp, "Log rate ratio")],
    "normal": [
        Link("identity", kernel.IDENTITY, np.positive, np.positive, "Mean difference"),
        Link("log", kernel.LOG, np.log, np.exp, "Log ratio of means"),
    ],
    None: [Link("identity", kernel.IDENTITY, np.positive, np.positive, "Effect")],
}
FAMILY_CODES = {"binomial": kernel.BINOMIAL, "poisson": kernel.POISSON, "normal": kernel.NORMAL, None: kernel.NORMAL}
STATISTICS = {"binomial": "proportion", "poisson": "rate", "normal": "mean", None: "contrast"}


def choose_link(family: str | None, name: str | None) -> Link:
    for link in _LINKS[family]:
        if name in (None, link.name):
            return link
    raise unknown(f"link for {family or 'contrast'} data", name, [link.name for link in _LINKS[family]])
