"""A prior as data: a family with numbers, and optional truncation."""

import copy
import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from admbayes.errors import InputError, unknown
from admbayes.inference.families import FAMILIES
from admbayes.kernels.native import Floats


class Prior:
    """A continuous distribution, named and parameterised as in PyMC: `Prior("Normal", mu=0, sigma=1)`.

    `lower` and `upper` are the interval of Uniform, Beta, LogitNormal and Triangular, and truncate any other family.
    """

    def __init__(self, family: str, **numbers: float) -> None:
        if family not in FAMILIES:
            raise unknown("family of priors", family, FAMILIES)
        known = FAMILIES[family]
        for name in numbers.keys() - {*known.numbers, "lower", "upper"}:
            raise unknown("argument", name, known.numbers, f"{family} prior")
        given = {"lower": -math.inf, "upper": math.inf} | known.numbers | numbers
        checked: dict[str, float] = {}
        for name, value in given.items():
            if not isinstance(value, Real) or math.isnan(value) or (name in known.numbers and math.isinf(value)):
                raise InputError(f"{family} prior: {name} is {value!r}. Give it as one finite number.")
            checked[name] = float(value)
            if name in known.positive and checked[name] <= 0:
                raise InputError(f"{family} prior: {name} is {value}, but it must be above 0.")
        self.family = family
        self.numbers = {name: checked[name] for name in known.numbers}
        self.lower, self.upper = self._whole_support()
        self._cut(checked["lower"], checked["upper"])
        if family == "Triangular" and not self.lower <= self.numbers["c"] <= self.upper:
            raise InputError("Triangular prior: its peak c must lie between lower and upper.")

    def _whole_support(self) -> tuple[float, float]:
        return FAMILIES[self.family].support(*self.numbers.values())

    def _cut(self, lower: float, upper: float) -> None:
        if not max(self.lower, lower) < min(self.upper, upper):
            raise InputError(f"The prior {self} allows no value between {lower:g} and {upper:g}. Widen one of them.")
        self.lower, self.upper = max(self.lower, float(lower)), min(self.upper, float(upper))

    def truncated(self, lower: float = -math.inf, upper: float = math.inf) -> "Prior":
        """A copy that allows only values between `lower` and `upper`."""
        cut = copy.copy(self)
        cut._cut(lower, upper)
        return cut

    @property
    def flat(self) -> bool:
        """Whether it is Flat or HalfFlat, which cannot be drawn from and add no Jacobian to a mode."""
        return FAMILIES[self.family].frozen is None

    def _truncation(self) -> dict[str, float]:
        lower, upper = self._whole_support()
        ends = {"lower": (self.lower, lower), "upper": (self.upper, upper)}
        return {end: cut for end, (cut, whole) in ends.items() if cut != whole}

    def __repr__(self) -> str:
        text = f"{self.family}({', '.join(f'{name}={value:.4g}' for name, value in self.numbers.items())})"
        return f"{text} on ({self.lower:.4g}, {self.upper:.4g})" if self._truncation() else text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.family, *self.numbers.values(), self.lower, self.upper))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        return {"family": self.family, "numbers": dict(self.numbers), "truncation": self._truncation()}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Prior":
        return cls(data["family"], **data["numbers"]).truncated(**data["truncation"])

    def _scipy(self) -> tuple[Any, bool, float, float]:
        """The whole distribution, and its tail probabilities at the two ends, counted from the nearer tail."""
        from scipy import stats

        frozen = FAMILIES[self.family].frozen
        if frozen is None:
            raise InputError(f"The prior {self} is improper, so nothing can be drawn from it. Give a proper prior.")
        whole = frozen(stats, *self.numbers.values())
        from_above = whole.cdf(self.lower) > 0.5
        tail = whole.sf if from_above else whole.cdf
        return whole, from_above, tail(self.lower), tail(self.upper)

    def quantile(self, probability: ArrayLike) -> Floats:
        whole, from_above, first, last = self._scipy()
        return (whole.isf if from_above else whole.ppf)(first + (last - first) * np.asarray(probability))

    def normal_scores(self, values: ArrayLike) -> Floats:
        """`values` on the scale where this prior is standard normal."""
        from scipy.special import ndtri

        if self.family == "Normal" and not self._truncation():
            return (np.asarray(values) - self.numbers["mu"]) / self.numbers["sigma"]
        whole, from_above, first, last = self._scipy()
        probability = ((whole.sf if from_above else whole.cdf)(values) - first) / (last - first)
        return ndtri(np.clip(probability, 1e-12, 1 - 1e-12))

    def from_normal_scores(self, scores: Floats) -> tuple[Floats, Floats]:
        """The inverse of `normal_scores`, and its slope."""
        from scipy.special import ndtr

        if self.family == "Normal" and not self._truncation():
            return self.numbers["mu"] + self.numbers["sigma"] * scores, np.full_like(scores, self.numbers["sigma"])
        values = self.quantile(ndtr(scores.clip(-7, 7)))
        return values, np.exp(-0.5 * scores**2 - self.logpdf(values)) / math.sqrt(2 * math.pi)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        return self.quantile(rng.random(size))

    def logpdf(self, values: ArrayLike) -> Floats:
        """The normalised log density, which is 0 throughout a flat prior's support."""
        x = np.asarray(values, float)
        inside = (x >= self.lower) & (x <= self.upper)
        if self.flat:
            return np.where(inside, 0.0, -np.inf)
        whole, _, first, last = self._scipy()
        return np.where(inside, whole.logpdf(x) - np.log(abs(last - first)), -np.inf)


