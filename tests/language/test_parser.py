import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arraydb.language import syntax as s
from arraydb.language.parser import parse
from arraydb_storage import LimitError, QueryError


def ref(name):
    return s.Reference(s.Name(name))


def star(source):
    return s.Select(source=source)


def expression(text):
    (statement,) = parse(f"DESCRIBE {text}")
    return statement.source


def prefix_form(node):
    if isinstance(node, s.Call):
        return f"({' '.join([node.name, *map(prefix_form, node.arguments)])})"
    return node.name.text if isinstance(node, s.Reference) else repr(node.value)


X, NAME, PATH, ONE = ref("x"), s.Name("x"), s.Literal("x.npy"), s.Literal(1)
CP = s.Call("cp", (X,), {"rank": ONE})
SCHEMA = s.SchemaLiteral((s.AttributeSpec("v", "float64"),), (s.DimensionSpec("i", 0, 9),))
STATEMENTS = {
    "SELECT * FROM x": s.Query(star(X)),
    "from 'x.npy'": s.Query(star(PATH)),
    "FROM (SELECT * FROM (FROM x))": s.Query(star(star(star(X)))),
    "CP((FROM x), RANK => 1)": s.Query(s.Call("cp", (star(X),), {"rank": ONE})),
    "(CP(x, rank=>1))[1]": s.Query(s.Subscript(CP, (ONE,))),
    'FROM "X y"@1.core': s.Query(star(s.Reference(s.Name("X y", True), ONE, s.Name("core")))),
    "DESCRIBE x@$v[1:, ::1, :1, -1, :]": s.Describe(
        s.Subscript(
            s.Reference(NAME, s.Parameter("v")),
            (
                s.Range(ONE, None, None),
                s.Range(None, None, ONE),
                s.Range(None, ONE, None),
                s.Literal(-1),
                s.Range(None, None, None),
            ),
        )
    ),
    "build(<v:double>[i=0:9], [x, []])": s.Query(s.Call("build", (SCHEMA, s.List((X, s.List(())))))),
    "CREATE ARRAY IF NOT EXISTS x <v: double> [i=0:9]": s.Create("array", NAME, SCHEMA, if_not_exists=True),
    "CREATE ARRAY x (default 1) AS SELECT * FROM x": s.Create("array", NAME, star(X), {"default": ONE}),
    "CREATE OR REPLACE MODEL x AS CP(x, rank => 1)": s.Create("model", NAME, CP, replace=True),
    "COPY x FROM 'x.npy' (Chunks [1], replace)": s.CopyFrom(
        NAME, PATH, {"chunks": s.List((ONE,)), "replace": s.Literal(True)}
    ),
    "COPY (FROM x) TO $2": s.CopyTo(star(X), s.Parameter(1)),
    "DROP MODEL IF EXISTS x": s.Drop("model", NAME, True),
    "SET Threads TO 1": s.Set("threads", ONE),
    "SHOW ARRAYS": s.Show("arrays"),
    "SHOW VERSIONS OF x": s.Show("versions", NAME),
    "VACUUM": s.Vacuum(),
    "EXPLAIN ANALYZE FROM x": s.Explain(s.Query(star(X)), True),
    "VACUUM x KEEP 1": s.Vacuum(NAME, ONE),
    "INSERT INTO x (x) VALUES (1), (1)": s.Insert(NAME, s.Values(((ONE,), (ONE,))), (NAME,)),
    "UPDATE x SET x = 1 WHERE x": s.Update(NAME, (s.Aliased(ONE, NAME),), X),
    "ALTER ARRAY x SET LABELS OF x = [1]": s.SetLabels(NAME, NAME, None, s.List((ONE,))),
    "SELECT DISTINCT x::int x FROM x x LEFT JOIN x USING (x) GROUP BY 1 ORDER BY x DESC LIMIT 1": s.Query(
        s.Select(
            (s.Aliased(s.Cast(X, "int32"), NAME),),
            s.Join(s.Aliased(X, NAME), X, "left", using=(NAME,)),
            group=(ONE,),
            order=(s.Order(X, descending=True),),
            limit=ONE,
            distinct=True,
        )
    ),
}


@pytest.mark.parametrize("text", STATEMENTS)
def test_statements(text):
    assert parse(text) == [STATEMENTS[text]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b * c % 2 - d // 3 / e", "(- (+ a (% (* b c) 2)) (/ (// d 3) e))"),
        ("2 * a ** 2 + b ^ -1", "(+ (* 2 (pow a 2)) (pow b -1))"),
        ("-a - -1 + +b", "(+ (- (neg a) -1) b)"),
        ("f(1e-8, .5, -.5e1, 1_000, 2., TRUE, null, 'it''s', '')", "(f 1e-08 0.5 -5.0 1000 2.0 True None \"it's\" '')"),
        ("NOT a < -1 AND b != 2 OR c == 3", "(or (and (not (< a -1)) (<> b 2)) (= c 3))"),
        ("a NOT BETWEEN (1) AND 2 AND b >= 0", "(and (not (is between a 1 2)) (>= b 0))"),
        ("between(x, 0, 9) <= log(a, b)", "(<= (between x 0 9) (log a b))"),
        ("CASE WHEN a > 1 THEN 2 ELSE 3 END * 2", "(* (case (> a 1) 2 3) 2)"),
        ("CASE a WHEN 1 THEN 2 WHEN 3 THEN 4 END", "(case of a 1 2 3 4 None)"),
    ],
)
def test_formulas(text, expected):
    assert prefix_form(expression(text)) == expected


