"""How stored names become classes again, and `register`."""

import dataclasses
import enum
import importlib.util
import subprocess
import sys
import textwrap
import types
from typing import NamedTuple

import pydantic
import pytest

import casstore
from casstore._format.tags import Tag
from casstore._values.decode import decode
from casstore._values.encode import Encoder
from casstore._values.tree import Tagged

from .samples import Colour, Planet


def python(code, cwd):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def naming(name):
    """A stored value of each kind that names a class."""
    payloads = {
        Tag.ENUM: [name, "argument"],
        Tag.NAMED_TUPLE: [name, {}],
        Tag.DATACLASS: [name, {}],
        Tag.PYDANTIC: [name, {}, None, None, None],
        Tag.REGISTERED: [name, "argument"],
        Tag.DEFAULT_DICT: [name, {}],
        Tag.TEXTUAL: [*name.split(":"), "argument"],
    }
    generic = Tagged(Tag.PYDANTIC, ["no:Such[x]", {}, None, None, None, [name, name]])
    return [Encoder().encode(node) for node in (*map(Tagged._make, payloads.items()), generic)]


@pytest.fixture
def module(monkeypatch):
    made = types.ModuleType("made_up")
    monkeypatch.setitem(sys.modules, "made_up", made)

    def define(code):
        vars(made).update(dataclasses=dataclasses, enum=enum, pydantic=pydantic)
        vars(made).update(NamedTuple=NamedTuple)
        exec(textwrap.dedent(code), vars(made))
        return made

    return define


def assert_all_refused(name):
    for encoded in naming(name):
        with pytest.raises(casstore.Error):
            decode(encoded)


def test_a_stored_name_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "unloaded.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert_all_refused("unloaded:Thing")
    assert "unloaded" not in sys.modules


def test_a_stored_name_does_not_load_a_lazy_module(tmp_path, monkeypatch):
    (tmp_path / "lazy.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    spec = importlib.util.spec_from_file_location("lazy", tmp_path / "lazy.py")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    monkeypatch.setitem(sys.modules, "lazy", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["lazy"])
    assert_all_refused("lazy:Thing")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["function", "Class", "proxy", "proxy.inner", "missing"])
def test_a_stored_name_calls_nothing(module, name):
    made = module("""
        calls = []
        def function(*args): calls.append("function")
        def __getattr__(name): calls.append(name)
        class Class:
            def __new__(cls, *args): calls.append("new")
            def __class_getitem__(cls, item): calls.append("item")
        class Proxy:
            def __getattribute__(self, name): calls.append(name)
        proxy = Proxy()
    """)
    assert_all_refused(f"made_up:{name}")
    assert made.calls == []


def test_a_process_needs_only_to_import_the_classes(tmp_path):
    (tmp_path / "shapes.py").write_text(
        textwrap.dedent("""
        import dataclasses, typing, pydantic
        T = typing.TypeVar("T")

        @dataclasses.dataclass
        class Item:
            n: int

        class Box(pydantic.BaseModel, typing.Generic[T]):
            item: T

        def state():
            boxes = [Box[int](item=1), Box[Box[list[Item] | None]](item={"item": [Item(1)]})]
            return {"item": Item(1), "boxes": boxes, "plain": 1}
        """)
    )
    python("import casstore, shapes; casstore.open('s').run('r').save(shapes.state())", tmp_path)
    python(
        """
        import casstore, sys
        run = casstore.open("s").run("r")
        assert run.restore(fields=["plain"]) == {"plain": 1}
        try:
            run.restore()
            sys.exit("restored without the class")
        except casstore.Unserializable as error:
            assert "shapes:Item" in str(error) and "shapes" not in sys.modules
        import shapes
        restored = run.restore()
        assert restored == shapes.state()
        assert list(map(type, restored["boxes"])) == list(map(type, shapes.state()["boxes"]))
        """,
        tmp_path,
    )


def test_importing_and_saving_load_nothing_heavy(tmp_path):
    python(
        """
        import casstore, sys
        run = casstore.open("s").run("r")
        run.save({"x": (1, {2: 3})})
        run.restore()
        heavy = {"numpy", "pydantic", "typer", "click", "rich", "langgraph", "langchain_core",
                 "agent_framework", "psycopg", "cryptography", "casstore._cli"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
        """,
        tmp_path,
    )


def test_a_class_defined_in_a_function_is_found():
    @dataclasses.dataclass
    class Local:
        n: int

    assert decode(Encoder().encode(Local(1))) == Local(1)


