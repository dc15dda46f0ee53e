"""Effects whose records a salvage may have missed. Each is in doubt until a person says otherwise.

The status of a family's salt says whether there may be any.
"""

from .._commands import command
from .._engine import Engine
from .._errors import InDoubt
from .._format import heads
from .._format.header import LOST_EFFECTS
from .._format.heads import Head
from .._log.operations import Write
from .call import Call
from .identity import changed_arguments
from .ledger import Effect, Ledger

ALL_THE_REST = "*"  # in place of an effect, for `resolve`


def may_have_run(engine: Engine, ledger: Ledger, call: Call) -> bool:
    """For an effect that has no record."""
    if ledger.may_lack_effects and is_unsure(engine, heads.family_in_key(call.effect_key)):
        return True
    return any(
        not changed_arguments(call.spec, engine.guard.unseal, call.values, old.values, old.note)
        for old in ledger.unmatched.get(call.spec.name, ())
    )


def is_unsure(engine: Engine, family: bytes) -> bool:
    salt = engine.log.view(heads.effect_key(family, b"")).find_head()
    return salt is not None and LOST_EFFECTS in salt.features and salt.status == heads.BEGUN


def in_doubt(engine: Engine, run: Head, effect: Effect) -> InDoubt:
    doubt = effect.in_doubt(engine, run.name, "may have run, but a damaged store lost its record")
    if not is_unsure(engine, run.family):
        return doubt
    rest = command(engine, "resolve", [run.name, ALL_THE_REST], "--not-applied")
    return InDoubt(f"{doubt}. So it is with each further effect, until you run {rest}")


def rest_not_applied(family: bytes) -> Write:
    return Write(heads.effect_key(family, b""), status="", only_from=heads.BEGUN, cache=False)
