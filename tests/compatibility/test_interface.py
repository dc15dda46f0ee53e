"""The public API and the command line are as `interface.txt` lists them.

A release may add lines to that file, or optional parameters to a line. It may take nothing away.
"""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import casstore
from casstore._cli.app import command

PINNED = Path(__file__).with_name("interface.txt")
MADE_BY_THE_STORE = (casstore.Store, casstore.Run, casstore.Recording, casstore.LoggedCall)
PROTOCOLS = ("__enter__", "__aenter__")


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(bare))


def ours(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("casstore")]


def class_lines(name, cls):
    if issubclass(cls, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in cls.__bases__)}"
        return
    fields = list(getattr(cls, "_fields", ()))
    if dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls) if field.name[0] != "_"]
    elif cls is casstore.LoggedCall:
        fields = list(cls.__annotations__)
    is_result = cls.__module__ == "casstore._reports"
    is_made = cls in MADE_BY_THE_STORE or is_result or getattr(cls, "_is_protocol", False)
    yield name if is_made else name + parameters(cls if fields else cls.__init__)
    for member in sorted({*fields, *(member for base in ours(cls) for member in vars(base))}):
        if member in PROTOCOLS or not member.startswith(("_", "test_")):
            found = getattr(cls, member, None)
            kind = "async " if inspect.iscoroutinefunction(found) else ""
            is_method = inspect.isroutine(found) and callable(found)  # a cached property is not
            yield f"{kind}{name}.{member}{parameters(found) if is_method else ''}"


def api_lines():
    public = [
        found.name for found in pkgutil.iter_modules(casstore.__path__) if found.name[0] != "_"
    ]
    for module in [casstore, *(importlib.import_module(f"casstore.{name}") for name in public)]:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from class_lines(path, value)
            else:
                yield path + parameters(value) if callable(value) else path


def command_lines(path, verb):
    words = []
    for param in verb.params:
        if param.param_type_name == "argument":
            word = param.name.upper() + ("..." if param.nargs < 0 else "")
        else:
            word = "|".join(param.opts + param.secondary_opts) + ("" if param.is_flag else "=")
        words.append(word if param.required else f"[{word}]")
    yield " ".join([path, *words])
    for name, inner in sorted(getattr(verb, "commands", {}).items()):
        yield from command_lines(f"{path} {name}", inner)


def test_the_interface_is_the_pinned_one():
    lines = [*api_lines(), *command_lines("$ casstore", command())]
    assert lines == PINNED.read_text().splitlines()
