"""A time in any `tzinfo` comes back equal, with the same offset."""

import datetime as dt
import io
import json
import zoneinfo
from importlib import resources

import pytest
import pytz
from dateutil import tz

import casstore
from tests.support.fresh import python

from .outline import assert_restores_elsewhere


class Fixed(dt.tzinfo):
    def __init__(self, hours):
        self.hours = hours

    def utcoffset(self, when):
        return dt.timedelta(hours=self.hours)

    def dst(self, when):
        return None

    def tzname(self, when):
        return "fixed"


class Computed(dt.tzinfo):
    """It holds a function and has no name, so only its offset can be stored."""

    def __init__(self):
        self.rule = lambda when: dt.timedelta(hours=2, microseconds=5)

    def utcoffset(self, when):
        return self.rule(when)

    def dst(self, when):
        return None


class Named(zoneinfo.ZoneInfo):
    pass


TWICE = dt.datetime(2024, 10, 27, 2, 30)  # clocks in Paris showed this time twice
JUNE = dt.datetime(2024, 6, 1, 12, 0, 0, 1)
PARIS_FILE = resources.files("tzdata").joinpath("zoneinfo/Europe/Paris").read_bytes()
KEPT = [
    *(pytz.utc, pytz.FixedOffset(90), pytz.timezone("Etc/GMT+3"), pytz.timezone("Europe/Paris")),
    *(tz.UTC, tz.tzlocal(), tz.tzoffset("x", 3600), tz.tzstr("EST5EDT"), tz.gettz("Europe/Paris")),
    *(Fixed(-3), Named("Europe/Paris")),
]
OFFSET_ONLY = [
    Computed(),
    tz.tzrange("EST", -18000, "EDT"),
    tz.tzfile(io.BytesIO(PARIS_FILE)),
    zoneinfo.ZoneInfo.from_file(io.BytesIO(PARIS_FILE)),
]


def times_in(zone):
    return [JUNE.replace(tzinfo=zone), *(TWICE.replace(tzinfo=zone, fold=n) for n in (0, 1))]


def test_a_zone_with_a_stored_form_keeps_its_class(store, path):
    paris = [pytz.timezone("Europe/Paris").localize(TWICE, is_dst) for is_dst in (True, False)]
    state = {str(n): times_in(zone) for n, zone in enumerate(KEPT)} | {"localized": paris}
    assert_restores_elsewhere(store, path, state, f"import {__name__}")


@pytest.mark.parametrize("zone", KEPT, ids=lambda zone: type(zone).__name__)
def test_it_keeps_its_rules_too(zone, store):
    store.run("r").save(
        {"zone": zone, "time": JUNE.replace(tzinfo=zone), "day": dt.time(tzinfo=zone)}
    )
    back = store.run("r").restore()
    assert back["day"].utcoffset() == dt.time(tzinfo=zone).utcoffset()
    for restored in (back["zone"], back["time"].tzinfo):
        assert list(map(str, times_in(restored))) == list(map(str, times_in(zone)))


@pytest.mark.parametrize("zone", OFFSET_ONLY, ids=lambda zone: type(zone).__name__)
def test_any_other_zone_becomes_its_offset(zone, store):
    store.run("r").save({"times": times_in(zone)})
    back = store.run("r").restore()["times"]
    assert list(map(str, back)) == list(map(str, times_in(zone)))
    assert back[0] == times_in(zone)[0]
    with pytest.raises(casstore.Unserializable, match=r"'zone'"):
        store.run("r").save({"zone": zone})


def test_a_process_without_the_zone_gets_the_offset(store, path, tmp_path):
    times = [when for zone in KEPT for when in times_in(zone)]
    store.run("r").save({"times": times})
    code = f"""
        import casstore, json, sys
        sys.modules["pytz"] = sys.modules["dateutil"] = None
        times = casstore.open({str(path)!r}).run("r").restore()["times"]
        print(json.dumps(list(map(str, times))))
    """
    assert json.loads(python(code, tmp_path)) == list(map(str, times))


def test_the_offset_stays_when_the_rules_change(store, monkeypatch):
    when = JUNE.replace(tzinfo=Fixed(1))
    store.run("r").save({"when": when})
    monkeypatch.setattr(Fixed, "utcoffset", lambda *_: dt.timedelta(hours=5))
    assert str(store.run("r").restore()["when"]) == "2024-06-01 12:00:00.000001+01:00"
