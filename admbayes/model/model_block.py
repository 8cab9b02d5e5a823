"""The `model({})` block: its statements are followed in order, and every name is replaced by its expression."""

import difflib
import re
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable

from admbayes.errors import InputError, unknown
from admbayes.model import limits
from admbayes.model.arithmetic import Arithmetic, positional
from admbayes.model.compartments import LinearModel, is_linear_parameter, transit, with_dosing
from admbayes.model.endpoints import is_residual, read_residual
from admbayes.model.expression import ONE, ZERO, Expr, symbol, symbols, where
from admbayes.model.functions import FUNCTIONS, MISSING
from admbayes.model.ini_block import IniBlock
from admbayes.model.names import check_name, is_scratch, undeclared
from admbayes.model.structure import TIME, Compartment, Output, last_dose_amount, last_dose_time
from admbayes.model.syntax import Node, at_line, on_line

_PROPERTIES = {
    "d/dt": "derivative",
    **dict.fromkeys(("f", "F"), "bioavailability"),
    **dict.fromkeys(("alag", "lag"), "lag"),
    "rate": "rate",
    "dur": "duration",
}
_UNASSIGNED = {"derivative": ZERO, "initial": ZERO, "bioavailability": ONE, "lag": ZERO}
_DOSE_FUNCTIONS = ("tad", "tad0", "tlast", "tlast0", "podo", "podo0", "dose", "dose0")
_OWN_FUNCTIONS = ("linCmt", "transit", "d/dt", *_DOSE_FUNCTIONS)
_NO_EFFECT = ("param", "params", "dvid", "locf", "nocb", "linear", "midpoint")

type _Key = tuple[str, str]  # ("", a variable) or (a field of Compartment, a state)


def _is_endpoint(node: Node) -> bool:
    """rxode2 also uses `~` to assign. A lone call of no known function is taken for a misspelt residual term."""
    if node.kind != "assign" or node.text != "~" or node.args[0].calls("ll", *_PROPERTIES):
        return False
    source = node.args[1]
    return is_residual(source) or (source.kind == "call" and not source.calls(*FUNCTIONS, *_OWN_FUNCTIONS))


def _sole_name(call: Node) -> str:
    (arg,) = positional(call, 1, 1)
    if arg.kind != "name":
        raise call.error(f"{call.text}() takes the name of a compartment.")
    return arg.text


