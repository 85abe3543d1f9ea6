import time

import pytest

from jaxcomp.support.progress import Progress


@pytest.mark.parametrize(
    ("seconds", "ending"), [(2, "1,500 updates/s, 6 s left"), (20_000, "0.15 updates/s, 16.7 h left")]
)
def test_the_line_gives_fast_and_slow_rates_in_their_unit(monkeypatch, seconds, ending):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    progress = Progress("walk", runs=4, steps=12_000, unit="updates")
    progress.trained(0, 3000)
    monkeypatch.setattr(time, "monotonic", lambda: seconds)
    assert progress.line() == f"walk: 25%, 0/4 runs, {ending}"
