"""Crash-proof state for long-running agents and workflows."""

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
)
from ._recorder.decorators import effect, idempotency_key, restartable, tool
from ._recording import Recording
from ._reports import Change, CopyReport, Damage, GcReport, RunInfo, Snapshot, Stats, VerifyReport
from ._run import Run
from ._secrets.contract import Contract
from ._secrets.keys import KeyProvider, Keyring
from ._store import Store, open
from ._values.classes import register
from ._values.diff import ABSENT
from ._values.secret import Secret

__all__ = [
    "ABSENT",
    "AlreadyExists",
    "Change",
    "Contract",
    "ContractViolation",
    "CopyReport",
    "Corrupt",
    "Damage",
    "EffectMismatch",
    "Error",
    "GcReport",
    "InDoubt",
    "InvalidInput",
    "KeyProvider",
    "Keyring",
    "MissingKey",
    "NotApplied",
    "NotFound",
    "Outdated",
    "Recording",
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
    "effect",
    "idempotency_key",
    "open",
    "register",
    "restartable",
    "tool",
]
