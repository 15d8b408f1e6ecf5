import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraydb_storage import DataError, Dimension
from formats.files import cells, expected, gridded, labels, load, meanings, new_run, rows, save, table

CLEAN = "site,day,n,x\nOslo,2024-01-31,1,1.5\nNA,2024-02-01,,1234.25\n"
ROWS = [("Oslo", "2024-01-31", 1, 1.5), ("NA", "2024-02-01", None, 1234.25)]


@pytest.fixture
def read(tmp_path):
    def read(text, run=None, **options):
        (tmp_path / "x.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
        return load(tmp_path / "x.csv", run, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        "Readings, 2024\n\n" + CLEAN,
        "Readings,,,\n,,,\n# a, b, c, d, e\n" + CLEAN,
        CLEAN.replace("site,day", " SITE , Day").replace(",,", ",N/A,"),
        CLEAN.replace("1234.25", '"1,234.25"').replace(",1,", ', "+1",'),
        CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "1/2/2024"),
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"),
        CLEAN.replace("2024-01-31", "31.01.2024").replace("2024-02-01", "2024/2/1"),
        CLEAN.replace("2024-01-31", '"January 31, 2024"').replace("2024-02-01", "01-Feb-2024"),
    ],
)
def test_spellings_give_the_clean_result(read, text):
    found = read(text)
    assert [name.lower() for name in found.names] == ["site", "day", "n", "x"]
    assert found.table.types == ("text", "date", "int64", "float64") and rows(found) == ROWS


