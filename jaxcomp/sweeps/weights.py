"""Final weights: which to keep, and getting a trained model back."""

import os
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp.errors import UsageError
from jaxcomp.protocol import Learner, has_nan
from jaxcomp.sweeps import arrays, devices
from jaxcomp.sweeps.experiment import SEED_LIMIT
from jaxcomp.sweeps.kept import ELSEWHERE, Kept
from jaxcomp.sweeps.plan import Plan, Span, stream_seeds, union
from jaxcomp.sweeps.progress import say, say_once
from jaxcomp.sweeps.results import tables
from jaxcomp.sweeps.schema import Schema
from jaxcomp.sweeps.settings import Setting
from jaxcomp.sweeps.state import Arrays, MergedLeaves, flatten, keys, pick, size_in_bytes, unflatten
from jaxcomp.sweeps.store import Folder

SEED = Setting("seed", int, 0, low=0, high=SEED_LIMIT - 1)
SAMPLE = Setting("sample", int, 0, low=0)
Ranking = list[tuple[float, Span]]  # runs with their costs, the best first


class Keeper:
    """Saves the weights of all runs, of none, or of those that are among the best K so far."""

    def __init__(self, folder: Folder, plan: Plan) -> None:
        self.folder, self.keep, self.best_by = folder, plan.settings["keep_weights"], plan.settings["best_by"]
        self.best: Ranking | None = None  # read from the folder when first needed
        self.lock = threading.Lock()

    def save(self, span: Span, weights: Arrays, metrics: dict[str, np.ndarray]) -> None:
        kept = [span]
        if isinstance(self.keep, int):
            with self.lock:
                earlier = self._rank_finished()[0] if self.best is None else self.best
                self.best = self._rank(earlier, span, metrics[self.best_by.removeprefix("-")])
                kept = [run for _, run in self.best if span.contains(run)]
        for runs in kept:
            rows = slice(runs.start - span.start, runs.stop - span.start)
            part = {name: array[rows] for name, array in weights.items()}
            arrays.save(self.folder, self.folder.path / "weights" / runs.name, part)

    def prune(self) -> None:
        """Rank all finished runs, those of other processes too, and drop the weights of the beaten."""
        if not isinstance(self.keep, int) or len(self.folder.spans("weights")) <= self.keep:
            return
        self.best, ranked = self._rank_finished()
        best = {run for _, run in self.best}
        for run, path in self.folder.entries("weights"):
            if run not in best and not run.without(ranked):
                self.folder.remove(path)

    def _rank_finished(self) -> tuple[Ranking, list[Span]]:
        """The best of the finished runs, and which runs those were chosen from."""
        best: Ranking = []
        ranked = []
        for span, _, table in tables(self.folder):
            if table is not None:
                best = self._rank(best, span, table[self.best_by.removeprefix("-")].to_numpy())
                ranked.append(span)
        return best, union(ranked)

    def _rank(self, best: Ranking, span: Span, values: np.ndarray) -> Ranking:
        # Ties go to the lower run number, so the best K are the same in whatever order runs finish.
        costs = values if self.best_by.startswith("-") else -values
        runs = [(float(cost), run) for cost, run in zip(costs, span.cut(1), strict=True) if np.isfinite(cost)]
        return sorted(best + runs)[: self.keep]


def restore(folder: str | os.PathLike[str], /, seed: int, **cell: Any) -> Any:
    """The trained model of one run. Keywords give its value of each grid key, or where data now lie."""
    devices.configure()
    store, seed = Folder(folder), SEED.parse(seed)
    plan = store.plan()
    devices.check_numerics(plan.numerics, store.path)
    schema = Schema(plan.parts, plan.source)
    sample = {"sample": SAMPLE.parse(cell.pop("sample"))} if plan.sampled and "sample" in cell else {}
    cell = {schema.key(name): value for name, value in cell.items()}
    given = {key: schema.parse(key, value) for key, value in cell.items()}
    moved = {key: given.pop(key) for key in cell if schema.settings[key].is_location and key not in plan.keys}
    run = _find_run(plan, seed, given | sample, schema.defaults())
    if not any(span.contains(run) for span in store.spans("results")):
        raise UsageError(f"{store.path} has no finished run with {plan.describe(run)}. See `jaxcomp status`.")
    values = plan.values(run.group, plan.runs(run)[1][0])
    learner = schema.build(values | moved)
    schema.modules.compare(plan.code, store.path, say_once)
    like = initial_weights(learner, stream_seeds(values, seed))
    weights = _read(Kept(store), run, like)
    if has_nan(weights):
        say(f"Warning: {plan.describe(run)} diverged, and its weights hold NaN.")
    return learner.model(unflatten(weights, like))


def initial_weights(learner: Learner, seeds: list[int]) -> Any:
    """The form of a run's weights. Only their shapes are computed, unless their structure holds closures."""

    def make() -> Any:
        return learner.weights(learner.init(keys(jnp.array(seeds, jnp.uint32))))

    # Closures differ from one trace to the next, and those of a finished trace may not be callable.
    first, second = jax.eval_shape(lambda: make()), jax.eval_shape(lambda: make())
    return first if len({jax.tree.structure(first), jax.tree.structure(second)}) == 1 else make()


def _read(kept: Kept, run: Span, like: Any) -> Arrays:
    is_empty = not size_in_bytes(jax.eval_shape(flatten, like))
    stored = {} if is_empty else kept.rows(run.group, np.array([run.start]))
    try:
        return {name: jnp.asarray(array[0]) for name, array in pick(stored, like, 1).items()}
    except MergedLeaves as error:
        path = kept.folder.entries("weights", run)[0][1]
        raise UsageError(f"{path} is damaged: {error}. {ELSEWHERE}.") from None


def _find_run(plan: Plan, seed: int, given: dict[str, Any], defaults: dict[str, Any]) -> Span:
    drawn = {key: value for key, value in given.items() if key in plan.keys and key not in plan.grid}
    for key, value in given.items():
        values = plan.grid.get(key, [plan.settings.get(key, defaults.get(key))])
        if key not in drawn and value not in values:
            raise UsageError(f"{value!r} is no value of {key} in this sweep. Choose from: {values}.")
    if missing := [key for key, values in plan.grid.items() if key not in given and len(values) > 1]:
        raise UsageError(f"Say which run you mean, as in {_keyword(missing[0], plan.grid[missing[0]][0])}.")
    found = plan.matching(given)
    if not found:
        raise UsageError(f"No sample of this sweep has {drawn}. The results list them.")
    if len(found) > 1:
        raise UsageError("Say which run you mean, as in sample=0.")
    return plan.run(*found[0], seed)


def _keyword(key: str, value: Any) -> str:
    return f"{key}={value!r}" if key.isidentifier() else f"**{ ({key: value}) }"
