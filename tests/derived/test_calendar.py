"""The parts of dates."""

import datetime as dt
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import Dataset, GBDTRegressor
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.derived import CalendarPart
from gbdt_gpu.tables.zones import offsets_of
from support import saved_bytes


def fit(X, y=None):
    return GBDTRegressor(n_estimators=3, learning_rate=1, derived_features=["calendar"]).fit(X, y)


def parts_of(times):
    return [each.part for each in fit({"t": times}, np.arange(len(times)))._fit.model.derived]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe", "-03:30"])
def test_the_parts_are_those_of_pandas(zone):
    changes = offsets_of(zone).changes
    seconds = np.random.default_rng(0).integers(-2 * 10**9, 2 * 10**9, 3000)
    seconds = np.concatenate([seconds, changes, changes - 1])
    local = pd.to_datetime(seconds.astype(int), unit="s", utc=True).tz_convert(zone)
    expected = {name: getattr(local, name) for name in ("month", "day", "hour", "minute")}
    expected["weekday"] = local.day_of_week
    expected["day_of_year"] = local.day_of_year + (~local.is_leap_year & (local.month > 2))
    for part, values in expected.items():
        schema = Schema((Column("t", "datetime", origin=1000),))
        feature = CalendarPart((0,), part, offsets_of(zone))
        assert_array_equal(feature.compute(schema, [seconds - 999.5]), values)


def test_only_the_parts_that_vary_and_recur_are_added():
    days = np.arange("2020-01-01", "2022-01-01", dtype="M8[D]")
    assert parts_of(days) == ["month", "day_of_year", "day", "weekday"]
    assert parts_of(days[:100]) == ["day", "weekday"]
    assert parts_of(days[:100:7]) == ["day"]
    assert parts_of(days[0] + np.arange(200).astype("m8[h]")) == ["weekday", "hour"]
    assert parts_of(days - days[0]) == []


def test_every_container_gives_the_local_time():
    times = pd.date_range("2023-01-01", periods=1500, freq="5h", tz="America/New_York")
    X, y = pd.DataFrame({"t": times}), (times.hour == 9) * 1.0
    model = fit(X, y)
    later = X + pd.Timedelta(days=4000)
    assert_array_equal(model.predict(later).round(6), later.t.dt.hour == 9)
    assert_array_equal(model.predict({"t": later.t.dt.tz_convert(None)}), model.predict(later))
    objects = [
        time.astimezone(zoneinfo.ZoneInfo("America/New_York")) for time in times.to_pydatetime()
    ]
    others = [pl.from_pandas(X), pa.table(X), {"t": objects}, X.astype(object)]
    others.append(X.assign(t=times.tz_convert("dateutil/America/New_York")))
    for other in others:
        assert saved_bytes(fit(other, y)) == saved_bytes(model)
    stream = Dataset.from_batches(iter([(X[:700], y[:700]), (X[700:], y[700:])]))
    assert saved_bytes(fit(stream)) == saved_bytes(model)


def test_an_unknown_zone_is_reported():
    zone = dt.timezone(dt.timedelta(hours=2), "Ship's time")
    times = [dt.datetime(2024, 1, day, tzinfo=zone) for day in range(1, 30)]
    with pytest.warns(UserWarning, match="time zone .*Ship.* of the column 't' is not known"):
        parts_of(times)


def test_the_defaults_learn_a_weekday():
    days = np.arange("2020-01-01", "2021-06-01", dtype="M8[D]")
    y = np.is_busday(days) * 1.0
    model = GBDTRegressor(n_estimators=30, early_stopping=True, learning_rate=0.5)
    assert model.fit({"day": days[:400]}, y[:400]).score({"day": days[400:]}, y[400:]) > 0.99
