"""Messages and progress, all on standard error."""

import sys
import time
from functools import cache
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


say_once = cache(say)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


class Progress:
    """A bar on a terminal, and a plain line now and then elsewhere. Work is counted in steps of one run."""

    def __init__(self, name: str, runs: int, steps: int) -> None:
        self.name, self.runs, self.steps = name, runs, steps
        self.runs_done = self.steps_done = self.steps_trained = 0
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

    def trained(self, steps: int) -> None:
        if not self.steps_trained:
            self.began = time.monotonic()  # the first compilation says nothing about the rate
        self.steps_trained += steps
        self.reached(self.runs_done, self.steps_done + steps)

    def reached(self, runs: int, steps: int) -> None:
        """Set the totals, which also count restored work and that of other processes."""
        self.runs_done, self.steps_done = runs, steps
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
        return f"{text}, {rate:,.0f} steps/s, {duration((self.steps - self.steps_done) / rate)} left"