def test_schema_literals():
    schema = expression("<v: REAL, n: int DEFAULT -1> [i=0:99; j=-5:99:0:10; k=0:99,10,0, l=1:2, time=0:*,*,0]")
    assert schema.attributes == (s.AttributeSpec("v", "float32"), s.AttributeSpec("n", "int32", -1))
    expected = [("i", 0, 99), ("j", -5, 99, 10), ("k", 0, 99, 10), ("l", 1, 2), ("time", 0, None)]
    assert schema.dimensions == tuple(s.DimensionSpec(*fields) for fields in expected)


@pytest.mark.parametrize("word", ["time", "rank", "user", "values", "model", "array", "order", "if", "end", "show"])
def test_keywords_serve_as_names(word):
    text = "CREATE ARRAY W <v: int> [W=0:1]; FROM W; f(W.W, W[W:W] + W, W => W); COPY W TO 'x' (W W); DROP ARRAY W"
    assert repr(parse(text.replace("W", word))) == repr(parse(text.replace("W", "zz"))).replace("zz", word)


def test_a_text_is_split_outside_brackets_strings_and_comments():
    text = "; -- a;\nf(?, ';');; /* ; */ CREATE ARRAY a <v: int> [i=0:1; j=0:1]; SET a = ?+$b+$c; -- end"
    query, _, setting = parse(text)
    assert query.source.arguments == (s.Parameter(0), s.Literal(";"))
    assert setting.value.arguments[0].arguments == (s.Parameter(1), s.Parameter("b"))
    assert parse("") == parse(" ; -- nothing") == []


def test_only_a_single_statement_is_limited_in_length():
    values = [";" * length for length in (20_000, 20_000, 600_000, 7, 600_000)]
    text = "".join(f"SET a = '{value}';\n" for value in values)
    assert [statement.value.value for statement in parse(text)] == values
    with pytest.raises(QueryError, match="line 6, column 6"):
        parse(text + "SHOW x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELEC v", "line 1, column 1: .*did you mean SELECT"),
        ("VACUUM;\n FROM a LIMT", "line 2, column 9: .*alias.*did you mean LIMIT"),
        ("SELECT * FORM a", "did you mean FROM"),
        ("CREATE ARAY a AS b", "did you mean ARRAY"),
        ("EXPLAIN ANALYSE FROM a", "did you mean ANALYZE"),
        ("SELECT v FORM a", "did you mean FROM"),
        ("FROM a WHER v > 0", "did you mean WHERE"),
        ("FROM a UNION SELECT 1 +", "column 23: syntax error"),
        ("FROM a@1 QUALIFY f(a,,b)", "column 22: expected an expression"),
        ("FROM a UNION FROM b[1:2:3:4]", "column 26: expected"),
        ("UPDATE a SET v = 1 FROM b", "FROM is not supported"),
        ("MERGE INTO a", "MERGE is not supported"),
        ("f(a,,b)", "column 5: expected an expression, not ','"),
        ("f(a", "the statement ends"),
        ("f(a => 1, A => 2)", "'a' is given twice"),
        ("COPY a FROM 'a' (replace, replace)", "given twice"),
        ("f(a => 1, 2)", "positional"),
        ("f(a BETWEEN 1)", "BETWEEN low AND high"),
        ("f(a & 1)", "& is not supported"),
        ("f(1e)", "not a number"),
        ("f(1e999)", "too large"),
        ("f($0)", r"from \$1"),
        ("FROM /* a */ 'a", "column 14: this string is never closed"),
        ("FROM a /* b", "comment is never closed"),
        ("FROM a[]", "a position"),
        ("COPY a@1 FROM 'a'", "plain name"),
        ("COPY a TO b", "single quotes"),
        ("CREATE ARRAY a <v: duble> [i=0:1]", "did you mean 'double'"),
        ("CREATE ARRAY a <v: int> [i=0:9:2:5]", "overlap of 2"),
        ("CREATE ARRAY a <v: int> [i=0:9,5,1]", "overlap of 1"),
        ("CREATE ARRAY a <v: int> [i=5:0]", "before it starts"),
        ("EXPLAIN VACUUM", "not VACUUM"),
    ],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(QueryError, match=message):
        parse(text)


NESTS = [("f(", ")"), ("(FROM ", ")"), ("x[", "]"), ("f(a => ", ")"), ("NOT ", ""), ("CASE WHEN ", " THEN 1 END")]


@pytest.mark.parametrize(("before", "after"), NESTS)
def test_nesting_is_limited(before, after):
    expression(before * 64 + "x" + after * 64)
    with pytest.raises(LimitError, match="limit of 64"):
        expression(before * 65 + "x" + after * 65)


@pytest.mark.parametrize(
    "text", ["x" + "+x" * 1000, "x" + "[0]" * 1000, "(" * 900_000, "1," * 5_000_000, f"'{';' * (1 << 20)}'"], ids=len
)
def test_size_is_limited(text):
    with pytest.raises(LimitError):
        expression(text)


PIECES = "x 1 . 'a' ' \" ( ) [ ] , ; : @ $ ? < > = => - + * ** /* { \\ f( not and or between case when then end from"


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([*STATEMENTS, "f(a + b < c)"]), st.integers(0, 50), st.lists(st.sampled_from(PIECES.split())))
def test_any_text_parses_or_is_refused_with_a_position(text, at, pieces):
    try:
        parse(f"{text[:at]} {' '.join(pieces)} {text[at:]}")
    except QueryError as error:
        assert str(error).startswith("line 1, column ")


def test_the_syntax_tree_does_not_load_sqlglot():
    script = "import sys, arraydb.language.syntax; sys.exit('sqlglot' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
