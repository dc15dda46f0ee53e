"""One of each kind of pandas value, and what it means for one to come back exactly."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytz
from dateutil import tz

from .same import fingerprint

TIMES = pd.to_datetime(["2024-10-27 00:30", None, "2024-10-27 01:30:00.000000001"], format="mixed")
COLUMNS = {
    "int": np.array([1, 2, 3], "i2"),
    "float": [0.5, np.nan, -0.0],
    "bool": [True, False, True],
    "complex": [1j, 2, 3],
    "str": ["a", None, "é"],
    "python str": pd.array(["a", None, "\ud800"], pd.StringDtype("python", np.nan)),
    "string": pd.array(["a", None, ""], "string[python]"),
    "arrow string": pd.array(["a", None, ""], "string[pyarrow]"),
    "object str": pd.Series(["a", None, np.nan], dtype=object),
    "object times": pd.Series([dt.datetime(2024, 1, 1)] * 3, dtype=object),
    "objects": pd.Series([[1, 2], {"k": Decimal(1)}, pd.NA], dtype=object),
    "equal lists": pd.Series([[1], [2], [3]]),
    "Int": pd.array([2**62 + 1, None, 3], "Int64"),
    "UInt": pd.array([1, None, 3], "UInt8"),
    "Float": pd.array([1.5, None, 3], "Float32"),
    "boolean": pd.array([True, None, False]),
    "category": pd.Categorical(["b", None, "b"], ["z", "b", "unused"], ordered=True),
    "numbered category": pd.Categorical.from_codes([1, 0, -1], pd.RangeIndex(2)),
    "bins": pd.cut([1, 5, 9], 2),
    "naive": TIMES,
    "seconds": TIMES.as_unit("s"),
    "zoned": TIMES.tz_localize("UTC").tz_convert("Europe/Paris"),
    "pytz": TIMES.tz_localize("UTC").tz_convert(pytz.timezone("Asia/Tokyo")),
    "dateutil": TIMES.tz_localize("UTC").tz_convert(tz.gettz("America/New_York")),
    "timedelta": pd.to_timedelta([1, None, -3], "ms"),
    "period": pd.PeriodIndex(["2024Q1", None, "1999Q4"], freq="Q-NOV"),
    "interval": pd.IntervalIndex.from_breaks(pd.date_range("2024", periods=4, tz="UTC"), "left"),
    "arrow int": pd.array([1, None, 3], "int32[pyarrow]"),
    "arrow time": pd.array(TIMES, "timestamp[ns][pyarrow]"),
    "arrow date": pd.array([dt.date(2024, 1, 1), None, dt.date.min], "date32[pyarrow]"),
}
FRAME = pd.DataFrame(COLUMNS)
SALES = pd.DataFrame({"k": ["b", None, "a"], "n": [2, 1, 2], "v": [1.0, 2.0, 3.0]})

INDEXES = [
    pd.RangeIndex(9, 0, -3, name="n"),
    pd.Index([(1, 2), "a", None], tupleize_cols=False, name=("a", 1)),
    pd.Index(["a", "a", "b"], dtype=object),
    pd.date_range("2024-03-30", periods=3, tz="Europe/Paris", name="day"),
    pd.bdate_range("2024-01-05", periods=3),
    pd.timedelta_range(0, periods=3, freq="90min"),
    pd.MultiIndex.from_product([["z", "a"], pd.date_range("2024", periods=2)], names=["k", None])[
        1:
    ],
    pd.MultiIndex.from_arrays([pd.Categorical(["x", "y", "x"]), [3, 1, 2]]),
    SALES.groupby(["k", "n"], dropna=False).sum().index,
    *(pd.Index(FRAME[name]) for name in ("int", "float", "str", "Int", "category", "period")),
    pd.Index(FRAME["interval"]),
]


def _annotated():
    frame = SALES.set_flags(allows_duplicate_labels=False)
    frame.attrs["source"] = {"file": "sales.csv"}
    return frame


SAMPLES = [
    *(FRAME, FRAME.iloc[:0], FRAME.iloc[::-2], FRAME[[]], pd.DataFrame(), _annotated()),
    pd.DataFrame([[1, "a", 2.0, 3]], columns=pd.Index(["x", "x", 1, True], dtype=object)),
    SALES.pivot_table(index="k", columns="n", aggfunc=["sum", "max"]),
    SALES.set_index("k", drop=False),
    *(pd.DataFrame(np.eye(3), index, index) for index in INDEXES),
    *INDEXES,
    *(FRAME[name] for name in FRAME),
    *(FRAME[name].array for name in ("category", "str", "Int", "naive", "zoned", "timedelta")),
    *(
        SALES.iloc[0],
        SALES.dtypes.astype(str),
        pd.Series([], dtype="f4"),
        pd.Series([1], name=(1,)),
    ),
    *(pd.NA, pd.NaT, pd.Timedelta(1), pd.Timedelta(days=-1).as_unit("s"), pd.Period("2024-05")),
    *(*FRAME["zoned"], FRAME["pytz"][0], pd.Timestamp("2024-01-01").as_unit("s")),
    *(pd.Timestamp.min, pd.Timestamp(np.datetime64("12024-01-01", "s")), pd.Interval(0, 1.5)),
]


def assert_exact(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, pd.DataFrame | pd.Series):
        is_frame = isinstance(wanted, pd.DataFrame)
        check = pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal
        check(got, wanted, check_exact=True, check_index_type=True)
        assert got.attrs == wanted.attrs
        assert_exact(got.index, wanted.index)
        if is_frame:
            assert got.columns.identical(wanted.columns)
            for (_, one), (_, other) in zip(got.items(), wanted.items(), strict=True):
                assert_exact(one, other)
        elif wanted.dtype == object:
            assert fingerprint(list(map(repr, got))) == fingerprint(list(map(repr, wanted)))
    elif isinstance(wanted, pd.MultiIndex):
        assert got.identical(wanted)
        for one, other in zip(got.levels, wanted.levels, strict=True):
            assert_exact(one, other)
    elif isinstance(wanted, pd.Index):
        pd.testing.assert_index_equal(got, wanted, exact=True)
        assert got.identical(wanted)
    elif isinstance(wanted, pd.api.extensions.ExtensionArray):
        pd.testing.assert_extension_array_equal(got, wanted, check_exact=True)
    else:
        assert got is wanted or got == wanted
        for name in ("unit", "fold", "tzinfo", "freq"):
            assert repr(getattr(got, name, None)) == repr(getattr(wanted, name, None))
