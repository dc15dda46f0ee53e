"""Lays out `--help`. Typer's own layout shows the Python type of each flag and argument."""

from itertools import groupby
from typing import Any

from typer.core import TyperCommand, TyperGroup


class Verb(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        params: list[Any] = self.get_params(ctx)
        arguments = [param for param in params if param.param_type_name == "argument"]
        options = [param for param in params if param not in arguments]
        required = [_spelling(option) for option in options if option.required]
        usage = [*map(_placeholder, arguments), *required, "[OPTIONS]"]
        _write_introduction(formatter, ctx, usage)
        _write_list(formatter, "Arguments", [(arg.metavar, arg.help or "") for arg in arguments])
        _write_list(formatter, "Options", list(map(_option_row, options)))


class Verbs(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_introduction(formatter, ctx, ["VERB", "..."])
        verbs: list[Any] = list(self.commands.values())
        for title, panel in groupby(verbs, lambda verb: verb.rich_help_panel):
            rows = [(verb.name, verb.help.partition("\n")[0]) for verb in panel]
            _write_list(formatter, title or "Verbs", rows)
        _write_list(formatter, "Options", list(map(_option_row, self.get_params(ctx))))


def _write_introduction(formatter: Any, ctx: Any, usage: list[str]) -> None:
    formatter.write_usage(ctx.command_path, " ".join(usage))
    formatter.write_paragraph()
    formatter.write_text(ctx.command.help)


def _write_list(formatter: Any, title: str, rows: list[tuple[str, str]]) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)


def _placeholder(argument: Any) -> str:
    return str(argument.metavar if argument.required else f"[{argument.metavar}]")


def _spelling(option: Any) -> str:
    return " ".join(filter(None, [*option.opts, option.metavar]))


def _option_row(option: Any) -> tuple[str, str]:
    default = f" Default: {option.show_default}." if isinstance(option.show_default, str) else ""
    return _spelling(option), option.help + default
