"""CSV files laid out as instruments, loggers and other programs write them."""

import pytest

from arraydb_storage import DataError, NotFoundError
from formats.files import cells, load, meanings, metadata, new_run, rows, save, table

VALUES = "300,1.5,2.5\n302,3.5,4.5\n"
PAIRS = (
    "lake_EX_240.00,,lake_EX_245.00,,\nWavelength (nm),Intensity (a.u.),Wavelength (nm),Intensity (a.u.),\n"
    "300,1.5,300,2.5,\n302,3.5,302,4.5,\n"
)
LOG = (
    "\nlake_EX_240.00,\nlake_EX_240.00\nCollection Time: 3/1/24 9:15:00 AM\nOperator Name  :\n"
    "Start (nm)          300.00\n3-D Mode            ON\n[Excitation (nm)] , 240.0000\n"
)
SETTINGS = (
    "Sample:\tlake\nRun Date:\t09:15:00, 03/01/2024\n\nInstrument\nEX Slit:\t5.0 nm\nGain:\t10.000\n\nData Points\n"
)
READINGS = "2024-01-01 00:00:00,1,20.5\n2024-01-01 01:00:00,2,21.5\n"
READ = [("2024-01-01 00:00:00", 1, 20.5), ("2024-01-01 01:00:00", 2, 21.5)]


@pytest.fixture
def read(tmp_path):
    def read(text, run=None, **options):
        (tmp_path / "x.csv").write_bytes(text.encode())
        return load(tmp_path / "x.csv", run, **options)

    return read


