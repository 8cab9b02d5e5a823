"""Whether an output's mean is above zero, decided from the model alone.

A doubtful case counts as not positive: scoring without logs is valid for any output.
"""

from admbayes.model.expression import ONE, ZERO, Expr, substitute, symbol, symbols, walk
from admbayes.model.functions import is_missing
from admbayes.model.graph import VARYING, factors, kinds, roots
from admbayes.model.roles import roles
from admbayes.model.structure import Compartment, Output, Structure

_ANY, _NOT_NEGATIVE, _POSITIVE = range(3)
_COMPARISONS = ("lt", "le", "eq")


def is_state_multiple(expr: Expr) -> bool:
    """Whether `expr` is a sum of multiples of states."""
    linear = {"add": [[1, 1]], "mul": [[0, 1], [1, 0]], "div": [[1, 0]], "where": [[0, 1, 1]]}
    degree: dict[Expr, int | None] = {}
    for node in walk([expr]):
        args = [degree[arg] for arg in node.args]
        degree[node] = 1 if node.kind == "state" or args in linear.get(node.op, []) else 0 if set(args) <= {0} else None
    return degree[expr] == 1


def _leaning(expr: Expr, starts: dict[Expr, float], signed: set[Expr]) -> int:
    """1 or -1 as `expr` is meant to be positive or negative, going by the thetas' starts; 0 if it can be either."""
    lean: dict[Expr, int] = {}
    varying: set[Expr] = set()
    for node in walk([expr]):
        if node.kind in VARYING or not varying.isdisjoint(node.args):
            varying.add(node)
        args = [lean[arg] for arg in node.args]
        match node.op:
            case "number" | "symbol":
                lean[node] = 0 if node in signed else -1 if starts.get(node, node.value) < 0 else 1
            case "add" | "sub" if node not in varying or node.args[0] is ONE:
                lean[node] = args[0]  # a parameter such as `1 - fraction`, or an inhibited production
            case "add" | "sub":
                lean[node] = args[0] * (args[0] == (args[1] if node.op == "add" else -args[1]))
            case "mul" | "div":
                lean[node] = args[0] * args[1]
            case "neg":
                lean[node] = -args[0]
            case "where":
                sides = {lean[arg] for arg in node.args[1:] if arg is not ZERO}
                lean[node] = sides.pop() if len(sides) == 1 else 0
            case "log" | "sin" | "cos" | "probit":
                lean[node] = int(node not in varying)
            case _:
                lean[node] = 1
    return lean[expr]


def _inflow(compartment: Compartment) -> Expr:
    """The rate of change of an empty compartment."""
    (rate,) = substitute([compartment.derivative], {symbol("state", compartment.name): ZERO})
    return substitute([rate], {node: ZERO for node in walk([rate]) if node.op == "pow" and node.args[0] is ZERO})[0]


def _is_fraction(node: Expr, sign: dict[Expr, int], fractions: set[Expr]) -> bool:
    """Whether `node`, which is not negative, is at most 1."""
    a, b = (node.args[0], node.args[-1]) if node.args else (node, node)
    if node.op == "exp":
        rate = factors(a)
        return all(sign[factor] for factor, _ in rate) and _leaning(a, {}, set()) < 0
    if node.op == "div" and b.op == "add" and all(sign[summand] for summand in b.args):
        shares = [(ONE, a), *([a.args, a.args[::-1]] if a.op == "mul" else [])]
        return any((scale is ONE or scale in fractions) and part in b.args for scale, part in shares)
    if node.op == "number":
        return node.value <= 1
    return node.op in ("expit", "phi") or (node.op == "mul" and {a, b} <= fractions) or (node.op == "sub" and a is ONE)