def as_prior(given: Any, place: str = "A prior") -> Prior:
    """Read a `Prior`, an unnamed PyMC distribution or a PreliZ distribution. Errors open with `place`."""
    if isinstance(given, Prior):
        return given
    try:
        library = type(given).__module__.partition(".")[0]
        if library == "preliz":
            return _from_preliz(given)
        if library == "pytensor" and hasattr(getattr(getattr(given, "owner", None), "op", None), "dist_params"):
            return _from_pymc(given)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    raise InputError(
        f"{place} is {given!r}. Give an unnamed PyMC distribution, such as pm.HalfNormal.dist(1), or a PreliZ one."
    )


def _from_preliz(given: Any) -> Prior:
    name = type(given).__name__
    if name == "Truncated":
        return _from_preliz(given.dist).truncated(float(given.lower), float(given.upper))
    if not getattr(given, "is_frozen", False):
        raise InputError(f"the {name} distribution has no numbers yet. Give it its parameters.")
    if name == "ChiSquared":
        return Prior("Gamma", alpha=_number(given.nu) / 2, beta=0.5)
    if name == "TruncatedNormal":
        return Prior("Normal", **{key: _number(getattr(given, key)) for key in ("mu", "sigma", "lower", "upper")})
    family = "Beta" if name == "BetaScaled" else name
    if family not in FAMILIES:
        raise unknown("family of priors", family, FAMILIES)
    return Prior(
        family, **{key: _number(getattr(given, key)) for key in FAMILIES[family].numbers if hasattr(given, key)}
    )


def _number(value: Any) -> float:
    if np.size(value) != 1:
        raise InputError("the distribution has several components. Give one scalar distribution per name.")
    return float(np.asarray(value).item())


def _constant(variable: Any) -> float:
    from pymc.pytensorf import rvs_in_graph

    if rvs_in_graph(variable):
        raise InputError("its numbers depend on another random variable. Give constants, or extend `pymc_model`.")
    return _number(variable.data if hasattr(variable, "data") else variable.eval(mode="FAST_COMPILE"))


def _from_pymc(given: Any) -> Prior:
    node = given.owner
    if any(length != 1 for length in given.type.shape):
        raise InputError("the distribution has several components. Give one scalar distribution per name.")
    if hasattr(node.op, "base_rv_op"):
        *inputs, lower, upper = (variable for variable in node.inputs if hasattr(variable.type, "dtype"))
        base = node.op.base_rv_op
        numbers = [_constant(variable) for variable in inputs[len(inputs) - len(base.ndims_params) :]]
        return _from_operator(base, numbers).truncated(_constant(lower), _constant(upper))
    if getattr(node.op, "ndims_params", None) is None:
        raise unknown("family of priors", type(node.op).__name__.removesuffix("RV"), FAMILIES)
    return _from_operator(node.op, [_constant(variable) for variable in node.op.dist_params(node)])


def _from_operator(operator: Any, numbers: list[float]) -> Prior:
    """PyMC's operators hold some numbers in another form than its constructors take."""
    name = (operator.name or type(operator).__name__.removesuffix("RV")).replace("_", "").lower()
    if name == "truncatednormal":
        return Prior("Normal", mu=numbers[0], sigma=numbers[1]).truncated(*numbers[2:])
    if name in ("exponential", "gamma"):
        numbers = [*numbers[:-1], 1 / numbers[-1]]
    elif name in ("halfnormal", "halfcauchy"):
        numbers = numbers[-1:]
    elif name == "triangular":
        numbers = [numbers[1], numbers[0], numbers[2]]
    elif name == "wald" and numbers[2] != 0:
        raise InputError("a shifted Wald distribution cannot be a prior. Leave out alpha.")
    spellings = {family.lower(): family for family in FAMILIES} | {"t": "StudentT", "invgamma": "InverseGamma"}
    if name not in spellings:
        raise unknown("family of priors", name, FAMILIES)
    return Prior(spellings[name], **dict(zip(FAMILIES[spellings[name]].numbers, numbers, strict=False)))