@pytest.fixture
def read_folder(tmp_path):
    def read_folder(*texts, **options):
        for number, text in enumerate(texts):
            (tmp_path / f"s{number}.csv").write_text(text)
        return load(tmp_path / "s*.csv", **options)

    return read_folder


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "passed_over"),
    [
        ('"240","245"\n"300",1.5,2.5\n"302",3.5,4.5\n', []),
        ('"240" "245"\n"300" 1.5 2.5\n"302" 3.5 4.5\n', []),
        ("240,245\n" + VALUES, []),
        ("Lake water\n240,245\n" + VALUES, ["line 1 "]),
        ("Sample - Blank,240,245\nnm,,\nNormalized by 2.5,,\n" + VALUES, ["lines 2 to 3", "'Normalized by 2.5'"]),
        (",240,245\nnm\n" + VALUES, ["line 2 "]),
        (",240,245\nnm,uA,uA\n,S1c/R1c,S1c/R1c\n" + VALUES, ["lines 2 to 3"]),
        (",240,245\n" + VALUES + "\nScan mode   Emission\nSlit (nm)   5\n", ["lines 5 to 6"]),
        (",240,245\n" + VALUES + ",,\nScan mode,Emission,\nSlit (nm),5,\n", ["lines 5 to 6"]),
        (",240,245\n" + VALUES + "END\n", ["line 4 "]),
        (",240,245\n" + VALUES + LOG * 50, ["lines 5 to 403"]),
        (PAIRS, ["line 2 ", "'lake_EX_240.00' has the label 240.00"]),
        (PAIRS + LOG * 2, ["line 2 ", "lines 6 to 20"]),
        ((PAIRS + LOG * 2).replace(",", ";").replace(".", ","), ["line 2 ", "lines 6 to 20"]),
        ("nm,240,nm,245\n300,1.5,300,2.5\n302,3.5,302,4.5\n", []),
        (SETTINGS + (",240.000,245.000\n" + VALUES).replace(",", "\t"), ["lines 1 to 8"]),
    ],
)
def test_a_matrix_as_instruments_write_it(read, caplog, text, passed_over, line_end):
    found = read(text.replace("\n", line_end), new_run(1 << 16), matrix=True)
    assert cells(found) == [[1.5, 2.5], [3.5, 4.5]] and list(meanings(found).values()) == [[300, 302], [240, 245]]
    assert [each for each in passed_over if each not in caplog.text] == []
    assert bool(passed_over) == ("Passed over" in caplog.text)


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("time,n,t\nUTC,count,degree_C\n" + READINGS, "degree_C"),
        ("time,n,t\nUTC,1,1e-3\n" + READINGS, "1e-3"),
        ("time,n,t\n,,[K]\n" + READINGS, "K"),
        ("time,n,t\n# calibrated in May\n,,°C\n" + READINGS, "°C"),
        ("time,n,t\nMeasured on the roof,,\n" + READINGS, None),
        (
            '"TOA5","Roof","CR1000","1","Std.32","CPU:a.CR1","7","Hour"\ntime,n,t\n"TS","RN","C"\n"","","Avg"\n'
            + READINGS,
            "C",
        ),
        ("time,n,t\n" + READINGS + "\nLogger stopped by the operator\nBattery: 12.1 V\n", None),
        ("time,n,t\n" + READINGS + "(2 rows)\n", None),
    ],
)
def test_rows_as_loggers_write_them(read, caplog, text, units):
    found = read(text)
    assert found.names == ("time", "n", "t") and rows(found) == READ
    assert found.metadata.get("t", {}).get("units") == units and "Passed over line" in caplog.text


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("site,t\nname,degC\nOslo,1.5\n", ("site", "t"), [("Oslo", 1.5)]),
        ("site,t\nOslo,1.5\n\nSource: the weather service\n", ("site", "t"), [("Oslo", 1.5)]),
        ("Sample,lake\nGain,5\n\nnm,abs\n300,1.5\n302,2\n\nMode,fast\nSlit,5\n", ("nm", "abs"), [(300, 1.5), (302, 2)]),
        ('"a" "b"\n"1" 1.5 "x y"\n"2" 2.5 "z"\n', ("column0", "a", "b"), [(1, 1.5, "x y"), (2, 2.5, "z")]),
        ("t,v\nTime,Voltage\n(s),(V)\n0,1.5\n\n10:05,Lamp off,ok\n", ("t", "v"), [(0, 1.5)]),
        (
            "TITLE,lake\nNPOINTS,4\nXYDATA\n1,1.5\n2,2\n3,1\n4,2\n\n[Comments]\nName,lake\n",
            ("column0", "column1"),
            [(1, 1.5), (2, 2), (3, 1), (4, 2)],
        ),
        ("nm,abs\nNormalized by 2.5\n300,1.5\n302,2\n", ("nm", "abs"), [(300, 1.5), (302, 2)]),
        ("id,v\nA,x\nB,\nC,y\n7,8\n", ("id", "v"), [("A", "x"), ("B", None), ("C", "y"), ("7", "8")]),
        ("Sample:,lake\nGain:,5\nData points\nnm,Data\n300,1.5\n302,2\n", ("nm", "Data"), [(300, 1.5), (302, 2)]),
        ("a\tb\nx\t1\t2\ny\t3\t4\n", ("column0", "a", "b"), [("x", 1, 2), ("y", 3, 4)]),
    ],
)
def test_other_layouts_of_rows(read, text, names, expected):
    assert (read(text).names, rows(read(text))) == (names, expected)


@pytest.mark.parametrize(
    "text",
    [
        "site,t\nOslo,n.d.\nBergen,1.5\nBodø,2\n",
        "site,grade\nOslo,A\nBergen,1\nBodø,2\n",
        "a,b\n<0.1,n.d.\n1,2\n3,4\n",
        "size\nkg\nlarge\n1\n",
        "a,b\nerror,error\n1,2\n3,4\n",
        "id,v\nA7,\n1,2\n3,4\n",
        "site,t\nRio de Janeiro,\nOslo,1\nSan Luis Potosí,\n",
        "site,t\nOslo,1\nBergen,2\n\nBodø,\n",
        "id,v\n1,2\n3,4\nA7,\n",
        "id,v\n\n1,2\n\n3,4\n\nA7,x\n",
        "note\nfirst\nsecond\n\nNote: the third\n",
    ],
)
def test_a_line_that_may_be_a_row_is_kept(read, caplog, text):
    assert len(rows(read(text))) == 3 and "Passed over" not in caplog.text


