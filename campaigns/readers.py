"""Damaged files end in a result or in one of our errors, and an import that fails changes nothing.

A trial mutates the bytes of a small valid file, or the description that one of our exports embeds, and then queries or
imports the file. The bytes of Parquet, Arrow, HDF5, NetCDF and Zarr are their own libraries' to read.
"""

import gzip
import json
import re
import shutil
import struct
import zipfile
import zlib
from functools import partial
from itertools import islice

import numpy as np

from .statements import NUMBERS, TEXTS
from .watched import connect, tally

COUNT = 10_000

ARRAYS = """
CREATE ARRAY plain AS build(<v: double> [d0=0:2; d1=0:3], d0 + d1 / 4);
CREATE ARRAY rich AS build(<v: int32 DEFAULT 0> [day=0:2; site=0:1; k=5:6], day * k);
ALTER ARRAY rich SET LABELS OF day = DATE '2024-01-30' + day;
ALTER ARRAY rich SET LABELS OF site = ['oslo', 'lima'];
ALTER ARRAY rich SET LABELS height OF site = [1.5, 2.5];
ALTER ARRAY rich SET METADATA (units 'K');
CREATE ARRAY thin <v: double DEFAULT 0> [i=0:5; j=0:7];
INSERT INTO thin VALUES (0, 1, 2.5), (3, 1, -1), (5, 7, 4);
CREATE ARRAY cube <v: double DEFAULT 0> [i=0:5; j=0:7; k=0:*];
INSERT INTO cube VALUES (0, 1, 0, 2.5), (5, 7, 2, 4);
"""
EXPORTS = {
    "plain.npy": "", "rich.npy": "", "plain.npz": "", "rich.npz": "", "rich.tns": "", "plain.tns": "(header true)",
    "thin.tns": "(header false)", "rich.csv": "", "plain.csv": "(matrix true)", "cube.tsv": "", "plain.mat": "",
    "rich.mat": "", "thin.mat": "", "cube.mat": "",
}  # fmt: skip
DESCRIBED = ["parquet", "arrow", "nc", "h5", "zarr", "npz", "mat", "tns"]
SHEET = 'A title\r\n\r\nwhen;who;n;x\r\n31/01/2024;"a;""b";007;1,5\r\n01/02/2024 10:30;\'=c;NA;-2e3\r\n'
SCANS = (
    "a_EX_240,,a_EX_245,,\nnm,Intensity (a.u.),nm,Intensity (a.u.),\n300,1.5,300,2,\n302,3,302,4.5,\n\nMode: Emission\n"
)
LOGGER = 'Roof\nt,lag,v\nUTC,s,degC\n2024-01-01T00:00+09:00,0 days 06:00:00," 1.5"\n\n# The logger stopped\n'
PYTTB = {"dense.tns": "tensor\n2\n2 1\n1.5\n2\n", "factors.tns": "ktensor\n1\n2\n1\n3\nmatrix\n2\n2 1\n1\n2\n"}
CSV_OPTIONS = [
    *["notes => 1", "footer => 2", "timezone => 'Asia/Tokyo'", "text_columns => 'v'", *["matrix => true"] * 3],
    *["matrix => true", "header => false", "skip => 1", "decimal => ','", "calendar => '360_day'", "delimiter => ' '"],
    *["encoding => 'utf-16'", "encoding => 'cp1252'", "dateformat => '%d/%m/%Y'", "missing => ['0']", *[""] * 10],
]
INTEGERS = [0, 1, 2, 5, 8, 14, 15, 19, 255, 2**16, 2**16 + 5, 2**24, 2**28, 2**31 - 1, 2**31, 2**32 - 1]
FIELDS = [
    *[None, True, 0, 1, -1, 2.5, 10**6, 10**9, 10**12, 2**62, 2**63, -(2**63), 10**400, float("nan"), float("inf")],
    *[[], {}, [[1], [2]], [None, None], [1, 1], ["a", "a"], [1, 2, 3], [{}, {}], [2**62] * 3, {"a": float("nan")}],
    *["v", "day", "text", "date", "bool", "uint8", "float32", "timestamp_ns", "timestamp_360_day", *TEXTS[:14]],
]


