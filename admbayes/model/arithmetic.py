"""Syntax trees as expressions."""

from functools import reduce

from admbayes.errors import unknown
from admbayes.model.expression import Expr, lift, maximum
from admbayes.model.functions import CONSTANTS, FUNCTIONS, OPERATORS, equal, negated
from admbayes.model.syntax import Node

_UNSUPPORTED = {
    ("rxnorm", "rnorm", "rxunif", "runif", "rxbinom", "rbinom", "rxpois", "rpois", "rxexp", "rexp", "rxord"): (
        "draws random numbers. Declare a random effect in ini({}) instead"
    ),
    ("lag", "lead", "diff", "first", "last"): "reads neighbouring records of a subject, which summaries do not have",
    ("tafd", "tafd0", "tfirst", "tfirst0", "dosenum"): "is not supported. Use `time`, `tad()` or `tlast()`",
    ("is.na", "is.nan"): "tests for missing data, and covariates here are never missing. Remove the test",
    ("mix",): "makes a mixture model, which is not supported. Use a binary covariate for the subgroup",
}
_NOT_A_NUMBER = {
    "string": "text cannot be used in an equation. Code each category as a number, as in `SEX == 1`.",
    "index": "`[ ]` and `$` are not supported. Give each quantity its own name.",
    "assign": "an assignment or a named argument cannot stand here. To compare, write `==`.",
    "function": "functions cannot be defined in a model. Write the formula out.",
}


def positional(call: Node, least: int, most: float) -> tuple[Node, ...]:
    if not least <= len(call.args) <= most:
        wanted = least if least == most else f"{least} to {most}" if most < 10 else f"at least {least}"
        raise call.error(f"{call.text}() takes {wanted} argument{'s' * (wanted != 1)}, not {len(call.args)}.")
    return call.args


class Arithmetic:
    """Reads expressions of constants. Subclasses give meaning to names and to further calls."""

    def name(self, node: Node) -> Expr:
        if node.text not in CONSTANTS:
            raise node.error(f"an initial value must be made of numbers, but this one reads `{node.text}`.")
        return CONSTANTS[node.text]

    def call(self, node: Node) -> Expr:
        if node.text in FUNCTIONS:
            function, least, most = FUNCTIONS[node.text]
            return function(*[self.value(arg) for arg in positional(node, least, most)])
        for names, reason in _UNSUPPORTED.items():
            if node.text in names:
                raise node.error(f"{node.text}() {reason}.")
        raise unknown("function", node.text, sorted(FUNCTIONS, key=str.lower))

    def value(self, node: Node) -> Expr:
        match node.kind:
            case "number":
                return lift(float(node.text))
            case "name":
                return self.name(node)
            case "call":
                return self.call(node)
            case "chain":
                return self._chain(node)
            case "unary" if node.text != "~":
                operand = self.value(node.args[0])
                return operand if node.text == "+" else -operand if node.text == "-" else negated(operand)
            case "if" if len(node.args) == 3:
                return self.call(Node("call", "ifelse", node.line, node.args))
            case "block" if len(node.args) == 1:
                return self.value(node.args[0])
        raise node.error(_NOT_A_NUMBER.get(node.kind, "expected an expression that has one value."))

    def _chain(self, node: Node) -> Expr:
        result = self.value(node.args[0])
        for operator, operand in zip(node.operators, node.args[1:], strict=True):
            if operator == "%in%" and operand.calls("c") and operand.args:
                result = reduce(maximum, [equal(result, self.value(level)) for level in operand.args])
            elif operator in OPERATORS:
                result = OPERATORS[operator](result, self.value(operand))
            else:
                raise operand.error(f"the operator `{operator}` is not supported here.")
        return result


def number(node: Node) -> float:
    return Arithmetic().value(node).value
