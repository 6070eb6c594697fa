"""Hours, zones, months and summer time each land where the calendar has them."""

import numpy as np
import pandas as pd
import pytest

from rackgym import UserError
from rackgym.commands import inspection
from rackgym.envs.facility.options import FacilityOptions
from rackgym.envs.facility.workloads import facility_workload
from rackgym.sim.facility.signals import PRICE
from tests.facility.rig import ENV, summary, whole
from tests.readers.rig import INPUTS, described, saved

PACIFIC = INPUTS / "pacific.swf"
DEAR_AT_NOON = "hour,usd_per_kwh\n0,0.1\n12,1\n13,0.1\n"


def seconds(*dates):
    return np.array(dates, "datetime64[s]").astype(np.int64)


def prices(folder, *rows, header="time"):
    return saved(folder, "\n".join([f"{header},usd_per_kwh", *rows]), "price.csv")


def paid_per_kwh(trace, price, **options):
    found = summary(whole(trace, price=price, **options))
    return found["cost_usd"] / (1000 * found["site_energy_mwh"])


def pacific_log(folder, noon):
    """It begins in winter, and has one job of an hour."""
    submit_s = int(pd.Timestamp(noon, tz="US/Pacific").timestamp()) - 1704916800
    return saved(folder, PACIFIC.read_text().replace("\n1 0 0", f"\n1 {submit_s} 0"))


@pytest.mark.parametrize("hours", [(0, 7, 22), (7, 22), range(24), range(168), range(8760)])
def test_a_time_column_that_could_be_hours_is_refused(tmp_path, hours):
    with pytest.raises(UserError, match=r"could be hours.*hour or time_s"):
        PRICE.load(prices(tmp_path, *(f"{hour},0.1" for hour in hours)))


@pytest.mark.parametrize(("header", "second"), [("time_s", 7), ("time", 3600), ("time", 50_001)])
def test_plain_seconds_are_read(tmp_path, header, second):
    signal = PRICE.load(prices(tmp_path, "0,1", f"{second},2", header=header))
    assert signal.times_s.tolist() == [0, second]


@pytest.mark.parametrize(
    ("spelling", "noon"),
    [
        ("2024-01-10 {}:00:00 GMT-0800", 12),
        ("Wed Jan 10 2024 {}:00:00 GMT-0800 (Pacific Standard Time)", 12),
        ("Wed Jan 10 {}:00:00 UTC 2024", 20),
        ("2024-01-10 {}:00:00 UTC+1", 21),
        ("2024-01-10 {}:30 UTC-5:30", 14),
        ("2024-01-10T{}-08", 12),
        ("2024-01-10T{}Z", 20),
        ("20240110T{}0000+0100", 21),
    ],
)
def test_each_spelling_of_a_zone_meets_the_log_s_clock(tmp_path, spelling, noon):
    rows = (f"{spelling.format(noon + hour)},{1 if hour == 0 else 0.1}" for hour in (-1, 0, 1))
    assert paid_per_kwh(PACIFIC, prices(tmp_path, *rows)) == pytest.approx(1)


@pytest.mark.parametrize("others", [(), ("10 Jan 2024 11:00,1",)])
def test_a_zone_in_an_unknown_place_is_refused(tmp_path, others):
    with pytest.raises(UserError, match=r"12:00 UTC 10 Jan 2024.*time zone"):
        PRICE.load(prices(tmp_path, *others, "Wed 12:00 UTC 10 Jan 2024,1"))


@pytest.mark.parametrize("spans", [["12:00-13:00"], ["00:00-01:00", "01:00-02:00"]])
@pytest.mark.parametrize(("header", "gap"), [("date,time", ","), ("time", " ")])
def test_the_end_of_an_interval_is_no_offset(tmp_path, spans, header, gap):
    rows = (f"2024-01-10{gap}{span},1" for span in spans)
    with pytest.raises(UserError, match="interval"):
        PRICE.load(prices(tmp_path, *rows, header=header))


def test_an_offset_beside_a_date_is_no_interval(tmp_path):
    rows = ("2024-01-10,00:00-08:00,0.1", "2024-01-10,12:00-08:00,1")
    assert paid_per_kwh(PACIFIC, prices(tmp_path, *rows, header="date,time")) == pytest.approx(1)


