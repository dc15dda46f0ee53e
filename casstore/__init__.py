"""Crash-proof state for long-running agents and workflows."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import (
    AlreadyExists,
    ContractViolation,
    Corrupt,
    EffectMismatch,
    Error,
    InDoubt,
    InvalidInput,
    MissingKey,
    NotApplied,
    NotFound,
    Outdated,
    ReplayMiss,
    ReplayWarning,
    RunLocked,
    StorageError,
    Unserializable,
    Waiting,
)

# A program loads only the parts that it uses, at their first use.
_MODULES = {
    name: module
    for module, names in {
        "._recorder.decorators": "effect idempotency_key restartable tool",
        "._recorder.logged_call": "LoggedCall",
        "._recording": "Recording",
        "._reports": "Change CheckoutReport CopyReport Damage GcReport RedactReport RunInfo"
        " Snapshot Stats VerifyReport",
        "._run": "Run",
        "._secrets.contract": "Contract",
        "._secrets.keys": "KeyProvider Keyring",
        "._store": "Store open",
        "._values.classes": "register",
        "._values.diff": "ABSENT",
        "._values.folder": "Folder",
        "._values.secret": "Secret",
    }.items()
    for name in names.split()
}

if TYPE_CHECKING:
    from . import backends as backends
    from ._recorder.decorators import effect, idempotency_key, restartable, tool
    from ._recorder.logged_call import LoggedCall
    from ._recording import Recording
    from ._reports import (
        Change,
        CheckoutReport,
        CopyReport,
        Damage,
        GcReport,
        RedactReport,
        RunInfo,
        Snapshot,
        Stats,
        VerifyReport,
    )
    from ._run import Run
    from ._secrets.contract import Contract
    from ._secrets.keys import KeyProvider, Keyring
    from ._store import Store, open
    from ._values.classes import register
    from ._values.diff import ABSENT
    from ._values.folder import Folder
    from ._values.secret import Secret
else:

    def __getattr__(name: str) -> object:
        if name == "backends":
            return import_module(".backends", __name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})


__all__ = [
    "ABSENT",
    "AlreadyExists",
    "Change",
    "CheckoutReport",
    "Contract",
    "ContractViolation",
    "CopyReport",
    "Corrupt",
    "Damage",
    "EffectMismatch",
    "Error",
    "Folder",
    "GcReport",
    "InDoubt",
    "InvalidInput",
    "KeyProvider",
    "Keyring",
    "LoggedCall",
    "MissingKey",
    "NotApplied",
    "NotFound",
    "Outdated",
    "Recording",
    "RedactReport",
    "ReplayMiss",
    "ReplayWarning",
    "Run",
    "RunInfo",
    "RunLocked",
    "Secret",
    "Snapshot",
    "Stats",
    "StorageError",
    "Store",
    "Unserializable",
    "VerifyReport",
    "Waiting",
    "effect",
    "idempotency_key",
    "open",
    "register",
    "restartable",
    "tool",
]