@pytest.mark.parametrize(
    ("text", "cause", "options", "last"),
    [
        ("a,b\n1,\n2,01/02/2024\n", "'01/02/2024' on line 3.*dateformat", {"dateformat": "%m/%d/%Y"}, "2024-01-02"),
        ("a,b\n1,01/02/24\n", "'01/02/24' on line 2.*dateformat", {"dateformat": "%d/%m/%y"}, "2024-02-01"),
        ("a;b\n1;1,5\n2;1.234\n", "'1.234' on line 3.*'1,5' on line 2.*decimal", {"decimal": ","}, 1234),
        ("a;b\n1;1.234\n", "'1.234' on line 2.*decimal", {"decimal": "."}, 1.234),
        ('a,b\n1,"1,234"\n', "'1,234' on line 2.*decimal", {"decimal": "."}, 1234),
        ("a,b\n1,2001-02-30\n", "'2001-02-30' on line 2.*calendar", {"calendar": "360_day"}, "2001-02-30 00:00:00"),
        ("1,2\n3,4\n", "line 1 holds only numbers.*header", {"header": False}, 4),
        ("a,b\n1,2,3\n4,5,6\n", "line 1 has 2 fields.*skip 1", {"skip": 1, "header": False}, 6),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, text, cause, options, last):
    with pytest.raises(DataError, match=f"x.csv.*{cause}"):
        read(text)
    assert rows(read(text, **options))[-1][-1] == last


def test_faults_name_their_line(read, tmp_path):
    with pytest.raises(DataError, match="line 2002, '5', has 1 fields instead of 2"):
        read("a,b\n" + "1,2\n" * 2000 + "5\n", new_run(1 << 16))
    with pytest.raises(DataError, match=r"'13/01/2024' on line 2 has the day first.*'01/13/2024' on line 3"):
        read("a\n13/01/2024\n01/13/2024\n")
    assert rows(read("a\né\n", encoding="cp1252")) == [("é",)]
    with pytest.raises(DataError, match="not utf-8 text; name its encoding"):
        load(tmp_path / "x.csv")


def test_types_are_settled_over_the_whole_file(read):
    run = new_run(1 << 16)
    found = read("a,b,c,d,e\n" + '1,1,1,2020-01-01,"x\ny"\n' * 2000 + "1.5,x,007,2020-01-01T01:00+02:00,\n", run)
    assert found.table.types == ("float64", "text", "text", "timestamp", "text")
    assert rows(found, run)[-2:] == [
        (1, "1", "1", "2020-01-01 00:00:00", "x\ny"),
        (1.5, "x", "007", "2019-12-31 23:00:00", None),
    ]
    assert rows(read("a\n-999\n1\n", missing=-999)) == [(None,), (1,)]


@pytest.mark.parametrize(
    ("usual", "odd", "options"),
    [
        *(("123", odd, {}) for odd in ("012", "-12", "", "NA", "1e3", "0x1", "9" * 19, "9" * 20, "\N{MINUS SIGN}12")),
        *((f"{sign}1,234", f"{sign}0,234", {}) for sign in ("", "-", "+", "\N{MINUS SIGN}")),
        ("1" * 19, "9" * 19, {}),
        ("-999", "-123", {"missing": "-999"}),
        ("1.5", " 2.5 ", {}),
        ("1.5", "2,5", {}),
        ("2020-01-01", "2020-13-01", {}),
    ],
)
def test_one_odd_value_counts_as_much_in_a_long_file_as_in_a_short_one(read, usual, odd, options):
    def outcome(count):
        try:
            found = read("a;b\n" + f"{usual};x\n" * count + f"{odd};x\n{usual};x\n", run, **options)
        except DataError as error:
            return str(error).replace(f"line {count + 2}", "its line")
        return found.table.types, rows(found, run)[-3:]

    run = new_run(1 << 22)
    assert outcome(7000) == outcome(2)


def test_threads_keep_the_order_of_rows_and_of_faults(read, tmp_path, monkeypatch):
    monkeypatch.setattr("arraydb.formats.csv.parsing.parallel_batches._THREAD_BYTES", 0)
    run, numbers = new_run(1 << 22), range(40_000)
    columns = table(n=("int64", numbers), x=("float64", [n / 4 for n in numbers]))
    lines = save(columns, tmp_path / "y.csv", run).read_text().splitlines()
    assert lines == ["n,x", *(f"{n},{n / 4}" for n in numbers)]
    assert rows(read("\n".join(lines), run), run) == [(n, n / 4) for n in numbers]
    lines[4500:] = ["1,2,3"] * 20_000
    with pytest.raises(DataError, match="line 4501,"):
        read("\n".join(lines), run)
    assert run.reservation.pool.held == 0


def test_a_stray_word_or_a_row_of_totals_gets_a_notice(read, caplog):
    assert read("a,b\nx,1\ny,about 2\nTotal,3\n").table.types == ("text", "text")
    assert "'Total' on line 4 may begin" in caplog.text and "'about 2' on line 3 stands among" in caplog.text
    with pytest.raises(DataError, match="'x' on line 3 does not fit dateformat"):
        read("a\nJan 2020\nx\n", dateformat="%b %Y")


@pytest.mark.parametrize(
    ("times", "options", "type", "expected"),
    [
        (["2024-01-01T02:00+09:00", "2024-01-02 00:00 +0900"], {}, "timestamptz[+09:00]", "2024-01-01 02:00:00+09:00"),
        (["2024-01-01T02:00Z", "2024-01-01 03:00+00:00"], {}, "timestamptz[UTC]", "2024-01-01 02:00:00+00:00"),
        (["2024-01-01 00:30+01", "2024-07-01 00:30+02"], {}, "timestamptz[UTC]", "2023-12-31 23:30:00+00:00"),
        (
            ["2024-07-01 00:30", "2024-01-01 00:30+01"],
            {"timezone": "Europe/Oslo"},
            "timestamptz[Europe/Oslo]",
            "2024-07-01 00:30:00+02:00",
        ),
        (["01.24 02-0530"], {"dateformat": "%m.%y %H%z"}, "timestamptz[-05:30]", "2024-01-01 02:00:00-05:30"),
        (["2001-02-29"], {"calendar": "366_day"}, "timestamp_all_leap", "2001-02-29 00:00:00"),
        (["1900-02-29"], {"calendar": "julian"}, "timestamp_julian", "1900-02-29 00:00:00"),
        (["1500-02-29"], {"calendar": "standard"}, "timestamp_standard", "1500-02-29 00:00:00"),
        (["2000-02-29"], {"calendar": "standard"}, "date", "2000-02-29"),
    ],
)
def test_times_keep_their_zone_and_calendar(read, caplog, tmp_path, times, options, type, expected):
    found = read("\n".join(["t", *times]), **options)
    assert found.table.types == (type,) and rows(found)[0] == (expected,)
    assert ("timezone" in caplog.text) == expected.startswith("2023")
    options.pop("dateformat", None)
    back = load(save(found, tmp_path / "y.csv"), **options)
    assert (back.table.types, rows(back)) == (found.table.types, rows(found))


def test_durations_are_spelled_as_pandas_spells_them(read, tmp_path):
    durations = pd.to_timedelta(["6h", "-6h", None, "400 days 1us"])
    found = read(pd.DataFrame({"d": durations, "clock": "06:00:00"}).to_csv(index=False))
    assert found.table.types == ("interval", "text")
    assert pd.to_timedelta(pd.read_csv(save(found, tmp_path / "y.csv")).d).equals(pd.Series(durations))


def test_types_survive_an_export(tmp_path):
    original = table(
        f=("float64", [1.0, None, 5e-324, np.inf]),
        g=("float64", [1.125, None, 2.0, 3.0]),
        u=("uint64", [0, None, 2**64 - 1, 1]),
        i=("int64", [-(2**63), None, 0, 1]),
        b=("bool", [True, None, False, True]),
        d=("date", ["0001-01-01", None, "2020-02-29", "1970-01-01"]),
        t=("timestamp_ns", ["2020-01-01 00:00:00.000000001", None, "1970-01-01", "1969-01-01"]),
        s=("text", ["12", None, "2020-01-01", "NA"]),
    )
    for name, options in [("x.csv", {}), ("x.csv", {"delimiter": ";"}), ("x.tsv.gz", {})]:
        back = load(save(original, tmp_path / name, **options))
        assert (back.names, back.table.types, rows(back)) == (original.names, original.table.types, rows(original))
    assert pd.read_csv(tmp_path / "x.tsv.gz", sep="\t").g.tolist()[2:] == [2, 3]


awkward = st.text("'=-+@ \t\n\r\",;#01.e\\Né", max_size=4) | st.sampled_from(
    ["007", "NA", "true", "2020-01-01", "'t H"]
)


@given(st.lists(awkward | st.none(), max_size=4), awkward.filter(bool))
def test_any_text_stays_text_and_comes_back(tmp_path_factory, texts, name):
    path = save(table(**{name: ("text", texts)}), tmp_path_factory.getbasetemp() / "texts.csv")
    assert load(path).names == (name,) and rows(load(path)) == [(each,) for each in texts]
    with path.open(newline="") as file:
        assert not [field for row in csv.reader(file) for field in row if field.startswith(tuple("=+-@"))]


def test_a_matrix(read):
    found = read("Sample 1\nem\\ex;260;250;\n\n301,5;1;\n300;NA;-4\n", matrix=True)
    assert meanings(found) == {"em": [301.5, 300], "ex": [260, 250]}
    assert cells(found) == [[1, None], [None, -4]] and found.array.types == ("int64",)
    assert cells(read("1,2.5\n3,\n", matrix=True, header=False)) == [[1, 2.5], [3, None]]
    with pytest.raises(DataError, match="'oops' on line 3 is not a number"):
        read(",a,b\nx,1,2\ny,3,oops\n", matrix=True)
    with pytest.raises(DataError, match="every row needs one"):
        read(",a,b\nx,1,2\n,3,4\n", matrix=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "?"])
def test_a_matrix_survives_an_export(tmp_path, dtype):
    values = np.ma.masked_less(np.random.default_rng(0).random((300, 3)) * 9, 1).astype(dtype)
    dimensions = [Dimension("i", 300, -1), Dimension("name", 3, labels=(labels("text", ["=A1", "007", "'=b"]),))]
    array, run = gridded(values, dimensions), new_run(1 << 16)
    back = load(save(array, tmp_path / "x.csv", run, matrix=True), run, matrix=True)
    assert cells(back) == expected(values) and meanings(back) == meanings(array)
    assert cells(load(save(array, tmp_path / "x.csv", matrix=True, header=False), matrix=True, header=False)) == cells(
        back
    )
