"""The `ini({})` block: thetas and random effects."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from admbayes.model import limits
from admbayes.model.arithmetic import number
from admbayes.model.names import check_name
from admbayes.model.parameters import eta_block
from admbayes.model.structure import EtaBlock, Theta
from admbayes.model.syntax import Node, at_line

_FIX = ("fix", "fixed", "FIX", "FIXED")
_SCALES = ("sd", "var", "cor", "cov", "chol")


@dataclass
class _Numbers:
    """The numbers inside any nest of c(), fix(), sd() and the like."""

    values: list[float] = field(default_factory=list)
    fixed: list[bool] = field(default_factory=list)
    scales: set[str] = field(default_factory=set)

    def add(self, node: Node, fixed: bool = False) -> "_Numbers":
        if node.calls("c", *_FIX, *_SCALES):
            self.scales |= {node.text} & set(_SCALES)
            flags = [arg for arg in node.args if arg.kind == "name" and arg.text in _FIX]
            for arg in node.args:
                if not (arg.kind == "name" and arg.text in _FIX):
                    self.add(arg.named()[1], fixed or node.text in _FIX or bool(flags))
        elif node.kind == "call" and node.args and node.args[0].calls("c", *_FIX):
            # R's functions work on each element, as in log(c(0, 2.7, 100)).
            for element in node.args[0].args:
                inner = replace(node, args=(element, *node.args[1:]))
                self.add(inner, fixed or node.args[0].text in _FIX)
        else:
            self.values.append(number(node))
            self.fixed.append(fixed)
        return self


def _theta(target: Node, value: Node) -> Theta:
    if target.kind != "name":
        raise target.error("the left of `<-` must be a parameter's name.")
    numbers = _Numbers().add(value)
    values = numbers.values
    if not 1 <= len(values) <= 3 or numbers.scales:
        raise value.error(f"write `{target.text}` as a value, c(lower, value) or c(lower, value, upper).")
    lower, start, upper = [-math.inf, values[0], math.inf] if len(values) == 1 else [*values, math.inf][:3]
    return Theta(check_name(target.text), start, lower, upper, any(numbers.fixed))


def _covariance(numbers: _Numbers, size: int) -> np.ndarray:
    lower = np.zeros((size, size))
    lower[np.tril_indices(size)] = numbers.values
    with np.errstate(all="ignore"):
        if "chol" in numbers.scales:
            return lower @ lower.T
        diagonal = np.diag(lower)
        variances = diagonal * np.abs(diagonal) if "sd" in numbers.scales else diagonal
        between = np.tril(lower, -1) * (np.sqrt(np.outer(variances, variances)) if "cor" in numbers.scales else 1)
        return between + between.T + np.diag(variances)


class IniBlock:
    def __init__(self, statements: tuple[Node, ...]) -> None:
        self.thetas: list[Theta] = []
        self.blocks: list[EtaBlock] = []
        self.lines: dict[str, int] = {}
        self._occasions: set[str] = set()
        self._triangle = _Numbers()  # the latest block as written, which a following row may extend
        follows_theta = False
        for node in statements:
            with at_line(node.line):
                if node.calls("label") and follows_theta and [arg.kind for arg in node.args] == ["string"]:
                    self.thetas[-1] = replace(self.thetas[-1], label=node.args[0].text)
                elif node.assigns():
                    self.thetas.append(_theta(*node.args))
                    self._declare(node.args[0])
                    follows_theta = True
                elif node.kind == "assign":
                    self._random_effects(*node.args)
                    follows_theta = False
                elif not node.calls("label", "backTransform"):
                    raise node.error("ini({}) holds only `theta <- value`, `eta ~ variance` and label() lines.")

    def _declare(self, node: Node) -> str:
        if node.kind != "name":
            raise node.error("the left of `~` must be names joined by `+`.")
        if node.text in self.lines:
            raise node.error(f"`{node.text}` is already declared on line {self.lines[node.text]}. Remove one.")
        self.lines[check_name(node.text)] = node.line
        limits.require_within(len(self.lines), limits.THETAS + limits.RANDOM_EFFECTS, "parameters")
        return node.text

    def _random_effects(self, target: Node, value: Node) -> None:
        names = tuple(self._declare(node) for node in target.split("+"))
        value, *levels = value.split("|")
        if len(levels) > 1 or any(level.kind != "name" for level in levels):
            raise value.error("name one level after `|`, as in `iov.cl ~ 0.1 | occ`.")
        occasions = {level.text for level in levels if level.text.lower() != "id"}
        self._occasions |= occasions
        if len(self._occasions) > 1:
            raise value.error(f"only one level below the subject is supported, not {sorted(self._occasions)}.")
        level = "occasion" if occasions else "subject"
        numbers = _Numbers().add(value)
        if len(names) == 1 and self.blocks and len(numbers.values) == len(self.blocks[-1].names) + 1:
            # One more row of the block above: `eta.v ~ c(covariance, variance)`.
            above = self.blocks.pop()
            if numbers.scales != self._triangle.scales or (levels and level != above.level):
                raise value.error("a row must have the scale and the level of the block that it extends.")
            names, level, numbers = above.names + names, above.level, self._triangle.add(value)
        size = len(names)
        limits.require_within(size, limits.RANDOM_EFFECTS, "random effects")
        if len(numbers.values) != size * (size + 1) // 2:
            raise value.error(
                f"`{' + '.join(names)}` needs {size * (size + 1) // 2} value(s), the lower triangle of the "
                f"covariance row by row, but has {len(numbers.values)}."
            )
        if len(set(numbers.fixed)) > 1:
            raise value.error("part of a block cannot be fixed. Fix all of it with fix(...), or none.")
        self._triangle = numbers
        self.blocks.append(eta_block(names, _covariance(numbers, size), numbers.fixed[0], level))
