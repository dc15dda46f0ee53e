"""The command line: where it starts, and how every outcome becomes an exit code."""

import io
import os
import sys
from collections.abc import Sequence

from .._errors import ContractViolation, Corrupt, Error
from .._inspection.text import printable, without_passwords
from . import crashes, exits


def main(arguments: Sequence[str] | None = None) -> int:
    _prepare_streams()
    if arguments is None:  # the process is ours until it ends
        crashes.report_as_damage()
        return _run(sys.argv[1:])
    with crashes.handlers_restored():
        crashes.report_as_damage()
        return _run(arguments)


def _run(arguments: Sequence[str]) -> int:
    try:
        from .app import run  # slow enough to load that Ctrl-C can land here

        code = run(list(arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except BrokenPipeError:
        _flush_or_discard()
        return exits.CLOSED_PIPE
    except exits.UsageError as error:
        return _fail(str(error), exits.USAGE)
    except (Corrupt, ContractViolation) as error:
        return _fail(str(error), exits.FOUND)
    except (Error, OSError) as error:
        return _fail(str(error), exits.FAILED)
    except Exception as error:
        return _fail(f"unexpected {type(error).__name__}: {error}", exits.FAILED)
    return code


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the process was started with it closed
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _fail(message: str, code: int) -> int:
    _flush_or_discard()
    print(f"casstore: {without_passwords(printable(message))}", file=sys.stderr)
    return code


def _flush_or_discard() -> None:
    """Output that cannot be written would make Python complain again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
