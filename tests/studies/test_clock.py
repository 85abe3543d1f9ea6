from jaxcomp.studies.clock import Clock


def test_the_time_left_follows_the_machine_and_leaves_out_finished_work():
    clock = Clock({"resumed": 600, "short": 60, "long": 540}, {"short", "long"})
    assert str(clock) == "50% of all done, about 10 min left"
    clock.finished("resumed", 1)
    clock.finished("short", 180)  # three times as long as expected, which counts as much as the expectation
    assert str(clock) == "55% of all done, about 18 min left"
    clock.finished("long", 1000)
    assert str(clock) == "100% of all done"
