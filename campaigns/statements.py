"""Mutated statements end in a result or in one of our errors, and one that fails changes nothing.

A trial takes a statement from the manual or from AFL's golden files, mutates it, runs it on the database that the
original saw, and reads its result.
"""

import re
import shutil
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from arraydb.api.array_result import ArrayResult
from arraydb.language.tolerant_scanner import KEYWORDS, by_statement

from .watched import connect, state, tally

COUNT = 100_000
ROOT = Path(__file__).parent.parent
PAGES = ["sql", "queries", "afl", "files", "decompositions", "analysis", "two-phase-cp"]

NUMBERS = [
    *map(str, [0, 1, 2, 3, 7, -1, -2, 24, 25, 255, 256, 65536, 10**6, 10**9, 10**12, 10**18, 10**30, -(10**30)]),
    *(str(sign * 2**power + step) for power in (31, 32, 53, 62, 63, 64) for step in (-1, 0) for sign in (1, -1)),
    *["0.5", "-0.0", "1e-320", "1e308", "-1e308", "1e39", "1e999", "9" * 400, "(0 / 0)", "(1 / 0)", "(-1 / 0)"],
]
TEXTS = [
    *["", " ", "%", "%" * 40 + "z", "%Q%", "\\", "\0", "\n", "\ud800", "é", "İß", "🧮", "²", "a" * 300, "a" * 5000],
    *["0001-01-01", "9999-12-31 23:59:59.999999", "99999-01-01", "2024-02-30", "1e999", "nan", "-1", "9" * 5000],
    *["../x.npy", "/x.npy", ".", "*", "**", "[", "a/b.csv", "x.npy/y.npy", "__import__('os')", "{0}", "arraydb"],
    *(f"x.{suffix}" for suffix in ["npy", "npz", "nc", "h5", "zarr", "mat", "tns", "csv.gz", "parquet", "arrow"]),
]
OTHERS = ["NULL", "true", "[]", "[[]]", "[NULL]", "[1, 'a']", "[[1], [2, 3]]", "*", "DATE '9999-12-31'", "(SELECT 1)"]
WRAPPERS = [
    *["({})", "[{}]", "[{0}, {0}]", "-{}", "{}[0]", "{}[0:0]", "{}[::-1]", "{}@1", "{}.weights", "(FROM {})"],
    *["{}::text", "{}::uint64", "{}::bool", "{}::date", "{}::float", "{}::timestamp_ns", "{}::timestamp_360_day"],
    *["transpose({})", "filter({}, false)", "aggregate({}, count(*))", "CP({}, rank => 1)", "index({})", "sum({})"],
]
WEIGHTS = {"number": 4, "text": 4, "name": 1, "other": 0}
"""How often each kind of lexeme is replaced. A wrong name seldom gets far."""
CHARACTERS = "()[]<>,;:.'\"$?@*-+/\\=_ \n\0e09é\ud800"


def parameters():
    import pandas as pd

    with_itself = [1]
    with_itself.append(with_itself)
    return [
        *[None, True, 0, 2, -1, 2**63, 10**400, 10**5000, -(10**5000), 0.5, float("nan"), float("inf"), 1j],
        *[Decimal("2"), Decimal("0.5"), Decimal("NaN"), Decimal("sNaN"), Decimal("1e999999"), Fraction(1, 3)],
        *[date.min, datetime.max, timedelta(1), np.timedelta64(2, "D"), np.timedelta64(2), np.datetime64("NaT", "s")],
        *[np.datetime64(2**62, "Y"), np.int8(2), np.uint64(2**64 - 1), np.float16(2), np.longdouble(2), np.str_("i")],
        *[b"v", bytearray(2), object(), int, ..., slice(1), range(3), range(10**18), {1, 2}, {"a": 1}, {}],
        *[Path("s.npy"), *TEXTS[:12]],
        *[[], [[]], (1, 2), [1, None], [1, "a"], ["i", "j"], [10**5000], [2**64, -1], [date.max, 1], with_itself],
        *[np.array(2), np.array("i"), np.ones(0), np.ones((0, 3)), np.ones(40), np.ones((3, 40)), np.ones((1,) * 30)],
        *[np.ones(3, complex), np.ones(3, ">i2"), np.ones(3, "m8[s]"), np.zeros(3, "i4,f4"), np.array([{}, 1])],
        *[np.ma.masked, np.ma.masked_equal([1, 2, 3], 2), np.broadcast_to(1.0, (10**6, 10**6)), pd.NA, pd.NaT],
        *[pd.Series(["a", "b"]), pd.Series([1, None], dtype="Int64"), pd.DataFrame({"i": [0, 1], "v": [1.0, 2.0]})],
        *[pd.DataFrame(), pd.Timestamp("2024-01-31", tz="UTC"), pd.Index([1, 2]), pd.Categorical(["a"])],
    ]


