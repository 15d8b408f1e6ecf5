from html.parser import HTMLParser

import numpy as np
import pytest
import xarray

import arraydb
from textbook import g

OUR_TAGS = {
    "div",
    "p",
    "b",
    "span",
    "code",
    "pre",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
    "details",
    "summary",
    "img",
}


class Page(HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(value._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_every_name_label_and_value_is_escaped(db):
    labels = {"<i>": ["<a>", "&lt;"], "<u>": ("<i>", ["<q>", "<q>"]), "k": ["<em>"]}
    data = xarray.DataArray([[[1.0], [2]], [[np.nan], [np.nan]]], labels, ["<i>", "<s>", "k"], attrs={"<h1>": "<h2>"})
    db["<script>"] = data
    db.sql('ALTER ARRAY "<script>" RENAME v TO "<h3>"')
    query = 'FROM "<script>"'
    array, model = Page(db["<script>"]), Page(arraydb.cp(db["<script>"], 1))
    others = [Page(db.sql(each)) for each in (query, query + " LIMIT 3", "EXPLAIN " + query)]
    assert all(page.tags <= OUR_TAGS for page in (array, model, *others))
    assert {"<script>@2", "<a>", "&lt;", "<u>", "<h1>", "<h2>", "<h3>", "NULL"} <= set(array.texts)
    assert "img" in model.tags and any("have no values" in text for text in model.texts)


@pytest.mark.parametrize("shape", [(), (0, 2), (9,), (7, 8), (2, 3, 4, 5)])
def test_the_edges_of_any_shape(db, shape):
    db["x"] = x = np.arange(np.prod(shape)).reshape(shape) + 1000
    edges = x.reshape(-1, 5)[np.r_[:5, -5:0]] if x.ndim == 4 else x
    assert [int(text) for text in Page(db["x"]).texts if text.isdigit() and int(text) >= 1000] == list(edges.flat)


def test_each_attribute_has_a_column(db):
    db["x"] = [1.5, 2.5]
    assert {"2.5", "true", "false"} <= set(Page(db.sql("SELECT d0, v, v > 2 AS big FROM x")).texts)


def test_a_huge_result_is_not_computed(db):
    huge = "build(<v: double> [i=0:999999; j=0:999999], i + j + 0.5)"
    assert "7.5" in Page(db.sql(f"FROM {huge}")).texts
    db["x"] = g(3, 3)
    for query in (f"SELECT i, sum(v) FROM {huge} GROUP BY i", "FROM RECONSTRUCT(CP(x, rank => 1))"):
        assert "Not computed" in "".join(Page(db.sql(query)).texts)
    assert "The first 20 rows." in Page(db.sql(f"FROM {huge} LIMIT 1000000000")).texts


def test_ranks_show_their_table_and_picture():
    page = Page(arraydb.cp_ranks(g(3, 3, 3), [1]))
    assert "core_consistency" in page.texts and "img" in page.tags


def test_a_model_outlives_its_database(db):
    model = arraydb.cp(db.create("x", [1.0, 2.0]), 1)
    db.close()
    assert "x@1" in "".join(Page(model).texts)
