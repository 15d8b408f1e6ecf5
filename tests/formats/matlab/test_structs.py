"""Structs, cells and DataSet objects in .mat files, as SciPy saves version 5 and as MATLAB lays out version 7.3."""

import h5py
import numpy as np
import pytest
import scipy.io

from arraydb_storage import DataError, NotFoundError, QueryError
from formats.files import cells, load, meanings, rows

X = np.arange(24.0).reshape(2, 3, 4)
EM, EX, EMPTY = np.array([300.0, 302, 304]), np.array([240.0, 245, 250, 255]), np.zeros((0, 0))


class DataSet(dict):
    pass


def cell(rows):
    out = np.empty((len(rows), len(rows[0])), object)
    for at in np.ndindex(out.shape):
        out[at] = rows[at[0]][at[1]]
    return out


def for_scipy(value):
    if not isinstance(value, DataSet):
        return value
    fields = np.empty((1, 1), [(name, object) for name in value])
    fields[0, 0] = tuple(value.values())
    return scipy.io.matlab.MatlabObject(fields, "dataset")


def put(group, name, value):
    """Text is a string, or a list of strings of one length for a char matrix."""
    if isinstance(value, dict):
        item, kind = group.create_group(name), "dataset" if isinstance(value, DataSet) else "struct"
        for key, each in value.items():
            put(item, key, each)
    else:
        is_text = isinstance(value, str | list)
        lines = [value] if isinstance(value, str) else value
        value = np.array([list(map(ord, each)) for each in lines], "u2") if is_text else np.atleast_2d(value)
        kind = "char" if is_text else "cell" if value.dtype == object else "double"
        if not value.size:
            item = group.create_dataset(name, data=np.array(value.shape, "u8"))
            item.attrs["MATLAB_empty"] = np.uint8(1)
        elif kind == "cell":
            item, targets = (
                group.create_dataset(name, value.T.shape, h5py.ref_dtype),
                group.file.require_group("#refs#"),
            )
            for at in np.ndindex(value.T.shape):
                item[at] = put(targets, str(len(targets)), value.T[at]).ref
        else:
            item = group.create_dataset(name, data=value.T)
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    return item


@pytest.fixture(params=["5", "7.3"])
def saved(request, tmp_path):
    def saved(**variables):
        path = tmp_path / "x.mat"
        if request.param == "5":
            scipy.io.savemat(path, {name: for_scipy(each) for name, each in variables.items()}, do_compression=True)
        else:
            with h5py.File(path, "w", userblock_size=512) as file:
                for name, each in variables.items():
                    put(file, name, each)
        return path

    return saved


def further(array, mode):
    return {each.name: each.values.tolist() for each in array.schema.dimensions[mode].labels if each.name}


@pytest.mark.parametrize("variable", [None, "study/DS/X", "STUDY/ds", "study", "X"])
def test_a_field_with_its_axes_beside_it(saved, caplog, variable):
    names = cell([["lake"], ["río"]])
    fields = {"X": X, "Em": EM, "Ex": EX, "filelist": names, "i": np.array([1.0, 2]), "nEm": 3.0, "units": "RU"}
    found = load(saved(study={"DS": fields}), variable=variable)
    assert cells(found) == X.tolist() and found.schema.attributes[0].name == "X"
    assert meanings(found) == {"sample": ["lake", "río"], "Em": EM.tolist(), "Ex": EX.tolist()}
    assert further(found, 0) == {"i": [1, 2]} and "left out: study/DS/nEm." in caplog.text


def test_an_axis_that_fits_two_modes_is_left_out(saved, caplog):
    square = np.zeros((2, 3, 3))
    found = load(saved(s={"X": square, "a": EM, "dose": np.array([5.0, 5])}))
    assert found.schema.dims == ("d0", "d1", "d2") and further(found, 0) == {"dose": [5, 5]} and "s/a" in caplog.text
    assert meanings(load(saved(s={"X": square, "Em": EM, "Ex": EX[:3]})))["Ex"] == [240, 245, 250]


