"""How each parameter enters the equations, which decides its default prior and its back-transform."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from admbayes.model.dependence import LINKS, Dependence
from admbayes.model.expression import ONE, ZERO, Expr, log, symbol, walk
from admbayes.model.functions import is_missing
from admbayes.model.graph import factors, kinds, terms
from admbayes.model.structure import Structure, Theta
from admbayes.model.validation import residual_terms

type Kind = Literal["residual", "log", "logit", "probit", "coefficient", "exponent", "positive", "bounded", "additive"]

_ORDER = ("log", "logit", "probit", "exponent", "coefficient", "additive")  # which use decides, if a theta has several
_SCALES: dict[str, Kind] = {"exp": "log", "expit": "logit", "phi": "probit"}
_POSITIVE_NAME = re.compile(
    r"(?i)(tv|t|theta|pop)?[._]?(cl(\d|r|nr|h|d|m|int)?|v[cpt]?\d?|vss|vm(ax)?|q\d?|k(a|e|el|m|d|\d*|in|out|tr|e[0oq]|on|off|deg|syn|int)"
    r"|\w{0,3}50|mtt|mat)([._]?(pop|f))?"
)
_SIGNED_NAME = re.compile(r"(?i)[eis]_?max|slope|eff|delta|change|placebo|pmax")


@dataclass(frozen=True)
class Role:
    """How a theta or a random effect enters.

    `definition` is the named quantity that it feeds. `low` and `high` are the interval of a "logit" or "probit"
    quantity, and otherwise the theta's own range. `multiplies` is the covariate term of a "coefficient" (the log of
    the base, for an exponent), or of an "additive" theta that has one. `term` and `output` place a "residual" theta:
    "add", "prop", "power", "shape", "ar", "size", "probability" or "mean".
    """

    kind: Kind
    definition: str | None = None
    low: float = -math.inf
    high: float = math.inf
    multiplies: Expr | None = None
    term: str | None = None
    output: str | None = None


def _interval(graph: Dependence, link: Expr) -> tuple[float, float]:
    """The limits of `low + width * link`."""
    width, scaled = 1.0, link
    for op in ("mul", "add"):
        uses = graph.parents[scaled]
        if len(uses) == 1 and uses[0][0].op == op and scaled not in graph.names:
            parent, position = uses[0]
            other = parent.args[1 - position]
            if other.op == "number" and op == "add":
                return other.value, other.value + width
            if other.op == "number" and other.value > 0:
                width, scaled = other.value, parent
    return 0.0, width


def _branch_weight(graph: Dependence, parameter: Expr, node: Expr) -> Expr:
    """The indicator of the subjects to whom `parameter` applies, if it only modifies what the others have; else 1."""
    above = graph.above(parameter)
    for branch in (other for other in graph.nodes if other.op == "where" and other in above):
        condition, yes, no = branch.args
        if not (graph.is_covariate_term(condition) and graph.is_static(branch)):
            continue
        for mine, other, weight in ((yes, no, condition), (no, yes, 1 - condition)):
            shared = graph.estimates(other)
            # `if (ORAL) f <- expit(tf) else f <- 1` modifies nothing: tf is an intercept for those whom it concerns.
            scales = mine in graph.above(node) and (mine is node or mine.op in ("mul", "div"))
            modifies = node in graph.above(branch) or (scales and (shared or node.op not in LINKS))
            if modifies and mine in above and other not in above and shared <= graph.estimates(mine):
                return weight
    return ONE


def _uses(graph: Dependence, parameter: Expr) -> Iterator[Role]:
    """Follow `parameter` up through sums, branches and known factors, to each function that it ends in."""
    stack, seen = [(parameter, ONE)], set()
    while stack:
        node, weight = stack.pop()
        plain, has_term = weight in (ONE, -ONE), weight.op != "number"
        if (node, plain, has_term) in seen:
            continue
        seen.add((node, plain, has_term))
        if has_term and node.op in ("add", "sub"):
            yield Role("additive", multiplies=weight)
        for parent, position in graph.parents[node]:
            other = parent.args[-1 - position] if len(parent.args) == 2 else ZERO
            if parent.op in ("add", "sub", "neg"):
                signed = -weight if parent.op == "neg" or (parent.op == "sub" and position) else weight
                if other is ONE:
                    term = signed if has_term else signed * _branch_weight(graph, parameter, parent)
                    if "covariate" in kinds(term):
                        yield Role("coefficient", multiplies=term)
                stack.append((parent, signed))
            elif parent.op == "where" and position:
                stack.append((parent, weight))
            elif (parent.op == "mul" or (parent.op == "div" and not position)) and graph.is_known(other):
                stack.append((parent, weight * other if parent.op == "mul" else weight / other))
            elif parent.op in LINKS:
                term = weight if has_term else weight * _branch_weight(graph, parameter, parent)
                if term.op != "number":
                    yield Role("coefficient", multiplies=term)
                elif plain:
                    low, high = (-math.inf, math.inf) if parent.op == "exp" else _interval(graph, parent)
                    yield Role(_SCALES[parent.op], low=low, high=high)
            elif parent.op == "pow" and position and other.op != "number":
                covariate = graph.is_covariate_term(other)
                yield Role("coefficient", multiplies=weight * log(other)) if covariate else Role("exponent")


def _acts_as_rate_or_size(graph: Dependence, node: Expr) -> bool:
    """Whether `node` stands where only a positive number makes sense."""
    for compartment in graph.structure.compartments:
        if node in (compartment.lag, compartment.rate, compartment.duration, compartment.bioavailability):
            return True
        for term, sign in terms(compartment.derivative):
            parts = [factor for factor, _ in factors(term)]
            varying = [part for part in parts if not graph.is_static(part)]
            lost = sign < 0 or _starts_negated(term)
            if lost and node in parts and varying == [symbol("state", compartment.name)]:
                return True
    for parent, position in graph.parents[node]:
        if (parent.op, position) in (("div", 1), ("log", 0), ("sqrt", 0)):
            return True
        if parent.op == "pow" and not position and parent.args[1].op != "number":
            return True
        if parent.op == "add" and any(use.op == "div" and at for use, at in graph.parents[parent]):
            other = parent.args[1 - position]  # the x of x / (x50 + x)
            if other.op != "number" and other.kind != "eta":
                return True
    return False


def _starts_negated(product: Expr) -> bool:
    while product.op in ("mul", "div"):
        product = product.args[0]
    return product.op == "neg"


def _is_plainly_positive(graph: Dependence, theta: Expr, definition: str | None) -> bool:
    if _POSITIVE_NAME.fullmatch(theta.name):
        return True
    may_be_null = _SIGNED_NAME.search(f"{theta.name} {definition}")
    stack, seen = [theta], {theta}
    while stack:
        node = stack.pop()
        if _POSITIVE_NAME.fullmatch(graph.names.get(node, "")) or _acts_as_rate_or_size(graph, node):
            return True
        for parent, position in graph.parents[node]:
            other = parent.args[-1 - position]
            if parent.op == "mul" and other.op == "exp" and graph.of_kind(other, "eta") and not may_be_null:
                return True
            if parent.op in ("mul", "div") and other.kind == "time" and _decays(graph, parent):
                return True
            scales = parent.op in ("mul", "div", "neg") or (parent.op == "where" and position)
            if (
                parent not in seen
                and graph.is_static(parent)
                and (scales or (parent.op == "add" and other.kind == "eta"))
            ):
                seen.add(parent)
                stack.append(parent)
    return False


def _decays(graph: Dependence, product: Expr) -> bool:
    exponents = [parent for parent, _ in graph.parents[product] if parent.op == "neg"]
    exponents += [product] if _starts_negated(product) else []
    return any(parent.op == "exp" for exponent in exponents for parent, _ in graph.parents[exponent])


def _theta_role(graph: Dependence, theta: Theta) -> Role:
    node = symbol("theta", theta.name)
    for output in graph.structure.outputs:
        for term, expr, _, _ in residual_terms(output):
            if expr is node:
                return Role("residual", None, theta.lower, theta.upper, term=term, output=output.name)
    role = min(_uses(graph, node), key=lambda use: _ORDER.index(use.kind), default=Role("additive"))
    if role.kind not in ("logit", "probit"):
        role = replace(role, low=theta.lower, high=theta.upper)
    if role.kind != "additive":
        return role
    if theta.lower >= 0 and theta.upper == math.inf:
        return replace(role, kind="positive")
    if theta.lower > -math.inf or theta.upper < math.inf:
        return replace(role, kind="bounded")
    if theta.value > 0 and _is_plainly_positive(graph, node, next(iter(graph.owners(node)), None)):
        return replace(role, kind="positive", low=0.0)
    return role


def _coefficients(graph: Dependence, found: dict[str, Role]) -> frozenset[Expr]:
    return frozenset(symbol("theta", name) for name, role in found.items() if role.kind == "coefficient")


def roles(structure: Structure) -> dict[str, Role]:
    """The role of each theta that is not fixed."""
    graph = Dependence(structure)
    found = {theta.name: _theta_role(graph, theta) for theta in structure.thetas if not theta.fixed}
    coefficients = _coefficients(graph, found)
    return {
        name: role
        if role.kind == "residual"
        else replace(role, definition=next(iter(graph.owners(symbol("theta", name), coefficients)), None))
        for name, role in found.items()
    }


def eta_roles(structure: Structure) -> dict[str, Role]:
    """For each random effect, its scale: "log", "logit", "probit" or "additive"."""
    graph = Dependence(structure)
    found = {}
    for name in structure.etas:
        node = symbol("eta", name)
        links = [link for link in graph.nodes if link.op in LINKS and _is_linear_in(graph, link.args[0], node)]
        role = Role(_SCALES[links[0].op] if links else "additive", next(iter(graph.owners(node)), None))
        if role.kind in ("logit", "probit"):
            low, high = _interval(graph, links[0])
            role = replace(role, low=low, high=high)
        found[name] = role
    return found


def _is_linear_in(graph: Dependence, expr: Expr, eta: Expr) -> bool:
    if eta not in graph.reads[expr] or not graph.is_static(expr):
        return False
    linear = {eta}
    for node in walk([expr]):
        if node.op in ("add", "sub", "neg", "mul", "div", "where") and not linear.isdisjoint(node.args):
            linear.add(node)
    return expr in linear


def _sum_effects(
    graph: Dependence, node: Expr, found: dict[str, Role], whole: set[Expr]
) -> Iterator[tuple[Expr, Expr]]:
    """Estimated terms of a sum that carry a covariate which the other terms do not share."""
    summands = [term for term, _ in terms(node) if term.kind != "eta"]
    parts = [[factor for factor, power in factors(term, whole) if power > 0] for term in summands]
    carried = [{factor for factor in part if graph.is_covariate_term(factor)} for part in parts]
    in_parameter = any(graph.is_static(holder) for holder in graph.above(node) & graph.names.keys())
    in_denominator = any(use.op == "div" and position for use, position in graph.parents[node])
    for term, part, own in zip(summands, parts, carried, strict=True):
        slopes = [x for x in part if x in graph.free and found[x.name].kind in ("additive", "coefficient")]
        if slopes or (in_parameter and graph.estimates(term)):
            yield from ((term, covariate) for covariate in own - set.intersection(*carried))
        elif in_denominator and graph.is_static(node) and graph.estimates(node) and graph.is_covariate_term(term):
            yield node, term  # a maturation function, x / (x50 + x)


def _effects(graph: Dependence, found: dict[str, Role]) -> Iterator[tuple[Expr, Expr]]:
    """Each node where a free theta decides how much a covariate matters, with the covariate's term."""
    coefficients = _coefficients(graph, found)
    parameters = {expr for expr in graph.names if graph.estimates(expr) - coefficients and expr.args}
    for node in graph.nodes:
        if not (graph.estimates(node) and graph.of_kind(node, "covariate")):
            continue
        first, last = node.args[0], node.args[-1]
        uses = [use for use, _ in graph.parents[node]]
        if node.op in ("add", "sub") and (not uses or any(use.op not in ("add", "sub") for use in uses)):
            # Parts that one random effect scales together, such as renal and other clearance, are one parameter.
            scaled = any(use.op == "mul" and graph.is_static(use) and graph.of_kind(use, "eta") for use in uses)
            together = scaled and not graph.of_kind(node, "eta")
            for term, covariate in _sum_effects(graph, node, found, set() if together else parameters):
                yield node if together else term, covariate
        elif node.op in LINKS and graph.is_static(node):
            for term, _ in terms(first):
                if graph.estimates(term):
                    yield from ((term, x) for x, _ in factors(term, parameters) if graph.is_covariate_term(x))
        elif node.op in ("pow", "lt", "le", "min", "max") and graph.is_static(node):
            for mine, other in ((first, last), (last, first)):
                if graph.estimates(other) and not graph.of_kind(mine, "eta", "dose"):
                    yield from ((node, x) for x, _ in factors(mine, parameters) if graph.is_covariate_term(x))
        elif node.op == "where" and graph.is_covariate_term(first):
            branches = [graph.estimates(branch) for branch in node.args[1:] if not is_missing(branch)]
            if len(set(branches)) > 1:
                yield node, first


def covariate_effects(structure: Structure) -> list[tuple[str, str]]:
    """Each (named quantity, covariate) whose relation is estimated. An unnamed quantity goes by its output's name."""
    graph, found = Dependence(structure), roles(structure)
    coefficients = _coefficients(graph, found)
    pairs = {
        (owner, covariate.name)
        for node, term in _effects(graph, found)
        for owner in graph.owners(node, coefficients) or [structure.outputs[0].name]
        for covariate in graph.of_kind(term, "covariate")
    }
    order = {name: position for position, (name, _) in enumerate(structure.definitions)}
    return sorted(pairs, key=lambda pair: (order.get(pair[0], len(order)), structure.covariates.index(pair[1])))


def estimated_covariates(structure: Structure) -> set[str]:
    """The covariates whose effect a free theta sets: not `(WT / 70)^0.75`, nor a plain factor beside `exp(tcl)`."""
    return {covariate for _, covariate in covariate_effects(structure)}