def mutated_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at = random.randrange(len(data) + 1)
        end, numerals = at + random.choice([1, 2, 8, 40]), list(re.finditer(rb"\d+", data))
        match random.randrange(9):
            case 0:
                del data[at:]
            case 1:
                del data[at:end]
            case 2:
                data[at:end] *= random.choice([2, 3, 1000])
            case 3:
                data[at : at + 1] = random.randbytes(1)
            case 4:
                data[at : at + 1] = bytes([random.choice(b"\0\n\r\t ,;\"'#-.e(){}[]\xff")])
            case 5 | 6 if numerals:
                numeral = random.choice(numerals)
                new = random.choice(NUMBERS + TEXTS[:24]).encode(errors="surrogatepass")
                data[numeral.start() : numeral.end()] = new
                if padding := re.search(b" {%d}\n" % max(0, len(new) - len(numeral[0])), data):
                    del data[padding.start() : padding.end() - 1]  # A .npy header keeps its length.
            case _:
                data[at - at % 4 : at - at % 4 + 4] = struct.pack("<I", random.choice(INTEGERS))
    return bytes(data)


def mutated_description(text, random):
    if random.random() < 0.1:
        return random.choice(["[" * 5000, mutated_bytes(text.encode(), random).decode(errors="replace")])
    fields = json.loads(text)
    holder, key = random.choice(list(_places(fields)))
    match random.randrange(8):
        case 0:
            del holder[key]
        case 1 if isinstance(holder[key], list):
            holder[key] *= random.choice([0, 2, 30])
        case _:
            holder[key] = random.choice(FIELDS)
    return json.dumps(fields)


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def damage(original, path, random):
    path.write_bytes(mutated_bytes(original.read_bytes(), random))


def damage_then_gzip(original, path, random):
    inner, outer = random.sample([partial(mutated_bytes, random=random), bytes], 2)
    path.write_bytes(outer(gzip.compress(inner(original.read_bytes()), mtime=0)))


def damage_member(original, path, random):
    """Inside an archive whose checksums are right."""
    method = random.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w", method) as target:
        chosen = random.choice(source.namelist())
        for name in source.namelist():
            target.writestr(name, mutated_bytes(source.read(name), random) if name == chosen else source.read(name))


def damage_then_deflate(original, path, random):
    """MATLAB's version 7 compresses each variable."""
    data = original.read_bytes()
    end = 136 + struct.unpack_from("<I", data, 132)[0]
    packed = zlib.compress(mutated_bytes(data[128:end], random))
    path.write_bytes(data[:128] + struct.pack("<II", 15, len(packed)) + packed + data[end:])


def redescribe(original, path, random):
    """A valid file, whose description is not."""
    import h5py
    import netCDF4
    import pyarrow.feather
    import pyarrow.parquet
    import scipy.io

    (shutil.copytree if original.is_dir() else shutil.copy)(original, path)
    new = partial(mutated_description, random=random)
    match path.suffix:
        case ".parquet" | ".arrow":
            library = pyarrow.parquet if path.suffix == ".parquet" else pyarrow.feather
            table = library.read_table(path, use_threads=False)
            table = table.replace_schema_metadata({"arraydb": new(table.schema.metadata[b"arraydb"].decode())})
            (pyarrow.parquet.write_table if path.suffix == ".parquet" else library.write_feather)(table, path)
        case ".nc":
            with netCDF4.Dataset(path, "a") as file:
                file.arraydb = new(file.arraydb)
        case ".h5":
            with h5py.File(path, "a") as file:
                file.attrs["arraydb"] = new(file.attrs["arraydb"]).replace("\0", "")
        case ".zarr":
            group = json.loads((path / "zarr.json").read_text())
            group["attributes"]["arraydb"] = new(group["attributes"]["arraydb"])
            (path / "zarr.json").write_text(json.dumps(group))
        case ".npz":
            with np.load(original) as file:
                np.savez(path, v=file["v"], arraydb=np.bytes_(new(file["arraydb"].item().decode()).encode()))
        case ".mat":
            variables = scipy.io.loadmat(original, spmatrix=False)
            scipy.io.savemat(path, {"v": variables["v"], "arraydb": new("".join(variables["arraydb"]))})
        case ".tns":
            comment, rest = original.read_text().split("\n", 1)
            path.write_text(f"# arraydb {new(comment.removeprefix('# arraydb '))}\n{rest}")


