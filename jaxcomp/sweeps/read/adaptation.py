"""The mean reward on each step of an episode, of trained agents and of reference agents."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp import loops
from jaxcomp.errors import UsageError
from jaxcomp.protocol import Learner, State
from jaxcomp.support.compiler import hasty_jit
from jaxcomp.sweeps.read.trained import Programs, Trained, TrainedFolder
from jaxcomp.sweeps.store.state import keys

MOST_SEEDS, EPISODES, MOST_STEPS = 16, 256, 100_000  # the last of one run, so that long episodes are fewer
FIRST_STEPS = 2000  # of an episode


class Played(NamedTuple):
    """Means over some evaluation episodes. Outside a program, each has a first axis of seeds."""

    rewards: Any
    """`[T]`, and NaN where every episode has ended."""
    total: Any


class Curves(NamedTuple):
    """Of one cell."""

    played: Played
    seeds: np.ndarray
    diverged: np.ndarray  # the further seeds, which cannot be played
    references: Mapping[str, Learner]
    streams: np.ndarray  # each run's `[init_seed, order_seed]`
    is_trained: bool
    task: Hashable  # equal for cells that play one task


def mean_rewards(learner: Learner, state: State) -> Played:
    with loops.first_steps(FIRST_STEPS):
        (length,) = jax.eval_shape(lambda: learner.transcript(state, jnp.int32(0)))["played"].shape
        episodes = jnp.arange(min(max(MOST_STEPS // length, 1), EPISODES))
        played = jax.vmap(lambda episode: learner.transcript(state, episode))(episodes)
    rewards, where = played["reward"], played["played"]
    return Played(rewards.mean(axis=0, where=where), rewards.sum(axis=1, where=where).mean())


def curves(sweep: TrainedFolder, cells: Sequence[Mapping[str, Any]]) -> list[Curves | None]:
    """For each cell, given by its values of the plan's keys. None if it has no episodes or no kept run."""
    if not sweep.has_rewards:
        return [None] * len(cells)
    plan, programs = sweep.plan, Programs(mean_rewards)

    @cache
    def playable(group: int) -> Trained | None:
        survivors = np.setdiff1d(sweep.kept.finished(group), sweep.diverged(group))
        numbers = np.intersect1d(survivors, sweep.runs(group))
        if len(numbers) < len(survivors):
            raise UsageError("It kept the weights of only its best runs, which would flatter it.")
        if not numbers.size:
            return None
        trained = Trained(sweep, group, numbers, {})
        sweep.require_unchanged(group)
        return None if trained.unknowable(lambda *run: mean_rewards(*run)._asdict()) else trained

    def play(group: int, cell: int) -> Curves | None:
        if not (trained := playable(group)):
            return None
        width, finished = len(plan.cells(group)), sweep.kept.finished(group)
        seeds = finished[finished % width == cell][:MOST_SEEDS]
        numbers = np.setdiff1d(seeds, sweep.diverged(group))
        if not numbers.size:
            return None
        engine, program = programs.of(trained.learner, len(numbers))
        chunks = [engine.apply(program, batch, state) for _, batch, state in trained.chunks(engine, numbers)]
        streams = np.array([plan.streams(group, cell, seed) for seed in numbers // width])
        learner = trained.group.learners[cell]
        references = learner.reference_agents()
        task = tuple(references.values()) or getattr(learner, "task", None)
        played = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
        diverged = np.setdiff1d(seeds, numbers) // width
        return Curves(played, numbers // width, diverged, references, streams, trained.is_stored, task)

    return [play(*plan.matching(values)[0]) for values in cells]


def play_references(learners: Mapping[str, Learner], streams: np.ndarray) -> dict[str, Played]:
    """On the episodes of the runs with these streams. One compiles while the next is traced."""

    def play(learner: Learner, streams: jax.Array) -> Played:
        return jax.lax.map(lambda seeds: mean_rewards(learner, learner.init(keys(seeds))), streams)

    seeds = streams.astype(np.uint32)
    with ThreadPoolExecutor() as pool:
        programs = {
            name: pool.submit(hasty_jit(play).lower(x, seeds).compile) for name, x in learners.items()
        }
        played = {name: program.result()(learners[name], seeds) for name, program in programs.items()}
    return {name: jax.device_get(each) for name, each in played.items()}