class ModelBlock(Arithmetic):
    def __init__(self, body: Node, ini: IniBlock, covariates: Collection[str]) -> None:
        """`covariates` are names that the text vouches for, which are never taken for slips."""
        self.outputs: list[Output] = []
        self.lines = dict(ini.lines)
        self.free: dict[str, int] = {}  # each undeclared name that is read, and where first
        self._declared = {theta.name: symbol("theta", theta.name) for theta in ini.thetas}
        self._declared |= {name: symbol("eta", name) for block in ini.blocks for name in block.names}
        self._values: ChainMap[_Key, Expr] = ChainMap()
        self._one_sided: dict[Expr, Expr] = {}  # values that only one branch of one `if` sets, with its condition
        self._conditions: list[Expr] = []
        self._read: set[str] = set()
        self._equation_of = ""
        self._linear: tuple[list[Compartment], Expr] | None = None
        self._survey(list(body.descendants()))
        self._run(body)
        self._check_free_names(covariates)

    def _survey(self, nodes: list[Node]) -> None:
        """Find the states and the assigned names first, since an equation may read a state that comes later."""
        statements = {id(arg) for node in nodes if node.kind in ("block", "if") for arg in node.args}
        assignments = [node for node in nodes if node.kind == "assign" and id(node) in statements]
        targets = [node.args[0] for node in assignments if not _is_endpoint(node)]
        self._assigned = {node.text: node.line for node in reversed(targets) if node.kind == "name"}
        self._mentions = Counter(node.text for node in nodes if node.kind == "name")
        self._assignments = Counter(node.text for node in targets if node.kind == "name")
        limits.require_within(
            sum(not is_scratch(name) for name in self._assigned), limits.DEFINITIONS, "named quantities"
        )
        equations = {_sole_name(node): node.line for node in targets if node.calls("d/dt")}
        ordered = [_sole_name(node) for node in nodes if node.calls("cmt", "d/dt")]
        self._order = [name for name in dict.fromkeys(ordered) if name in equations]
        limits.require_within(len(self._order), limits.STATES, "states")
        self._states = set(equations)
        if any(node.calls("linCmt") for node in nodes):
            self._states |= {"depot", "central", "peripheral1", "peripheral2"} - {*self._assigned, *self._declared}
        for name, line in equations.items():
            with at_line(line):
                check_name(name)
            if name in self._assigned or name in self._declared:
                raise on_line(line, f"`{name}` is a compartment, and is also given a value. Rename one of them.")
        self.lines |= equations

    def _run(self, body: Node) -> None:
        for node in body.statements():
            with at_line(node.line):
                if _is_endpoint(node):
                    self._observe(*node.args)
                elif node.kind == "assign":
                    self._assign(node)
                elif node.kind == "if":
                    self._branch(node)
                elif node.kind == "block":
                    self._run(node)
                elif not node.calls("cmt", *_NO_EFFECT):
                    raise node.error(
                        "this line is not an assignment, an equation or a residual model. "
                        "To continue the line above, end that line with the operator."
                    )

    def _key(self, target: Node) -> _Key:
        if target.kind == "name":
            return "", check_name(target.text)
        if target.kind == "call" and [(arg.kind, arg.text) for arg in target.args] == [("number", "0")]:
            key = "initial", target.text
        elif target.calls(*_PROPERTIES):
            key = _PROPERTIES[target.text], _sole_name(target)
        elif target.calls("ll"):
            raise target.error("ll() gives no mean or variance to compare with summaries. Use a residual model.")
        else:
            raise target.error("assign to a name, or to d/dt(x), x(0), f(x), alag(x), rate(x) or dur(x).")
        self._state(key[1], target.line)
        return key

    def _state(self, name: str, line: int) -> Expr:
        if name not in self._states:
            raise unknown("compartment", name, sorted(self._states))
        self.lines.setdefault(name, line)
        return symbol("state", name)

    def _assign(self, node: Node) -> None:
        target, source = node.args
        key = self._key(target)
        self._equation_of = key[1] if key[0] == "derivative" else ""
        self._store(key, self.value(source))
        self._equation_of = ""

    def _store(self, key: _Key, value: Expr) -> None:
        self._values.maps[0].pop(key, None)  # so that definitions stay in the order of their last assignment
        self._values[key] = value

    def _branch(self, node: Node) -> None:
        condition = self.value(node.args[0])
        sides: list[dict[_Key, Expr]] = [{}, {}]
        self._conditions.append(condition)
        for side, body in zip(sides, node.args[1:], strict=False):
            self._values.maps.insert(0, side)
            self._run(body)
            del self._values.maps[0]
        self._conditions.pop()
        for key in sides[0] | sides[1]:
            before = self._values.get(key, self._unassigned(key))
            merged = where(condition, sides[0].get(key, before), sides[1].get(key, before))
            if before is MISSING and not key[0] and self._assignments[key[1]] == 1 and merged.op == "where":
                self._one_sided[merged] = condition
            self._store(key, merged)

    def _unassigned(self, key: _Key) -> Expr:
        field, name = key
        if field:
            return _UNASSIGNED.get(field, MISSING)
        return undeclared(name) if name in self.free else self._declared.get(name, MISSING)

    def _observe(self, variable: Node, source: Node) -> None:
        if self._conditions:
            raise variable.error("a residual model cannot be inside `if`. Choose its SD there, and declare it after.")
        source, *endpoint = source.split("|")
        if variable.kind != "name" and not variable.calls("linCmt"):
            raise variable.error("the left of `~` must be a name or linCmt(). Give the prediction a name first.")
        if len(endpoint) > 1 or any(node.kind != "name" for node in endpoint):
            raise variable.error("name one endpoint after `|`.")
        name = endpoint[0].text if endpoint else variable.text if variable.kind == "name" else "cp"
        prediction, residual = read_residual(source, variable, self.value)
        if prediction.kind == "covariate" and prediction.name == variable.text:
            raise variable.error(f"`{variable.text}` is not defined above this line. Define it, or check its spelling.")
        if variable.kind == "call" and name not in {*self._mentions, *self._declared}:
            self._store(("", name), prediction)
        self.lines[f"~{name}"] = variable.line
        self.outputs.append(Output(check_name(name), prediction, residual))

    def name(self, node: Node) -> Expr:
        name = node.text
        self._read.add(name)
        if ("", name) in self._values:
            value = self._values["", name]
            if value in self._one_sided and self._one_sided[value] not in self._conditions:
                raise node.error(
                    f"`{name}` has no value when its `if` does not apply. Give it one first, or add `else`."
                )
            return value
        if name in self._declared:
            return self._declared[name]
        if name in self._states:
            return self._state(name, node.line)
        self.free.setdefault(name, node.line)
        return undeclared(name)

    def call(self, node: Node) -> Expr:
        name = node.text
        if name == "linCmt":
            return self._linear_model(node)
        if name == "transit":
            return transit(self._equation_of, *[self.value(arg) for arg in positional(node, 2, 3)])
        if name == "d/dt":
            if ("derivative", _sole_name(node)) not in self._values:
                raise node.error(f"d/dt({_sole_name(node)}) is read before it is defined. Move its equation up.")
            return self._values["derivative", _sole_name(node)]
        if name in _DOSE_FUNCTIONS:
            into = self._state(_sole_name(node), node.line).name if node.args else ""
            if name.startswith(("podo", "dose")):
                return last_dose_amount(into)
            return TIME - last_dose_time(into) if name.startswith("tad") else last_dose_time(into)
        return super().call(node)

    def _linear_model(self, node: Node) -> Expr:
        if any(arg.kind != "name" or not is_linear_parameter(arg.text) for arg in node.args):
            raise node.error("linCmt() takes only the names of its parameters, such as linCmt(ka, cl, v).")
        names = dict.fromkeys([arg.text for arg in node.args] or [*self._assigned, *self._declared])

        def read(name: str) -> Expr:
            return self.name(Node("name", name, node.line))

        try:
            built = LinearModel(names, read).build()
        except InputError:
            # A theta such as the `v` of `vc <- v * exp(eta)` gives way to the parameter that it defines.
            defined = [value for (_, name), value in self._values.items() if is_linear_parameter(name)]
            feeding = {theta.name for theta in symbols(defined, "theta")} - self._assigned.keys()
            built = LinearModel([name for name in names if name not in feeding], read).build()
        if self._linear not in (None, built):
            raise node.error("linCmt() has other parameters here than above. Write the second system with d/dt().")
        for compartment in built[0]:
            if compartment.name in (*self._order, *self._assigned, *self._declared):
                raise node.error(f"linCmt() makes the compartment `{compartment.name}`. Rename the other one.")
        self._linear = built
        return built[1]

    def _reads_itself(self, known: str, name: str) -> bool:
        return ("", known) in self._values and undeclared(name) in symbols([self._values["", known]])

    def _suspects(self, name: str) -> Iterable[str]:
        """The declared names that `name` is probably a slip for."""
        known = [*self._declared, *self._assigned, *self._states]
        unread = [other for other in known if other not in self._read and other not in self._states]
        yield from (other for other in unread if other.lower() == name.lower())
        yield from difflib.get_close_matches(name, unread, cutoff=0.8)
        yield from difflib.get_close_matches(name.lower(), self._states, cutoff=0.85)
        for other in self._assigned:
            if other.lower() == name.lower() and symbols([self._values.get(("", other), ZERO)], "theta"):
                yield other

    def _check_free_names(self, covariates: Collection[str]) -> None:
        count = sum(undeclared(name).kind == "covariate" for name in self.free)
        limits.require_within(count, limits.COVARIATES, "covariates")
        for name, line in self.free.items():
            if name in self._assigned and not self._reads_itself(name, name):
                raise on_line(line, f"`{name}` is used before line {self._assigned[name]} defines it. Move that up.")
            if undeclared(name).kind != "covariate" or name in covariates:
                continue
            otherwise = f'If it is a covariate, put `covariates <- c("{name}")` before ini().'
            for other in self._suspects(name):
                if not self._reads_itself(other, name):
                    raise on_line(line, f"`{name}` is not defined. Did you mean `{other}`? {otherwise}")
            if re.match(r"(?i)eta[._\dl]", name):
                raise on_line(line, f"`{name}` is not declared. Add `{name} ~ 0.1` to ini(). {otherwise}")

    def compartments(self) -> tuple[Compartment, ...]:
        bare = list(self._linear[0]) if self._linear else []
        bare += [Compartment(name, self._values.get(("derivative", name), ZERO)) for name in self._order]
        for name in self._states - {compartment.name for compartment in bare}:
            if name in self.lines:
                raise on_line(self.lines[name], f"linCmt() has no `{name}` here. A depot needs ka; a periphery, q.")
        fields = ("initial", "bioavailability", "lag", "rate", "duration")
        return tuple(
            with_dosing(c, c is bare[0], **{f: self._values[f, c.name] for f in fields if (f, c.name) in self._values})
            for c in bare
        )

    def definitions(self) -> tuple[tuple[str, Expr], ...]:
        """A reassigned parameter or covariate is left out, so that each name means one thing."""
        covariates = {name for name in self.free if undeclared(name).kind == "covariate"}
        return tuple(
            (name, value)
            for (field, name), value in self._values.items()
            if not (field or is_scratch(name) or name in covariates or name in self._declared)
            if value not in self._one_sided
        )