def test_choosing_among_fields_and_elements(saved, caplog):
    path = saved(s={"A": X, "B": X + 1, "Em": EM}, runs=cell([[X, X + 2]]))
    with pytest.raises(QueryError, match="several arrays: s/A, s/B"):
        load(path)
    both = load(path, variable=["s/A", "s/B"])
    assert cells(both, 1) == (X + 1).tolist() and both.schema.dims[1] == "Em" and not caplog.text
    assert cells(load(path, variable="runs/2")) == (X + 2).tolist()
    with pytest.raises(DataError, match=r"cell.*variable 'runs/1'"):
        load(path, variable="runs")
    with pytest.raises(NotFoundError, match="'s' has no field 'Z'"):
        load(path, variable="s/Z")


def test_vectors_beside_a_variable_are_named_in_a_notice(saved, caplog):
    for variable in None, "X":
        assert load(saved(X=X, EmAx=EM), variable=variable).schema.dims == ("d0", "d1", "d2")
    assert caplog.text.count("left out: EmAx.") == 2


def test_a_sparse_tensor_in_a_struct(saved):
    sparse = {"subs": np.array([[1.0, 2], [2, 1]]), "vals": np.array([1.5, 2.5]), "size": np.array([2.0, 3])}
    assert rows(load(saved(s={"T": sparse}))) == [(0, 1, 1.5), (1, 0, 2.5)]


@pytest.mark.parametrize("variable", [None, "EEM/data"])
def test_a_dataset_object(saved, caplog, variable):
    none = [EMPTY, ""]
    first_classes = cell([[np.array([2.0, 1]), "Site"], none, none])
    dataset = DataSet(
        name="eem",
        data=X,
        label=cell([[["lake ", "river"], "Code"], none, none]),
        axisscale=cell([[np.array([9.0, 4]), "Run order"], [EM, "Wavelength/nm"], [EX, "Excitation (nm)"]]),
        title=cell([["Sample", ""], ["Emission", ""], ["", ""]]),
        classlookup=cell([[cell([[1.0, "north"], [2.0, "south"]]), EMPTY], [EMPTY] * 2, [EMPTY] * 2]),
        include=cell([[np.array([2.0])], [np.array([1.0, 2, 3])], [np.array([1.0, 2, 4])]]),
        userdata=np.eye(2),
    )
    dataset["class"] = np.dstack([first_classes, cell([[np.array([7.0, 7]), ""], none, none])])
    found = load(saved(EEM=dataset), variable=variable)
    assert cells(found) == X.tolist()
    assert meanings(found) == {"Sample": ["lake", "river"], "Emission": EM.tolist(), "Excitation": EX.tolist()}
    assert further(found, 0) == {
        "Run_order": [9, 4],
        "Site": [2, 1],
        "Site_name": ["south", "north"],
        "Sample_class": [7, 7],
        "Sample_included": [False, True],
    }
    assert further(found, 1) == {} and further(found, 2) == {"Excitation_included": [True, True, False, True]}
    assert [each.meaning.units for each in found.schema.dimensions] == [None, "nm", "nm"]
    assert "left out: EEM/userdata." in caplog.text


def test_an_element_of_a_struct_array(tmp_path):
    runs = np.array([[(X, EM), (X + 1, EM + 1)]], [("X", object), ("Em", object)])
    scipy.io.savemat(path := tmp_path / "x.mat", {"runs": runs})
    found = load(path, variable="runs/2/X")
    assert cells(found) == (X + 1).tolist() and meanings(found)["Em"] == [301, 303, 305]


def test_a_models_weights_are_not_taken_for_its_array(saved):
    path = saved(M={"lambda": np.ones(2), "u": cell([[np.eye(2), np.eye(2)]])})
    with pytest.raises(DataError, match="no array of numbers"):
        load(path)
    assert cells(load(path, variable="M/u/1")) == [[1, 0], [0, 1]]


def test_a_vector_that_describes_a_cell_array_is_not_taken_for_the_data(db, tmp_path):
    trials = np.empty((1, 3), object)
    trials[0] = [np.ones((2, length)) for length in (3, 4, 5)]
    scipy.io.savemat(path := tmp_path / "a.mat", {"trials": trials, "code": [1, 2, 1]})
    with pytest.raises(QueryError, match=r"variable 'trials/\*'"):
        db.sql("COPY a FROM ?", [str(path)])
    assert db.sql("FROM read(?, variable => 'code')", [str(path)]).to_numpy().ravel().tolist() == [1, 2, 1]
