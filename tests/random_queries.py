"""Seeded random arrays, held by arraydb and as tables by DuckDB, and random queries on them.

Floats are eighths, so that sums are exact in any order and can be compared, grouped and sorted. What is rounded
appears only as a final output.
"""

import random
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import product

import duckdb
import pyarrow as pa

import arraydb

TEXTS = ["ant", "Bee", "cat", "dog", "eel", "fox", "gnu", "hen", "a_b", "", "yak", "é"]
TYPES = {"float": "double", "int": "int32", "bool": "bool"}
ARROW = {"float": pa.float64(), "int": pa.int64(), "bool": pa.bool_(), "text": pa.string(), "time": pa.timestamp("us")}
ARRAYS = {
    "a": ("ijk", {"v": "float", "n": "int", "p": "bool"}),
    "b": ("jk", {"w": "float", "m": "int"}),
    "c": ("kij", {"u": "float"}),
    "d": ("lj", {"q": "int"}),
}


class World:
    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.ours = arraydb.connect(memory_limit=draw.choice(["1MB", "200MB"]), threads=draw.choice([1, 2]))
        self.theirs = duckdb.connect(config={"threads": 1})
        self.theirs.sql("SET error_on_division_by_zero = false")
        self.kinds = {"i": "int", "j": draw.choice(["int", "text"]), "k": draw.choice(["int", "time"]), "l": "int"}
        self.longest = draw.choice([3, 6, 6, 12])
        self.columns = {name: self._create(name, *layout) for name, layout in ARRAYS.items()}
        for each in self.ours, self.theirs:
            each.sql("CREATE TABLE t AS SELECT j, k, v, n, p FROM a")
        self.columns["t"] = {name: kind for name, kind in self.columns["a"].items() if name != "i"}

    def _create(self, name, dims, attributes):
        draw, declared, values = self.random, [], {}
        for dim in dims:
            start, length = draw.randint(-2, 2), draw.randint(1, self.longest)
            declared.append(f"{dim}={start}:{start + length - 1}:0:{draw.randint(1, length + 1) + length // 4}")
            pool = {"text": TEXTS, "time": [datetime(1999, 11, 28, 6) + timedelta(hours=401 * n) for n in range(12)]}
            values[dim] = range(start, start + length)
            if self.kinds[dim] in pool:
                values[dim] = draw.sample(pool[self.kinds[dim]][: length + 2], length)
                values[dim] = sorted(values[dim]) if draw.random() < 0.6 else values[dim]
        typed = ", ".join(f"{attribute}: {TYPES[kind]}" for attribute, kind in attributes.items())
        self.ours.sql(f"CREATE ARRAY {name} <{typed}> [{'; '.join(declared)}]")
        for dim in dims:
            if self.kinds[dim] != "int":
                self.ours[name].set_labels(dim, values[dim])
        density, holes = draw.choice([1, 1, 0.7, 0.3, 0.05, 0.03]), draw.choice([0, 0.2])
        make = {"float": lambda: draw.randint(-40, 40) / 8, "int": lambda: draw.randint(-6, 6), "bool": self.coin}
        rows = [
            (*cell, *(None if draw.random() < holes else make[kind]() for kind in attributes.values()))
            for cell in product(*values.values())
            if draw.random() < density
        ]
        columns = {dim: self.kinds[dim] for dim in dims} | attributes
        table = pa.table({n: pa.array([row[at] for row in rows], ARROW[columns[n]]) for at, n in enumerate(columns)})
        self.ours.sql(f"INSERT INTO {name} FROM $rows", {"rows": table})
        self.theirs.register("given", table)
        self.theirs.sql(f"CREATE TABLE {name} AS FROM given")
        return columns

    def coin(self, chance=0.5):
        return self.random.random() < chance

    def close(self):
        self.ours.close()
        self.theirs.close()


@dataclass
class Source:
    text: str
    columns: dict
    dims: list = field(default_factory=list)


