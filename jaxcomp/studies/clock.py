"""How far `jaxcomp reproduce` has got as a whole, and how long it has left."""

from collections.abc import Mapping

from jaxcomp.support.progress import duration

# The longer experiments' seconds at the laptop scale, on 2 cores of a Zen 4 with empty caches (one run).
LAPTOP_SECONDS: dict[str, float] = {
    "bandit-gp": 34,
    "bandit-meta-rl": 92,
    "bandit-pairings": 36,
    "bandit-recipes": 38,
    "lookup-automaton": 36,
    "lookup-evolution": 50,
    "lookup-haystack": 115,
    "lookup-length": 48,
    "lookup-open-bits": 41,
    "lookup-open-depth": 39,
    "rl2-bandit": 37,
}
USUAL_SECONDS = 20.0  # the mean of the rest
TRUSTED_SECONDS = 60.0  # the expected times count as much as this much of the machine's own


class Clock:
    """Scales the experiments' expected seconds by how long the finished ones have really taken."""

    def __init__(self, expected: Mapping[str, float], unfinished: set[str]) -> None:
        self.total = sum(expected.values())
        self.left = {name: expected[name] for name in unfinished}
        self.taken = self.foreseen = TRUSTED_SECONDS

    def finished(self, name: str, seconds: float) -> None:
        if name in self.left:
            self.taken += seconds
            self.foreseen += self.left.pop(name)

    def __str__(self) -> str:
        left = sum(self.left.values())
        if not left:
            return "100% of all done"
        seconds = left * self.taken / self.foreseen
        return f"{1 - left / self.total:.0%} of all done, about {duration(seconds)} left"
