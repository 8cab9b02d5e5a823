"""The part of R's syntax that nlmixr2 models use, read into a tree. Nothing here is ever evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from admbayes.errors import InputError
from admbayes.model import limits

_GRAMMAR = r"""
start: _lines
_lines: expr | _lines _END expr | _lines _END |

?expr: formula
     | formula ASSIGN expr -> assign
     | IF "(" expr ")" expr ("else" expr)? -> branch
     | FUNCTION "(" _arguments ")" expr -> function
?formula: either | either TILDE either -> assign | TILDE either -> unary
?either: both (OR both)* -> chain
?both: negation (AND negation)* -> chain
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> chain
?sum: product (SIGN product)* -> chain
?product: special (TIMES special)* -> chain
?special: signed (SPECIAL signed)* -> chain
?signed: power | SIGN signed -> unary
?power: postfix | postfix POWER signed -> chain
?postfix: atom
        | postfix "(" _arguments ")" -> call
        | postfix "[" _arguments "]" -> index
        | postfix MEMBER NAME -> member
?atom: NAME -> name | NUMBER -> number | STRING -> string | "(" expr ")" | BRACE _lines "}" -> block
_arguments: expr | _arguments "," expr | _arguments "," |

IF: "if"
FUNCTION: "function"
BRACE: "{"
TILDE: "~"
NOT: "!"
ASSIGN.2: /<<?-|=(?!=)/
COMPARE.1: /[<>=!]=|[<>]/
SPECIAL.2: /%[^%\n]{0,9}%|\|>|:(?!:)|->/
OR: /\|\|?/
AND: /&&?/
SIGN: /[+-]/
POWER.1: /\^|\*\*/
TIMES: /[*\/]/
MEMBER: /\$|:::?/
NUMBER.1: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?L?/
NAME: /d[ ]?\/[ ]?dt(?=[ ]?\()|([^\W\d]|\.)[\w.]*|`[^`\n]+`/
STRING: /"[^"\\]*(\\.[^"\\]*)*"|'[^'\\]*(\\.[^'\\]*)*'/s
_END: /[\n;]/
%ignore /[^\S\n]+|#[^\n]*/
"""

_LEAVES_LINE_OPEN = {"ASSIGN", "TILDE", "NOT", "COMPARE", "SPECIAL", "OR", "AND", "SIGN", "POWER", "TIMES", "ELSE"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}


class LineError(InputError):
    """An error that already names its line."""


def on_line(line: int, message: str) -> LineError:
    return LineError(f"Line {line}: {message}")


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Give `line` to any error raised inside that has none."""
    try:
        yield
    except LineError:
        raise
    except InputError as error:
        raise on_line(line, str(error)) from None


@dataclass(frozen=True, slots=True)
class Node:
    """`text` is a name, a literal, an operator or the function called. A chain such as `a + b - c` stays flat."""

    kind: str
    text: str
    line: int
    args: tuple[Node, ...] = ()
    operators: tuple[str, ...] = ()
    depth: int = 0

    def calls(self, *names: str) -> bool:
        return self.kind == "call" and self.text in names

    def assigns(self) -> bool:
        return self.kind == "assign" and self.text != "~"

    def split(self, operator: str) -> tuple[Node, ...]:
        """The operands of a chain of `operator` alone; otherwise the node itself."""
        return self.args if set(self.operators) == {operator} else (self,)

    def named(self) -> tuple[str | None, Node]:
        """The name and the value of an argument, which may be written `name = value`."""
        if self.kind == "assign" and self.text == "=" and self.args[0].kind in ("name", "string"):
            return self.args[0].text, self.args[1]
        return None, self

    def statements(self) -> tuple[Node, ...]:
        return self.args if self.kind == "block" else (self,)

    def descendants(self) -> Iterator[Node]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.args)

    def error(self, message: str) -> LineError:
        return on_line(self.line, message)


def _too_deep(line: int) -> LineError:
    return on_line(line, f"nested more than {limits.NESTING} deep, which is the limit. Name some of the parts.")


def _node(kind: str, text: str, line: int, args: list[Node], operators: tuple[str, ...] = ()) -> Node:
    depth = 1 + max((arg.depth for arg in args), default=0)
    if depth > limits.NESTING:
        raise _too_deep(line)
    return Node(kind, str(text), line, tuple(args), operators, depth)


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, code)


class _Tree(Transformer):
    def start(self, parts: list[Any]) -> Node:
        return _node("block", "", 1, parts)

    def block(self, parts: list[Any]) -> Node:
        return _node("block", "", parts[0].line, parts[1:])

    def name(self, parts: list[Any]) -> Node:
        text = parts[0]
        return Node("name", text[1:-1] if text[0] == "`" else text.replace(" ", ""), text.line)

    def number(self, parts: list[Any]) -> Node:
        return Node("number", parts[0].rstrip("L"), parts[0].line)

    def string(self, parts: list[Any]) -> Node:
        return Node(
            "string", re.sub(r"(?s)\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)", _unescaped, parts[0][1:-1]), parts[0].line
        )

    def assign(self, parts: list[Any]) -> Node:
        return _node("assign", parts[1], parts[0].line, parts[::2])

    def unary(self, parts: list[Any]) -> Node:
        return _node("unary", parts[0], parts[0].line, parts[1:])

    def chain(self, parts: list[Any]) -> Node:
        if len(parts) == 1:
            return parts[0]
        return _node("chain", "", parts[0].line, parts[::2], tuple(map(str, parts[1::2])))

    def branch(self, parts: list[Any]) -> Node:
        return _node("if", "", parts[0].line, parts[1:])

    def function(self, parts: list[Any]) -> Node:
        return _node("function", "", parts[0].line, parts[-1:])

    def call(self, parts: list[Any]) -> Node:
        return _node("call", parts[0].text if parts[0].kind == "name" else "", parts[0].line, parts[1:])

    def index(self, parts: list[Any]) -> Node:
        return _node("index", "", parts[0].line, parts)

    def member(self, parts: list[Any]) -> Node:
        return self.index(parts[:1]) if parts[1] == "$" else self.name(parts[2:])


