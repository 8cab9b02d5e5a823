"""Writing a model in Python, on PyTensor expressions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args, get_type_hints

import numpy as np

from admbayes.errors import InputError, unknown
from admbayes.model import endpoints
from admbayes.model.compartments import LinearModel, is_linear_parameter, transit, with_dosing
from admbayes.model.expression import ZERO, Expr, symbol, symbols
from admbayes.model.names import check_name, undeclared
from admbayes.model.parameters import as_number, eta_block
from admbayes.model.structure import (
    ARM_DOSE,
    TIME,
    Compartment,
    Output,
    Residual,
    Structure,
    Theta,
    last_dose_amount,
    last_dose_time,
)

type Quantity = Any  # a number, or a scalar PyTensor expression of the model's parts

_NOISE = {"add", "prop", "power", "summed_sd", "transform", "ar", "df"}
# For each family and transform, the options that it needs and those that it may take besides.
_OPTIONS: dict[str, tuple[set[str], set[str]]] = {
    "normal": (set(), _NOISE),
    "t": ({"df"}, _NOISE),
    "binom": (set(), {"size"}),
    "nbinom": ({"size"}, set()),
    "beta": ({"size"}, set()),
    "ordinal": (set(), {"scores"}),
    **dict.fromkeys(("boxCox", "yeoJohnson"), ({"shape"}, set())),
    **dict.fromkeys(("logitNorm", "probitNorm"), (set(), {"low", "high"})),
}


def _variable(name: str, expr: Expr) -> Quantity:
    from admbayes.model.tensors import variable

    return variable(name, expr)


def _check_options(name: str, family: str, given: dict[str, Any]) -> None:
    needed: set[str] = set()
    allowed: set[str] = set()
    for field, choice in (("family", family), ("transform", given.get("transform", "none"))):
        choices = get_args(get_type_hints(Residual)[field])
        if choice not in choices:
            raise unknown(field, choice, choices, f"Output `{name}`")
        needs, takes = _OPTIONS.get(choice, (set(), set()))
        needed, allowed = needed | needs, allowed | needs | takes
    for option in given.keys() - allowed:
        raise unknown("option for this residual", option, sorted(allowed), f"Output `{name}`")
    for option in needed - given.keys():
        raise InputError(f"Output `{name}`: this residual model needs `{option}=`.")


class Builder:
    """The methods that add to a `Model`. Each returns PyTensor scalars to write further equations with."""

    def __init__(self, declared: Structure) -> None:
        self._declared = declared
        self._checked: Structure | None = None
        self._covariates: set[str] = set()
        self._awaiting_equation: set[str] = set()

    def _set(self, **fields: Any) -> None:
        self._declared, self._checked = replace(self._declared, **fields), None

    def _symbols(self) -> dict[str, str]:
        """The kind of each declared name."""
        declared = self._declared
        kinds = dict.fromkeys(self._covariates, "covariate") | dict.fromkeys(declared.etas, "eta")
        kinds |= {theta.name: "theta" for theta in declared.thetas}
        kinds |= {compartment.name: "state" for compartment in declared.compartments}
        return kinds | {name: "quantity" for name, _ in declared.definitions}

    def _new(self, name: str) -> str:
        if check_name(name) in self._symbols():
            raise InputError(f"`{name}` is already a {self._symbols()[name]} of the model. Choose another name.")
        return name

    def _expression(self, quantity: Quantity) -> Expr:
        from admbayes.model.tensors import to_expression

        expr, known = to_expression(quantity), self._symbols()
        for node in symbols([expr]):
            if node.name and known.get(node.name) != ("state" if "dose" in node.kind else node.kind):
                raise InputError(f"`{node.name}` belongs to another model. Declare it in this one.")
        return expr

    def _compartment_name(self, compartment: Quantity) -> str:
        name = compartment if isinstance(compartment, str) else self._expression(compartment).name
        names = [known.name for known in self._declared.compartments]
        if name not in names:
            raise unknown("compartment", name, names)
        return name

    def __getitem__(self, name: str) -> Quantity:
        """A theta, random effect, covariate, compartment's amount or named quantity, to write equations with."""
        known = self._symbols()
        if name not in known:
            raise unknown("name", name, known)
        return _variable(name, dict(self._declared.definitions).get(name, symbol(known[name], name)))

    def theta(
        self,
        name: str,
        value: float,
        *,
        lower: float = -math.inf,
        upper: float = math.inf,
        fixed: bool = False,
        label: str | None = None,
    ) -> Quantity:
        """A population parameter that starts at `value`."""
        value, lower, upper = (as_number(name, number) for number in (value, lower, upper))
        self._set(thetas=(*self._declared.thetas, Theta(self._new(name), value, lower, upper, bool(fixed), label)))
        return self[name]

    def eta(
        self,
        name: str,
        variance: float | None = None,
        *,
        sd: float | None = None,
        fixed: bool = False,
        level: str = "subject",
    ) -> Quantity:
        """A normal random effect with mean zero, drawn once a subject or, with `level="occasion"`, once an occasion."""
        if (variance is None) == (sd is None):
            raise InputError(f"Give `{name}` either a variance or an sd.")
        spread = as_number(name, sd if variance is None else variance)
        variance = spread * abs(spread) if variance is None else spread
        return self.etas(name, covariance=[[variance]], fixed=fixed, level=level)[0]

    def etas(self, *names: str, covariance: Any, fixed: bool = False, level: str = "subject") -> tuple[Quantity, ...]:
        """Correlated random effects, with their full covariance matrix."""
        try:
            matrix = np.array(covariance, dtype=float)
        except (TypeError, ValueError):
            matrix = np.empty(0)
        if matrix.shape != (len(set(names)), len(names)) or not np.allclose(matrix, matrix.T, atol=0, equal_nan=True):
            raise InputError(f"{', '.join(names)} need distinct names and a symmetric matrix with a row for each.")
        if level not in ("subject", "occasion"):
            raise unknown("level", level, ("subject", "occasion"))
        block = eta_block([self._new(name) for name in names], (matrix + matrix.T) / 2, bool(fixed), level)
        self._set(eta_blocks=(*self._declared.eta_blocks, block))
        return tuple(self[name] for name in names)

    def covariate(self, name: str) -> Quantity:
        """A covariate that studies describe. As in text, `DOSE` is the arm's dose and `TIME` is time."""
        meaning = undeclared(name)
        if meaning.kind == "covariate" and name not in self._covariates:
            self._covariates = self._covariates | {self._new(name)}
        return _variable(name, meaning)

    def covariates(self, *names: str) -> Any:
        """Several covariates, as a tuple; or one, by itself."""
        return self.covariate(names[0]) if len(names) == 1 else tuple(map(self.covariate, names))

    @property
    def time(self) -> Quantity:
        return _variable("time", TIME)

    @property
    def dose(self) -> Quantity:
        """The amount of the arm's first dose; zero on placebo."""
        return _variable("dose", ARM_DOSE)

    def tad(self, compartment: Quantity = None) -> Quantity:
        """The time since the latest dose, into `compartment` or any."""
        return _variable(
            "tad", TIME - last_dose_time("" if compartment is None else self._compartment_name(compartment))
        )

    def podo(self, compartment: Quantity = None) -> Quantity:
        """The amount of the latest dose, into `compartment` or any."""
        return _variable("podo", last_dose_amount("" if compartment is None else self._compartment_name(compartment)))

    def transit(
        self, compartment: Quantity, n: Quantity, mean_time: Quantity, bioavailability: Quantity = 1
    ) -> Quantity:
        """The rate at which the latest dose reaches `compartment` through `n` transit steps, for use in its `ode`."""
        parameters = map(self._expression, (n, mean_time, bioavailability))
        return _variable("transit", transit(self._compartment_name(compartment), *parameters))

    def define(self, name: str, quantity: Quantity) -> Quantity:
        """Name a quantity, such as a clearance, for summaries, plots and the written model."""
        self._set(definitions=(*self._declared.definitions, (self._new(name), self._expression(quantity))))
        return self[name]

    def compartments(self, **parameters: Quantity) -> Quantity:
        """The central concentration of one to three compartments, with the parameters of `linCmt()`.

        Give `cl` and `v`; add `q` and `vp`, then `q2` and `vp2`, for peripheral compartments and `ka` for a depot.
        """
        values = {name: self._expression(value) for name, value in parameters.items()}
        unread = dict(values)
        made, concentration = LinearModel(values, lambda name: unread.pop(name, values[name])).build()
        for name in unread:
            reason = "does not go with the others" if is_linear_parameter(name) else "is not one of its parameters"
            raise InputError(f"compartments(): `{name}` {reason}. Give cl and v, and any of ka, q, vp, q2 and vp2.")
        for compartment in made:
            self._new(compartment.name)
        self._set(compartments=(*made, *self._declared.compartments))
        for name, value in values.items():
            if name not in self._symbols() and value not in dict(self._declared.definitions).values():
                self._set(definitions=(*self._declared.definitions, (name, value)))
        return _variable("concentration", concentration)

    def state(self, name: str) -> Quantity:
        """The amount in a new compartment, whose equation `ode` then gives. Doses go to the first by default."""
        self._set(compartments=(*self._declared.compartments, Compartment(self._new(name), ZERO)))
        self._awaiting_equation = self._awaiting_equation | {name}
        return self[name]

    def states(self, *names: str) -> Any:
        """Several new compartments, as a tuple; or one, by itself."""
        return self.state(names[0]) if len(names) == 1 else tuple(map(self.state, names))

    def _change(self, name: str, **quantities: Quantity) -> None:
        given: dict[str, Any] = {key: self._expression(value) for key, value in quantities.items() if value is not None}
        changed: list[Compartment] = []
        for compartment in self._declared.compartments:
            if compartment.name == name:
                compartment = replace(compartment, **given)
                if "derivative" in given and compartment.bioavailability is Compartment.bioavailability:
                    compartment = with_dosing(compartment, first=not changed)
            changed.append(compartment)
        self._set(compartments=tuple(changed))

    def ode(self, compartment: Quantity, derivative: Quantity, *, initial: Quantity = None) -> None:
        """Set a compartment's rate of change, and its amount at time zero."""
        name = self._compartment_name(compartment)
        if name not in self._awaiting_equation:
            raise InputError(f"`{name}` already has its equation.")
        self._change(name, derivative=derivative, initial=initial)
        self._awaiting_equation = self._awaiting_equation - {name}

    def initial(self, compartment: Quantity, amount: Quantity) -> None:
        """Set a compartment's amount at time zero."""
        self._change(self._compartment_name(compartment), initial=amount)

    def dosing(
        self,
        compartment: Quantity,
        *,
        bioavailability: Quantity = None,
        lag: Quantity = None,
        rate: Quantity = None,
        duration: Quantity = None,
    ) -> None:
        """Set how doses enter a compartment: nlmixr2's f(), alag(), rate() and dur()."""
        name = self._compartment_name(compartment)
        self._change(name, bioavailability=bioavailability, lag=lag, rate=rate, duration=duration)

    def observe(
        self,
        name: str,
        prediction: Quantity | Sequence[Quantity],
        *,
        family: str | None = None,
        positive: bool | None = None,
        unit: str | None = None,
        **residual: Any,
    ) -> None:
        """Declare an output and how observations scatter around it.

        Noise takes `add`, `prop`, `power`, `summed_sd` (combined1), `df` (Student's t), `ar`, and a `transform`:
        "lnorm"; "boxCox" or "yeoJohnson" with `shape`; "logitNorm" or "probitNorm" with `low` and `high`.
        Other families are "pois"; "binom", "nbinom" and "beta" with `size`; and "ordinal", whose `prediction` lists
        the probabilities of all categories but the last, with optional `scores`.
        """
        given = {option: value for option, value in residual.items() if value is not None}
        family = family or ("t" if "df" in given else "normal")
        _check_options(check_name(name), family, given)
        if family == "ordinal":
            probabilities = prediction if isinstance(prediction, Sequence) else [prediction]
            mean, scatter = endpoints.ordinal([self._expression(p) for p in probabilities], given.get("scores"))
        else:
            plain: dict[str, Any] = {"summed_sd": bool, "transform": str, "low": float, "high": float}
            parts = {option: plain.get(option, self._expression)(value) for option, value in given.items()}
            mean, scatter = self._expression(prediction), Residual(family, **parts)  # type: ignore[arg-type]
        if family == "beta":
            mean, scatter = endpoints.beta(mean * scatter.size, (1 - mean) * scatter.size)
        if family in ("normal", "t") and name not in self._symbols():
            self._set(definitions=(*self._declared.definitions, (name, mean)))
        output = Output(name, mean, scatter, None if positive is None else bool(positive), unit)
        self._set(outputs=(*self._declared.outputs, output))
