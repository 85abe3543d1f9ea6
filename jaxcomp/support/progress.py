"""Messages and progress, all on standard error."""

import sys
import threading
import time
from functools import cache
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    print(
        message + "\n", end="", file=sys.stderr, flush=True
    )  # one write, so that threads keep to their lines


say_once = cache(say)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


class Progress:
    """A bar on a terminal, and a plain line now and then elsewhere. Work is counted in steps of one run."""

    def __init__(self, name: str, runs: int, steps: int, unit: str = "steps") -> None:
        self.name, self.runs, self.steps, self.unit = name, runs, steps, unit
        self.runs_done = self.steps_done = self.steps_trained = 0
        self.groups: dict[int, tuple[int, int]] = {}  # the runs and the steps that each has done
        self.lock = threading.RLock()
        self.began = self.printed = time.monotonic()
        self.bar = Bar(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
        )
        self.task = self.bar.add_task(f"{name}: compiling", total=1)

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar.disable:
            say(self.line())
        else:
            self.bar.stop()

    def advance(self, group: int, runs: int = 0, steps: int = 0) -> None:
        with self.lock:
            runs_before, steps_before = self.groups.get(group, (0, 0))
            self.reached(group, runs_before + runs, steps_before + steps)

    def trained(self, group: int, steps: int) -> None:
        """As `advance`, for steps that count towards the rate."""
        with self.lock:
            if not self.steps_trained:
                self.began = time.monotonic()  # the first compilation says nothing about the rate
            self.steps_trained += steps
            self.advance(group, steps=steps)

    def reached(self, group: int, runs: int, steps: int) -> None:
        """Set a group's totals, which also count restored work and that of other processes."""
        with self.lock:
            runs_before, steps_before = self.groups.get(group, (0, 0))
            self.groups[group] = runs, steps
            self.runs_done += runs - runs_before
            self.steps_done += steps - steps_before
            self.bar.update(self.task, completed=self.share(), description=self.line())
            if self.bar.disable and time.monotonic() - self.printed > SECONDS_BETWEEN_LINES:
                self.printed = time.monotonic()
                say(self.line())

    def share(self) -> float:
        return self.steps_done / self.steps if self.steps else self.runs_done / max(self.runs, 1)

    def line(self) -> str:
        text = f"{self.name}: {self.share():.0%}, {self.runs_done:,}/{self.runs:,} runs"
        elapsed = time.monotonic() - self.began
        if not self.steps_trained or elapsed < 1:
            return text
        rate = self.steps_trained / elapsed
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        return f"{text}, {speed} {self.unit}/s, {duration((self.steps - self.steps_done) / rate)} left"
