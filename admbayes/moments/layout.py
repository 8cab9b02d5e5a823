"""Where each estimated number sits in the vector of values, and how a model's symbols are made from those numbers.

The vector holds the thetas, the SDs and correlations of the random effects, the SDs of the study effects, `delta`, and
any theta that is free in each source; then the exchangeable study effects, source by source.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from admbayes.errors import InputError, unknown
from admbayes.kernels.native import Floats
from admbayes.model.expression import ZERO, Expr, apply, evaluate, exp, lift, log, sqrt, symbol, total
from admbayes.model.structure import EtaBlock, Structure, Theta
from admbayes.moments.equations import eta_on

MAX_OCCASIONS = 50


class Slot(NamedTuple):
    name: str
    kind: str  # "theta", "sd", "cor", "kappa", "tau", "delta" or "free"
    subject: str  # the theta or random effect that it is about
    start: float
    lower: float = -math.inf
    upper: float = math.inf
    shape: float = 0.0  # for "cor": its Beta prior's shape under an LKJ(1) prior on the block


def parameter(name: str) -> Expr:
    return symbol("parameter", name)


def _shifted(theta: Theta, value: Expr, effect: Expr) -> Expr:
    """A study's own value of a theta. The effect is added on the scale where the theta has no bounds."""
    if math.isfinite(theta.lower) and math.isfinite(theta.upper):
        logit = log((value - theta.lower) / (theta.upper - value))
        return theta.lower + (theta.upper - theta.lower) * apply("expit", logit + effect)
    bound = theta.lower if math.isfinite(theta.lower) else theta.upper
    return bound + (value - bound) * exp(effect) if math.isfinite(bound) else value + effect


