"""pandas' tables, arrays and scalars. pandas is imported only to rebuild one."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._errors import Corrupt, Error, Unserializable
from ..._format.tags import Tag
from ..standard import library_module
from ..tree import Lower
from .columns import build_column, lower_column
from .scalars import build_scalar, lower_scalar, scalar_classes
from .tables import build_table, lower_table


def pandas_lowering(cls: type) -> Lower | None:
    pandas = sys.modules.get("pandas")
    if pandas is None or str(cls.__module__).partition(".")[0] != "pandas":
        return None
    if cls in (pandas.DataFrame, pandas.Series) or issubclass(cls, pandas.Index):
        return partial(lower_table, pandas)
    if issubclass(cls, pandas.api.extensions.ExtensionArray):
        return partial(lower_column, pandas)
    return partial(lower_scalar, pandas) if cls in scalar_classes(pandas) else None


def _build(build: Callable[[Any, list[Any]], Any], payload: list[Any]) -> Any:
    try:
        return build(library_module("pandas"), payload)
    except Error:
        raise
    except ImportError as error:
        raise Unserializable("the stored value needs the package pyarrow") from error
    except Exception as error:  # pandas has many kinds of error for data of the wrong shape
        raise Corrupt("a stored pandas value is malformed") from error


BUILDERS: dict[int, Callable[[Any], Any]] = {
    Tag.PANDAS_TABLE: partial(_build, build_table),
    Tag.PANDAS_COLUMN: partial(_build, build_column),
    Tag.PANDAS_SCALAR: partial(_build, build_scalar),
}
