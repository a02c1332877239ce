"""Recursive descent parser for the `--where` language. No input is ever executed as code.

disjunction = conjunction {"or" conjunction}
conjunction = negation {"and" negation}
negation    = "not" negation | "(" disjunction ")" | predicate
predicate   = operand [ {comparator operand} | "is" ["not"] "null"
                      | ["not"] "contains" operand | ["not"] "in" (list | column) ]
"""

import re
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from msdmine.errors import UsageError

MAX_LENGTH = 100_000
MAX_NESTING = 50

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w))
      | (?P<word>\w+)
      | (?P<text>"(?:[^"\\]|\\.|"")*" | '(?:[^'\\]|\\.|'')*')
      | (?P<column>`[^`]+`)
      | (?P<symbol>[=!<>]= | <> | [=<>()\[\],])
      | (?P<invalid>\S)
    )""",
    re.VERBOSE | re.DOTALL,
)
_COMPARATORS = {symbol: symbol for symbol in ("==", "!=", "<", "<=", ">", ">=")} | {
    "=": "==",
    "<>": "!=",
}
_KEYWORDS = {"and", "or", "not", "in", "is", "contains", "null", "true", "false"}
_BRACKETS = {"(": ")", "[": "]"}


@dataclass(frozen=True)
class Column:
    name: str


type LiteralValue = str | int | float | bool
type Operand = Column | LiteralValue


@dataclass(frozen=True)
class Predicate:
    """`operator` is a comparator, `in`, `contains` or `is null`."""

    column: Column
    operator: str
    operands: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class BooleanOperation:
    """`operator` is `and`, `or` or `not`."""

    operator: str
    children: tuple[Node, ...]


type Node = Predicate | BooleanOperation


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_filter(expression: str) -> Node:
    """Return the syntax tree of `expression`, or raise `UsageError` with the error's position."""
    if len(expression) > MAX_LENGTH:
        raise UsageError(f"--where has {len(expression):,} characters; the limit is {MAX_LENGTH:,}")
    return _Parser(expression).parse_expression()


class _Parser:
    def __init__(self, expression: str) -> None:
        self._tokens = [_create_token(match) for match in _TOKEN.finditer(expression.rstrip())]
        self._tokens.append(_Token("end", "", len(expression)))
        self._index = 0

    def parse_expression(self) -> Node:
        tree = self._parse_disjunction(0)
        if self._next_token.kind != "end":
            self._raise_syntax_error("'and', 'or' or the end")
        return tree

    def _parse_disjunction(self, depth: int) -> Node:
        children = [self._parse_conjunction(depth)]
        while self._accept_token("or"):
            children.append(self._parse_conjunction(depth))
        return BooleanOperation("or", tuple(children))

    def _parse_conjunction(self, depth: int) -> Node:
        children = [self._parse_negation(depth)]
        while self._accept_token("and"):
            children.append(self._parse_negation(depth))
        return BooleanOperation("and", tuple(children))

    def _parse_negation(self, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise UsageError(f"--where nests more than {MAX_NESTING} levels deep")
        if self._accept_token("not"):
            return BooleanOperation("not", (self._parse_negation(depth + 1),))
        if self._accept_token("("):
            node = self._parse_disjunction(depth + 1)
            self._require_token(")")
            return node
        return self._parse_predicate()

    def _parse_predicate(self) -> Node:
        left = self._parse_operand()
        if self._next_token.text in _COMPARATORS:
            return self._parse_comparisons(left)
        if self._accept_token("is"):
            is_negated = self._accept_token("not")
            self._require_token("null")
            return _apply_negation(Predicate(_require_column(left), "is null"), is_negated)
        is_negated = self._accept_token("not")
        if self._accept_token("contains"):
            return _apply_negation(
                Predicate(_require_column(left), "contains", (self._parse_literal(),)), is_negated
            )
        if self._accept_token("in"):
            if isinstance(left, Column):
                return _apply_negation(Predicate(left, "in", self._parse_list()), is_negated)
            return _apply_negation(
                Predicate(_require_column(self._parse_operand()), "contains", (left,)), is_negated
            )
        if not is_negated and (
            self._next_token.kind == "end" or self._next_token.text in ("and", "or", ")")
        ):
            return Predicate(_require_column(left), "==", (True,))
        return self._raise_syntax_error("one of == != < <= > >= in contains is")

    def _parse_comparisons(self, left: Operand) -> Node:
        """Parse one comparison, or a chain such as `1990 <= year < 2000`."""
        children: list[Node] = []
        while operator := _COMPARATORS.get(self._next_token.text):
            self._index += 1
            if operator in ("==", "!=") and self._accept_token("null"):
                children.append(
                    _apply_negation(Predicate(_require_column(left), "is null"), operator == "!=")
                )
                break
            right = self._parse_operand()
            if isinstance(left, Column):
                children.append(Predicate(left, operator, (right,)))
            else:
                mirrored = operator.translate(str.maketrans("<>", "><"))
                children.append(Predicate(_require_column(right), mirrored, (left,)))
            left = right
        return BooleanOperation("and", tuple(children))

    def _parse_list(self) -> tuple[LiteralValue, ...]:
        closing_bracket = _BRACKETS.get(self._next_token.text) or self._raise_syntax_error(
            "a list such as ('rock', 'pop')"
        )
        self._index += 1
        values = []
        while not self._accept_token(closing_bracket):
            values.append(self._parse_literal())
            if not self._accept_token(",") and self._next_token.text != closing_bracket:
                self._raise_syntax_error(f"',' or '{closing_bracket}'")
        return tuple(values)

    def _parse_literal(self) -> LiteralValue:
        operand = self._parse_operand()
        if isinstance(operand, Column):
            raise UsageError(f"--where: text goes in quotes, as in '{operand.name}'")
        return operand

    def _parse_operand(self) -> Operand:
        kind, text, _ = self._next_token
        if kind not in ("number", "word", "text", "column") and text not in ("true", "false"):
            self._raise_syntax_error("a column, a number or quoted text")
        self._index += 1
        if kind == "number":
            return int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else float(text)
        if kind == "text":
            return re.sub(rf"\\([\\'\"])|{text[0]}({text[0]})", r"\1\2", text[1:-1])
        return text == "true" if kind == "keyword" else Column(text.strip("`"))

    @property
    def _next_token(self) -> _Token:
        return self._tokens[self._index]

    def _accept_token(self, text: str) -> bool:
        """Consume the next token if it is `text`."""
        is_match = self._next_token.text == text
        self._index += is_match
        return is_match

    def _require_token(self, text: str) -> None:
        if not self._accept_token(text):
            self._raise_syntax_error(f"'{text}'")

    def _raise_syntax_error(self, expected: str) -> NoReturn:
        kind, text, position = self._next_token
        if kind == "invalid" and text in "'\"`":
            raise UsageError(f"--where: the {text} at character {position + 1} is never closed")
        actual = "the end" if kind == "end" else f"{text[:40]!r} at character {position + 1}"
        raise UsageError(f"--where: expected {expected}, but found {actual}")


def _create_token(match: re.Match[str]) -> _Token:
    kind = str(match.lastgroup)
    text = match[kind]
    if kind == "word" and text.lower() in _KEYWORDS:
        return _Token("keyword", text.lower(), match.start(kind))
    return _Token(kind, text, match.start(kind))


def _apply_negation(node: Node, is_negated: bool) -> Node:
    return BooleanOperation("not", (node,)) if is_negated else node


def _require_column(operand: Operand) -> Column:
    if not isinstance(operand, Column):
        raise UsageError(
            f"--where: a column is needed in place of {operand!r}; "
            "write a column name without quotes, or in `backticks`"
        )
    return operand
