"""Final weights: which to keep, and getting a trained model back."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp.errors import UsageError
from jaxcomp.protocol import has_nan
from jaxcomp.sweep import arrays, devices
from jaxcomp.sweep.engine import state_shapes, unwrap, wrap
from jaxcomp.sweep.plan import Plan, Span
from jaxcomp.sweep.progress import say
from jaxcomp.sweep.settings import Schema
from jaxcomp.sweep.store import Folder, read_table


class Keeper:
    """Saves the weights of all runs, of none, or of those that are among the best K so far."""

    def __init__(self, folder: Folder, plan: Plan) -> None:
        self.folder, self.keep, self.best_by = folder, plan.settings["keep_weights"], plan.settings["best_by"]
        self.best: list[tuple[float, Span]] = []
        self.prune()

    def save(self, span: Span, weights: Any, metrics: dict[str, np.ndarray]) -> None:
        kept = [span]
        if isinstance(self.keep, int):
            self._rank(span, metrics[self.best_by.removeprefix("-")])
            kept = [run for _, run in self.best if span.contains(run)]
        flat = arrays.flatten(weights)
        for runs in kept if flat else []:
            rows = slice(runs.start - span.start, runs.stop - span.start)
            arrays.save(
                self.folder, self.folder.path / "weights" / runs.name, {k: v[rows] for k, v in flat.items()}
            )

    def prune(self) -> None:
        """Rank all finished runs, those of other processes too, and drop the weights of the beaten."""
        if not isinstance(self.keep, int):
            return
        self.best, ranked = [], []
        for span, path in self.folder.entries("results"):
            if (table := read_table(path)) is not None:
                self._rank(span, table[self.best_by.removeprefix("-")].to_numpy())
                ranked.append(span)
        best = {run for _, run in self.best}
        for run, path in self.folder.entries("weights"):
            if run not in best and not run.without(ranked):
                self.folder.remove(path)

    def _rank(self, span: Span, values: np.ndarray) -> None:
        # Ties go to the lower run number, so the best K are the same in whatever order runs finish.
        costs = values if self.best_by.startswith("-") else -values
        runs = [(float(cost), run) for cost, run in zip(costs, span.cut(1), strict=True) if np.isfinite(cost)]
        self.best = sorted(self.best + runs)[: self.keep]


def restore(folder: str | os.PathLike[str], /, seed: int, **cell: Any) -> Any:
    """The trained model of one run. Keywords give its value of each grid key, or where data now lie."""
    devices.configure()
    store = Folder(folder)
    plan = store.plan()
    schema = Schema(plan.parts, plan.source)
    given = {key: schema.parse(key, value) for key, value in cell.items()}
    moved = {key: given.pop(key) for key in cell if schema.settings[key].is_location and key not in plan.grid}
    run = _find_run(plan, seed, given)
    if not any(span.contains(run) for span in store.spans("results")):
        raise UsageError(f"{store.path} has no finished run with {plan.describe(run)}. See `jaxcomp status`.")
    for span, path in store.entries("weights", run):
        if (flat := arrays.read(path)) is None:
            raise UsageError(f"{path} is damaged. Run the sweep again to redo its runs.")
        learner = schema.build(plan.values(run.group, run.start % len(plan.cells)) | moved)
        schema.modules.compare(plan.code, store.path)
        like = jax.eval_shape(learner.weights, state_shapes(learner))
        rows = arrays.unflatten(flat, jax.eval_shape(unwrap, like), span.size)
        row = run.start - span.start
        weights = jax.tree.map(lambda x, row=row: jnp.asarray(x[row]), rows)
        if has_nan(weights):
            say(f"Warning: {plan.describe(run)} diverged, and its weights hold NaN.")
        return learner.model(wrap(weights, like))
    raise UsageError(
        f"The weights of {plan.describe(run)} were not kept (keep_weights={plan.settings['keep_weights']}). "
        "Run that seed again in another folder, with --set keep_weights=all."
    )


def _find_run(plan: Plan, seed: int, given: dict[str, Any]) -> Span:
    for key, value in given.items():
        if value not in (values := plan.grid.get(key, [plan.settings.get(key)])):
            raise UsageError(f"{value!r} is no value of {key} in this sweep. Choose from: {values}.")
    cell = {key: values[0] for key, values in plan.grid.items() if len(values) == 1} | given
    if missing := [key for key in plan.grid if key not in cell]:
        raise UsageError(f"Say which run you mean, as in {missing[0]}={plan.grid[missing[0]][0]!r}.")
    group = plan.groups.index({key: cell[key] for key in plan.groups[0]})
    number = int(seed) * len(plan.cells) + plan.cells.index({key: cell[key] for key in plan.cells[0]})
    return Span(group, number, number + 1)
