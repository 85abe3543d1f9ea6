"""How a sweep's runs are numbered, and the arithmetic of sharing them out."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Span(NamedTuple):
    """Consecutive runs of one group. Every file of a sweep is named after the span that it holds."""

    group: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def name(self) -> str:
        return f"g{self.group}-{self.start:06d}-{self.stop:06d}"

    def overlaps(self, other: "Span") -> bool:
        return self.group == other.group and self.start < other.stop and other.start < self.stop

    def contains(self, other: "Span") -> bool:
        return self.group == other.group and self.start <= other.start and other.stop <= self.stop

    def without(self, others: Iterable["Span"]) -> list["Span"]:
        """The pieces that none of `others` covers."""
        pieces, start = [], self.start
        for other in sorted(filter(self.overlaps, others)):
            pieces.append(Span(self.group, start, other.start))
            start = max(start, other.stop)
        return [piece for piece in [*pieces, Span(self.group, start, self.stop)] if piece.size > 0]

    def cut(self, size: int, along: Iterable["Span"] = ()) -> Iterator["Span"]:
        """Pieces of at most `size` runs, none of which straddles an end of a span in `along`."""
        ends = {end for other in filter(self.overlaps, along) for end in (other.start, other.stop)}
        inner = sorted(end for end in ends if self.start < end < self.stop)
        for start, stop in itertools.pairwise([self.start, *inner, self.stop]):
            for first in range(start, stop, size):
                yield Span(self.group, first, min(first + size, stop))

    def shard(self, index: int, count: int) -> "Span":
        """One of `count` equal shares. They rotate with the group, so that small groups spread out too."""
        turn = (index + self.group) % count
        return Span(self.group, *(self.start + self.size * i // count for i in (turn, turn + 1)))


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and merged[-1].group == span.group and span.start <= merged[-1].stop:
            merged[-1] = merged[-1]._replace(stop=max(span.stop, merged[-1].stop))
        else:
            merged.append(span)
    return merged


def stream_seeds(values: Mapping[str, Any], seed: int) -> list[int]:
    """A run's `[init_seed, order_seed]`. Each is its own seed, unless its settings fix it."""
    return [seed if values[key] is None else values[key] for key in ("init_seed", "order_seed")]


@dataclass(frozen=True)
class Plan:
    """A sweep's resolved config.

    Each combination of the grid's static values is a *group*, with one compiled program. Each combination
    of its traced values is a *cell*. Within a group, run number `seed * len(cells) + cell` is that seed in
    that cell, so more seeds never renumber a run.
    """

    experiment: str
    parts: dict[str, str]
    settings: dict[str, Any]
    grid: dict[str, list[Any]]
    traced: list[str]
    source: str | None
    code: dict[str, str]  # a digest of each of the user's modules
    numerics: dict[str, Any] = field(default_factory=dict)  # JAX's options that change results

    def _combinations(self, traced: bool) -> list[dict[str, Any]]:
        axes = {key: values for key, values in self.grid.items() if (key in self.traced) == traced}
        return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]

    @cached_property
    def groups(self) -> list[dict[str, Any]]:
        return self._combinations(traced=False)

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        return self._combinations(traced=True)

    def values(self, group: int, cell: int) -> dict[str, Any]:
        return {**self.settings, **self.groups[group], **self.cells[cell]}

    def spans(self, seeds: range) -> list[Span]:
        """All runs of these seeds: one span for each group."""
        width = len(self.cells)
        return [Span(group, seeds.start * width, seeds.stop * width) for group in range(len(self.groups))]

    def runs(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        """The seed and the cell of each run."""
        return np.divmod(np.arange(span.start, span.stop), len(self.cells))

    def labels(self, span: Span) -> dict[str, list[Any]]:
        """The grid's values for each run."""
        runs = [self.groups[span.group] | self.cells[cell] for cell in self.runs(span)[1]]
        return {key: [run[key] for run in runs] for key in self.grid}

    def describe(self, span: Span) -> str:
        first, last = span.start // len(self.cells), (span.stop - 1) // len(self.cells)
        seeds = f"seed {first}" if first == last else f"seeds {first}:{last + 1}"
        return ", ".join([seeds, *(f"{key}={value}" for key, value in self.groups[span.group].items())])