def split(text):
    """Each statement's lexemes, as text. One that followed a space starts with one."""
    return [[" " * text[each.start - 1].isspace() + each.text for each in whole] for whole in by_statement(text)]


def scripts():
    """The statements of each page, and then those of the golden files."""
    for page in PAGES:
        (path,) = ROOT.glob(f"docs/*/{page}.md")
        text = path.read_text()
        yield split("".join(re.findall(r"^```sql\n(.*?)^```", text, re.MULTILINE | re.DOTALL)))
    golden = ROOT / "tests/planner/binder/afl"
    steps = [step for path in sorted(golden.glob("golden/*.sql")) for step in path.read_text().split("\n\n")]
    yield split((golden / "arrays.sql").read_text())
    yield split("\n".join(step.partition("\n---\n")[0] for step in steps))


def kind_of(lexeme):
    first = lexeme.strip()[:1]
    if first.isalpha() and lexeme.strip().lower() not in KEYWORDS:
        return "name"
    return "number" if first.isdigit() else "text" if first == "'" else "other"


class Mutator:
    def __init__(self, corpus):
        self.corpus, self.values = corpus, parameters()
        pairs = [pair for each in corpus for pair in zip(each, [*each[1:], ""], strict=True)]
        self.lexemes = sorted({lexeme for lexeme, _ in pairs})
        self.called = sorted({each for each, after in pairs if after == "(" and kind_of(each) == "name"})
        self.texts = [each for each in self.lexemes if kind_of(each) == "text"]
        self.options = sorted({"".join(each[at : at + 3]) for each in corpus for at in _before(each, "=>")})

    def mutated(self, original, names, random):
        """Most changes keep to the grammar, since the parser stops the others."""
        lexemes, values = list(original), {}
        for _ in range(random.choice([1, 1, 1, 1, 2, 2, 3])):
            operands = [at for at, each in enumerate(lexemes) for _ in range(WEIGHTS[kind_of(each)])]
            if operands and random.random() < 0.75:
                at = random.choice(operands)
                is_called = lexemes[at + 1 : at + 2] == ["("]
                new = random.choice(self.called) if is_called else self._operand(lexemes[at], names, values, random)
                lexemes[at] = f" {new}"
            elif lexemes:
                self._rearrange(lexemes, random)
        return random.choice(["EXPLAIN ", "EXPLAIN ANALYZE ", *[""] * 30]) + "".join(lexemes), values

    def _operand(self, lexeme, names, values, random):
        kind = random.choice([kind_of(lexeme)] * 8 + ["number", "text", "name", "other", *["parameter", "wrapped"] * 2])
        if kind == "parameter":
            values[name := f"p{len(values)}"] = random.choice(self.values)
            return f"${name}"
        if kind == "wrapped":
            return random.choice(WRAPPERS).format(lexeme.strip())
        if kind in ("text", "name") and random.random() < (0.5 if kind == "text" else 0.1):
            quote = "'" if kind == "text" else '"'
            return quote + random.choice(TEXTS).replace(quote, 2 * quote) + quote
        numbers = NUMBERS[:7] if random.random() < 0.3 else NUMBERS
        return random.choice({"number": numbers, "text": self.texts, "name": names or OTHERS, "other": OTHERS}[kind])

    def _rearrange(self, lexemes, random):
        at, other = random.randrange(len(lexemes)), random.choice(self.corpus)
        end, start = at + random.randint(1, 4), random.randrange(len(other))
        match random.randrange(8):
            case 0:
                del lexemes[at:end]
            case 1:
                lexemes[at:end] *= random.choice([2, 2, 3, 30, 300])
            case 2:
                lexemes[at] = random.choice(self.lexemes)
            case 3:
                cut = random.randrange(len(lexemes[at]) + 1)
                lexemes[at] = lexemes[at][:cut] + random.choice(["", *CHARACTERS]) + lexemes[at][cut + 1 :]
            case 4:
                alike = [place for place, each in enumerate(other) if each == lexemes[at]]
                lexemes[at:] = other[random.choice(alike or [start]) :]
            case 5:
                lexemes.insert(random.choice([*_before(lexemes, ")")] or [at]) + 1, f",{random.choice(self.options)}")
            case 6 if len(commas := [*_before(lexemes, ",")]) > 1:
                first = random.randrange(len(commas) - 1)
                lexemes[commas[first] + 1 : commas[first + 1] + 1] *= random.choice([0, 0, 2, 30])
            case _:
                lexemes[:] = [random.choice(["CREATE ARRAY z AS ", "DESCRIBE ", "FROM (", "store(("]), *lexemes]
                lexemes.append({"FROM (": ")", "store((": "), z)"}.get(lexemes[0], ""))


