"""The command line shows and moves objects without their classes or libraries."""

import datetime
import json

import attrs
import pandas as pd
import pytest
import pytz
from langchain_core.messages import AIMessage

import casstore
from tests.support.fresh import python
from tests.values.pandas_samples import assert_exact


@attrs.define
class Order:
    cents: int


def state(n):
    days = pd.date_range("2026-03-01", periods=2, tz="UTC", name="day")
    return {
        "order": Order(n),
        "error": KeyError("k", n),
        "when": pytz.timezone("Asia/Tokyo").localize(datetime.datetime(2026, 3, n)),
        "text": AIMessage(f"hi {n}").text,
        "sales": pd.DataFrame({"city": ["Oslo", None], "n": [1, n]}, days),
    }


PLAIN = {
    "order": {"$type": "Order", "cents": 2},
    "error": {"$type": "KeyError", "args": ["k", 2]},
    "when": "2026-03-02T00:00:00+09:00",
    "text": "hi 2",
    "sales": {
        "$type": "DataFrame",
        "day": ["2026-03-01T00:00:00Z", "2026-03-02T00:00:00Z"],
        "city": ["Oslo", None],
        "n": [1, 2],
    },
}


@pytest.fixture(autouse=True)
def saved(store):
    for n in (1, 2):
        store.run("r").save(state(n))


def test_restore_needs_none_of_the_libraries(path, tmp_path):
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["pandas", "numpy", "pytz", "attr", "langchain_core"]))
        from casstore.__main__ import main
        sys.exit(main(["restore", "r", "--store", {str(path)!r}]))
    """
    assert json.loads(python(code, tmp_path)) == PLAIN


def test_show(cli):
    assert cli.json("show", "r")["state"] == PLAIN
    assert "Oslo" in cli.ok("show", "r")


def test_diff(cli, store):
    paths = ["order.cents", "error.args.1", "when", "text", "sales.n"]
    changes = cli.json("diff", "r", 0, 1)
    assert [change["path"] for change in changes] == paths
    assert (changes[-1]["old"], changes[-1]["new"]) == ([1, 1], [1, 2])
    assert "sales.n" in cli.ok("diff", "r", 0, 1)
    assert [change.path for change in store.run("r").diff(0, 1)] == paths


def test_export_and_import(cli, tmp_path):
    cli.ok("export", "runs.cas")
    with casstore.open(tmp_path / "other") as other:
        other.import_file(tmp_path / "runs.cas")
        assert other.verify().ok
        assert_exact(other.run("r").restore()["sales"], state(2)["sales"])
