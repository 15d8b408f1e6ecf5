"""sqlglot's stock parser, for the precedence of symbols and the clauses of a SELECT.

It accepts much that is wrong, so its trees are converted at once, from an allow-list.
"""

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token, TokenType

from arraydb_storage import Error

from .cursor import Cursor, near_keyword
from .syntax import Call, Expression
from .tokens import DIALECT

_SYMBOLS: dict[type, str] = {
    exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%", exp.Pow: "pow",
    exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=",
    exp.And: "and", exp.Or: "or", exp.Not: "not", exp.Neg: "neg", exp.Between: "between",
}  # fmt: skip

_CLAUSES = {
    "where": "WHERE", "group": "GROUP BY", "having": "HAVING", "qualify": "QUALIFY", "order": "ORDER BY",
    "limit": "LIMIT", "offset": "OFFSET", "union": "UNION", "intersect": "INTERSECT", "except": "EXCEPT",
    "distinct": "DISTINCT", "join": "JOIN", ",": "JOIN", "inner": "JOIN", "left": "JOIN", "right": "JOIN",
    "full": "JOIN", "cross": "JOIN", "natural": "JOIN", "as": "an alias",
}  # fmt: skip
"""What each keyword of a SELECT begins."""


class Phrase:
    """A formula or a SELECT without brackets: each operand is already read, and stands as one numbered name."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._first = cursor, cursor.peek()
        self._tokens: list[Token] = []
        self._operands: list[Expression] = []

    def add(self, token: Token) -> None:
        """Add a symbol, or a word that is a keyword here."""
        kind = DIALECT.tokenizer_class.KEYWORDS.get(token.text.upper(), token.token_type)
        self._tokens.append(Token(kind, token.text, start=token.start, end=token.end))

    def add_operand(self, operand: Expression) -> None:
        self._tokens.append(Token.identifier(str(len(self._operands))))
        self._operands.append(operand)

    def formula(self) -> Expression:
        return self._operands[0] if len(self._tokens) == 1 else self._convert(self._parse())

    def source(self) -> Expression:
        """The array that a SELECT reads."""
        select = self._parse()
        table = select.args["from_"].this if _parts(select) == {"expressions", "from_"} else None
        if not isinstance(table, exp.Table) or _parts(table) != {"this"} or select.expressions != [exp.Star()]:
            raise self._cursor.error("this form of SELECT is not supported", self._first)
        return self._operands[int(table.name)]

    def _parse(self) -> exp.Expr:
        try:
            (tree,) = DIALECT.parser().parse(self._tokens, "")
        except ParseError:
            raise self._malformed() from None
        assert tree is not None
        return tree

    def _convert(self, node: exp.Expr) -> Expression:
        if isinstance(node, exp.Column):
            return self._operands[int(node.name)]
        if isinstance(node, exp.Paren):
            return self._convert(node.this)
        if type(node) not in _SYMBOLS:
            raise self._malformed()
        children = [node.args.get(part) for part in ("this", "expression", "low", "high")]
        return Call(_SYMBOLS[type(node)], tuple([self._convert(child) for child in children if child is not None]))

    def _malformed(self) -> Error:
        for token in self._tokens:
            if token.token_type is TokenType.BETWEEN:
                return self._cursor.error("BETWEEN is written as: value BETWEEN low AND high", token)
        return self._cursor.error("this formula is malformed", self._first)


def refuse_clause(cursor: Cursor) -> Error:
    """The failure for whatever follows the source of a SELECT."""
    if clause := _CLAUSES.get(cursor.key()):
        return cursor.error(f"{clause} is not supported yet")
    if cursor.at(TokenType.VAR) or cursor.at(TokenType.IDENTIFIER):
        hint = near_keyword(cursor.key(), _CLAUSES)
        return cursor.error(f"'{cursor.peek().text[:40]}' would be an alias, which is not supported yet{hint}")
    return cursor.expected("the end of the query")


def _parts(node: exp.Expr) -> set[str]:
    return {part for part, value in node.args.items() if value}
