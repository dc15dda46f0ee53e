"""Every error that casstore raises, grouped by how a caller reacts."""


class Error(Exception):
    """The base of all casstore errors."""


# Change the call.


class InvalidInput(Error, ValueError):
    """An argument or a file is malformed, or past a stated limit."""


class NotFound(Error, LookupError):
    """The store, run, step or field does not exist."""


class AlreadyExists(Error):
    """The name is taken by something that the operation would overwrite."""


class Outdated(Error):
    """`if_step` names a step that is not the run's latest."""


class Unserializable(Error):
    """A value cannot be stored, or rebuilt, exactly."""


class ContractViolation(Error):
    """A value or a writer breaks the run's contract."""


class MissingKey(Error):
    """A value needs a key that was not given."""


# Mend the environment.


class StorageError(Error):
    """The store cannot be used: it is full, read-only, unreachable, closed or too new."""


class DiskFull(StorageError):
    """Lets gc add how much room it needs."""


class TooNew(StorageError):
    """Lets work on a whole store go around a run that only a newer release understands."""


class Corrupt(Error):
    """Stored bytes fail their checks. The message names the command to run next."""

    def __str__(self) -> str:
        problem = problem_of(self)
        return problem if "`casstore " in problem else f"{problem}. {AFTER_DAMAGE}"


AFTER_DAMAGE = (
    "`casstore verify --store STORE` shows what is affected, and"
    " `casstore copy --salvage STORE NEW_STORE` keeps all that is sound"
)


def problem_of(error: Error) -> str:
    """Its message without the advice that `Corrupt` adds, for a report or a longer message."""
    return Exception.__str__(error)


# Decide what a recorded run does next.


class RunLocked(Error):
    """Another holder is recording the run."""


class InDoubt(Error):
    """An effect began, and nothing says whether it was applied."""


class Waiting(Error):
    """A question has no answer yet. Start the job again once it has."""


class EffectMismatch(Error):
    """An effect's business id, or a question's name, was used before with other arguments."""


class NotApplied(Error):
    """Raised by an effect, or by its `reconcile` function, to say that it changed nothing."""


class ReplayMiss(Error):
    """A replay needs a call that the log lacks, or a strict one departs from the log."""


class ReplayWarning(UserWarning):
    """A resume pays for a call again, or has to guess which logged call is meant."""