@pytest.mark.parametrize(
    ("text", "matrix", "cause", "options", "count"),
    [
        (",240,245\nIntegration,0.1,0.1\n" + VALUES, True, "line 2 .*notes 1", {"notes": 1}, 2),
        (",240,245\nblank,0.1,0.1\n" + VALUES, True, "line 2 .*notes 0", {"notes": 0}, 3),
        (",240,245\n" + VALUES + "\nMean,2.5,3.5\n", True, "line 5.*footer", {"footer": 1}, 2),
        (",240,245\n" + VALUES + "\nblank,2.5,3.5\n", True, "line 5.*footer 0", {"footer": 0}, 3),
        (",240,245\n" + VALUES + "304,1.5", True, "line 4.*footer", {"footer": 1}, 2),
        (",240,245\n" + VALUES + "\nSecond scan\n,240,245\n" + VALUES, True, "line 5.*footer", {"footer": 4}, 2),
        ("site,a,b\nOslo,1,2\nBergen,3,4\nBodø\n", False, "line 4.*footer", {"footer": 1}, 2),
        ("site,a,b\nOslo,1,2\nBergen,3,4\n\nBodø,5\n", False, "line 5.*footer", {"footer": 1}, 2),
        ("site,a,b\nBodø\nOslo,1,2\nBergen,3,4\n", False, "line 2.*notes", {"notes": 1}, 2),
        ("a,b\n1,2\n3,4\n\nx,y,z\n1,2,3\n4,5,6\n7,8,9\n", False, "line 2.*skip 3", {"skip": 3}, 3),
        ("east,,\nnorth,2024-01-01,1.5\nsouth,2024-01-02,2.5\n", False, "line 1.*skip", {"header": False}, 3),
        ("north,10\nsouth,20\neast,30\n", False, "line 1 .*header false", {"header": False}, 3),
        ("site,t\nOslo,1,5\nBergen,2,5\n", False, "line 1 has 2 fields", {"skip": 1, "header": False}, 2),
    ],
)
def test_a_line_in_doubt_is_refused_with_the_option_that_settles_it(read, text, matrix, cause, options, count):
    with pytest.raises(DataError, match=cause):
        read(text, matrix=matrix)
    assert len((cells if matrix else rows)(read(text, matrix=matrix, **options))) == count


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("north,2024-01-01,1.5\nsouth,2024-01-02,2.5\n", 2),
        ("2024-01-01,7\n2024-01-02,8\n", 2),
        ("s1,10,20\ns2,11,21\n", 2),
        ("north,10\nsouth,20\nnorth,30\n", 3),
        ("north,1.5\nsouth,2.5\n", 2),
        ("north,true\nsouth,false\n", 2),
        ("240.0\t0.23\n242.0\t0.14\n244.0\t0.28\n246.0\t0.27\n", 4),
        ("site,2023,2024\nOslo,2010,2030\n", 1),
        ("shop,2023,2024\nOslo,1500,2500\n", 1),
        ("site,2024-01-01,2024-01-02\nOslo,1,2\n", 1),
        ("sample,0.5,1.0\nlake,0.7,1.2\n", 1),
        ("vial,400.5,401.5\nlake,0.7,1.2\n", 1),
        (",0,1\n0,1,2\n", 1),
        ("north,oak\nsouth,ash\n", 1),
    ],
)
def test_the_first_row_is_data_only_where_the_rows_below_leave_no_doubt(read, text, count):
    assert len(rows(read(text))) == count


def test_scans_must_share_their_wavelengths(read):
    assert cells(read(PAIRS + "304,5.5,,,\n", matrix=True))[-1] == [5.5, None]
    with pytest.raises(DataError, match="line 5 has the labels '304' and '305'"):
        read(PAIRS + "304,5.5,305,6.5,\n", matrix=True)


def test_a_log_is_found_wherever_the_stretches_end(read):
    for count in range(330, 350):
        found = read("a,b,c\n" + "300,1.5,2.5\n" * count + LOG * 3, run := new_run(1 << 16))
        assert len(rows(found, run)) == count


def test_a_glob_gets_one_notice_of_each_kind(read_folder, caplog):
    found = read_folder(*["Lake\n,240,245\nnm,uA,uA\n" + VALUES + LOG] * 30, stack="s")
    assert len(caplog.records) == 3 and caplog.text.count("and 29 other files") == 3
    assert metadata(found)["units"] == "uA"


def test_the_files_of_a_glob_must_agree_in_their_units(read_folder):
    with pytest.raises(DataError, match="'hPa'"):
        read_folder("n,p\n,hPa\n1,2\n", "n,p\n,Pa\n1,2\n")


