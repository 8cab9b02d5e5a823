"""The same model on another clock, or with its outputs in other units."""

from collections.abc import Mapping
from dataclasses import replace

from admbayes.errors import InputError
from admbayes.model.expression import ZERO, Expr, lift, substitute, symbol, walk
from admbayes.model.graph import every_expression, substituted
from admbayes.model.structure import TIME, Output, Structure


def rescaled(structure: Structure, clock: float, scales: Mapping[str, float]) -> Structure:
    """`structure` for times multiplied by `clock`, with each output in `scales` multiplied by its number.

    Named quantities, such as a clearance, stay in the old units. They are renamed, so that none passes for a new one.
    """
    scales = {name: scale for name, scale in scales.items() if scale != 1}
    if clock == 1 and not scales:
        return structure
    nodes = walk(every_expression(structure))
    old_times = {node: node / clock for node in nodes if node.kind in ("time", "last_dose_time")}
    for node in nodes:  # a solver stops at `time < x` only if it is written so
        if node.op in ("lt", "le") and TIME in node.args:
            sides = (arg if arg is TIME else substitute([arg], old_times)[0] * clock for arg in node.args)
            old_times[node] = node.rebuilt(sides)
    structure = substituted(structure, old_times)
    compartments = tuple(
        replace(
            part,
            derivative=part.derivative / clock,
            lag=part.lag * clock,
            rate=None if part.rate is None else part.rate / clock,
            duration=None if part.duration is None else part.duration * clock,
        )
        for part in structure.compartments
    )
    structure = replace(
        structure,
        compartments=compartments,
        outputs=tuple(_output(output, clock, scales.get(output.name, 1.0)) for output in structure.outputs),
        definitions=tuple((f"{name}.unconverted", expr) for name, expr in structure.definitions),
    )
    for position in range(len(structure.outputs)):
        for term in ("add", "prop"):
            structure = _absorbed(structure, position, term)
    return structure


def _output(output: Output, clock: float, scale: float) -> Output:
    residual = output.residual
    if residual.ar is not ZERO:
        residual = replace(residual, ar=residual.ar ** (1 / clock))
    if scale == 1:
        return replace(output, residual=residual)
    if residual.family not in ("normal", "t") or residual.transform == "yeoJohnson":
        raise InputError(
            f"the residual model of {output.name} holds in one unit only, so it cannot be converted. Restate the"
            " analysis model in that unit."
        )
    # Noise on a transformed scale stretches by this power of the factor.
    power = {"none": lift(1), "boxCox": residual.shape}.get(residual.transform, ZERO)
    residual = replace(
        residual, add=residual.add * scale**power, prop=residual.prop * scale ** (power - residual.power)
    )
    if residual.transform in ("logitNorm", "probitNorm"):
        residual = replace(residual, low=residual.low * scale, high=residual.high * scale)
    return replace(output, prediction=output.prediction * scale, residual=residual)


def _absorbed(structure: Structure, position: int, term: str) -> Structure:
    """A residual SD that is a multiple of a theta, as that theta with a new value: only then is it known for an SD."""
    sd: Expr = getattr(structure.outputs[position].residual, term)
    if sd.op != "mul" or {arg.kind or arg.op for arg in sd.args} != {"theta", "number"}:
        return structure
    factor, theta = sorted(sd.args, key=lambda arg: arg.op != "number")
    if not factor.value > 0:
        return structure
    thetas = tuple(
        replace(x, value=x.value * factor.value, lower=x.lower * factor.value, upper=x.upper * factor.value)
        if symbol("theta", x.name) is theta
        else x
        for x in structure.thetas
    )
    return replace(substituted(structure, {sd: theta, theta: theta / factor}), thetas=thetas)
