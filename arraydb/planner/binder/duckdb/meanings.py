"""Rewriting a query so that DuckDB gives its formulas our meanings.

NaN is NULL, whole numbers are computed as int64, and a literal with a fraction is a double, or a float32 beside one.
DuckDB has no operators for these, so casts and NULLIF go where a rough inference of types says that they may be needed.
"""

from collections.abc import Iterable

from sqlglot import exp

from arraydb_storage.schema.types import Type

from ....runtime.duckdb.exchange import SQL_TYPES
from .tree import call, cast, function_name, sql_of, wrap

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.IntDiv, exp.Mod, exp.Neg)
_NARROW = frozenset({"int8", "int16", "int32", "uint8", "uint16", "uint32"})
_INTEGERS = _NARROW | {"int64"}
_FLOATS = frozenset({"float32", "float64"})
_MAKE_NAN = frozenset({
    "sqrt", "ln", "log", "log2", "log10", "pow", "power", "sin", "cos", "tan", "asin", "acos", "acosh", "atanh", "corr",
    "regr_slope", "regr_intercept", "regr_r2", "gamma", "lgamma", "fmod", "skewness",
})  # fmt: skip
_MAKE_DOUBLES = _MAKE_NAN | {
    "exp", "cbrt", "atan", "atan2", "sinh", "cosh", "tanh", "radians", "degrees", "random", "pi", "epoch",
    "stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp", "covar_pop", "covar_samp",
}  # fmt: skip
_MAKE_INTEGERS = frozenset({
    "count", "count_if", "row_number", "rank", "dense_rank", "length", "date_diff", "datediff", "year", "month", "day",
    "hour", "minute", "dayofyear",
})  # fmt: skip
_AVERAGES = frozenset({"avg", "mean", "median", "quantile_cont"})
_ADD_UP = frozenset({"sum", "avg", "mean", "product"})
"""These give NaN for infinities of both signs."""
_KEEP_TYPE = frozenset({
    "abs", "min", "max", "coalesce", "ifnull", "nullif", "least", "greatest", "first", "last", "any_value", "lag",
    "lead", "first_value", "last_value", "arg_min", "arg_max", "round", "floor", "ceil", "trunc", "sum",
})  # fmt: skip
_RENAMED = {"stdev": "stddev", "var": "variance", "any_value": "min", "iif": "if"}
_TYPE_NAMES = {name: type for type, name in SQL_TYPES.items()} | {"INT": "int32", "REAL": "float32", "TEXT": "text"}


class Types:
    """The type of a formula where that is plain to see. A name counts if it has one type throughout the query."""

    def __init__(self, tree: exp.Expr, columns: Iterable[tuple[str, Type]]) -> None:
        self._named: dict[str, set[Type | None]] = {}
        for name, type in columns:
            self._named.setdefault(name.casefold(), set()).add(type)
        self.has_durations = any(
            type and type.startswith(("interval", "timestamp")) for types in self._named.values() for type in types
        )
        self.has_durations |= bool(tree.find(exp.Interval)) or any(
            self.of(each) in ("interval", "timestamp") for each in tree.find_all(exp.Cast)
        )
        for alias in reversed(list(tree.find_all(exp.Alias))):  # Inner queries come first.
            self._named.setdefault(alias.alias.casefold(), set()).add(self.of(alias.this))

    def of(self, node: exp.Expr) -> Type | None:
        if isinstance(node, exp.Column):
            types = self._named.get(node.name.casefold(), {None})
            return next(iter(types)) if len(types) == 1 else "int32" if types <= _INTEGERS else None
        if isinstance(node, exp.Literal) and not node.is_string:
            return "float64" if not node.name.isdigit() else "int32" if int(node.name) < 1 << 31 else None
        if isinstance(node, exp.Cast):
            return _TYPE_NAMES.get(sql_of(node.to))
        if isinstance(node, exp.Paren | exp.Window | exp.Filter):
            return self.of(node.this)
        if isinstance(node, (*_ARITHMETIC, exp.Div, exp.Pow)):
            return self._of_arithmetic(node, [self.of(each) for each in operands(node)])
        if isinstance(node, exp.Case):
            branches = [*(each.args["true"] for each in node.args["ifs"]), node.args.get("default")]
            types = {self.of(each) for each in branches if each and not isinstance(each, exp.Null)}
            return "int32" if types <= _INTEGERS else "float64" if types <= _INTEGERS | {"float64"} else None
        if (name := function_name(node)) in _MAKE_INTEGERS:
            return "int64"
        if name in _KEEP_TYPE | _AVERAGES and (arguments := operands(node)):
            type = self.of(arguments[0])
            if name == "sum":
                return "float64" if type in _FLOATS else "int64" if type in _INTEGERS else None
            if name in _AVERAGES and not (type == "float32" and name in ("median", "quantile_cont")):
                return "float64" if type in _FLOATS | _INTEGERS else None
            return type
        if name == "regr_count":
            return "uint32"
        return "float64" if name in _MAKE_DOUBLES else "interval" if isinstance(node, exp.Interval) else None

    def _of_arithmetic(self, node: exp.Expr, types: list[Type | None]) -> Type | None:
        if any(type and type.startswith(("interval", "timestamp")) for type in types):
            return None
        if "date" in types:
            return "date" if set(types) - {"date"} <= _INTEGERS and len(set(types)) == 2 else None
        if "float32" in types and "float64" not in types:
            return "float32"
        if "float64" in types and (None not in types or not self.has_durations):
            return "float64"
        if isinstance(node, exp.Div | exp.Pow):
            return "float64" if types[0] or not self.has_durations else None
        return "int64" if set(types) <= _INTEGERS else None


