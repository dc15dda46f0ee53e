"""Proves in a test that a store holds nothing that it should not."""

import warnings
from collections.abc import Iterable

from .._errors import ContractViolation
from .._maintenance.audit import audit
from .._reports import AuditReport
from .._secrets.contract import Contract
from .._store import Store

_SHOWN_FINDINGS = 20


class _ContractAssertionError(ContractViolation, AssertionError):
    pass


def assert_contract(
    store: Store, contract: Contract | None = None, *, canaries: Iterable[str | bytes] = ()
) -> AuditReport:
    """Decode every step and log entry, and fail if one breaks the contract or shows a canary.

    The error is both an `AssertionError` and a `ContractViolation`. A rule that never matched gives
    a warning. With no contract, each run is held against its own. The report has `clear_paths` and
    `sealed_paths`.
    """
    report = audit(store._engine, contract, canaries)
    unmatched = [f"the rule {rule!r} never matched" for rule in report.unmatched_rules]
    if report.findings:
        lines = [
            f"run {finding.run!r}, {finding.where}: {finding.path!r} {finding.problem}"
            for finding in report.findings[:_SHOWN_FINDINGS]
        ]
        title = f"the store breaks its contract in {len(report.findings)} places:"
        raise _ContractAssertionError("\n  ".join([title, *lines, *unmatched]))
    if unmatched:
        warnings.warn("; ".join(unmatched), stacklevel=2)
    return report
