"""A model with every name resolved: what the rest of the package reads.

Expressions are fully inlined. Their symbols are of kind "theta", "eta", "covariate" or "state", or one of those
made below. `linCmt()` has become compartments.
"""

import math
from dataclasses import dataclass
from typing import Literal

from admbayes.model.expression import ONE, ZERO, Expr, symbol

TIME = symbol("time")
ARM_DOSE = symbol("dose")  # the amount of the arm's first dose; zero with no dose


def last_dose_time(compartment: str = "") -> Expr:
    """When the latest dose reached `compartment`, or any compartment; zero before the first."""
    return symbol("last_dose_time", compartment)


def last_dose_amount(compartment: str = "") -> Expr:
    """The amount of that dose, before bioavailability; zero before the first."""
    return symbol("last_dose_amount", compartment)


@dataclass(frozen=True)
class Theta:
    name: str
    value: float
    lower: float = -math.inf
    upper: float = math.inf
    fixed: bool = False
    label: str | None = None


@dataclass(frozen=True)
class EtaBlock:
    """Random effects that are jointly normal with mean zero, and independent of every other block."""

    names: tuple[str, ...]
    covariance: tuple[tuple[float, ...], ...]
    fixed: bool = False
    level: Literal["subject", "occasion"] = "subject"


@dataclass(frozen=True)
class Compartment:
    name: str
    derivative: Expr
    initial: Expr = ZERO
    bioavailability: Expr = ONE
    lag: Expr = ZERO
    rate: Expr | None = None
    duration: Expr | None = None


@dataclass(frozen=True)
class Residual:
    """How an observation scatters around its output's prediction.

    "normal" and "t" add noise on the scale of `transform`, with an SD made of `add` and `prop * |f| ** power`,
    summed as variances or, with `summed_sd`, as SDs. For "pois" and "nbinom" the prediction is the mean; for
    "binom" it is the probability; for "beta" it is the mean and `size` the sum of the two shapes; for "ordinal" it
    is the mean of `scores` under `probabilities`.
    """

    family: Literal["normal", "t", "pois", "binom", "nbinom", "beta", "ordinal"] = "normal"
    add: Expr = ZERO
    prop: Expr = ZERO
    power: Expr = ONE
    summed_sd: bool = False
    transform: Literal["none", "lnorm", "boxCox", "yeoJohnson", "logitNorm", "probitNorm"] = "none"
    shape: Expr = ONE  # lambda of boxCox and yeoJohnson
    low: float = 0.0
    high: float = 1.0
    df: Expr = ZERO
    ar: Expr = ZERO  # the correlation of residuals one unit of time apart
    size: Expr = ONE
    probabilities: tuple[Expr, ...] = ()
    scores: tuple[float, ...] = ()


@dataclass(frozen=True)
class Output:
    name: str
    prediction: Expr
    residual: Residual
    positive: bool | None = None  # as declared; None leaves it to the equations
    unit: str | None = None


@dataclass(frozen=True)
class Structure:
    thetas: tuple[Theta, ...]
    eta_blocks: tuple[EtaBlock, ...]
    covariates: tuple[str, ...]
    compartments: tuple[Compartment, ...]  # the first takes a dose that names none
    outputs: tuple[Output, ...]
    definitions: tuple[tuple[str, Expr], ...] = ()  # each named quantity, such as cl, at its last assignment
    time_unit: str | None = None
    dose_unit: str | None = None

    @property
    def etas(self) -> tuple[str, ...]:
        return tuple(name for block in self.eta_blocks for name in block.names)
