"""The time that a command has left, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from shortcut_core.base import forecast


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(forecast, "time", clock)
    return clock


def test_originals_count_once_and_edits_and_steps_add_up(clock):
    left = forecast.Forecast()
    left.expect_images("large", 1000, 200)
    left.expect_images("large", 600, 300)
    left.expect_step("audit", 40)
    left.encoded("large", 100, 50.0)
    left.encoded("unexpected", 100, 999.0)
    assert left.seconds_left == pytest.approx(1400 * 0.5 + 40)


def test_it_speaks_once_a_minute_at_most_and_not_near_the_end(clock, capsys):
    left = forecast.Forecast()
    left.expect_images("large", 250, 0)
    for _ in range(25):
        clock.now += 10
        left.encoded("large", 10, 10.0)
    assert capsys.readouterr().err.splitlines() == [
        f"The whole command has about {minutes} min left." for minutes in (3, 2, 1)
    ]


def test_it_waits_until_the_slowest_encoder_is_timed_and_ignores_a_first_call(clock, capsys):
    left = forecast.Forecast()
    left.expect_images("large", 1000, 0)
    left.expect_images("small", 1000, 0)
    clock.now = 100
    left.encoded("large", 8, 8.0)
    left.encoded("small", 100, None)
    left.encoded("small", 100, 1.0)
    assert capsys.readouterr().err == ""
    left.encoded("large", 64, 28.0)
    assert capsys.readouterr().err == "The whole command has about 8 min left.\n"
