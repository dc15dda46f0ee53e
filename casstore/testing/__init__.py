"""Helpers for users' own tests."""

from typing import TYPE_CHECKING, Any

from ._assert_contract import assert_contract

if TYPE_CHECKING:
    from ._backend_contract import BackendContract

__all__ = ["BackendContract", "assert_contract"]


def __getattr__(name: str) -> Any:
    if name == "BackendContract":  # it needs pytest, which `assert_contract` does not
        import pytest

        pytest.register_assert_rewrite(f"{__name__}._backend_contract")
        from ._backend_contract import BackendContract

        globals()[name] = BackendContract
        return BackendContract
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
