import pytest

from arraydb.formats.cf import safe_close as closing


@pytest.mark.parametrize("export", ["x TO '{}.h5'", "x TO '{}.nc'", "x TO '{}.mat' (version '7.3')", "m TO '{}.nc'"])
def test_a_file_that_is_closed_aside_equals_one_closed_in_place(db, export, tmp_path, monkeypatch):
    db.sql("""CREATE ARRAY x AS build(<v: double> [i=0:9; j=0:8], sin(i) * j);
              ALTER ARRAY x SET LABELS OF j = 'n' || j; CREATE MODEL m AS CP(x, rank => 1)""")
    db.sql(f"COPY {export.format(tmp_path / 'aside')}")
    monkeypatch.setattr(closing, "_close_aside", lambda file, path: file.close() or b"")
    db.sql(f"COPY {export.format(tmp_path / 'plain')}")
    aside, plain = (next(tmp_path.glob(f"{name}.*")).read_bytes() for name in ("aside", "plain"))
    assert aside == plain