def operands(node: exp.Expr) -> list[exp.Expr]:
    return list(node.expressions) if isinstance(node, exp.Anonymous) else list(node.iter_expressions())


def with_our_meanings(tree: exp.Expr, columns: Iterable[tuple[str, Type]], *, widen: bool = True) -> None:
    """`columns` has the name and the type of each column of the streams. `widen` computes integers as int64."""
    for each in reversed(list(tree.find_all(exp.Anonymous))):
        if function_name(each) in ("weighted_avg", "wavg") and len(each.expressions) == 2:
            _as_two_sums(each)
    types = Types(tree, columns)
    for node in reversed(list(tree.walk())):  # A node's operands come before it.
        if isinstance(node, exp.Literal):
            _as_double(node)
            is_selected = isinstance(node.parent, exp.Alias) and isinstance(node.parent.parent, exp.Select)
            if widen and is_selected and types.of(node) == "int32":
                wrap(node, lambda inner: cast(inner, "BIGINT"))
        elif isinstance(node, exp.Anonymous) and _is_whole_function(node, types):
            node = _as_whole(node, widen)
        elif isinstance(node, exp.Anonymous):
            node = _as_duckdb_function(node, types)
        elif isinstance(node, _ARITHMETIC):
            _widen(node, types, widen)
        if isinstance(node, exp.Binary | exp.In | exp.Between):
            _narrow_constants(node, types)
        if _may_make_nan(node, types) and not _passes_nan_on(node.parent, types):
            is_float = types.of(node) in _FLOATS
            wrap(_with_its_clauses(node), _float_without_nan if is_float else _anything_without_nan)


def _float_without_nan(value: exp.Expr) -> exp.Expr:
    return call("nullif", value, cast(exp.Literal.string("nan"), "REAL"))


def _anything_without_nan(value: exp.Expr) -> exp.Expr:
    """This binds for every type, and DuckDB folds it away unless the value turns out to be a float."""
    is_float = call("typeof", value.copy()).isin("DOUBLE", "FLOAT", copy=False)
    is_nan = call("isnan", exp.TryCast(this=value.copy(), to=exp.DataType.build("DOUBLE")))
    return exp.Case(ifs=[exp.If(this=exp.And(this=is_float, expression=is_nan), true=exp.Null())], default=value)


def _as_two_sums(mean: exp.Anonymous) -> None:
    """DuckDB's weighted mean is a macro, which takes neither FILTER nor OVER."""
    value, weight = (cast(each.copy(), "DOUBLE") for each in mean.expressions)
    counted = exp.Case().when(exp.Is(this=value.copy(), expression=exp.Null()), exp.Null()).else_(weight.copy())
    outermost, sums = _with_its_clauses(mean), []
    for argument in exp.Mul(this=value, expression=weight), counted:
        mean.set("this", "sum")
        mean.set("expressions", [argument])
        sums.append(outermost.copy())
    outermost.replace(exp.Paren(this=exp.Div(this=sums[0], expression=sums[1])))


def _with_its_clauses(node: exp.Expr) -> exp.Expr:
    while isinstance(node.parent, exp.Window | exp.Filter) and node.arg_key == "this":
        node = node.parent
    return node


def _as_double(literal: exp.Literal) -> None:
    """DuckDB would take 2.5 for a decimal."""
    is_count = isinstance(literal.parent, exp.TableSample | exp.Limit | exp.DataTypeParam)
    holder = literal.parent.parent if isinstance(literal.parent, exp.Array) else literal.parent
    refuses_doubles = holder is not None and function_name(holder) == "approx_quantile"
    if (
        not (literal.is_string or is_count or refuses_doubles)
        and "." in literal.name
        and "e" not in literal.name.lower()
    ):
        literal.set("this", literal.name + "e0")