class Layout:
    """`between` maps a theta or random effect to "exchangeable" or "free". `delta` asks for that parameter."""

    def __init__(
        self,
        structure: Structure,
        sources: Sequence[str] = ("",),
        between: Mapping[str, str] | None = None,
        delta: bool = False,
    ) -> None:
        self.structure, self.sources, self.between = structure, tuple(sources), dict(between or {})
        thetas = {theta.name: theta for theta in structure.thetas}
        _check(self.between, thetas, structure.etas)
        self.effects = tuple(name for name, kind in self.between.items() if kind == "exchangeable")
        self.free_by_source = tuple(name for name, kind in self.between.items() if kind == "free")
        self.symbolic = frozenset(name for name, theta in thetas.items() if not theta.fixed or name in self.between)

        self.slots = [
            Slot(name, "theta", name, theta.value, theta.lower, theta.upper)
            for name, theta in thetas.items()
            if not theta.fixed and name not in self.free_by_source
        ]
        self.factors = [self._cholesky(block) for block in structure.eta_blocks]
        for name in self.effects:
            kind = "tau" if name in thetas else "kappa"
            self.slots.append(Slot(f"{kind}({name})", kind, name, 0.3, lower=0.0))
        if delta:
            self.slots.append(Slot("delta", "delta", "", 0.02, lower=0.0))
        for theta in map(thetas.__getitem__, self.free_by_source):
            bounds = theta.value, theta.lower, theta.upper
            self.slots += [Slot(f"{theta.name}[{source}]", "free", theta.name, *bounds) for source in self.sources]
        self.positions = {slot.name: position for position, slot in enumerate(self.slots)}
        if len(self.positions) < len(self.slots):
            raise InputError("The model has a theta named delta, which is the likelihood's own name. Rename the theta.")
        self.n_values = len(self.slots) + len(self.sources) * len(self.effects)

    def _cholesky(self, block: EtaBlock) -> list[list[Expr]]:
        """The block's factor, from SDs and canonical partial correlations, which are free to be anything in (-1, 1)."""
        covariance, names = np.array(block.covariance), block.names
        root = np.linalg.cholesky(covariance)
        if block.fixed:
            return [[lift(x) for x in row] for row in root]
        sds = np.sqrt(np.diag(covariance))
        self.slots += [Slot(f"sd({name})", "sd", name, sd, lower=0.0) for name, sd in zip(names, sds, strict=True)]
        factor = []
        for i, name in enumerate(names):
            left, row = parameter(f"sd({name})"), []
            for j in range(i):
                label = f"cor({names[j]},{name}{'|' + ','.join(names[:j]) if j else ''})"
                start = root[i, j] / np.linalg.norm(root[i, j:])
                self.slots.append(Slot(label, "cor", name, start, -1.0, 1.0, (len(names) - j) / 2))
                row.append(left * parameter(label))
                left = left * sqrt(1 - parameter(label) ** 2)
            factor.append([*row, left, *[ZERO] * (len(names) - 1 - i)])
        return factor

    def replacements(self, occasions: int) -> tuple[tuple[Expr, Expr], ...]:
        """Each theta and eta in terms of symbols of kind "parameter", "free", "effect" and "z"."""
        found = {}
        for theta in self.structure.thetas:
            value = lift(theta.value) if theta.fixed else parameter(theta.name)
            if theta.name in self.effects:
                value = _shifted(theta, value, symbol("effect", theta.name))
            found[symbol("theta", theta.name)] = (
                symbol("free", theta.name) if theta.name in self.free_by_source else value
            )
        for block, factor in zip(self.structure.eta_blocks, self.factors, strict=True):
            for occasion in range(occasions if block.level == "occasion" else 1):
                z = [symbol("z", eta_on(occasion, name).name) for name in block.names]
                for name, row in zip(block.names, factor, strict=True):
                    shift = symbol("effect", name) if name in self.effects else ZERO
                    found[eta_on(occasion, name)] = shift + total(map(Expr.__mul__, row, z))
        return tuple(found.items())

    @property
    def form(self) -> object:
        """Equal for two layouts of one model if they differ only in their starting values."""
        return list(self.positions), self.replacements(1)

    def position(self, place: Expr, source: int) -> int:
        if place.kind == "effect":
            return len(self.slots) + source * len(self.effects) + self.effects.index(place.name)
        return self.positions[f"{place.name}[{self.sources[source]}]" if place.kind == "free" else place.name]

    def start(self) -> Floats:
        """The model's initial values, with no study effect."""
        return np.array([slot.start for slot in self.slots] + [0.0] * (self.n_values - len(self.slots)))

    def without_effects(self, values: Floats) -> Floats:
        return np.where(np.arange(self.n_values) < len(self.slots), values, 0.0)

    def effect_scale(self, name: str) -> tuple[tuple[str, ...], float]:
        """The parameters, and the number, whose product is the SD of an exchangeable effect."""
        for block in self.structure.eta_blocks:
            if name in block.names:
                i = block.names.index(name)
                if block.fixed:
                    return (f"kappa({name})",), math.sqrt(block.covariance[i][i])
                return (f"kappa({name})", f"sd({name})"), 1.0
        return (f"tau({name})",), 1.0

    def reported(self, values: Floats) -> dict[str, Floats]:
        """What a summary lists: the parameters, with variances and covariances for the SDs and correlations."""
        columns = {slot.name: values[..., position] for position, slot in enumerate(self.slots)}
        rows = {slot.name: columns[slot.name] for slot in self.slots if slot.kind == "theta"}
        moments = {
            f"V({a})" if i == j else f"cov({a},{b})": total(map(Expr.__mul__, factor[i], factor[j]))
            for diagonal in (True, False)
            for block, factor in zip(self.structure.eta_blocks, self.factors, strict=True)
            for i, a in enumerate(block.names)
            for j, b in enumerate(block.names)
            if not block.fixed and (i == j if diagonal else i < j)
        }
        known = {parameter(slot.name): columns[slot.name] for slot in self.slots if slot.kind in ("sd", "cor")}
        rows |= dict(zip(moments, evaluate(moments.values(), known), strict=True))
        return rows | {slot.name: columns[slot.name] for slot in self.slots if slot.kind not in ("theta", "sd", "cor")}


def _check(between: Mapping[str, str], thetas: Mapping[str, Theta], etas: Sequence[str]) -> None:
    for name, kind in between.items():
        if name not in thetas and name not in etas:
            raise unknown("theta or random effect", name, [*thetas, *etas], "between")
        if kind not in ("exchangeable", "free"):
            raise unknown("kind of study effect", kind, ("exchangeable", "free"), f"between[{name!r}]")
        if kind == "free" and name in etas:
            raise InputError(f'between: the random effect {name} cannot be "free". Name the theta that it varies.')
