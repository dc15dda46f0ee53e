"""The code that restores a step is not always the code that saved it."""

import textwrap

import pytest

from tests.support.fresh import python, run_python

HEAD = """
import attrs, casstore, dataclasses, enum, pydantic, typing
run = casstore.open("store").run("r")
T = typing.TypeVar("T")
"""
CLASSES = """
class Model(pydantic.BaseModel):
    n: int
class Box(pydantic.BaseModel, typing.Generic[T]):
    item: T
@dataclasses.dataclass
class Data:
    n: int
@attrs.define
class Attrs:
    n: int
class Pair(typing.NamedTuple):
    n: int
class Color(enum.Enum):
    RED = 1
@dataclasses.dataclass
class Failure(Exception):
    n: int
@casstore.register
class Plain:
    def __eq__(self, other):
        return type(other) is Plain
CLASSES = [Model, Box, Data, Attrs, Pair, Color, Failure, Plain]
def values():
    box = Box[list[Model]](item=[Model(n=2)])
    return [Model(n=1), box, Data(1), Attrs(1), Pair(1), Color.RED, Failure(1), Plain()]
def save():
    run.save({"values": values()})
def check(step=None):
    back = run.restore(step)["values"]
    assert back == values() and list(map(type, back)) == list(map(type, values())), back
    print("same")
"""


@pytest.fixture
def write(tmp_path):
    def write(name, *parts):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(map(textwrap.dedent, parts)))

    return write


def test_a_class_that_moved_is_found_by_its_old_name(write, tmp_path):
    write("old.py", HEAD, CLASSES)
    python("import old; old.save()", tmp_path)
    (tmp_path / "old.py").rename(tmp_path / "new.py")
    code = """
        import casstore, new
        try:
            new.check()
        except casstore.Unserializable as error:
            print(error)
        for cls in new.CLASSES:
            casstore.register(cls, name=f"old:{cls.__name__}")
        new.save()
        new.check(0)
        new.check(1)
    """
    error, *results = python(code, tmp_path).splitlines()
    assert 'casstore.register(cls, name="old:Model")' in error
    assert results == ["same", "same"]


def test_a_class_that_its_old_module_still_imports_needs_nothing(write, tmp_path):
    write("old.py", HEAD, CLASSES)
    python("import old; old.save()", tmp_path)
    (tmp_path / "old.py").rename(tmp_path / "new.py")
    write("old.py", "from new import *")
    assert python("import old; old.check()", tmp_path) == "same\n"


def test_a_class_may_be_renamed_twice(write, tmp_path):
    data = "@dataclasses.dataclass\nclass {}:\n    n: int\n"
    for n, name in enumerate("AB"):
        write("app.py", HEAD, data.format(name), f"run.save({{'v': {name}({n})}})")
        python("import app", tmp_path)
    code = """
        casstore.register(C, name="app:A")
        casstore.register(C, name="app:B")
        run.save({"v": C(2)})
        print([run.restore(step)["v"] for step in range(3)])
    """
    write("app.py", HEAD, data.format("C"), code)
    assert python("import app", tmp_path) == "[C(n=0), C(n=1), C(n=2)]\n"


STARTS = {
    "script": lambda call: ("pkg/job.py", call),
    "-m": lambda call: ("-m", "pkg.job", call),
    "import": lambda call: ("-c", f"import pkg.job; pkg.job.{call}()"),
    "import from its folder": lambda call: (
        *("-c", f"import sys; sys.path.append('pkg'); import job; job.{call}()"),
    ),
}


@pytest.mark.parametrize("saver", ["script", "import", "import from its folder"])
def test_a_file_may_be_reached_under_another_module_name(saver, write, tmp_path):
    main = "import sys\nif __name__ == '__main__':\n    globals()[sys.argv[1]]()"
    write("pkg/job.py", HEAD, CLASSES, main)
    run_python(*STARTS[saver]("save"), cwd=tmp_path)
    for start in STARTS.keys() - {saver}:
        assert run_python(*STARTS[start]("check"), cwd=tmp_path) == "same\n", start


def test_a_class_may_be_defined_again_as_in_a_notebook(write, tmp_path):
    both = "run.save({'both': earlier + values()})\nprint(run.restore()['both'] == values() * 2)"
    write("cells.py", HEAD, CLASSES, "save(); earlier = values()", CLASSES, "check()", both)
    assert run_python("cells.py", cwd=tmp_path) == "same\nTrue\n"


def test_classes_inside_a_function_are_found_once_it_has_run(write, tmp_path):
    body = textwrap.indent(CLASSES + "return save, check", "    ")
    write("app.py", HEAD, "def main():" + body)
    python("import app; app.main()[0]()", tmp_path)
    assert python("import app; app.main()[1](); app.main()[1]()", tmp_path) == "same\nsame\n"


GROWING = {
    "class {}(pydantic.BaseModel):": [
        "new: list = [1]",
        "new: list = pydantic.Field(default_factory=lambda fields: [fields['n']])",
        "_new: list = [1]",
        "_new: list = pydantic.PrivateAttr(default_factory=lambda: [1])",
    ],
    **{
        f"@{decorator}\nclass {{}}{base}:": [
            "new: tuple = (1,)",
            "new: tuple = dataclasses.field(init=False, default=(1,))",
            "new: list = dataclasses.field(init=False, default_factory=lambda: [1])",
        ]
        for decorator, base in [
            ("dataclasses.dataclass", ""),
            ("dataclasses.dataclass", "(Exception)"),
            ("dataclasses.dataclass(slots=True, frozen=True)", ""),
            ("pydantic.dataclasses.dataclass", ""),
        ]
    },
    "@attrs.frozen\nclass {}:": [
        "new: list = attrs.field(default=(1,), converter=list)",
        "_new: list = attrs.field(init=False, default=attrs.Factory(lambda s: [s.n], True))",
    ],
    "class {}(typing.NamedTuple):": ["new: tuple = (1,)"],
}


def test_a_class_may_gain_any_kind_of_field_with_a_default(write, tmp_path):
    cases = [(head, field) for head, fields in GROWING.items() for field in fields]
    before = [f"{head.format(f'C{n}')}\n    n: int" for n, (head, _) in enumerate(cases)]
    after = [f"{text}\n    {field}" for text, (_, field) in zip(before, cases, strict=True)]
    made = f"made = [globals()[f'C{{n}}'](n=1) for n in range({len(cases)})]"
    write("app.py", HEAD, *before, made, "run.save({'values': made})")
    python("import app", tmp_path)
    check = """
        for back, new in zip(run.restore()["values"], made):
            print(back == new, list(back._new if hasattr(new, "_new") else back.new))
    """
    write("app.py", HEAD, *after, made, check)
    assert python("import app", tmp_path).splitlines() == ["True [1]"] * len(cases)


def test_a_model_may_come_to_allow_extra_fields_or_to_declare_one(write, tmp_path):
    classes = """
        class Opened(pydantic.BaseModel, extra={!r}):
            n: int
        class Reply(pydantic.BaseModel, extra="allow"):
            {}
        made = [Opened(n=1), Reply(cost=2, other=3)]
    """
    write("app.py", HEAD, classes.format("ignore", "pass"), "run.save({'v': made})")
    python("import app", tmp_path)
    check = "back = run.restore()['v']; print(back == made, back[1].cost)"
    write("app.py", HEAD, classes.format("allow", "cost: int | None = None"), check)
    assert python("import app", tmp_path) == "True 2\n"