class _LineEnds(PostLex):
    """R's rule: a line break ends a statement only where the statement could end."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        brackets: list[tuple[Any, bool]] = []  # each open bracket, and whether it follows `if` or `function`
        previous, unfinished, held = "", False, None
        token: Any
        for count, token in enumerate(stream, 1):
            limits.require_within(count, limits.TOKENS, "words and symbols")
            if token == "\n":
                if not unfinished and (not brackets or brackets[-1][0] == "{"):
                    held = held or token
                continue
            if token.type == "NAME" and token in ("for", "while", "repeat"):
                raise on_line(token.line, f"`{token}` loops are not supported. Write each equation out.")
            if held and token.type != "ELSE":
                yield held
            held, unfinished = None, token.type in _LEAVES_LINE_OPEN
            if token in _CLOSERS:
                brackets.append((token, previous in ("IF", "FUNCTION")))
                if len(brackets) > limits.NESTING:
                    raise _too_deep(token.line)
            elif token in (")", "]", "}") and brackets:
                opener, unfinished = brackets.pop()
                if token != _CLOSERS[opener]:
                    raise on_line(token.line, f"found `{token}` while the `{opener}` of line {opener.line} is open.")
            previous = token.type
            yield token
        if brackets:
            raise on_line(brackets[-1][0].line, f"this `{brackets[-1][0]}` is never closed.")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", postlex=_LineEnds(), transformer=_Tree())


def parse(text: str) -> Node:
    """The statements of `text`, as one block."""
    limits.require_within(len(text), limits.CHARACTERS, "characters")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        return _parser().parse(text)  # type: ignore[return-value]
    except UnexpectedCharacters as error:
        fix = "Close the quotation." if error.char in "\"'`" else "Retype it in plain R, or put it after a #."
        raise on_line(error.line, f"cannot read {error.char!r} in column {error.column}. {fix}") from None
    except UnexpectedToken as error:
        found = {"$END": "end of the text", "_END": "end of the statement"}.get(error.token.type)
        found = found or f"`{error.token[:40]}` in column {error.column}"
        fix = "Look for a missing operator, comma or bracket here or on the line before."
        raise on_line(error.line, f"unexpected {found}. {fix}") from None
