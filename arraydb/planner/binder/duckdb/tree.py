"""Between a query's text and sqlglot's tree, without changing what DuckDB would understand."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from sqlglot import Dialect, ErrorLevel, exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.tokenizer_core import TokenType

from arraydb_storage import QueryError

from ....language.query_text import MAIN_SCHEMA
from ....language.syntax import QueryText, Unnamed

_DUCKDB = Dialect.get_or_raise("duckdb")
_MARK = "\0"
_OWN_SYNTAX = frozenset({
    "cast", "try_cast", "try", "extract", "trim", "substring", "position", "overlay", "columns", "unnest", "exists",
    "lag", "lead", "first_value", "last_value", "nth_value", "count", "grouping", "if",
})  # fmt: skip
"""The functions whose calls may hold keywords. sqlglot is not told of others, since it would rewrite them."""
_CLOCK_TOKENS = frozenset(
    {
        TokenType.CURRENT_DATE,
        TokenType.CURRENT_TIME,
        TokenType.CURRENT_TIMESTAMP,
        TokenType.LOCALTIME,
        TokenType.LOCALTIMESTAMP,
    }
)
"""These stay plain names, since they may be those of columns."""


def parse(query: QueryText) -> tuple[exp.Expr, set[str]]:
    """The tree, in which each selected formula without a name is named after its text, and those names."""
    sql = query.sql
    try:
        tokens = _DUCKDB.tokenize(sql)
        for token, following in pairwise(tokens):
            is_word = token.token_type in (TokenType.VAR, TokenType.FIRST, TokenType.RANGE, TokenType.IDENTIFIER)
            if is_word and following.token_type == TokenType.L_PAREN and _is_function(token.text):
                token.text, token.token_type = _MARK + token.text, TokenType.VAR
        for token in tokens:
            if token.token_type in _CLOCK_TOKENS:
                token.text, token.token_type = _MARK + token.text, TokenType.VAR
        (tree,) = _DUCKDB.parser().parse(tokens, sql)
    except (SqlglotError, ValueError) as error:
        found = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
        near = f" near '{found['highlight'][:40]}'" if found.get("highlight") else ""
        raise QueryError(f"the syntax of this query{near} is not supported") from None
    assert tree is not None
    names: set[str] = set()
    for node in list(tree.walk()):
        if isinstance(node, exp.Anonymous | exp.Identifier) and isinstance(node.this, str):
            node.set("this", node.this.removeprefix(_MARK))
        if isinstance(node, exp.Column) and node.db.lower() == MAIN_SCHEMA and not node.catalog:
            node.set("db", None)
        if isinstance(node, exp.Select):
            names.update(_name_items(node, query))
    for each in list(tree.find_all(exp.Anonymous)):
        _keep_call_as_written(each)
    return tree, names


def _keep_call_as_written(node: exp.Anonymous) -> None:
    """Put right the calls with DISTINCT, IGNORE NULLS or WITHIN GROUP that sqlglot would write with another meaning."""
    name, first = function_name(node), node.expressions[0] if node.expressions else None
    distinct = first.this if isinstance(first, exp.Order) else first
    if isinstance(distinct, exp.Distinct) and len(distinct.expressions) > 1:
        head, *rest = distinct.expressions
        if isinstance(first, exp.Order):
            first.set("this", rest.pop())
            rest.append(first)
        node.set("expressions", [exp.Distinct(expressions=[head]), *rest, *node.expressions[1:]])
    elif isinstance(first, exp.IgnoreNulls | exp.RespectNulls) and name in ("first", "last"):
        node.replace(type(first)(this=(exp.FirstValue if name == "first" else exp.LastValue)(this=first.this)))
    elif isinstance(node.parent, exp.WithinGroup) and name in ("percentile_cont", "percentile_disc"):
        node.set("this", name.replace("percentile", "quantile"))
        node.set("expressions", [node.parent.expression.expressions[0].this.copy(), *node.expressions])


def _is_function(word: str) -> bool:
    parser = _DUCKDB.parser_class
    return word.lower() not in _OWN_SYNTAX and (
        word.upper() in parser.FUNCTIONS or word.upper() in parser.FUNCTION_PARSERS
    )


def _name_items(select: exp.Select, query: QueryText) -> Iterator[str]:
    """The token pass left a comment in each SELECT, with the number of its list."""
    numbers = [int(each) for each in select.comments or () if re.fullmatch(r" \d+ ", each)]
    texts = query.lists[numbers[0]] if numbers else ()
    for item, text in zip(list(select.expressions), texts, strict=False):
        expands = item.find(exp.Columns, exp.Unnest, exp.Explode) or item.is_star
        if not (expands or isinstance(item.unnest(), exp.Column) or isinstance(item, exp.Alias)):
            wrap(item, lambda inner: exp.Alias(this=inner, alias=quoted(text)))  # noqa: B023
            yield Unnamed(text)


def sql_of(tree: exp.Expr) -> str:
    try:
        return _DUCKDB.generate(tree, comments=False, normalize_functions=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise QueryError(f"this query is not supported: {error}") from None


def quoted(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(arguments))


def cast(operand: exp.Expr, type: str) -> exp.Expr:
    return exp.Cast(this=operand, to=exp.DataType.build(type, dialect=_DUCKDB))


def wrap(node: exp.Expr, wrapper: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
    """Put a node inside another, in its place."""
    stand_in = node.replace(exp.Null())
    wrapped: exp.Expr = stand_in.replace(wrapper(node))
    return wrapped


def function_name(node: exp.Expr) -> str:
    """The name in lower case, or nothing if the node is no call."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else ""


def own_nodes(select: exp.Expr) -> Iterator[exp.Expr]:
    """The nodes of a query, outermost first, apart from those of its subqueries."""
    return select.walk(prune=lambda node: node is not select and isinstance(node, exp.Select | exp.SetOperation))