def test_each_file_has_its_own_decimal_mark(read_folder):
    found = read_folder(",240.5\n300,1.5\n", ";240,5\n300;1,5\n", "\t240,5\n300\t1,500\n", stack="s")
    assert cells(found) == [[[1.5]]] * 3
    assert rows(read_folder("a,b\n1,1.234\n", "a;b\n1;1,5\n", "a;b\n1;1,234\n")) == [(1, 1.234), (1, 1.5), (1, 1.234)]
    with pytest.raises(DataError, match=r"s2.csv.*'1,234'.*decimal"):
        read_folder("a;b\n1;1.5\n", "a,b\n1,2\n", "a;b\n1;1,234\n")


@pytest.mark.parametrize("count", [1, 3000])
@pytest.mark.parametrize(
    ("usual", "large"),
    [
        ("1000000000000000", "9007199254740993"),
        ("-1", "-9007199254740993"),
        ("1", "18446744073709551617"),
        ("1 000 000 000 000 000", "9 007 199 254 740 993"),
    ],
)
def test_a_large_integer_is_never_rounded(read, read_folder, usual, large, count):
    text, run = "a,b\n" + f"x,{usual}\n" * count + f"x,{large}\n", new_run(1 << 24)
    with pytest.raises(DataError, match=f"'{large}' on line {count + 2} .*text_columns"):
        read(text + "x,0.5\n", run)
    with pytest.raises(DataError, match=f"s0.csv.*'{large}'"):
        read_folder(text, "a,b\nx,0.5\n")
    assert rows(read(text + "x,0.5\n", text_columns="B"))[-2:] == [("x", large), ("x", "0.5")]
    assert str(rows(read(text))[-1][1]) == large.replace(" ", "")


def test_large_integers_in_a_matrix_and_those_that_a_float_holds(read):
    with pytest.raises(DataError, match="would round"):
        read(",a,b\nx,-1,18446744073709551615\n", matrix=True)
    assert rows(read("a\n9007199254740994\n0.5\n")) == [(2**53 + 2,), (0.5,)]
    with pytest.raises(NotFoundError, match="no column 'b'"):
        read("a\n1\n", text_columns="b")


@pytest.mark.parametrize("delimiter", [",", "\t", ", ", " ;"])
def test_spaces_inside_quotes_are_kept(read, delimiter):
    text = 'a|b|c\n" x "|" 1.5"|y\n" "|" "|"\nz\n"\n"x"|2|\u00a0w\n'.replace("|", delimiter)
    expected = [(" x ", 1.5, "y"), (" ", None, "\nz\n"), ("x", 2, "w")]
    assert rows(read(text)) == expected and rows(read(text.replace("\u00a0", ""))) == expected


@pytest.mark.parametrize("name", ["x", '"x"'])
def test_a_matrix_too_wide_for_arrows_parser(read, name):
    numbers = list(range(1200))
    line = ",".join(map(str, numbers))
    assert cells(read(f",{line},\n{name},{line},\n\ny, {line},\n", matrix=True)) == [numbers, numbers]
    with pytest.raises(DataError, match="line 3"):
        read(f",{line}\n{name},{line}\ny,1,2\nz,{line}\n", matrix=True)


def test_long_text_and_a_quote_that_is_never_closed(read):
    long = "a line\n" * 40_000
    assert rows(read(f'a,b\n1,"{long}"\n2,5" disk\n', run := new_run(1 << 20)), run) == [(1, long), (2, '5" disk')]
    with pytest.raises(DataError, match="opens on line 3 is not closed"):
        read('a,b\n1,x\n2,"y\n3,z\n')


@pytest.mark.parametrize("first", ["kg", "see the notes"])
def test_exported_text_is_not_taken_for_a_note(tmp_path, first):
    original = table(a=("text", [first, "1", "2"]), b=("int64", [None, 1, 2]))
    assert rows(load(save(original, tmp_path / "x.csv"))) == rows(original)


def test_units_reach_the_stored_array(db, tmp_path):
    (path := tmp_path / "x.csv").write_text("depth,t\nm,degC\n1,20.5\n2,19\n")
    db.sql(f"COPY x FROM '{path}' (dims ['depth'])")
    assert db["x"].metadata["units"] == "degC"