@pytest.mark.parametrize(
    "head",
    [
        "@dataclasses.dataclass\nclass Thing:",
        "class Thing(NamedTuple):",
        "class Thing(pydantic.BaseModel):",
    ],
)
def test_a_class_may_gain_a_field_with_a_default(module, head):
    old = module(f"{head}\n a: int").Thing(a=1)
    encoded = Encoder().encode(old)
    made = module(f"{head}\n a: int\n b: int = 2")
    assert decode(encoded) == made.Thing(a=1, b=2)
    assert decode(Encoder().encode(old)) == made.Thing(a=1, b=2)
    module("class Thing: pass")
    with pytest.raises(casstore.Unserializable, match="now means another class"):
        Encoder().encode(old)


@pytest.mark.parametrize(
    ("before", "instance", "after"),
    [
        ("class T(enum.Enum): A = 1", "T.A", "class T(enum.Enum): B = 2"),
        ("class T(enum.Enum): A = 1.5", "T.A", "class T(enum.Enum): B = 2"),
        ("class T(NamedTuple): a: int", "T(1)", "class T(NamedTuple): b: int"),
        ("class T(NamedTuple): a: int", "T(1)", "class T: pass"),
    ],
)
def test_a_class_that_cannot_hold_the_stored_value_is_an_error(module, before, instance, after):
    encoded = Encoder().encode(eval(instance, vars(module(before))))
    module(after)
    with pytest.raises(casstore.Unserializable, match="made_up:T"):
        decode(encoded)


def test_register_with_functions(store):
    class Tags(set):
        pass

    casstore.register(Tags, sorted, Tags)
    store.run("r").save({"x": [Tags({2, 1})]})
    [restored] = store.run("r").restore()["x"]
    assert (type(restored), restored) == (Tags, {1, 2})
    with pytest.raises(casstore.Unserializable, match="Child"):
        store.run("r").save({"x": type("Child", (Tags,), {})()})


def test_register_as_a_decorator_stores_attributes():
    @casstore.register
    class Agent:
        __slots__ = ("__dict__", "__hidden")

        def __init__(self):
            self.__hidden, self.goal = (1,), "win"

    restored = decode(Encoder().encode(Agent()))
    assert (type(restored), restored._Agent__hidden, restored.goal) == (Agent, (1,), "win")


def test_a_registered_name_survives_a_rename():
    old, new = (type(name, (), {}) for name in ("Old", "New"))
    casstore.register(old, name="test.renamed")
    encoded = Encoder().encode(old())
    casstore.register(new, name="test.renamed")
    assert type(decode(encoded)) is new
    with pytest.raises(casstore.Unserializable):
        Encoder().encode(old())  # it would come back as the other class


def test_a_failing_function_is_reported_with_its_cause():
    class Fragile:
        pass

    casstore.register(Fragile, lambda _: 1 / 0, lambda _: None)
    with pytest.raises(casstore.Unserializable, match=r"'x\.0'.*Fragile") as caught:
        Encoder().encode([Fragile()], ("x",))
    assert type(caught.value.__cause__) is ZeroDivisionError
    casstore.register(Fragile, lambda _: 1, lambda _: 1 / 0)
    with pytest.raises(casstore.Unserializable, match="decode function") as caught:
        decode(Encoder().encode([Fragile()]))
    assert type(caught.value.__cause__) is ZeroDivisionError


@pytest.mark.parametrize(
    "arguments",
    [
        (1,),
        (type("Native", (list,), {}),),
        (Exception, str),
        (Exception, "encode", "decode"),
        (bytearray, bytes, bytes),
        (casstore.Secret,),  # it would be stored in clear
    ],
)
def test_a_registration_that_could_not_work_is_refused(arguments):
    with pytest.raises(casstore.InvalidInput):
        casstore.register(*arguments)


@pytest.mark.parametrize("name", ["", 7])
def test_a_registered_name_is_text(name):
    with pytest.raises(casstore.InvalidInput, match="registered name"):
        casstore.register(type("Thing", (), {}), name=name)


def test_a_pattern_spells_an_enum_key_as_it_is_stored(path):
    contract = casstore.Contract(encrypt=["x.PAIR", "x.3"])
    state = {"x": {Colour.PAIR: "one", Planet.EARTH: "two"}}
    with casstore.open(path, contract=contract, key=bytes(range(32))) as store:
        store.run("r").save(state)
        assert store.run("r").restore() == state


def test_a_member_that_an_enum_makes_on_demand_is_kept_if_it_comes_back_equal():
    class Lenient(enum.Enum):
        @classmethod
        def _missing_(cls, value):
            member = str.__new__(cls, value) if issubclass(cls, str) else object.__new__(cls)
            member._name_, member._value_ = "UNKNOWN", value
            return member

    class Reason(str, Lenient):
        STOP = "stop"

    class Unequal(Lenient):
        STOP = "stop"

    restored = decode(Encoder().encode(Reason("new")))
    assert (type(restored), restored.value) == (Reason, "new")
    with pytest.raises(casstore.Unserializable, match="not one of its enum's members"):
        Encoder().encode(Unequal("new"))
