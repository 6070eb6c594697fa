"""A series is on the clock of the jobs, and repeats when its rows say."""

import pandas as pd
import pytest

from rackgym import UserError
from rackgym.envs.setup import EnvSetup
from rackgym.sim.facility.signals import PRICE, WEATHER
from tests.facility.rig import ENV, summary, whole
from tests.readers.rig import INPUTS, described, saved
from tests.support import played

HOURLY = [0.05] * 7 + [0.2] * 15 + [0.05] * 2
NOON_S = int(pd.Timestamp("2024-01-10 12:00").timestamp())


@pytest.mark.parametrize(
    "text",
    [
        (INPUTS / "tariff_three_rows.csv").read_text(),
        (INPUTS / "tariff_24_rows.csv").read_text(),
        (INPUTS / "tariff_24_rows.csv").read_text() + "24,0.05\n",
        "time,usd_per_kwh\n22:00,0.05\n07:00,0.2\n",
        "date,hour,usd_per_kwh\n2024-03-01,7,0.2\n2024-03-01,22,0.05\n",
        "time,usd_per_kwh\n7:00 AM,0.2\n10:00 PM,0.05\n",
    ],
    ids=range(6),
)
def test_a_day_s_tariff_repeats_daily(tmp_path, text):
    hours_s = 3600 * pd.RangeIndex(72).to_numpy()
    assert PRICE.load(saved(tmp_path, text)).at(hours_s, 0).tolist() == HOURLY * 3


def test_daily_rows_keep_their_last_day(tmp_path):
    text = "date,usd_per_kwh\n2024-03-01,1\n2024-03-02,2\n2024-03-03,3\n"
    assert PRICE.load(saved(tmp_path, text)).mean == 2


def test_zoned_prices_meet_the_log_s_clock(tmp_path):
    table = pd.read_csv(INPUTS / "price_zoned.csv")
    in_utc = table.assign(time=pd.to_datetime(table["time"], utc=True)).to_csv(index=False)
    for price in (INPUTS / "price_local.csv", INPUTS / "price_zoned.csv", saved(tmp_path, in_utc)):
        found = summary(whole(INPUTS / "pacific.swf", price=price))
        assert found["cost_usd"] == pytest.approx(1.0 * 1000 * found["site_energy_mwh"])


def test_without_the_jobs_zone_a_series_keeps_its_own_and_says_so():
    price = INPUTS / "price_zoned.csv"
    assert PRICE.load(price).at(NOON_S, NOON_S) == 1.0
    assert "give time_zone" in described(ENV, workload="idle", price=price)
    in_oslo = described(ENV, workload="idle", price=price, time_zone="Europe/Oslo")
    assert "from 2024-01-10T09:00:00" in in_oslo
    for options in ({"trace": INPUTS / "pacific.swf", "price": price}, {"workload": "idle"}):
        with pytest.raises(UserError, match="time_zone has no effect"):
            described(ENV, time_zone="UTC", **options)


def test_a_zoned_start_meets_the_log_s_clock():
    task = played(ENV, "fcfs", trace=INPUTS / "pacific.swf", start="2024-01-10T20:30Z")
    assert "from 2024-01-10T12:30:00" in " ".join(task.describe())


@pytest.mark.parametrize("date", ["", "2024-03-01,"])
def test_hours_from_1_to_24_are_refused_with_or_without_a_date(tmp_path, date):
    header, *rows = (INPUTS / "hours_1_to_24.csv").read_text().splitlines()
    text = "\n".join(["date," * bool(date) + header, *(date + row for row in rows)])
    with pytest.raises(UserError, match="line 25: hour '24' could mark starts or ends"):
        PRICE.load(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2024-03-01 00:00+01:00,9,9\n2024-03-01 01:00,9,9", "line 3.*names no time zone"),
        ("1 Mar 00:00,9,9", "has no year"),
        ("1900-01-01,9,9\n2024-03-01,9,9\n2024-03-02,9,9", "line 2"),
        ("2024-03-01,59,99", "too hot"),
    ],
)
def test_what_cannot_be_is_refused(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        WEATHER.load(saved(tmp_path, f"time,dry_bulb_c,humidity_pct\n{rows}\n"))


def test_series_in_different_zones_need_the_site_s(tmp_path):
    given = {}
    for option, column, zone in (
        ("price", "usd_per_kwh", "Z"),
        ("weather", "wet_bulb_c", "-05:00"),
    ):
        given[option] = tmp_path / f"{option}.csv"
        rows = (f"2024-01-01T{hour:02}:00{zone},{1 + hour % 2}\n" for hour in range(24))
        given[option].write_text(f"time,{column}\n" + "".join(rows))
    with pytest.raises(UserError, match="different time zones"):
        EnvSetup.load("facility-v0", given)
    assert EnvSetup.load("facility-v0", given | {"time_zone": "UTC"}).workload