def originals(db):
    """Each valid file's name, the suffix of its mutants, and what makes one."""
    import scipy.io
    import scipy.sparse

    folder = db.engine.files.folder
    described = [f"{name}.{each}" for name in ("rich", "cube") for each in DESCRIBED]
    db.sql(ARRAYS)
    for name in {**dict.fromkeys(described), **EXPORTS}:
        db.sql(f"COPY {name.partition('.')[0]} TO '{name}' {EXPORTS.get(name, '')}")
    (folder / "sheet.csv").write_bytes(SHEET.encode("utf-8-sig"))
    np.save(folder / "fortran.npy", np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)))
    scipy.io.savemat(folder / "four.mat", {"a": np.eye(3)}, format="4")
    scipy.io.savemat(folder / "sparse4.mat", {"a": scipy.sparse.eye_array(3).tocsc()}, format="4")
    scipy.io.savemat(folder / "tensor.mat", {"t": {"data": np.ones((2, 2, 2)), "size": [2.0, 2, 2]}, "note": "a"})
    texts = {"scans.csv": SCANS, "logger.csv": LOGGER, **PYTTB}
    for name, text in texts.items():
        (folder / name).write_text(text)
    scipy.io.savemat(folder / "struct.mat", {"s": {"X": np.ones((2, 3)), "Em": [1.0, 2, 3], "names": ["ab", "cd"]}})
    axes = np.array([["ab", "Code"], [np.array([1.0, 2]), "Time (s)"]], object)
    dataset = {
        "data": np.ones((1, 2)),
        **dict.fromkeys(("axisscale", "label", "class", "classlookup", "include"), axes),
    }
    scipy.io.savemat(folder / "dataset.mat", {"d": dataset})
    names = [*EXPORTS, *texts, "sheet.csv", "fortran.npy", "four.mat", "sparse4.mat", "tensor.mat"]
    names += ["struct.mat", "dataset.mat"]
    return [
        *((name, "", damage) for name in names),
        *((name, ".gz", damage_then_gzip) for name in ("rich.tns", "sheet.csv")),
        *((name, "", damage_member) for name in ("plain.npz", "rich.npz")),
        *((name, "", damage_then_deflate) for name in ("plain.mat", "thin.mat", "cube.mat")),
        *((name, "", redescribe) for name in described),
    ]


def prepare(folder, watchdog):
    db = connect(folder)
    files, kinds = db.engine.files.folder, originals(db)

    def trial(random):
        name, suffix, mutate = random.choice(kinds)
        path = files / f"mutant-{name}{suffix}"
        watchdog.announce(f"mutating {name}")
        mutate(files / name, path, random)
        option = random.choice(CSV_OPTIONS) if name.endswith("sv") else ""
        source = f"read('{path.name}'{option and ', '}{option})"
        text = random.choice([f"FROM {source}", f"DESCRIBE {source}", f"CREATE ARRAY z AS {source}; FROM z"])
        watchdog.announce(f"{text} after {mutate.__name__}")
        try:
            return watchdog.outcome(db, text, None, lambda result: list(islice(result, 2000)))
        finally:
            db.sql("DROP ARRAY IF EXISTS z")
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return trial


def run(count, seed, folder):
    return tally(prepare, count, seed, folder)