def _proved(expr: Expr, known: dict[Expr, int], fractions: set[Expr]) -> int:
    sign: dict[Expr, int] = {}
    fractions = set(fractions)
    for node in walk([expr]):
        args = [sign[arg] for arg in node.args]
        match node.op:
            case _ if node in known:
                sign[node] = known[node]
            case "number":
                sign[node] = _POSITIVE if node.value > 0 or is_missing(node) else int(node is ZERO)
            case "symbol":
                sign[node] = int(node.kind not in ("theta", "eta", "covariate", "state"))
            case "exp" | "expit" | "phi":
                sign[node] = _POSITIVE
            case "add":
                sign[node] = max(args) if all(args) else _ANY
            case "sub" if node.args[0] is ONE and node.args[1] in fractions:
                # `1 - exp(-k * t)` starts at zero, whereas `1 - c / (ic50 + c)` never reaches it.
                sign[node] = _NOT_NEGATIVE if node.args[1].op in ("exp", "sub") else _POSITIVE
            case "div":
                sign[node] = args[0] if args[1] else _ANY
            case "mul" | "min":
                sign[node] = min(args)
            case "where":
                sign[node] = min(args[1:])
            case "max":
                sign[node] = max(args)
            case "pow" | "sqrt" | "log1p":
                sign[node] = args[0]
            case _:
                sign[node] = int(node.op in ("abs", *_COMPARISONS))
        if sign[node] and _is_fraction(node, sign, fractions):
            fractions.add(node)
    return sign[expr]


def _parameter_signs(structure: Structure) -> tuple[dict[Expr, int], set[Expr]]:
    """The signs of the thetas and covariates, and the thetas that lie between 0 and 1."""
    known, fractions, entered = {}, set(), roles(structure)
    for theta in structure.thetas:
        node = symbol("theta", theta.name)
        low, high = (theta.value, theta.value) if theta.fixed else (theta.lower, theta.upper)
        if high > 0 and (low >= 0 or (not theta.fixed and entered[theta.name].kind == "positive")):
            known[node] = _POSITIVE
        if low >= 0 and high <= 1:
            fractions.add(node)
    # A covariate that is scaled by a typical value, as in WT / 70, is a size.
    sizes = [node.args[0] for node in walk(roots(structure)) if node.op == "div" and node.args[1].op == "number"]
    return known | {node: _POSITIVE for node in sizes if node.kind == "covariate"}, fractions


def _from_equations(structure: Structure, output: Output) -> bool:
    starts = {symbol("theta", theta.name): theta.value for theta in structure.thetas}
    free = {symbol("theta", theta.name) for theta in structure.thetas if not theta.fixed}
    known, fractions = _parameter_signs(structure)
    compartments = {symbol("state", compartment.name): compartment for compartment in structure.compartments}
    inflows = {state: _inflow(compartment) for state, compartment in compartments.items()}
    signed: set[Expr] = set()
    while more := {
        state
        for state in compartments.keys() - signed
        if min(_leaning(expr, starts, signed) for expr in (inflows[state], compartments[state].initial)) < 1
    }:
        signed |= more

    baselines = known | {theta: _POSITIVE for theta, start in starts.items() if start > 0}
    for state in compartments.keys() - signed:
        initial = compartments[state].initial
        # Factors such as `1 + b * SEX` adjust a baseline, and are not meant to change its sign.
        adjustments = [x for x, _ in factors(initial) if x.op == "pow" or (x.op in ("add", "sub") and ONE in x.args)]
        known[state] = _proved(initial, baselines | dict.fromkeys(adjustments, _POSITIVE), fractions)

    f = output.prediction
    if "state" in kinds(f):
        lean = _leaning(f, starts, signed)
        if output.residual.prop is not ZERO and lean >= 0 and (lean or output.residual.add is ZERO):
            return True
        # An estimated multiplier, as in `slope * cp`, makes an effect of a concentration.
        effect = any(power > 0 and free & {*symbols([x])} and "state" not in kinds(x) for x, power in factors(f))
        driven = f in inflows and inflows[f] is not ZERO and not is_state_multiple(inflows[f])
        if (
            is_state_multiple(f)
            and lean > 0
            and not effect
            and not driven
            and all(map(known.get, symbols([f], "state")))
        ):
            return True
    return _proved(f, known, fractions) == _POSITIVE


def is_positive(structure: Structure, output: Output | str) -> bool:
    """Whether the calibrated likelihood may take logs of the means of `output`."""
    if isinstance(output, str):
        output = {known.name: known for known in structure.outputs}[output]
    residual = output.residual
    if output.positive is not None:
        return output.positive
    if residual.family in ("pois", "binom", "nbinom", "ordinal"):
        return False
    if residual.transform in ("logitNorm", "probitNorm"):
        return residual.low >= 0
    return residual.family == "beta" or residual.transform in ("lnorm", "boxCox") or _from_equations(structure, output)