class Queries:
    def __init__(self, world):
        self.world, self.pick, self.coin = world, world.random.choice, world.coin

    def literal(self, kind):
        draw = self.world.random
        return {
            "int": f"({draw.randint(-3, 5)})",
            "float": f"({draw.randint(-20, 20) / 4}e0)",
            "bool": self.pick(["true", "false"]),
            "text": f"'{self.pick(TEXTS)}'",
            "time": f"TIMESTAMP '2000-0{draw.randint(1, 4)}-{draw.randint(10, 28)} 06:00:00'",
        }[kind]

    def formula(self, kind, columns, depth):
        names = [name for name, own in columns.items() if own == kind]
        if depth <= 0 or self.coin(0.15):
            if kind == "bool" and (not names or self.coin(0.7)):
                name = self.pick(list(columns))
                return f"({name} {self.pick(['=', '<>', '<', '<=', '>', '>='])} {self.literal(columns[name])})"
            return self.pick(names) if names and self.coin(0.85) else self.literal(kind)
        forms = [*FORMS[kind], *GENERIC]
        other = self.pick(list(columns.values()))
        parts = self.pick(forms).replace("{T}", "{" + kind + "}").replace("{U}", "{" + other + "}")
        parts = parts.replace("{L}", "{literal " + other + "}").split("{")
        filled = [parts[0]]
        for hole, rest in (part.split("}") for part in parts[1:]):
            literal = hole.removeprefix("literal ")
            filled += [self.literal(literal) if literal != hole else self.formula(hole, columns, depth - 1), rest]
        return f"({''.join(filled)})"

    def any_formula(self, columns, depth):
        kind = self.pick([*columns.values(), "int", "float"])
        return self.formula(kind, columns, depth), kind

    def aggregate(self, columns, exact):
        form, kind = self.pick(EXACT_AGGREGATES if exact or self.coin() else ROUNDED_AGGREGATES)
        any_kind = self.pick(list(columns.values()))
        kind = any_kind if kind == "U" else kind
        text = form.format(**{k: self.formula(any_kind if k == "U" else k, columns, 1) for k in ("int", "float", "U")})
        return text + (f" FILTER (WHERE {self.formula('bool', columns, 0)})" if self.coin(0.1) else ""), kind

    def ordered_window(self, source, exact):
        """The dimensions tell a stored array's rows apart. Those of other sources may tie, and so get no ROWS."""
        pick, (last, *others) = self.pick, self.world.random.sample(source.dims, len(source.dims))
        order = [last + pick(["", "", " DESC"]), *([others.pop()] if others and self.coin(0.2) else [])]
        over = f"{'PARTITION BY ' * bool(others)}{', '.join(others)} ORDER BY {', '.join(order)}"
        if self.coin(0.15):
            return f"{pick(['rank', 'dense_rank'])}() OVER ({over})", "int"
        if source.text in ARRAYS and self.coin(0.4):
            value, kind = self.any_formula(source.columns, 1)
            return pick(SHIFTS).format(value, self.literal(kind)) + f" OVER ({over})", kind
        total, kind = self.aggregate(source.columns, exact)
        return f"{total} OVER ({over} {pick(FRAMES) if source.text in ARRAYS else ''})", kind

    def keys(self, source):
        keys = {}
        for _ in range(self.pick([0, 1, 1, 2, 2, 3])):
            if source.dims and self.coin(0.8):
                dim = self.pick(source.dims)
                kind = source.columns[dim]
                form, kind = self.pick(OF_A_DIMENSION[kind]) if self.coin(0.4) else ("{}", kind)
                keys[form.format(dim)] = kind
            else:
                name = self.pick(list(source.columns))
                keys[name] = source.columns[name]
        return keys

    def source(self, depth):
        world, choice = self.world, self.world.random.random()
        if depth and choice < 0.25:
            inner = self.select(depth - 1, exact=True)
            return Source(f"({inner.text}) AS s", inner.columns, inner.dims)
        if choice < 0.65:
            name = self.pick("aaabcd")
            return Source(name, world.columns[name], list(ARRAYS[name][0]))
        if choice < 0.69:
            return Source("t", world.columns["t"])
        left, right = world.random.sample("abcd", 2)
        own, other = (ARRAYS[name][0] for name in (left, right))
        shared = [dim for dim in own if dim in other]
        kinds = ["", "", *["LEFT"] * (len(shared) == len(other)), *["RIGHT"] * (len(shared) == len(own))]
        kinds = ["LEFT", "RIGHT", "FULL", "FULL", "SEMI", "ANTI"] if self.coin(0.3) else kinds
        kind, columns = self.pick(kinds), world.columns[left] | world.columns[right]
        if self.coin():
            join = (
                f"NATURAL {kind} JOIN {right}" if self.coin(0.2) else f"{kind} JOIN {right} USING ({', '.join(shared)})"
            )
            if kind in ("SEMI", "ANTI"):
                return Source(f"{left} {join}", world.columns[left], list(own))
            return Source(f"{left} {join}", columns, list(dict.fromkeys(own + other)))
        shifts = {dim: " + 1" if world.kinds[dim] == "int" and self.coin(0.2) else "" for dim in shared}
        conditions = [f"{left}.{dim} = {right}.{dim}{shift}" for dim, shift in shifts.items()]
        columns = {f"{name}.{column}": k for name in (left, right) for column, k in world.columns[name].items()}
        conditions += [self.formula("bool", columns, 1)] if self.coin(0.1 if kind else 0.3) else []
        sides = [left] if kind in ("SEMI", "ANTI") else [left, right]
        columns = {name: k for name, k in columns.items() if name[0] in sides}
        dims = [f"{name}.{dim}" for name in sides for dim in ARRAYS[name][0]]
        return Source(f"{left} {kind} JOIN {right} ON {' AND '.join(conditions)}", columns, dims)

    def select(self, depth, exact=False):
        source, pick, coin = self.source(depth), self.pick, self.coin
        columns, clauses = source.columns, ""
        if coin(0.6):
            conditions = [self.formula("bool", columns, pick([0, 0, 1, 2])) for _ in range(pick([1, 1, 2]))]
            if coin(0.15):
                conditions.append(pick(SUBQUERIES).format(self.formula("int", columns, 0)))
            clauses += f" WHERE {' AND '.join(conditions)}"
        limited = coin(0.25)
        exact = exact or limited
        if coin(0.45):
            keys = self.keys(source)
            items = [*keys.items(), *(self.aggregate(columns, exact) for _ in range(pick([1, 1, 2, 3])))]
            if not exact and coin(0.1):  # DuckDB's own takes no FILTER or OVER.
                value, weight = self.formula("float", columns, 1), self.formula("int", columns, 0)
                items.append((f"weighted_avg({value}, abs({weight}) + 1)", "float"))
            spelled = [str(at + 1) if coin(0.3) else key for at, key in enumerate(keys)]
            clauses += f" GROUP BY {'ALL' if coin(0.1) else ', '.join(spelled)}" if keys else ""
            if coin(0.25):
                total, kind = self.aggregate(columns, exact=True)
                clauses += f" HAVING {total} {pick(['<', '>=', '<>'])} {self.literal(kind)}"
            if keys and "GROUP BY ALL" not in clauses and coin(0.15):
                items.append((f"sum(count(*)) OVER (PARTITION BY {pick(list(keys))})", "int"))
            dims = set(keys) & set(source.dims)
        else:
            items = [(dim, columns[dim]) for dim in source.dims if coin(0.8)]
            items += [self.any_formula(columns, pick([0, 1, 2, 3])) for _ in range(pick([1, 1, 2]))]
            if not exact and coin(0.3):
                items.append((pick(ROUNDED).format(self.formula("float", columns, 1)), "float"))
            for _ in range(pick([0, 0, 0, 1, 2])):
                (total, kind), keys = self.aggregate(columns, exact), ", ".join(self.keys(source))
                items.append((f"{total} OVER ({keys and 'PARTITION BY '}{keys})", kind))
            if source.dims and coin(0.3):
                items.append(self.ordered_window(source, exact))
            if source.text in ARRAYS and coin(0.2):  # The last dimension breaks the ties.
                *keys, last = sorted(source.dims, key=lambda dim: columns[dim] == "int")
                order = f"coalesce({self.formula('int', columns, 1)}, 0) * 100 + {last} {pick(['', 'DESC'])}"
                over = f"PARTITION BY {', '.join(keys)} ORDER BY {order}"
                clauses += f" QUALIFY row_number() OVER ({over}) <= 2" if columns[last] == "int" else ""
            dims = set(source.dims)
        names = [f"x{depth}{at}" for at in range(len(items))]
        listed = ", ".join(f"{text} AS {name}" for (text, _), name in zip(items, names, strict=True))
        text = f"SELECT {'DISTINCT ' if exact and coin(0.15) else ''}{listed} FROM {source.text}{clauses}"
        if limited:
            order = self.world.random.sample(names, len(names))
            text += " ORDER BY " + ", ".join(
                n + pick(["", " DESC", " NULLS FIRST", " DESC NULLS FIRST"]) for n in order
            )
            text += pick(["", " LIMIT 3", " LIMIT 7 OFFSET 2", " LIMIT 0"])
        kept = [name for (item, _), name in zip(items, names, strict=True) if item in dims]
        return Source(text, {name: kind for (_, kind), name in zip(items, names, strict=True)}, kept)

    def query(self):
        """Its text, and whether its rows have an order."""
        if self.coin(0.08):
            kind, sources = self.pick(["int", "float", "bool"]), (self.source(1), self.source(1))
            first, second = (f"SELECT {self.formula(kind, each.columns, 1)} FROM {each.text}" for each in sources)
            return f"{first} {self.pick(['UNION', 'INTERSECT', 'EXCEPT'])} {self.pick(['', 'ALL'])} {second}", False
        if self.coin(0.1):
            inner = self.select(1, exact=True)
            return (
                f"WITH named AS ({inner.text}) SELECT * FROM named WHERE {self.formula('bool', inner.columns, 1)}",
                False,
            )
        text = self.select(2).text
        return text, " ORDER BY x2" in text

    def change(self):
        name = self.pick("abcdt")
        columns = self.world.columns[name]
        where = f" WHERE {self.formula('bool', columns, self.pick([0, 1]))}"
        if self.coin(0.2):
            return f"DELETE FROM {name}{where} AND {self.formula('bool', columns, 0)}"
        attribute, kind = self.pick(list(ARRAYS.get(name, ARRAYS["a"])[1].items()))
        value = self.formula(kind, columns, 1) + {"int": " % 7", "float": " % 8", "bool": ""}[kind]
        return f"UPDATE {name} SET {attribute} = {value}{where}"


