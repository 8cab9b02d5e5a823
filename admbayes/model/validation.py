"""From a model as declared to the `Structure` that is fitted: checked, bounded, and rid of what has no effect."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from admbayes.errors import InputError
from admbayes.model import limits
from admbayes.model.expression import ONE, ZERO, Expr, substitute, symbol, symbols, walk
from admbayes.model.functions import MISSING, is_missing
from admbayes.model.graph import every_expression, expressions_of, kinds, roots, substituted
from admbayes.model.parameters import eta_block, independent_parts
from admbayes.model.structure import TIME, Compartment, Output, Structure, Theta
from admbayes.model.syntax import at_line


def residual_terms(output: Output) -> Iterator[tuple[str, Expr, float, float]]:
    """Each quantity that a residual model takes: its term, its expression and the range in which it has meaning."""
    residual, mean = output.residual, output.prediction
    prop = residual.prop.args[0] if residual.power is ZERO and residual.prop.op == "mul" else residual.prop  # propF()
    for term, sd in (("add", residual.add), ("prop", prop)):
        yield term, sd.args[0] if sd.op == "sqrt" else sd, 0, math.inf
    yield "power", residual.power, -math.inf, math.inf
    yield "shape", residual.shape, -math.inf, math.inf
    yield "ar", residual.ar, 0, 1
    yield "size", residual.size, 0, math.inf
    for probability in residual.probabilities:
        yield "probability", probability, 0, 1
    if residual.family == "binom":
        yield "probability", mean, 0, 1
    if residual.family in ("pois", "nbinom"):
        yield "mean", mean, 0, math.inf
    if residual.family == "nbinom" and mean.op == "div" and mean.args[0] is residual.size * (1 - mean.args[1]):
        yield "probability", mean.args[1], 0, 1
    if residual.family == "beta" and residual.size.op == "add":
        for shape in residual.size.args:
            yield "size", shape, 0, math.inf


def _check_theta(theta: Theta) -> None:
    if not math.isfinite(theta.value):
        raise InputError(f"`{theta.name}` is {theta.value}. Give it a finite value.")
    if not theta.lower <= theta.value <= theta.upper or (theta.lower == theta.upper and not theta.fixed):
        raise InputError(
            f"`{theta.name}` is {theta.value:g}, which is not between its bounds {theta.lower:g} and {theta.upper:g}. "
            "Move it inside them; to hold it constant, fix it."
        )


def _check_covariance(names: list[str], matrix: np.ndarray) -> None:
    if not np.isfinite(matrix).all() or (np.diag(matrix) < 0).any():
        raise InputError(f"The variance of `{' + '.join(names)}` must be finite and not negative.")
    sds = np.sqrt(np.diag(matrix))
    with np.errstate(all="ignore"):
        correlation = matrix / sds / sds[:, None]
    if matrix.any() and not (np.isfinite(correlation).all() and np.linalg.eigvalsh(correlation)[0] > 1e-10):
        raise InputError(
            f"The covariance of `{' + '.join(names)}` is not positive definite. Check the order, which is "
            "c(var1, cov12, var2, ...), and that each covariance is smaller than the product of the two SDs."
        )


def _check_residual(output: Output, fixed: Mapping[Expr, float]) -> None:
    residual, place = output.residual, f"Output `{output.name}`"
    df, size, prediction = substitute([residual.df, residual.size, output.prediction], fixed)
    if residual.family == "t":
        if df.op != "number":
            raise InputError(
                f"{place}: means and variances cannot tell the degrees of freedom of t() from its scale. "
                "Fix them, as in `nu <- fix(5)`."
            )
        if not 2 < df.value < math.inf:
            raise InputError(
                f"{place}: t() has a variance only for finite degrees of freedom over 2, not {df.value:g}."
            )
        if residual.transform in ("lnorm", "boxCox", "yeoJohnson"):
            raise InputError(
                f"{place}: t() under {residual.transform}() need not have a finite mean. Drop one of them."
            )
    if residual.ar is not ZERO:
        if residual.transform != "none" or residual.family not in ("normal", "t"):
            raise InputError(f"{place}: ar() goes only with an untransformed normal or t residual. Drop one of them.")
        if kinds(residual.ar) - {"theta"}:
            raise InputError(f"{place}: the correlation of ar() must be the same for every subject and time.")
    if residual.family == "binom" and (kinds(size) & {"theta", "eta"} or size.value % 1):
        raise InputError(f"{place}: the number of trials of binom() is a known whole number. Fix it, as in fix(40).")
    if size is ZERO:
        raise InputError(f"{place}: the size of {residual.family}() must be above 0.")
    if not -math.inf < residual.low < residual.high < math.inf:
        raise InputError(f"{place}: the limits of {residual.transform}() must be finite, with the lower one first.")
    if not all(map(math.isfinite, residual.scores)):
        raise InputError(f"{place}: the scores must be finite numbers.")
    for term, expr, low, high in [*residual_terms(output), ("prediction", prediction, -math.inf, math.inf)]:
        (known,) = substitute([expr], fixed)
        inside = low <= known.value <= high and math.isfinite(known.value) and (term != "ar" or known is not ONE)
        if known.op == "number" and not inside:
            raise InputError(f"{place}: `{term}` is {known.value:g}, but must lie between {low:g} and {high:g}.")


def _checked_compartment(compartment: Compartment) -> Compartment:
    if "state" in kinds(*expressions_of(replace(compartment, derivative=ZERO))):
        raise InputError(
            f"The initial value, f(), alag(), rate() and dur() of `{compartment.name}` cannot depend on a "
            "compartment's amount. Write them with parameters and covariates."
        )
    if any(expr.op == "number" and not math.isfinite(expr.value) for expr in expressions_of(compartment)):
        raise InputError(f"An equation of `{compartment.name}` is not a finite number. Look for a division by zero.")
    if compartment.rate is not None and compartment.duration is not None:
        raise InputError(f"`{compartment.name}` has both rate() and dur(), and either decides the other. Keep one.")
    return replace(compartment, initial=substitute([compartment.initial], {TIME: ZERO})[0])


def _check_size(declared: Structure) -> None:
    limits.require_within(len(declared.thetas), limits.THETAS, "thetas")
    limits.require_within(len(declared.etas), limits.RANDOM_EFFECTS, "random effects")
    limits.require_within(len(declared.compartments), limits.STATES, "states")
    limits.require_within(len(declared.outputs), limits.OUTPUTS, "outputs")
    limits.require_within(len(declared.definitions), limits.DEFINITIONS, "named quantities")
    everything = walk(every_expression(declared))
    limits.require_within(len(everything), limits.OPERATIONS, "operations")
    limits.require_within(sum(node.kind == "covariate" for node in everything), limits.COVARIATES, "covariates")


def validated(declared: Structure, lines: Mapping[str, int]) -> Structure:
    """`lines` gives where each parameter, compartment and `~output` was declared, for a model that came from text."""

    def at(name: str) -> AbstractContextManager[None]:
        return at_line(lines[name]) if name in lines else nullcontext()

    _check_size(declared)
    texts = [declared.time_unit, declared.dose_unit, *(output.unit for output in declared.outputs)]
    for text in texts + [theta.label for theta in declared.thetas]:
        if not isinstance(text, str | None):
            raise InputError(f"Units and labels are text, such as 'mg/L', not {text!r}.")
    if not declared.outputs:
        raise InputError("The model has no output. Add a line such as `cp ~ prop(prop.sd)`, or call observe().")
    for name, count in Counter(output.name for output in declared.outputs).items():
        if name in ("dose", "dosing"):
            raise InputError(f"An output cannot be called `{name}`, which names the unit of doses. Rename it.")
        if count > 1:
            with at(f"~{name}"):
                raise InputError(f"Output `{name}` has two residual models. Join them with `+`, or name one with `|`.")

    used = set(symbols(roots(declared)))
    ranges = {symbol("theta", theta.name): (theta.lower, theta.upper) for theta in declared.thetas}
    for output in declared.outputs:
        for _, expr, low, high in residual_terms(output):
            if expr in ranges:
                ranges[expr] = max(ranges[expr][0], float(low)), min(ranges[expr][1], float(high))
    thetas = []
    for theta, (node, (lower, upper)) in zip(declared.thetas, ranges.items(), strict=True):
        with at(theta.name):
            _check_theta(theta)
            thetas.append(replace(theta, lower=lower, upper=upper))
            _check_theta(thetas[-1])
            if node not in used and not theta.fixed:
                raise InputError(f"`{theta.name}` is estimated, but no output depends on it. Use, fix or remove it.")
    blocks = []
    for block in declared.eta_blocks:
        # As in nlmixr2, etas that no non-zero covariance joins are independent.
        for names, matrix in independent_parts(block.names, block.covariance):
            with at(names[0]):
                _check_covariance(names, matrix)
                unused = [name for name in names if symbol("eta", name) not in used]
                if unused and matrix.any() and not block.fixed:
                    raise InputError(f"`{unused[0]}` is estimated, but no output depends on it. Use or remove it.")
            if unused != names and matrix.any():
                blocks.append(eta_block(names, matrix, block.fixed, block.level))

    structure = replace(declared, thetas=tuple(thetas), eta_blocks=tuple(blocks))
    structure = substituted(structure, {symbol("eta", name): ZERO for name in {*declared.etas} - {*structure.etas}})
    undefined = filter(is_missing, walk(every_expression(structure)))
    structure = substituted(structure, dict.fromkeys(undefined, MISSING))  # one NaN, so that equal models compare equal
    fixed = {symbol("theta", theta.name): theta.value for theta in thetas if theta.fixed}
    for output in structure.outputs:
        with at(f"~{output.name}"):
            _check_residual(output, fixed)
    compartments = []
    for compartment in structure.compartments:
        with at(compartment.name):
            compartments.append(_checked_compartment(compartment))

    covariates = symbols(roots(structure), "covariate")
    stray: set[Expr] = set()  # what reads a covariate that no output needs, and that no study must therefore report
    for node in walk(expr for _, expr in structure.definitions):
        if (node.kind == "covariate" and node not in covariates) or not stray.isdisjoint(node.args):
            stray.add(node)
    return replace(
        structure,
        covariates=tuple(node.name for node in covariates),
        compartments=tuple(compartments),
        definitions=tuple((name, expr) for name, expr in structure.definitions if expr not in stray),
    )
