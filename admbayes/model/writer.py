"""A model as nlmixr2 text, which parses back to the very same expressions."""

import json
import math
from collections import Counter
from itertools import count, product
from typing import NamedTuple

from admbayes.model.compartments import default_bioavailability
from admbayes.model.expression import ONE, ZERO, Expr, log, symbols, walk
from admbayes.model.graph import every_expression
from admbayes.model.names import is_name
from admbayes.model.structure import ARM_DOSE, TIME, EtaBlock, Output, Residual, Structure, Theta

_COMPARISON, _SUM, _PRODUCT, _SIGNED, _POWER, _ATOM = range(6)
_INFIX = {
    "lt": (" < ", _COMPARISON),
    "le": (" <= ", _COMPARISON),
    "eq": (" == ", _COMPARISON),
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": (" * ", _PRODUCT),
    "div": (" / ", _PRODUCT),
    "pow": ("^", _POWER),
}
_DOSE_FUNCTIONS = {"last_dose_time": "tlast", "last_dose_amount": "podo"}
# A part gets a line of its own when it is this long and used twice, or this deep or long in any case.
_SHARED_LENGTH, _MOST_DEPTH, _MOST_LENGTH = 32, 25, 400


def _number(value: float) -> str:
    return {"inf": "Inf", "-inf": "-Inf", "nan": "NA"}.get(repr(value), repr(value).removesuffix(".0"))


