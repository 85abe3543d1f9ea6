"""A sweep's trained runs, put back on the devices under any settings that leave their weights' shapes."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp.errors import UsageError
from jaxcomp.protocol import Learner
from jaxcomp.support.compiler import hasty_jit
from jaxcomp.support.failures import explained
from jaxcomp.support.progress import say
from jaxcomp.sweeps.plan.classes import part_name
from jaxcomp.sweeps.plan.experiment import Experiment
from jaxcomp.sweeps.plan.modules import add_source, find
from jaxcomp.sweeps.plan.plan import Plan, Span
from jaxcomp.sweeps.plan.resolve import MOST_CELLS, parse_axis
from jaxcomp.sweeps.plan.schema import COLUMNS, Schema
from jaxcomp.sweeps.run import devices
from jaxcomp.sweeps.run.engine import Batch, Engine, Program
from jaxcomp.sweeps.run.group import Group
from jaxcomp.sweeps.run.observe import has_changed, mention_changes
from jaxcomp.sweeps.store.finished import tables
from jaxcomp.sweeps.store.folder import Folder
from jaxcomp.sweeps.store.kept import Kept
from jaxcomp.sweeps.store.layout import Layout, weight_shapes
from jaxcomp.sweeps.store.state import Arrays, any_state, flatten, keys, size_in_bytes, unflatten


class Trained:
    """Some runs of one group, by their numbers, with `changes` to their settings."""

    def __init__(
        self, sweep: "TrainedFolder", index: int, numbers: np.ndarray, changes: Mapping[str, Any]
    ) -> None:
        self.kept, self.numbers, self.changes = sweep.kept, numbers, changes
        self.group = Group(sweep.plan, index, sweep.schema, changes)
        self.learner = self.group.learner
        sweep.check_shapes(index, changes)
        self.layout, self.is_stored = sweep.layout(self.learner), sweep.is_stored(index)

    def _stored(self, numbers: np.ndarray) -> Arrays:
        if not self.is_stored:
            return {}
        stored = self.kept.rows(self.group.index, numbers)
        state = self.layout.state_in(stored)
        if state and not self.layout.lacking(state):
            return state
        return state | self.layout.weights_in(stored, len(numbers))

    def unknowable(self, function: Callable[[Learner, Any], Arrays]) -> set[str]:
        """The results of `function` that need more of the final state than was kept."""
        lost = self.layout.lacking(self._stored(self.numbers[:1])) if self.is_stored else set()
        return self.layout.reading(lost, function)

    def chunks(self, engine: Engine, runs: np.ndarray) -> Iterator[tuple[np.ndarray, Batch, Arrays]]:
        """The numbers, the batch and the final state of as many of `runs` at a time as the engine takes."""
        for first in range(0, len(runs), engine.runs):
            numbers = runs[first : first + engine.runs]
            batch = self.group.place(engine, numbers)
            yield numbers, batch, engine.init(batch) | engine.put(self._stored(numbers), batch.slots)

    def apply_to_first(self, function: Callable[[Learner, Any], Arrays]) -> Arrays:
        """`function` of its first run. In one program, the part of `init` that was stored costs nothing."""
        seed, cell = divmod(int(self.numbers[0]), len(self.group.cells))
        seeds = np.array(self.group.plan.streams(self.group.index, cell, seed), np.uint32)
        stored = {name: rows[0] for name, rows in self._stored(self.numbers[:1]).items()}

        @jax.default_matmul_precision("float32")
        def apply(learner: Learner, seeds: jax.Array, stored: Arrays) -> Arrays:
            first = learner.init(keys(seeds))
            return function(learner, unflatten(flatten(first) | stored, first))

        return jax.device_get(hasty_jit(apply)(self.group.learners[cell], seeds, stored))

    def labels(self, numbers: np.ndarray, shown: Mapping[str, Any]) -> dict[str, Any]:
        """The seed and the grid's values. A key holds the value in use, beside that in training."""
        plan = self.group.plan
        seeds, cells = np.divmod(numbers, len(self.group.cells))
        labels: dict[str, Any] = {"seed": seeds}
        for key, values in plan.cell_labels(self.group.index, cells).items():
            labels[f"trained_{key}" if key in self.changes else key] = values
        changed = [key for key in self.changes if key in shown or key in plan.keys]
        return labels | {key: [self.changes[key]] * len(numbers) for key in changed}


