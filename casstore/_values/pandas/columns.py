"""The values of one column or index level.

NumPy's dtypes are stored as an array, objects as a list, and pandas' own as `[kind, values, ...]`.
"""

from contextlib import suppress
from typing import Any

from ..._errors import Unserializable
from ..._format.tags import Tag
from ..naming import Refusal
from ..standard import library_module
from ..tree import Tagged, expect
from .scalars import in_zone

_MASKED = {"b": "BooleanArray", "i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray"}
# A diff puts text in place of a sealed value. On this error it shows the table as plain data.
_SEALED = "a part of the stored table is sealed"


def column_of(pandas: Any, values: Any) -> Any:
    """Of a Series or an Index."""
    if isinstance(values.dtype, pandas.api.extensions.ExtensionDtype):
        return values.array
    return list(values.to_numpy()) if values.dtype == object else values.to_numpy()


def array_of(pandas: Any, column: Any) -> Any:
    """Reverses `column_of`."""
    numpy = library_module("numpy")
    if type(column) is list:
        return numpy.fromiter(column, object, len(column))
    if type(column) is str:
        raise Unserializable(_SEALED)
    if not isinstance(column, numpy.ndarray | pandas.api.extensions.ExtensionArray):
        raise ValueError("not a column")
    return column


def index_of(pandas: Any, column: Any) -> Any:
    array = array_of(pandas, column)
    return pandas.Index(array, dtype=array.dtype, tupleize_cols=False)


def lower_column(pandas: Any, array: Any) -> Tagged:
    return Tagged(Tag.PANDAS_COLUMN, _parts(pandas, array, array.dtype))


def lower_level(level: Any, codes: Any) -> Tagged:
    """It is rebuilt as a MultiIndex with this one level."""
    return Tagged(Tag.PANDAS_COLUMN, ["level", codes, level.rename(None)])


def _parts(pandas: Any, array: Any, dtype: Any) -> list[Any]:
    arrays = pandas.arrays
    if isinstance(array, pandas.Categorical):
        return ["category", array.codes, dtype.categories, dtype.ordered]
    if isinstance(dtype, pandas.StringDtype):
        texts = array.to_numpy(object, na_value=None).tolist()
        return ["string", texts, dtype.storage, dtype.na_value is not pandas.NA]
    if type(array).__name__ in _MASKED.values():
        # The values under the mask are replaced, as they may be ones that the user has blanked.
        zero = dtype.numpy_dtype.type(0)
        return ["nullable", array.to_numpy(dtype.numpy_dtype, na_value=zero), array.isna()]
    if isinstance(array, arrays.DatetimeArray):
        return ["datetime", array.asi8.view(f"M8[{array.unit}]"), array.tz]
    if isinstance(array, arrays.TimedeltaArray):
        return ["timedelta", array.to_numpy()]
    if isinstance(array, arrays.PeriodArray):
        return ["period", array.asi8, dtype.name]
    if isinstance(array, arrays.IntervalArray):
        ends = column_of(pandas, array.left), column_of(pandas, array.right)
        return ["interval", *ends, array.closed]
    if isinstance(dtype, pandas.ArrowDtype) and (parts := _arrow_parts(array)):
        return parts
    raise Refusal(f"has the pandas dtype {dtype}, which has no exact stored form; use astype")


def _arrow_parts(array: Any) -> list[Any] | None:
    arrow, kind = library_module("pyarrow"), array.dtype.pyarrow_dtype
    with suppress(ValueError):  # nested types, decimals and zoned times have no alias
        if arrow.type_for_alias(str(kind)) == kind:
            values = arrow.array(array).cast(_arrow_storage(arrow, kind))
            return ["arrow", values.to_pylist(), str(kind)]
    return None


def _arrow_storage(arrow: Any, kind: Any) -> Any:
    """Times are stored as their counts, since Python's have no nanoseconds."""
    return arrow.type_for_alias(f"int{kind.bit_width}") if arrow.types.is_temporal(kind) else kind


def build_column(pandas: Any, payload: list[Any]) -> Any:
    numpy, arrays = library_module("numpy"), pandas.arrays
    match payload:
        case ["string", list(texts), str(storage), bool(has_nan)]:
            missing = {"na_value": numpy.nan} if has_nan else {}
            if not all(text is None or isinstance(text, str) for text in texts):
                raise ValueError("not text")
            return pandas.array(texts, dtype=pandas.StringDtype(storage, **missing))
        case ["arrow", list(items), str(alias)]:
            arrow = library_module("pyarrow")
            kind = arrow.type_for_alias(alias)
            if kind not in (arrow.string(), arrow.large_string()) and str in map(type, items):
                raise Unserializable(_SEALED)
            values = arrow.array(items, _arrow_storage(arrow, kind)).cast(kind)
            return arrays.ArrowExtensionArray(values)
        case ["interval", left, right, str(closed)]:
            ends = array_of(pandas, left), array_of(pandas, right)
            return arrays.IntervalArray.from_arrays(*ends, closed)
    kind, values, *more = payload
    if expect(numpy.ndarray, values).ndim != 1:
        raise ValueError("not a column")
    match [kind, *more]:
        case ["category", pandas.Index() as categories, ordered]:
            dtype = pandas.CategoricalDtype(categories, ordered)
            return pandas.Categorical.from_codes(values, dtype=dtype)
        case ["level", pandas.Index() as level]:
            pandas.MultiIndex([level], [values])  # checks the codes, but changes those of a NaN
            return pandas.MultiIndex([level], [values], verify_integrity=False)
        case ["nullable", mask]:
            return getattr(arrays, _MASKED[values.dtype.kind])(values, mask)
        case ["datetime", zone]:
            return in_zone(pandas.DatetimeIndex(values), zone).array
        case ["timedelta"]:
            return pandas.TimedeltaIndex(values).array
        case ["period", str(name)]:
            return arrays.PeriodArray(values, dtype=pandas.PeriodDtype(name))
    raise ValueError("not a column")