@pytest.mark.parametrize("months", [range(1, 13), (1, 6, 10), (4, 10)])
@pytest.mark.parametrize("zone", ["", "T00:00+01:00"])
def test_firsts_of_months_follow_the_calendar(tmp_path, months, zone):
    signal = PRICE.load(prices(tmp_path, *(f"2023-{m:02}-01{zone},{m}" for m in months)))
    days = pd.date_range("2015-01-01", "2035-12-31")
    expected = [max((m for m in months if m <= day.month), default=months[-1]) for day in days]
    for time_s in (0, 86_399):
        assert signal.at(seconds(*days) + time_s, 0).tolist() == expected


def test_months_past_the_last_row_are_those_of_the_year_before(tmp_path):
    months = np.arange("2023-01", "2024-03", dtype="datetime64[M]")
    signal = PRICE.load(prices(tmp_path, *(f"{m}-01,{n}" for n, m in enumerate(months, 1))))
    days_s = seconds("2024-02-29", "2024-03-01", "2024-12-31", "2025-01-01")
    assert signal.at(days_s, 0).tolist() == [14, 3, 12, 1]


@pytest.mark.parametrize("day", ["2024-03-09", "2024-03-10", "2024-07-10", "2024-11-03"])
@pytest.mark.parametrize(
    "text",
    [
        DEAR_AT_NOON,
        DEAR_AT_NOON + "168,0.1\n",
        "time,usd_per_kwh\n{0} 00:00,0.1\n{0} 12:00,1\n{0} 13:00,0.1\n",
    ],
    ids=["daily", "weekly", "dated"],
)
def test_local_series_follow_summer_time(tmp_path, day, text):
    log, price = pacific_log(tmp_path, f"{day} 12:00"), saved(tmp_path, text.format(day), "p.csv")
    assert paid_per_kwh(log, price) == pytest.approx(1)
    assert "summer time" in described(ENV, trace=log, price=price, first_job=0)


def test_summer_time_moves_neither_zoned_nor_built_in_series(tmp_path):
    log = pacific_log(tmp_path, "2024-07-10 12:00")
    price = prices(tmp_path, "2024-07-10T00:00Z,0.1", "2024-07-10T19:00Z,1", "2024-07-10T20:00Z,0")
    assert paid_per_kwh(log, price) == pytest.approx(1)
    built_in = facility_workload(FacilityOptions(trace=log, first_job=0)).site.signals[0]
    assert (built_in.zero_s, built_in.period_s) == (9 * 3600, 86_400)


def test_time_zone_places_a_log_in_epoch_seconds(tmp_path):
    noon_s = int(pd.Timestamp("2024-07-10 12:00", tz="Europe/Oslo").timestamp())
    log = saved(tmp_path, f"JobID|Submit|Start|Elapsed|NNodes\n1|{noon_s}|{noon_s}|01:00:00|4\n")
    price = saved(tmp_path, DEAR_AT_NOON, "price.csv")
    assert paid_per_kwh(log, price, time_zone="Europe/Oslo") == pytest.approx(1)
    assert "UTC; give time_zone" in described(ENV, trace=log, price=price, first_job=0)
    in_utc, in_oslo = (
        facility_workload(FacilityOptions(trace=log, first_job=0, time_zone=zone))
        for zone in (None, "Europe/Oslo")
    )
    assert in_utc.job_keys("train").tolist() == in_oslo.job_keys("train").tolist()


def test_time_zone_adds_summer_time_to_a_fixed_offset(tmp_path):
    log = pacific_log(tmp_path, "2024-07-10 12:00")
    log.write_text(log.read_text().replace("; TimeZoneString: US/Pacific\n", ""))
    price = saved(tmp_path, DEAR_AT_NOON, "price.csv")
    assert paid_per_kwh(log, price, time_zone="US/Pacific") == pytest.approx(1)
    assert "fixed offset" in described(ENV, trace=log, price=price, first_job=0)
    with pytest.raises(UserError, match="UTC-08:00"):
        described(ENV, trace=log, price=price, time_zone="Europe/Oslo")


def test_inspect_takes_the_time_zone_that_it_advises(capsys):
    inspection.run([str(INPUTS / "price_zoned.csv")], ["--time-zone", "Europe/Oslo"])
    assert "from 2024-01-10T09:00:00" in capsys.readouterr().out
    with pytest.raises(UserError, match="time_zone has no effect"):
        inspection.run([str(INPUTS / "price_local.csv")], ["--time-zone", "Europe/Oslo"])
