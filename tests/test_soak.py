"""The soak run's judgement of a series."""

import random

from soak import is_rising


def test_a_slow_leak_is_rising_and_a_cache_that_fills_is_not() -> None:
    noise = random.Random(1)

    def series(leak: float) -> list[float]:
        return [min(30 + at / 10, 38) + leak * at / 240 + noise.gauss(0, 0.05) for at in range(240)]

    assert [is_rising(series(leak)) for leak in (0, 0, 0, 1, 5)] == [False, False, False, True, True]
