"""The model object, the same whether it was written in Python or in nlmixr2 text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from admbayes.errors import InputError, unknown
from admbayes.model.builder import Builder
from admbayes.model.expression import symbols
from admbayes.model.graph import every_expression
from admbayes.model.parameters import changed, parameter_values
from admbayes.model.structure import Structure
from admbayes.model.validation import validated
from admbayes.model.writer import write


class Model(Builder):
    """A population model: parameters, equations, outputs and their residuals.

    Read one with `read_model` or `parse_model`, or start an empty one and add to it::

        m = Model("one compartment", time_unit="h", dose_unit="mg")
        cl = m.define("cl", pm.math.exp(m.theta("tcl", 1.6) + m.eta("eta.cl", variance=0.1)))
        v = m.define("v", pm.math.exp(m.theta("tv", 3.9)))
        m.observe("cp", m.compartments(cl=cl, v=v), prop=m.theta("prop.sd", 0.2), unit="mg/L")
    """

    def __init__(self, name: str = "model", *, time_unit: str | None = None, dose_unit: str | None = None) -> None:
        super().__init__(Structure((), (), (), (), (), time_unit=time_unit, dose_unit=dose_unit))
        self.name = str(name)

    @classmethod
    def from_structure(cls, name: str, declared: Structure, lines: Mapping[str, int] | None = None) -> Model:
        model = cls(name)
        model._declared, model._checked = declared, validated(declared, lines or {})
        model._covariates = {node.name for node in symbols(every_expression(declared), "covariate")}
        return model

    @property
    def structure(self) -> Structure:
        """The checked model as data, with natural bounds added and etas of variance zero removed."""
        return self._check()

    def _check(self) -> Structure:
        if self._checked is None:
            for name in sorted(self._awaiting_equation):
                raise InputError(f"The compartment `{name}` has no equation. Give it one with ode().")
            self._checked = validated(self._declared, {})
        return self._checked

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each theta, variance and covariance, named as in a fit's summary."""
        return parameter_values(self.structure)

    def _copy(self, declared: Structure) -> Model:
        if self._awaiting_equation:
            self._check()
        return self.from_structure(self.name, declared)

    def update(self, values: Mapping[str, float] | None = None, /, **named: float) -> Model:
        """A copy with other values. What was fixed stays fixed.

        Names are those of a fit's summary: thetas, `V(eta.cl)` and `cov(eta.cl,eta.v)`. `sd(eta.cl)`,
        `cor(eta.cl,eta.v)` and a bare `eta.cl`, for its variance, work too.
        """
        return self._copy(changed(self._declared, {**dict({} if values is None else values), **named}, fix=False))

    def fix(self, *parameters: str | Iterable[str] | Mapping[str, float], **named: float) -> Model:
        """A copy in which parameters are not estimated: `fix("tka")` at its present value, `fix(tka=0.1)` at another.

        Names are as for `update`. Fixing a variance at zero removes the random effect.
        """
        values: dict[str, Any] = {}
        entry: Any
        for entry in parameters:
            names = [entry] if isinstance(entry, str) else entry
            values |= dict(entry) if hasattr(entry, "keys") else dict.fromkeys(names)
        return self._copy(changed(self._declared, values | named, fix=True))

    def _with_outputs(self, field: str, values: Mapping[str, Any]) -> Structure:
        outputs = {output.name: output for output in self._declared.outputs}
        for name, value in values.items():
            if name not in outputs:
                raise unknown("output", name, outputs)
            outputs[name] = replace(outputs[name], **{field: value})
        return replace(self._declared, outputs=tuple(outputs.values()))

    def with_units(self, *, time: str | None = None, dose: str | None = None, **outputs: str) -> Model:
        """A copy that declares the units its equations work in: `with_units(time="h", dose="mg", cp="ng/mL")`."""
        old = self._with_outputs("unit", outputs)
        return self._copy(replace(old, time_unit=time or old.time_unit, dose_unit=dose or old.dose_unit))

    def with_positive(self, **outputs: bool) -> Model:
        """A copy that declares whether outputs' means are always above zero, and so are scored on the log scale."""
        return self._copy(self._with_outputs("positive", {name: bool(value) for name, value in outputs.items()}))

    def to_nlmixr2(self) -> str:
        """The model as nlmixr2 text, from which `parse_model` makes the same model again."""
        self._check()
        return write(self.name, self._declared)

    def __repr__(self) -> str:
        return write(self.name, self._declared).rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        from admbayes.model.parser import parse_model

        # As text, because pickling a long chain of expressions would recurse once for each link.
        return parse_model, (self.to_nlmixr2(),)