GENERIC = [
    "CASE WHEN {bool} THEN {T} ELSE {T} END", "CASE WHEN {bool} THEN {T} WHEN {bool} THEN {T} END",
    "coalesce({T}, {T})", "nullif({T}, {T})", "least({T}, {T})", "greatest({T}, {T}, {T})",
]  # fmt: skip
FORMS = {
    "int": [
        "{int} + {int}", "{int} - {int}", "{int} * {int}", "{int} // {int}", "{int} % {int}", "- {int}", "abs({int})",
        "CAST({float} AS BIGINT)", "{bool}::INTEGER", "length({text})", "month({time})", "year({time}) - 2000",
        "extract(day FROM {time})", "dayofweek({time})", "week({time})", "date_diff('month', {time}, {time})",
        "sign({int})::BIGINT", "CASE {int} WHEN 1 THEN {int} WHEN 2 THEN {int} ELSE {int} END", "dayofyear({time})",
    ],
    "float": [
        "{float} + {float}", "{float} - {int}", "{float} * {float}", "{int} / 4", "{float} / 2", "- {float}",
        "abs({float})", "floor({float})", "ceil({float})", "round({float})", "trunc({float})", "{float} % 2",
        "{int}::DOUBLE", "{float}::FLOAT::DOUBLE",
    ],
    "bool": [
        "{U} = {U}", "{U} <> {U}", "{U} < {U}", "{U} >= {U}", "{int} > {float}", "{bool} AND {bool}",
        "{bool} OR {bool}", "NOT {bool}", "{U} IS NULL", "{U} IS NOT NULL", "{U} BETWEEN {L} AND {U}",
        "{U} NOT BETWEEN {L} AND {L}", "{U} IN ({L}, {L}, {L})", "{U} NOT IN ({L}, NULL)", "{U} IN ({U}, {L})",
        "{U} IS DISTINCT FROM {U}", "{bool} IS NOT TRUE", "{text} LIKE '%a_%'", "{text} ILIKE 'b%'",
        "NOT {int} < {int} OR {bool} AND {bool}",
    ],
    "text": [
        "upper({text})", "{text} || {text}", "substr({text}, 2, 2)", "{int}::VARCHAR", "strftime({time}, '%m %Y')",
    ],
    "time": [
        "date_trunc('month', {time})", "{time} + INTERVAL 1 MONTH", "{time} - INTERVAL '36 hours'",
        "{time}::DATE::TIMESTAMP", "date_trunc('week', {time})",
    ],
}  # fmt: skip
ROUNDED = [
    "sin({})", "exp({} / 9)", "sqrt(abs({}))", "ln(1 + abs({}))", "7 / nullif({}, 0)", "atan2({} + 0.01, 2)",
    "round({} / 3, 2)", "log(1 + {} ** 2)",
]  # fmt: skip
EXACT_AGGREGATES = [
    ("count(*)", "int"), ("count({U})", "int"), ("sum({int})", "int"), ("sum({float})", "float"), ("min({U})", "U"),
    ("max({U})", "U"), ("count(DISTINCT {U})", "int"), ("sum(DISTINCT {int})", "int"), ("median({float})", "float"),
    ("quantile_disc({int}, 0.25)", "int"), ("quantile_cont({float}, 0.75)", "float"),
    ("arg_min(2 * {int}, {int})", "int"), ("arg_max({U}, {U})", "U"),
]  # fmt: skip
ROUNDED_AGGREGATES = [
    ("avg({int})", "float"), ("avg({float})", "float"), ("stddev({float})", "float"), ("var_pop({int})", "float"),
    ("variance({float})", "float"), ("stddev_pop({float})", "float"), ("quantile_cont({int}, 0.3)", "float"),
    ("quantile({float}, 0.7)", "float"), ("corr({float}, {int})", "float"), ("covar_pop({float}, {int})", "float"),
    ("covar_samp({int}, {float})", "float"), ("regr_slope({float}, {int})", "float"), ("product({int} / 4)", "float"),
    ("regr_count({int}, {float})", "int"),
    ("regr_intercept({float}, {int})", "float"), ("regr_r2({int}, {float})", "float"),
]  # fmt: skip
SHIFTS = ["lag({0})", "lead({0})", "lag({0}, 2, {1})", "lead({0}, 3)", "first_value({0})"]
FRAMES = [
    "", "", "ROWS 2 PRECEDING", "ROWS BETWEEN 1 PRECEDING AND 3 FOLLOWING", "ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
]  # fmt: skip
OF_A_DIMENSION = {
    "int": [("{} // 2", "int"), ("{} % 3", "int"), ("{} > 1", "bool"), ("nullif({}, 1)", "int")],
    "text": [("length({})", "int"), ("substr({}, 2, 1)", "text")],
    "time": [("month({})", "int"), ("year({})", "int"), ("date_trunc('quarter', {})", "time")],
}
SUBQUERIES = [
    "{} IN (SELECT m FROM b)", "{} NOT IN (SELECT q FROM d WHERE l > 0)", "{} < (SELECT max(n) FROM a)",
    "({} > 0 OR EXISTS (SELECT * FROM c WHERE u > 4))", "EXISTS (SELECT * FROM (SELECT m AS z FROM b) WHERE z = {})",
    "(SELECT count(*) FROM (SELECT q AS z FROM d) WHERE z < {}) > 1",
]  # fmt: skip
