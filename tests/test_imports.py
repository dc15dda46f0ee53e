"""A program loads only the parts of casstore that it uses."""

import pytest

import casstore
from tests.support.fresh import python


def test_a_plain_save_loads_neither_the_recorder_nor_the_extras(tmp_path):
    code = """
        import sys, casstore
        with casstore.open("store") as store:
            store.run("r").save({"n": 1})
            assert store.run("r").restore() == {"n": 1}
        print(*sys.modules)
    """
    loaded = set(python(code, tmp_path).split())
    assert "casstore._run" in loaded
    unused = {
        "asyncio",
        "cryptography",
        "psycopg",
        "casstore._recorder",
        "casstore._maintenance.gc",
    }
    assert not loaded & unused


@pytest.mark.parametrize("name", ["tool", "Recording", "Run", "Contract", "register", "backends"])
def test_any_name_can_be_the_first_that_is_used(tmp_path, name):
    python(f"import casstore; casstore.{name}; from casstore import *", tmp_path)


def test_the_names_are_listed_and_a_wrong_one_is_an_attribute_error():
    assert set(casstore.__all__) <= set(dir(casstore))
    with pytest.raises(AttributeError, match="has no attribute 'opne'"):
        _ = casstore.opne
