"""Growth between saves, on made-up levels."""

import random

import pytest

from line_memprof.watching.history import History, Sample

LINE = ("train.py", "step", 3)


def watched(saves, leak_per_second, *, swing=0, old_peak=0, seed=0, until=None):
    """A save each second, at a random point of a step that goes up and down by `swing`."""
    rng, history = random.Random(seed), History()
    for second in range(saves):
        leaked = leak_per_second * min(second, until or second)
        peak = max(1000 + leaked + swing, old_peak)
        history.add(Sample(second, 1000 + leaked + rng.randint(0, swing), peak, {LINE: leaked}))
    return history


@pytest.mark.parametrize("saves", [3, 4, 9, 50, 5000])
def test_a_steady_leak_has_its_rate(saves):
    history = watched(saves, 10)
    assert history.climb().bytes_per_second == 10
    assert history.climb().seconds_to(1000 + 10 * (saves + 99)) == 100
    assert 0 < history.growth_of(LINE) == history.growth() <= 10 * (saves - 1)


def test_two_saves_give_growth_and_no_forecast():
    assert (watched(2, 10).growth(), watched(2, 10).climb()) == (10, None)


@pytest.mark.parametrize("saves", [3, 6, 12, 40])
def test_the_ups_and_downs_of_steps_are_no_leak(saves):
    assert not any(watched(saves, 0, swing=10**6, seed=seed).climb() for seed in range(100))


def test_a_leak_is_found_under_steps_and_under_an_old_peak():
    assert watched(60, 100, swing=2000).climb().bytes_per_second == 100
    assert watched(60, 100, swing=500, old_peak=10**9).climb().bytes_per_second == pytest.approx(100, rel=0.1)


def test_a_warm_up_that_has_levelled_off_gets_no_forecast():
    history = watched(40, 100, until=10)
    assert history.growth() > 0 and history.climb() is None
