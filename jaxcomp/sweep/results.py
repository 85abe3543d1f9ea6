"""Reading a sweep, finished or not. Nothing here imports JAX."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jaxcomp.sweep.claims import is_held
from jaxcomp.sweep.plan import Span, union
from jaxcomp.sweep.progress import say
from jaxcomp.sweep.store import Folder, is_whole, read_table

MOST_DETAILS = 10


def load(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """One row for each finished run: `seed`, `status`, the grid's values and the metrics."""
    return _read(Folder(folder), "results", ["seed"])


def load_curves(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Like `load`, with a row for each `step` at which a finished run was evaluated."""
    return _read(Folder(folder), "curves", ["seed", "step"])


def settings(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings that all runs share."""
    return Folder(folder).plan().settings


def _read(folder: Folder, kind: str, order: list[str]) -> pd.DataFrame:
    plan, tables = folder.plan(), []
    for span in folder.spans("results"):
        if (table := read_table(path := folder.table(kind, span))) is not None:
            tables.append(table)
        else:
            say(
                f"{path} is damaged, so {plan.describe(span)} are left out. Run the sweep again to redo them."
            )
    if not tables:
        return pd.DataFrame(columns=["seed", "status", *plan.grid, *order[1:]])
    frame = pa.concat_tables(tables, promote_options="permissive").to_pandas()
    return frame.sort_values([*plan.grid, *order], ignore_index=True)


def damaged_files(folder: Folder, span: Span, weights: list[tuple[Span, Path]]) -> list[Path]:
    """Those of a finished span's files that cannot be trusted."""
    tables = [folder.table(kind, span) for kind in ("results", "curves")]
    # Weights that vanish meanwhile were dropped for better ones.
    broken = [path for runs, path in weights if span.overlaps(runs) and not is_whole(path) and path.exists()]
    return [path for path in tables if not is_whole(path)] + broken


def summary(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """For each grid cell: how many runs there are, how many diverged, and the means of the others."""
    frame, keys = load(folder), list(Folder(folder).plan().grid)
    metrics = [column for column in frame if column not in ("seed", "status", *keys)]
    cells = frame.groupby(keys or (lambda row: 0), dropna=False)
    counts = cells["status"].agg(runs="size", diverged=lambda status: (status == "diverged").sum())
    table = pd.concat([counts, cells[metrics].mean()], axis=1)
    return table.reset_index(drop=not keys)


def status(path: str | os.PathLike[str]) -> str:
    """How many runs are done, running, failed and missing, and which."""
    folder = Folder(path)
    plan, weights = folder.plan(), folder.entries("weights")
    spans: dict[str, list[Span]] = {"done": [], "running": [], "failed": []}
    details, diverged = [], 0
    # Claims are read first: a run that finishes meanwhile then counts as done, and never as missing.
    claims = [(span, is_held(folder, span), _note(path)) for span, path in folder.entries("claims")]
    for span, path in folder.entries("results"):
        if broken := damaged_files(folder, span, weights):
            spans["failed"].append(span)
            details.append(f"failed: {plan.describe(span)}: {broken[0]} is damaged")
        elif (table := read_table(path)) is not None:
            spans["done"].append(span)
            diverged += table["status"].to_pylist().count("diverged")
    for span, held, note in claims:
        if note and span.without(spans["done"] + spans["failed"]) == [span]:
            owner, _, failure = note.partition("\n")
            spans["running" if held else "failed"].append(span)
            why = owner if held else failure or f"{owner} died"
            details.append(f"{'running' if held else 'failed'}: {plan.describe(span)}: {why}")
    for span, path in folder.entries("checkpoints"):
        if not is_whole(path) and path.exists():
            details.append(f"damaged: {plan.describe(span)}: {path}")
        elif span.without(spans["done"]):
            details.append(f"saved: {plan.describe(span)}: at step {int(path.name.partition('@')[2]):,}")
    known = [span for each in spans.values() for span in each]
    spans["missing"] = union(piece for span in folder.requested(plan) for piece in span.without(known))
    details += [f"missing: {plan.describe(span)}" for span in spans["missing"]]
    counts = {name: sum(span.size for span in each) for name, each in spans.items()}
    lines = [f"{plan.experiment}: {sum(counts.values())} runs"]
    lines += [
        f"{name:8} {n}" + (f" ({diverged} diverged)" if name == "done" else "") for name, n in counts.items()
    ]
    more = [f"and {len(details) - MOST_DETAILS} more"] if len(details) > MOST_DETAILS else []
    return "\n".join(lines + details[:MOST_DETAILS] + more)


def _note(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except FileNotFoundError:  # released since it was listed
        return ""
