"""Exit codes."""

DONE, FAILED, USAGE, FOUND = 0, 1, 2, 3  # FOUND: damage or a violation
INTERRUPTED, CLOSED_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


class UsageError(Exception):
    """The command itself is wrong, whatever the store holds."""