def _estimate(value: float) -> str:
    """`log(5)` rather than 1.6094379124341003, where the two are the same float."""
    if len(repr(value)) > 12 and abs(value) < 50:
        natural = float(f"{math.exp(value):.6g}")
        if log(natural).value == value:
            return f"log({_number(natural)})"
    return _number(value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _theta_line(theta: Theta) -> str:
    values = [theta.lower, theta.value, theta.upper]
    if theta.upper == math.inf:
        values = values[:2] if theta.lower > -math.inf else values[1:2]
    text = ", ".join(map(_estimate, values))
    text = f"fix({text})" if theta.fixed else f"c({text})" if len(values) > 1 else text
    return f"{theta.name} <- {text}" + ("" if theta.label is None else f"; label({_quoted(theta.label)})")


def _block_line(block: EtaBlock) -> str:
    text = ", ".join(_number(value) for i, row in enumerate(block.covariance) for value in row[: i + 1])
    text = f"fix({text})" if block.fixed else f"c({text})" if len(block.names) > 1 else text
    return f"{' + '.join(block.names)} ~ {text}" + (" | occ" if block.level == "occasion" else "")


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM
    depth: int = 0

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


class _Equations:
    def __init__(self, structure: Structure) -> None:
        self.lines: list[str] = []
        self._texts: dict[Expr, _Text] = {}
        self._defined = dict(structure.definitions)
        every = every_expression(structure)
        nodes = walk(every)
        self._uses = Counter(arg for node in nodes for arg in node.args)
        self._uses.update(every)
        taken = {*self._defined, *structure.etas, *(node.name for node in nodes)}
        taken |= {theta.name for theta in structure.thetas} | {state.name for state in structure.compartments}
        self._scratch = (name for number in count(1) if (name := f"tmp.{number}") not in taken)
        spellings = ("".join(letters) for letters in product("dD", "oO", "sS", "eE"))
        self._texts[ARM_DOSE] = _Text(next(name for name in ("dose", "DOSE", *spellings) if name not in taken))
        self._texts[TIME] = _Text("time")

        for name, expr in structure.definitions:
            self._define(name, expr)
        for compartment in structure.compartments:
            self._assign(f"d/dt({compartment.name})", compartment.derivative)
        for compartment in structure.compartments:
            name, first = compartment.name, compartment is structure.compartments[0]
            for target, value, default in (
                (f"{name}(0)", compartment.initial, ZERO),
                (f"f({name})", compartment.bioavailability, default_bioavailability(compartment, first)),
                (f"alag({name})", compartment.lag, ZERO),
                (f"rate({name})", compartment.rate, None),
                (f"dur({name})", compartment.duration, None),
            ):
                # rxode2 does not stop the bolus beside transit() by itself, so a zero is always written.
                if value is not None and (value is not default or target == f"f({name})" and value is ZERO):
                    self._assign(target, value)
        self.lines += [self._endpoint(output) for output in structure.outputs]

    def _assign(self, target: str, expr: Expr) -> None:
        text = self._text(expr).text
        self.lines.append(f"{target} <- {text}")

    def _define(self, name: str, expr: Expr) -> str:
        self._assign(name, expr)
        if self._texts[expr].depth:
            self._texts[expr] = _Text(name)
        return name

    def _text(self, expr: Expr) -> _Text:
        stack = [expr]
        while stack:
            node = stack[-1]
            if node in self._texts:
                stack.pop()
            elif waiting := [arg for arg in node.args if arg not in self._texts]:
                stack += reversed(waiting)
            else:
                text = self._texts[node] = self._written(node)
                longest = _SHARED_LENGTH if self._uses[node] > 1 else _MOST_LENGTH
                if node is not expr and node.args and (len(text.text) > longest or text.depth > _MOST_DEPTH):
                    self._define(next(self._scratch), node)
        return self._texts[expr]

    def _written(self, node: Expr) -> _Text:
        if node.op == "number":
            return _Text(_number(node.value), _SIGNED if node.value < 0 else _ATOM)
        if node.op == "symbol":
            return _Text(f"{_DOSE_FUNCTIONS[node.kind]}({node.name})" if node.kind in _DOSE_FUNCTIONS else node.name)
        if node.op == "sub" and node.args[0] is TIME and node.args[1].kind == "last_dose_time":
            return _Text(f"tad({node.args[1].name})", depth=1)
        args = [self._texts[arg] for arg in node.args]
        depth = 1 + max(arg.depth for arg in args)
        if node.op == "neg":
            return _Text(f"-{args[0].within(_POWER)}", _SIGNED, depth)
        if node.op not in _INFIX:
            function = "ifelse" if node.op == "where" else node.op
            return _Text(f"{function}({', '.join(arg.text for arg in args)})", _ATOM, depth)
        sign, precedence = _INFIX[node.op]
        if node.op in ("lt", "le") and node.args[0].op == "number":
            sign, args = sign.replace("<", ">"), args[::-1]
        left = args[0].within(precedence if precedence in (_SUM, _PRODUCT) else precedence + 1)
        return _Text(left + sign + args[1].within(precedence + 1), precedence, depth)

    def _name(self, expr: Expr, numbers: bool = True) -> str:
        """nlmixr2 takes only names and numbers in a residual line."""
        text = self._text(expr).text
        if (numbers and expr.op == "number") or (is_name(text) and (numbers or expr.kind != "covariate")):
            return text
        known = [name for name, value in self._defined.items() if value is expr]
        return known[0] if known else self._define(next(self._scratch), expr)

    def _endpoint(self, output: Output) -> str:
        residual, mean, name = output.residual, output.prediction, output.name
        match residual.family:
            case "pois":
                return f"{name} ~ pois({self._name(mean)})"
            case "binom" | "nbinom":
                function = "binom" if residual.family == "binom" else "nbinomMu"
                return f"{name} ~ {function}({self._name(residual.size)}, {self._name(mean)})"
            case "beta":
                shapes = residual.size.args
                if residual.size.op != "add" or mean is not shapes[0] / residual.size:
                    shapes = (mean * residual.size, (1 - mean) * residual.size)
                return f"{name} ~ beta({', '.join(map(self._name, shapes))})"
            case "ordinal":
                names = [f"{self._name(probability, numbers=False)} = " for probability in residual.probabilities[:-1]]
                scores = [name + _number(score) for name, score in zip([*names, ""], residual.scores, strict=True)]
                return f"{name} ~ c({', '.join(scores)})"
        variable = name if self._defined.get(name) is mean else self._name(mean, numbers=False)
        return f"{variable} ~ {self._noise(residual)}" + ("" if variable == name else f" | {name}")

    def _noise(self, residual: Residual) -> str:
        proportional = residual.prop is not ZERO or residual.power is not ONE
        add = "NA" if residual.add is ZERO and proportional else self._name(residual.add)
        if residual.transform in ("logitNorm", "probitNorm"):
            terms = [f"{residual.transform}({add}, {_number(residual.low)}, {_number(residual.high)})"]
        else:
            terms = [f"lnorm({add})"] if residual.transform == "lnorm" else [] if add == "NA" else [f"add({add})"]
        if proportional:
            prop = self._name(residual.prop)
            terms.append(f"prop({prop})" if residual.power is ONE else f"pow({prop}, {self._name(residual.power)})")
        if residual.summed_sd:
            terms.append("combined1()")
        if residual.transform in ("boxCox", "yeoJohnson"):
            terms.append(f"{residual.transform}({self._name(residual.shape)})")
        if residual.family == "t":
            terms.append(f"dt({self._name(residual.df)})")
        if residual.ar is not ZERO:
            terms.append(f"ar({self._name(residual.ar)})")
        return " + ".join(terms)


def _metadata(structure: Structure) -> list[str]:
    units = {"time": structure.time_unit, "dosing": structure.dose_unit}
    units |= {output.name: output.unit for output in structure.outputs}
    lists = {
        "units": [f"{key} = {_quoted(unit)}" for key, unit in units.items() if unit],
        "positive": [f"{o.name} = {str(o.positive).upper()}" for o in structure.outputs if o.positive is not None],
    }
    lines = [f"{name} <- list({', '.join(entries)})" for name, entries in lists.items() if entries]
    covariates = [_quoted(node.name) for node in symbols(every_expression(structure), "covariate")]
    return lines + ([f"covariates <- c({', '.join(covariates)})"] if covariates else [])


def write(name: str, structure: Structure) -> str:
    blocks = {
        "ini": [*map(_theta_line, structure.thetas), *map(_block_line, structure.eta_blocks)],
        "model": _Equations(structure).lines,
    }
    body = _metadata(structure)
    for block, lines in blocks.items():
        body += [f"{block}({{", *(f"  {line}" for line in lines), "})"]
    opening = "" if name == "model" else f"{name if is_name(name) else _quoted(name)} <- "
    return "\n".join([opening + "function() {", *(f"  {line}" for line in body), "}\n"])
