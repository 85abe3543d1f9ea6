"""Reading a sweep's finished runs. Nothing here imports JAX."""

import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxcomp.sweeps import digests, parquet
from jaxcomp.sweeps.plan import Span
from jaxcomp.sweeps.progress import say
from jaxcomp.sweeps.store import Folder


class Stored(NamedTuple):
    """The rows that one file gives for the runs of `span`. A damaged file has no table."""

    span: Span
    path: Path
    table: pa.Table | None


def load(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """One row for each finished run: `seed`, `status`, the grid's values and the metrics."""
    return _read(Folder(folder), "results", ["seed"])


def load_curves(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Like `load`, with a row for each `step` at which a finished run was evaluated."""
    return _read(Folder(folder), "curves", ["seed", "step"])


def settings(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings that all runs share."""
    return Folder(folder).plan().settings


def tables(folder: Folder, kind: str = "results") -> Iterator[Stored]:
    """Each finished run once. Merged folders may hold one in several tables, and then the first counts."""
    reached: dict[int, int] = {}
    for whole in folder.spans("results"):
        span = whole._replace(start=max(whole.start, reached.get(whole.group, 0)))
        if span.size <= 0:
            continue
        table = parquet.read(path := folder.table(kind, whole))
        if table is not None:
            reached[span.group] = span.stop
            if span != whole:  # a table of curves lists all its runs for each step
                table = table.filter(np.arange(len(table)) % whole.size >= span.start - whole.start)
        yield Stored(span, path, table)


def _read(folder: Folder, kind: str, order: list[str]) -> pd.DataFrame:
    plan, intact = folder.plan(), []
    for span, path, table in tables(folder, kind):
        if table is None:
            say(f"{path} is damaged and left out. Run the sweep again to redo {plan.describe(span)}.")
        else:
            intact.append(table)
    if not intact:
        return pd.DataFrame(columns=["seed", "status", *plan.keys, *order[1:]])
    frame = pa.concat_tables(intact, promote_options="permissive").to_pandas()
    if kind == "results" and plan.keys and frame.duplicated([*plan.keys, "seed"]).any():
        say(
            f"Warning: {folder.path} holds some runs twice, and may lack others. "
            "Folders whose grids differ, even in order, cannot be merged. Use each by itself."
        )
    return frame.sort_values([*plan.keys, *order], ignore_index=True)


def damaged_files(folder: Folder, span: Span, weights: list[tuple[Span, Path]]) -> list[Path]:
    """Those of a finished span's files that cannot be trusted. `weights` are that folder's entries."""
    first, last = (bisect_left(weights, ((span.group, end),)) for end in (span.start, span.stop))
    own = [path for runs, path in weights[first:last] if span.contains(runs)]
    both = folder.table("results", span), folder.table("curves", span)
    broken = [path for path in both if not parquet.is_intact(path)]
    # Weights that vanish meanwhile were dropped for better ones.
    return broken + [path for path in own if not digests.folder_is_intact(path) and path.exists()]


def outcomes(metrics: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each run's status, and the metrics with those of diverged runs blanked."""
    values = np.array(list(metrics.values()))
    # A NaN in the weights blanks every metric. One NaN among numbers is only a value that is missing.
    diverged = np.isnan(values).all(axis=0) | np.isinf(values).any(axis=0)
    blanked = dict(zip(metrics, np.where(diverged, np.nan, values), strict=True))
    return np.where(diverged, "diverged", "ok"), blanked


def summary(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """For each grid cell: how many runs there are, how many diverged, and the means of the others."""
    frame, keys = load(folder), Folder(folder).plan().keys
    metrics = [column for column in frame if column not in ("seed", "status", *keys)]
    cells = frame.groupby(keys or (lambda row: 0), dropna=False)
    counts = cells["status"].agg(runs="size", diverged=lambda status: (status == "diverged").sum())
    table = pd.concat([counts, cells[metrics].mean()], axis=1)
    return table.reset_index(drop=not keys, allow_duplicates=True)  # a key may be named `runs`
