"""nlmixr2 text as a `Model`. The text is parsed with a grammar and never evaluated."""

import os
import re
from dataclasses import replace
from pathlib import Path

from admbayes.errors import InputError, unknown
from admbayes.model import limits, syntax
from admbayes.model.ini_block import IniBlock
from admbayes.model.model import Model
from admbayes.model.model_block import ModelBlock
from admbayes.model.signs import is_state_multiple
from admbayes.model.structure import Output, Structure
from admbayes.model.syntax import Node, at_line, on_line

_SHAPE = "A model is `function() { ini({ ... }) model({ ... }) }`, with each block starting on its own line."


def _has_block(node: Node) -> bool:
    return any(part.calls("ini", "model") for part in node.descendants())


def _find_model(script: Node) -> tuple[str | None, tuple[Node, ...]]:
    """The model function's name and statements. Other lines of a script, such as library(), are passed over."""
    if any(node.calls("model") for node in script.args):
        return None, script.args
    found = [node for node in script.args if _has_block(node)]
    if not found:
        raise InputError(f"The text has no model({{}}) block. {_SHAPE} To read a file, use read_model().")
    if len(found) > 1:
        raise found[1].error("a second model, or a change to the first. Keep one, and change it with model.update().")
    name, node = None, found[0]
    if node.assigns():
        name, node = node.args[0].text, node.args[1]
    if node.calls("rxode2", "rxode", "nlmixr2", "nlmixr") and node.args:
        node = node.args[0]
    if node.kind not in ("function", "block"):
        raise node.error(f"this is not a plain model function. {_SHAPE}")
    return name, (node.args[0] if node.kind == "function" else node).statements()


def _sections(statements: tuple[Node, ...]) -> tuple[dict[str, Node], dict[str, Node]]:
    blocks: dict[str, Node] = {}
    metadata: dict[str, Node] = {}
    for node in statements:
        if node.calls("ini", "model"):
            if node.text in blocks or [arg.kind for arg in node.args] != ["block"]:
                raise node.error(f"expected one {node.text}({{ ... }}), with its statements inside the braces.")
            blocks[node.text] = node.args[0]
        elif node.assigns() and not _has_block(node):
            metadata[node.args[0].text] = node.args[1]
        elif node.kind != "string" and not node.calls("library", "require"):
            raise node.error(f"only metadata such as `description <- ...` can stand outside the blocks. {_SHAPE}")
    if "model" not in blocks:
        raise InputError(f"The text has no model({{}}) block. {_SHAPE}")
    return blocks, metadata


def _entries(node: Node | None) -> list[tuple[str | None, Node]]:
    if node is None:
        return []
    return [arg.named() for arg in node.args] if node.calls("list", "c") else [(None, node)]


def _is_concentration(output: Output, alone: bool) -> bool:
    scaled_amount = bool(output.prediction.args) and is_state_multiple(output.prediction)
    named = re.fullmatch(r"(?i)c[cp]?|conc.*", output.name) is not None
    return output.residual.family in ("normal", "t") and (named or (alone and scaled_amount))


def _with_units(structure: Structure, declaration: Node | None) -> Structure:
    # nlmixr2lib's templates hold placeholders such as "time_unit".
    units = {key: n.text for key, n in _entries(declaration) if n.kind == "string" and "_unit" not in n.text}
    outputs = []
    for output in structure.outputs:
        fallback = units.get("concentration") if _is_concentration(output, len(structure.outputs) == 1) else None
        outputs.append(replace(output, unit=units.get(output.name, fallback)))
    dose = units.get("dosing", units.get("dose"))
    return replace(structure, outputs=tuple(outputs), time_unit=units.get("time"), dose_unit=dose)


def _with_signs(structure: Structure, declaration: Node | None) -> Structure:
    outputs = {output.name: output for output in structure.outputs}
    for key, node in _entries(declaration):
        if node.text not in ("TRUE", "FALSE", "T", "F") if key else node.kind != "string":
            raise node.error("write `positive <- list(cp = TRUE, change = FALSE)`.")
        name = key or node.text
        if name not in outputs:
            with at_line(node.line):
                raise unknown("output", name, outputs)
        outputs[name] = replace(outputs[name], positive=not key or node.text[0] == "T")
    return replace(structure, outputs=tuple(outputs[output.name] for output in structure.outputs))


def _parse(text: str, default_name: str) -> Model:
    name, statements = _find_model(syntax.parse(text))
    blocks, metadata = _sections(statements)
    ini = IniBlock(blocks["ini"].args if "ini" in blocks else ())
    listed = _entries(metadata.get("covariates")) + _entries(metadata.get("covariateData"))
    equations = ModelBlock(blocks["model"], ini, {key or node.text for key, node in listed})
    for free, line in equations.free.items():
        if free in metadata and metadata[free].kind == "number":
            raise on_line(line, f"`{free}` is set outside model({{}}), where equations cannot see it. Move it inside.")
    structure = Structure(
        tuple(ini.thetas),
        tuple(ini.blocks),
        (),
        equations.compartments(),
        tuple(equations.outputs),
        equations.definitions(),
    )
    structure = _with_signs(_with_units(structure, metadata.get("units")), metadata.get("positive"))
    return Model.from_structure(name or default_name, structure, equations.lines)


def parse_model(text: str) -> Model:
    """The model that nlmixr2 `text` describes. What is unsupported raises `InputError`, with its line and reason."""
    if not isinstance(text, str):
        raise InputError(f"parse_model() takes text, not {type(text).__name__}. To read a file, use read_model().")
    return _parse(text, "model")


def read_model(path: str | os.PathLike[str]) -> Model:
    """The model in a UTF-8 file of nlmixr2 text. A function with no name takes the file's."""
    try:
        # A stray byte in a comment does no harm, and one in an equation is refused with its line.
        with Path(path).open(encoding="utf-8", errors="replace") as file:
            text = file.read(limits.CHARACTERS + 1)
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "not a path"
        raise InputError(f"Cannot read the model {str(path)[:200]!r}: {reason}. For text, use parse_model().") from None
    try:
        if "\0" in text:
            raise InputError("This is not UTF-8 text. Save it as UTF-8.")
        return _parse(text, Path(path).stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
