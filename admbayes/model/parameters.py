"""Changing a model's parameters by the names that a fit's summary gives them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from admbayes.errors import InputError, unknown
from admbayes.model.structure import EtaBlock, Structure

type Pair = frozenset[str]  # one eta for a variance, two for a covariance


def as_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"`{name}` must be a number, not {value!r}.") from None


def eta_block(names: Sequence[str], covariance: Any, fixed: bool, level: Any) -> EtaBlock:
    return EtaBlock(tuple(names), tuple(tuple(map(float, row)) for row in covariance), fixed, level)


def parameter_values(structure: Structure) -> dict[str, float]:
    """Every theta, variance and covariance."""
    values = {theta.name: theta.value for theta in structure.thetas}
    for block in structure.eta_blocks:
        values |= {f"V({name})": block.covariance[i][i] for i, name in enumerate(block.names)}
        for (i, a), (j, b) in combinations(enumerate(block.names), 2):
            values[f"cov({a},{b})"] = block.covariance[i][j]
    return values


def _entry(structure: Structure, name: str) -> tuple[str, Pair]:
    match = re.fullmatch(r"(V|sd|cov|cor)\((.*)\)", str(name).replace(" ", ""))
    form, etas = (match[1], match[2].split(",")) if match else ("V", [name])
    if len(set(etas) & set(structure.etas)) != len(etas) or len(etas) != (1 if form in ("V", "sd") else 2):
        raise unknown("parameter", name, parameter_values(structure))
    return form, frozenset(etas)


def independent_parts(names: Sequence[str], covariance: Any) -> list[tuple[list[str], np.ndarray]]:
    """The groups of etas that non-zero covariances join, each with its matrix."""
    matrix = np.array(covariance, dtype=float).reshape(len(names), len(names))
    joined = np.linalg.matrix_power((matrix != 0) | np.eye(len(names), dtype=bool), len(names))
    groups = dict.fromkeys(tuple(np.flatnonzero(row).tolist()) for row in joined)
    return [([names[i] for i in group], matrix[np.ix_(group, group)]) for group in groups]


def _changed_blocks(structure: Structure, values: Mapping[str, float | None], fix: bool) -> tuple[EtaBlock, ...]:
    home = {name: block for block in structure.eta_blocks for name in block.names}
    omega = {
        frozenset((a, b)): block.covariance[i][j]
        for block in structure.eta_blocks
        for i, a in enumerate(block.names)
        for j, b in enumerate(block.names)
    }
    named: set[Pair] = set()
    # Correlations come last, so that they refer to the new variances.
    for name in sorted(values, key=lambda name: _entry(structure, name)[0] == "cor"):
        (form, pair), value = _entry(structure, name), values[name]
        if pair in named:
            raise InputError(f"`{name}` is given twice, under two spellings. Keep one.")
        named.add(pair)
        if value is not None:
            if form == "cor":
                value *= np.prod([abs(omega[frozenset([eta])]) ** 0.5 for eta in pair])
            omega[pair] = value * abs(value) if form == "sd" else value
    silenced = {eta for pair in named if len(pair) == 1 and omega[pair] == 0 for eta in pair}
    omega = {pair: value for pair, value in omega.items() if pair in named or not pair & silenced}
    whole = [[omega.get(frozenset((a, b)), 0.0) for b in structure.etas] for a in structure.etas]

    blocks = []
    for names, matrix in independent_parts(structure.etas, whole):
        entries = {frozenset((a, b)) for a in names for b in names}
        if len({(home[name].fixed, home[name].level) for name in names}) > 1:
            raise InputError(f"{', '.join(names)} cannot be correlated: they differ in level, or only some are fixed.")
        fixed = home[names[0]].fixed
        if fix and not fixed and entries & named:
            if not entries <= named:
                raise InputError(
                    f"{', '.join(names)} are one block, and part of a block cannot be fixed. "
                    "Fix every variance and covariance in it, or fix covariances at 0 to split it."
                )
            fixed = True
        blocks.append(eta_block(names, matrix, fixed, home[names[0]].level))
    return tuple(blocks)


def changed(structure: Structure, values: Mapping[str, Any], fix: bool) -> Structure:
    """`structure` with new values, where None keeps the present one. With `fix`, those named are held constant."""
    numbers = {name: None if value is None else as_number(name, value) for name, value in values.items()}
    thetas = []
    for theta in structure.thetas:
        if theta.name in numbers:
            value = numbers.pop(theta.name)
            theta = replace(theta, value=theta.value if value is None else value, fixed=fix or theta.fixed)
        thetas.append(theta)
    return replace(structure, thetas=tuple(thetas), eta_blocks=_changed_blocks(structure, numbers, fix))