def _is_whole_function(node: exp.Anonymous, types: Types) -> bool:
    is_unary = function_name(node) in ("abs", "floor", "ceil", "ceiling") and len(node.expressions) == 1
    return is_unary and not isinstance(node.parent, exp.Dot) and types.of(node.expressions[0]) in _INTEGERS


def _as_whole(node: exp.Anonymous, widen: bool) -> exp.Expr:
    """DuckDB would round a whole number as a double, and take its absolute value in its own narrow type."""
    operand = wrap(node.expressions[0], lambda inner: cast(inner, "BIGINT") if widen else exp.Paren(this=inner))
    return node if function_name(node) == "abs" else wrap(node, lambda _: operand)


def _as_duckdb_function(node: exp.Anonymous, types: Types) -> exp.Expr:
    name = function_name(node)
    if name in ("isnan", "is_null") and len(node.expressions) == 1:
        return wrap(
            node, lambda _: exp.Paren(this=exp.Is(this=exp.Paren(this=node.expressions[0]), expression=exp.Null()))
        )
    if name == "sign" and len(node.expressions) == 1 and (type := types.of(node.expressions[0])):
        return wrap(node, lambda inner: cast(inner, "DOUBLE" if type in _FLOATS else "BIGINT"))
    if not (name == "any_value" and _with_its_clauses(node).find(exp.Order)):
        node.set("this", _RENAMED.get(name, node.this))
    return node


def _widen(node: exp.Expr, types: Types, widen: bool) -> None:
    for each in operands(node):
        expands = each.find(exp.Columns) and not isinstance(each.unnest(), _ARITHMETIC) and not each.find(exp.Query)
        if widen and expands and not _is_argument(node):
            wrap(each, _widened_whatever_its_type)
    found = {id(each): types.of(each) for each in operands(node)}
    are_constants = all(isinstance(each, exp.Literal) for each in operands(node))
    # DuckDB adds only a 32-bit integer to a date, and its functions take no wider one for a length or a position.
    if "date" in found.values():
        wanted, converted = "INT", {"int64"}
    elif not widen or (isinstance(node, exp.Neg) and are_constants) or _is_argument(node):
        return
    else:
        wanted, converted = "BIGINT", set(_NARROW) if set(found.values()) <= _INTEGERS else set()
    for each in operands(node):
        if found[id(each)] in converted:
            wrap(each, lambda inner: cast(inner, wanted))


def _widened_whatever_its_type(operand: exp.Expr) -> exp.Expr:
    """COLUMNS stands for columns of several types, so a cast would not do. This leaves floats as they are."""
    return exp.Paren(this=exp.Mul(this=operand, expression=cast(exp.Literal.number(1), "BIGINT")))


def _is_argument(node: exp.Expr) -> bool:
    """Whether the node is an argument, after the first, of a function that may want a 32-bit integer."""
    while isinstance(node.parent, (*_ARITHMETIC, exp.Paren)):
        node = node.parent
    call = node.parent
    return call is not None and function_name(call) in ("round", "lpad", "rpad", "trunc") and bool(node.index)


def _narrow_constants(node: exp.Expr, types: Types) -> None:
    if "float32" in map(types.of, operands(node)):
        for each in operands(node):
            is_constant = not each.find(exp.Column, exp.Anonymous, exp.Query, exp.Cast)
            if (
                is_constant
                and types.of(each) == "float64"
                and all(abs(float(x.name)) < 3e38 for x in each.find_all(exp.Literal) if not x.is_string)
            ):
                wrap(each, lambda inner: cast(inner, "REAL"))


def _may_make_nan(node: exp.Expr, types: Types) -> bool:
    if isinstance(node, exp.Cast):
        return types.of(node) in _FLOATS and types.of(node.this) is None and sql_of(node.this) != "'nan'"
    is_arithmetic = isinstance(node, (*_ARITHMETIC, exp.Div, exp.Pow)) and bool(
        node.find(exp.Column, exp.Div, exp.Mod, exp.Pow, exp.Func)
    )
    may_be_float = types.of(node) in _FLOATS or (types.of(node) is None and not _is_plainly_no_float(node, types))
    return function_name(node) in _MAKE_NAN or (may_be_float and (is_arithmetic or function_name(node) in _ADD_UP))


def _is_plainly_no_float(node: exp.Expr, types: Types) -> bool:
    """Only floats, or durations that are divided, give NaN."""
    found = [types.of(each) for each in operands(node)]
    return not isinstance(node, exp.Div) and any(
        type and type.startswith(("interval", "timestamp", "date")) for type in found
    )


def _passes_nan_on(parent: exp.Expr | None, types: Types) -> bool:
    """One test after a whole calculation is enough."""
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    return isinstance(parent, (*_ARITHMETIC, exp.Div)) and _may_make_nan(parent, types)
