import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackgym.sim.core.durations import format_duration, parse_duration_s
from rackgym.sim.core.errors import UserError

SPELLINGS = {
    "123": 123,
    "123s": 123,
    "27m": 1620,
    "3H": 10_800,
    "7d": 604_800,
    "1h30m": 5400,
    "1h 30m": 5400,
    "1.5h": 5400,
    "01:30:00": 5400,
    "1-12:00:00": 129_600,
}


@pytest.mark.parametrize(("text", "seconds"), SPELLINGS.items())
def test_spellings(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["-5", "-1h", "30:00", "", "1h30", "3w", "1:99:00", "9" * 400])
def test_negative_ambiguous_and_absurd_durations_are_refused(text):
    with pytest.raises(UserError):
        parse_duration_s(text)


@given(st.integers(0, 10**9))
def test_a_formatted_duration_reads_back(seconds):
    assert parse_duration_s(format_duration(seconds)) == seconds
