import json

import pandas as pd
import pytest

import casstore
from casstore._values.plain import to_plain
from tests.secrets.stored import stored_trees
from tests.support.fresh import python

from .pandas_samples import SAMPLES, assert_exact


@pytest.mark.parametrize("value", SAMPLES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_exactly_and_can_be_shown(value, store):
    store.run("r").save({"value": value})
    assert_exact(store.run("r").restore()["value"], value)
    json.dumps(to_plain(stored_trees(store)))


def test_a_new_process_need_not_import_pandas(store, path, tmp_path):
    store.run("r").save({"values": SAMPLES})
    code = f"""
        import casstore
        values = casstore.open({str(path)!r}).run("r").restore()["values"]
        from tests.values.pandas_samples import SAMPLES, assert_exact
        print(len(list(map(assert_exact, values, SAMPLES))))
    """
    assert int(python(code, tmp_path)) == len(SAMPLES)


def test_a_restored_frame_can_be_changed(store):
    store.run("r").save({"frame": pd.DataFrame({"n": [1, 2], "m": pd.array([1, None])})})
    frame = store.run("r").restore()["frame"]
    frame.loc[0, ["n", "m"]] = 5
    assert frame.loc[0].tolist() == [5, 5]


class Table(pd.DataFrame):
    pass


HOLIDAYS = pd.offsets.CustomBusinessDay(holidays=["2024-01-02"])


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (Table({"a": [1]}), "unsupported type"),
        (pd.DataFrame({"a": [object()]}), r"'value\.a\.0' has the unsupported type object"),
        (pd.Series([0, 1], dtype="Sparse[int]"), "use astype"),
        (pd.date_range("2024", periods=3, freq=HOLIDAYS), "custom frequency"),
    ],
    ids=["subclass", "cell", "sparse", "frequency"],
)
def test_what_would_not_come_back_is_refused(value, problem, store):
    with pytest.raises(casstore.Unserializable, match=problem):
        store.run("r").save({"value": value})