class TrainedFolder:
    """A folder that is only read. `settings`, `grid` and `task` are changes, as a user gave them."""

    def __init__(self, folder: Any, settings: Any = None, grid: Any = None, task: Any = None) -> None:
        devices.configure()
        self.kept = Kept(Folder(folder))
        self._layouts: dict[Any, Layout] = {}
        self._unchanged: set[int] = set()
        self.plan, self.path = self.kept.plan, self.kept.folder.path
        devices.check_numerics(self.plan.numerics, self.path)
        self.schema = self._as_trained = Schema.of(self.plan)
        defaults: dict[str, Any] = {}
        if task is not None:
            self.schema, defaults = _with_task(self.plan, self._as_trained, part_name("task", task))
        wanted = Experiment.blank().override(settings=settings, grid=grid).with_keys(self.schema.key)
        for key in [*wanted.settings, *wanted.grid]:
            if key in (self.schema.keys[name] for name in self.schema.keys if name.startswith("sweep.")):
                raise UsageError(f"'{key}' is a setting of training. Change one of the task's instead.")
        self.settings = {key: self.schema.parse(key, value) for key, value in wanted.settings.items()}
        self.grid = {key: parse_axis(self.schema, key, values) for key, values in wanted.grid.items()}
        self.settings = {
            key: value for key, value in defaults.items() if key not in self.grid
        } | self.settings
        if np.prod([float(len(values)) for values in self.grid.values()]) > MOST_CELLS:
            raise UsageError(f"The grid has too many cells. The limit is {MOST_CELLS:,}.")

    @property
    def is_changed(self) -> bool:
        return bool(self.settings or self.grid) or self.schema is not self._as_trained

    @cached_property
    def has_rewards(self) -> bool:
        """Whether its learner has transcripts with rewards, which one of a token task has not."""
        if self.schema.classes["learner"].transcript is Learner.transcript:
            return False
        learner = self._learner(0)
        return "reward" in jax.eval_shape(lambda own: own.transcript(any_state(own), jnp.int32(0)), learner)

    def _learner(self, index: int, changes: Mapping[str, Any] | None = None) -> Learner:
        """As it was trained, or with `changes` and the new task, reading its data from where they lie."""
        schema = self._as_trained if changes is None else self.schema
        moved = {key: value for key, value in self.settings.items() if self.schema.settings[key].is_location}
        return schema.build(self.plan.values(index, 0) | moved | dict(changes or {}), check=False)

    def layout(self, learner: Learner) -> Layout:
        """One for all learners that differ only in traced settings, since it takes long to find."""
        if (form := jax.tree.structure(learner)) not in self._layouts:
            self._layouts[form] = Layout(learner)
        return self._layouts[form]

    def require_unchanged(self, index: int) -> None:
        """Refuse a group whose code has been edited since it trained."""
        if index not in self._unchanged and has_changed(self.plan, index, self._learner(index)):
            raise UsageError("Its task or its learner now behaves otherwise than in training.")
        self._unchanged.add(index)

    def is_stored(self, index: int) -> bool:
        """Whether a group's runs need what was kept, and not only their `init`."""
        learner = self._learner(index)
        return bool((learner.steps or self.plan.origin) and size_in_bytes(weight_shapes(learner)))

    def check_shapes(self, index: int, changes: Mapping[str, Any]) -> None:
        def reshapes(changes: Mapping[str, Any]) -> bool:
            with explained(learner := self._learner(index, changes), "init"):
                return weight_shapes(learner) != weight_shapes(self._learner(index))

        if self.schema is not self._as_trained and reshapes(changes):
            raise UsageError(
                f"The task '{self.schema.parts['task']}' has other observations or actions than "
                f"'{self.plan.parts['task']}', so the weights would not fit. Set its sizes to match."
            )
        static = {key: value for key, value in changes.items() if not self.schema.settings[key].traced}
        if self.schema is self._as_trained and static and reshapes(static):
            keys = [key for key in static if len(static) == 1 or reshapes({key: static[key]})] or static
            named = " and ".join(f"{key}={static[key]}" for key in keys)
            raise UsageError(
                f"{named} would change the network's shape, so the weights would not fit. Drop it."
            )

    def runs(self, index: int, seeds: range | None = None) -> np.ndarray:
        """The numbers of a group's finished runs of these seeds, as far as their weights were to be kept."""
        numbers, width = self.kept.finished(index), len(self.plan.cells(index))
        if seeds:
            numbers = numbers[(seeds.start <= numbers // width) & (numbers // width < seeds.stop)]
        if not (numbers.size and self.is_stored(index)):
            return numbers
        if isinstance(self.plan.settings["keep_weights"], int):
            return numbers[self.kept.has(index, numbers)]
        self.kept.require(index, numbers)
        return numbers

    def diverged(self, index: int) -> np.ndarray:
        """The numbers of a group's runs that diverged."""
        return np.array([run.start for run in self._diverged if run.group == index], int)

    @cached_property
    def _diverged(self) -> list[Span]:
        return [
            run
            for span, _, table, _ in tables(self.kept.folder)
            if table is not None
            for run, status in zip(span.cut(1), table["status"].to_pylist(), strict=True)
            if status == "diverged"
        ]

    def trained(self, seeds: range | None = None) -> list[Trained]:
        """Every group in every cell of the grid of changes, all checked."""
        runs = {index: self.runs(index, seeds) for index in range(len(self.plan.groups))}
        found, keep = sum(map(len, runs.values())), self.plan.settings["keep_weights"]
        if not found:
            which = f" of seeds {seeds.start}:{seeds.stop}" if seeds else ""
            raise UsageError(
                f"{self.path} has no finished run{which} with its weights. See `jaxcomp status`."
            )
        for index in runs:
            mention_changes(self.kept.folder, index, self._learner(index))
        cells = [dict(zip(self.grid, each, strict=True)) for each in itertools.product(*self.grid.values())]
        trained = [
            Trained(self, index, numbers, self.settings | cell)
            for index, numbers in runs.items()
            for cell in cells
            if numbers.size
        ]
        wanted = self.plan.spans(seeds) if seeds else self.kept.folder.requested(self.plan)
        if left_out := max(sum(span.size for span in wanted) - found, 0):
            say(f"{left_out:,} runs are left out: they are not finished, or not kept (keep_weights={keep}).")
        return trained


def _with_task(plan: Plan, trained: Schema, name: str) -> tuple[Schema, dict[str, Any]]:
    """The schema with another task, and the defaults of that task's own settings by key.

    A setting that both tasks inherit from one declaration keeps the sweep's value.
    """
    if "task" not in trained.parts:
        raise UsageError(f"The learner '{trained.parts['learner']}' has no task to replace.")
    add_source(plan.source or str(Path.cwd()), [name])
    old, new = (
        getattr(cls, "__dataclass_fields__", {}) for cls in (trained.classes["task"], find("task", name))
    )
    keys = {full: key for full, key in trained.keys.items() if not full.startswith("task.")}
    for field in new:
        full = f"task.{field}"
        keys[full] = trained.keys.get(full, full if field in (*keys.values(), *COLUMNS) else field)
    stored = replace(plan, former=plan.former._replace(keys=keys))
    schema = Schema(plan.parts | {"task": name}, plan.source, stored)
    own = (keys[f"task.{field}"] for field in new if new[field] is not old.get(field))
    return schema, {key: schema.settings[key].default for key in own if key in schema.settings}


class Programs:
    """`function(learner, state, *args)` for chunks of runs, compiled anew only for other static settings."""

    def __init__(self, function: Callable[..., Any], *examples: Any, device: str = "auto") -> None:
        self.function, self.examples, self.local = function, examples, devices.find(device)
        self.latest: tuple[Any, Engine, Program] | None = None

    def of(self, learner: Learner, runs: int) -> tuple[Engine, Program]:
        """For at most `runs` runs at a time, or as many as fit."""
        form = jax.tree.structure(learner), runs
        while not self.latest or self.latest[0] != form:
            engine = Engine(learner, runs, None, self.local)
            program = engine.compile(self.function, *self.examples)
            if runs > len(self.local) and program.size > 0.8 * devices.free_bytes(self.local):
                runs //= 2
            else:
                self.latest = form, engine, program
        return self.latest[1:]
