import json

import numpy as np
import pytest

from arraydb_storage import Attribute, DataError, Dimension, LimitError, QueryError, Schema


def test_a_schema_survives_json():
    dimensions = Dimension("i", 5, start=-2), Dimension("time", 0, unbounded=True)
    schema = Schema(dimensions, (Attribute("n", "int32", 0), Attribute()), (2, 100))
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    assert str(schema) == "<n: int32 DEFAULT 0, v: float64> [i=-2:2:0:2; time=0:*:0:100]"


def test_numpy_integers_become_plain_ones():
    schema = Schema.of(np.array([4, 6]), chunks=np.array([2, 3]))
    assert json.dumps([schema.shape, schema.chunks]) == "[[4, 6], [2, 3]]"


@pytest.mark.parametrize(("dtype", "name"), [(">f8", "float64"), ("f2", "float32"), ("u1", "uint8"), ("?", "bool")])
def test_numpy_types(dtype, name):
    assert str(Schema.of((3,), dtype)) == f"<v: {name}> [d0=0:2:0:3]"


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Schema.of((2, 2), dims=["i", "I"]), QueryError, "distinct"),
        (lambda: Schema.of((2,), dims=["v"]), QueryError, "distinct"),
        (lambda: Schema.of((2,), dims=[""]), QueryError, "non-empty"),
        (lambda: Schema.of((2, 2), dims=["i"]), QueryError, "1 names"),
        (lambda: Schema.of((2, 2), chunks=[2]), QueryError, "2 positive"),
        (lambda: Schema.of((2,), chunks=[0]), QueryError, "positive"),
        (lambda: Schema.of((-1,)), QueryError, "negative"),
        (lambda: Schema((), (), ()), QueryError, "attribute"),
        (lambda: Schema.of((2,), "complex128"), DataError, "complex128"),
        (lambda: Schema.of((1,) * 25), LimitError, "25 dimensions"),
        (lambda: Schema.of((2**62 + 1,)), LimitError, "2\\^62"),
        (lambda: Schema.of((2**60,) * 7), LimitError, "2\\^400"),
        (lambda: Attribute(type="txt"), QueryError, "unknown type"),
        (lambda: Attribute(type="uint8", default=-1), DataError, "uint8"),
        (lambda: Attribute(type="int32", default=0.5), DataError, "0.5"),
        (lambda: Attribute(type="int64", default=2**70), DataError, "int64"),
    ],
)
def test_a_bad_schema_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()