def _before(lexemes, symbol):
    return (at for at, each in enumerate(lexemes[1:]) if each.strip() == symbol)


class Scene:
    """A database and its files. Each trial finds them as they were, so it can be repeated alone."""

    def __init__(self, source, folder):
        self._original, self._db, self._copies = shutil.copytree(source, folder / "original"), None, 0

    @property
    def db(self):
        if not self._db:
            self._copies += 1
            self._copy = self._original.with_name(f"copy-{self._copies}")
            self._db = connect(shutil.copytree(self._original, self._copy))
            self._state = state(self._db)
        return self._db

    def restore(self, outcome):
        """Long work leaves a full buffer pool behind, and perhaps a checkpoint."""
        if outcome in ("cancelled", "LimitError") or state(self._db) != self._state:
            self._db.close()
            self._db = None
            shutil.rmtree(self._copy)


def staged(statements, source, folder):
    """Runs a script on the database in `source`, and gives the scene that each statement met."""
    scenes, seen = [], None
    with connect(source) as db:
        for number, statement in enumerate(statements):
            changed, seen = (now := state(db)) != seen, now
            scenes.append(Scene(source, folder / str(number)) if changed else scenes[-1])
            db.sql("".join(statement))
    return scenes


def read(result, random):
    """Only the start of a large result, since the caller's memory is the caller's to spend."""
    large = isinstance(result, ArrayResult) and np.prod(result.shape, dtype=float) > 1e5
    if len(list(islice(result, 2000))) < 2000 and not large:
        getattr(result, random.choice(["to_numpy", "to_arrow", "to_text", "__repr__", "to_pandas", "to_xarray"]))()


def prepare(folder, watchdog):
    import xarray  # noqa: F401  An import cannot be interrupted, so none is left for a trial.

    *pages, arrays, golden = scripts()
    # A statement comes up in proportion to its length.
    manual = [(script, at) for script, page in enumerate(pages) for at, each in enumerate(page) for _ in each]
    mutator = Mutator([statement for script in (*pages, golden) for statement in script])

    @cache
    def scenes(script):
        source = folder / f"script-{script}"
        if script < len(pages):
            return staged(pages[script], source, folder / f"scenes-{script}")
        staged(arrays, source, folder / "arrays")
        return [Scene(source, folder / "golden")] * len(golden)

    def trial(random):
        script, at = random.choice(manual) if random.random() < 0.6 else (len(pages), random.randrange(len(golden)))
        statements, scene = [*pages, golden][script], scenes(script)[at]
        names = [*scene.db, *(each for each in statements[at] if kind_of(each) == "name")]
        text, values = mutator.mutated(statements[at], names, random)
        watchdog.announce(f"{text[:2000]!a} with {[type(each).__name__ for each in values.values()]}")
        outcome = watchdog.outcome(scene.db, text, values, lambda result: read(result, random))
        scene.restore(outcome)
        return outcome

    return trial


def run(count, seed, folder):
    return tally(prepare, count, seed, folder)
