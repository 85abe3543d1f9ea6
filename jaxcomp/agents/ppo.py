"""The preset for PPO (Schulman et al., 2017): fixed segments, and several passes over each.

A copy of the task whose episode ends starts a new one with a blank memory. For a task of several episodes,
that is when the last one ends.
"""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxcomp.agents import losses, optimisers
from jaxcomp.agents.actor import Actor
from jaxcomp.agents.agent import RETURNS_RATE, Agent, Params, State, Weights, explained_variance
from jaxcomp.agents.collectors.collector import Runner
from jaxcomp.agents.collectors.segments import Segments
from jaxcomp.agents.collectors.tasks import WholeTasks
from jaxcomp.agents.defaults import suited, usual_unroll
from jaxcomp.agents.losses import Batch, Outputs
from jaxcomp.agents.moments import ROUNDING, Moments, Normaliser
from jaxcomp.agents.network import NEAR_ZERO, Layers
from jaxcomp.errors import UsageError
from jaxcomp.metrics import Metric
from jaxcomp.protocol import AUTO, Keys, static, traced
from jaxcomp.tasks.finite.task import FiniteTask

STEPS_FOR_EACH_EVALUATED, USUAL_EPISODE, FEWEST_POINTS = 4, 200, 4
BOOSTED_SHARE = 0.3
LEAST_SPREAD = 0.3  # of the unit of advantages, as a share of the returns' deviation


class Carried(NamedTuple):
    runner: Runner | None
    """None where each update plays whole tasks."""
    update_size: jax.Array
    """The task's steps in the last update, or 0 if none has been counted."""
    surplus: jax.Array
    """How many more steps the run has had than if all its updates had been that size, as after `--from`."""


class PPO(Agent):
    """A step of a run is one update, since the count of the task's steps can pass 2**31."""

    core: str = static(AUTO)
    memory_span: int = static(AUTO, low=0, high=10**6)
    tabular: bool = static(AUTO)
    signal: Literal["rewards", "gaps"] = static(AUTO)
    optimiser: str = static("muon")
    learning_rate: float = traced(AUTO, low=0)
    anneal_fraction: float = traced(0.7, low=0, high=1)
    discount: float = traced(AUTO, low=0, high=1)
    gae_lambda: float = traced(AUTO, low=0, high=1)
    value_weight: float = traced(AUTO, low=0)
    entropy_weight: float = traced(AUTO, low=0)
    entropy_boost: float = traced(AUTO, low=1)
    """The entropy bonus starts this many times higher, and falls to `entropy_weight` over 30% of the run."""
    total_steps: int = static(AUTO, low=0, high=10**15)
    """How many steps of the task a run trains on, rounded up to whole updates."""
    environments: int = static(AUTO, low=1, high=10**6)
    """How many copies of the task are played side by side."""
    unroll: int = static(0, low=0, high=10**6)
    """The steps that each copy plays for an update, and that gradients flow through. 0 suits the task."""
    epochs: int = static(AUTO, low=1, high=1000)
    """How often an update passes over its steps."""
    minibatches: int = static(AUTO, low=1, high=10**6)
    """Into how many parts each pass divides the copies."""
    head_size: int = static(64, low=0, high=16_384)
    """The number of hidden units in the policy's and in the value's head. 0 makes them linear."""
    clip: float = traced(0.2, low=0)
    """How far a probability ratio may leave 1 before it gains nothing more."""

    def __post_init__(self) -> None:
        given = {name: x for name, x in vars(self).items() if not (isinstance(x, str) and x == AUTO)}
        if self.task and len(given) < len(vars(self)):
            vars(self).update(suited(self.task, given))

    def check(self) -> None:
        if self.environments % self.minibatches:
            raise UsageError(
                f"minibatches={self.minibatches} does not divide environments={self.environments}. "
                "A minibatch holds whole copies of the task, so change one of the two."
            )
        if self.steps >= 2**31:
            raise UsageError("A run can have 2**31 - 1 updates. Lower total_steps, or raise environments.")
        super().check()

    @property
    def length(self) -> int:
        return self.unroll or usual_unroll(self.task.horizon, self.is_tabular)

    @property
    def steps(self) -> int:
        return -(-self.total_steps // (self.environments * self.length))

    @property
    def fewest_steps_between_points(self) -> int:  # type: ignore[override]
        """Where an evaluation is long, as many as keep it a small part of the run."""
        task, size = self.task, self.environments * self.length
        steps = task.horizon if task.ends_only_at_horizon else min(task.horizon, USUAL_EPISODE)
        sparing = STEPS_FOR_EACH_EVALUATED * task.evaluation_episodes * steps // size
        return max(10, min(sparing, -(-self.steps // FEWEST_POINTS)))

    @property
    def layers(self) -> Layers:
        return Layers(below=self.hidden_size, above=0, in_heads=self.head_size, output_init=NEAR_ZERO)

    @property
    def plays_whole_tasks(self) -> bool:
        task = self.task
        return (
            self.is_tabular
            and isinstance(task, FiniteTask)
            and task.follows_tables
            and self.length == task.horizon
        )

    @property
    def collector(self) -> Any:
        return self.make_collector(WholeTasks if self.plays_whole_tasks else Segments, self.length)

    def policy_loss(self, outputs: Outputs, batch: Batch) -> losses.Result:
        return losses.clipped_surrogate(outputs, batch, self.clip)

    def entropy_weight_at(self, step: jax.Array) -> jax.Array:
        # An action that only informs, or that seldom pays, looks bad until the network has learned its use.
        early = jnp.maximum(1 - (step - self.steps_before) / max(BOOSTED_SHARE * self.steps, 1), 0)
        return self.annealing_at(step) ** 2 * self.entropy_weight * self.entropy_boost**early

    def first_state(self, keys: Keys) -> State:
        state = super().first_state(keys)
        start_key, training_key = jax.random.split(state.training_key)
        starts = jax.random.split(start_key, self.environments)
        runner = None if self.plays_whole_tasks else self.collector.start(self.actor(state.weights), starts)
        return state._replace(training_key=training_key, carried=Carried(runner, *jnp.zeros(2)))

    def collect(
        self, actor: Actor, runner: Runner | None, key: jax.Array
    ) -> tuple[Runner | None, Batch, Any]:
        """The copies' next places, the batch with its advantages, and what `replay` needs besides."""
        if runner is not None:
            return *self.collector.collect(actor, runner, key), runner.carry
        start, batch = self.collector.collect(actor, self.environments, key)
        return None, batch, start.carry

    def replay(self, actor: Actor, batch: Batch, carry: Any) -> Outputs:
        """The outputs along the batch's steps, for their gradient."""
        hidden = actor.network.core.unroll(carry, actor.features(batch.observation), batch.episode_start)
        return actor.outputs(hidden, batch.observation)

    def learn(self, state: State, batch: Batch, carry: Any, key: jax.Array) -> tuple[Params, tuple, dict]:
        """`epochs` passes over the batch. Each copy's steps stay together, and start from its memory."""

        def mean_loss(params: Params, part: Batch, carry: Any) -> losses.Result:
            actor = self.actor(state.weights._replace(params=params))
            if not self.plays_whole_tasks or self.task.ends_only_at_horizon:
                part = part._replace(mask=jnp.ones(part.mask.shape, bool))  # a constant, which costs nothing
            sums = self.loss(actor, self.replay(actor, part, carry), part, state.step)
            return jax.tree.map(lambda total: total / part.mask.sum(), sums)

        def step(learned: tuple, part: Batch, carry: Any) -> tuple[tuple, dict]:
            params, optimiser = learned
            (loss, metrics), gradient = jax.value_and_grad(mean_loss, has_aux=True)(params, part, carry)
            learned = self.apply_gradients(params, gradient, optimiser, loss, state.step)
            return learned, metrics | {"gradient_norm": optimisers.global_norm(gradient)}

        def step_on(learned: tuple, copies: jax.Array) -> tuple[tuple, dict]:
            part = jax.tree.map(lambda x: x[:, copies], batch)
            return step(learned, part, jax.tree.map(lambda x: x[copies], carry))

        learned = state.weights.params, state.optimiser
        if self.epochs * self.minibatches == 1:
            learned, metrics = step(learned, batch, carry)
            return *learned, metrics
        shuffle = jax.vmap(functools.partial(jax.random.permutation, x=self.environments))
        order = shuffle(jax.random.split(key, self.epochs)).reshape(self.epochs * self.minibatches, -1)
        learned, metrics = jax.lax.scan(step_on, learned, order)
        return *learned, jax.tree.map(jnp.mean, metrics)

    def guarded(
        self, normaliser: Normaliser | None, batch: Batch, advantages: Moments
    ) -> tuple[Batch, Moments]:
        """The batch to learn from, and the moments that standardise its advantages.

        While rewards never vary, as before a goal is first found, advantages are only the critic's own error.
        Standardising would blow that up until the policy collapsed. So the critic starts at the value that
        such rewards have, and advantages that are small beside the returns' spread stay small.
        """
        is_silent, spread = advantages.sd < ROUNDING * abs(batch.target.mean(where=batch.mask)), advantages.sd
        if normaliser is not None:
            spread = jnp.hypot(spread, LEAST_SPREAD * normaliser.returns.sd)
            if batch.gaps is None:
                is_first = normaliser.batches == 0
                batch = batch._replace(target=jnp.where(is_first, self._steady_value(batch), batch.target))
                is_silent |= is_first
        return batch, advantages._replace(sd=jnp.where(is_silent, 0, spread))

    def _steady_value(self, batch: Batch) -> jax.Array:
        """The constant that a critic would settle at, if all batches were like this one."""
        reward = batch.reward.mean(where=batch.mask)
        if batch.span is not None:
            return reward * batch.span
        leak = jnp.where(batch.terminal, 1, 1 - self.discount).mean(where=batch.mask)
        return reward / jnp.where(leak > 0, leak, 1 / self.task.horizon)

    def update(self, state: State, step: jax.Array) -> State:
        collect_key, shuffle_key = jax.random.split(jax.random.fold_in(state.training_key, step))
        runner, batch, carry = self.collect(self.actor(state.weights), state.carried.runner, collect_key)

        advantages, targets = (Moments.of(each, batch.mask) for each in (batch.advantage, batch.target))
        explained = explained_variance(targets.scale(advantages.sd) ** 2, targets.scale(targets.sd) ** 2)
        batch, advantages = self.guarded(state.weights.normaliser, batch, advantages)
        advantage, gaps = advantages.normalise(batch.advantage), jax.tree.map(advantages.scale, batch.gaps)
        normaliser, batch = self.normalised(state.weights.normaliser, batch, RETURNS_RATE)
        batch = batch._replace(advantage=advantage, gaps=gaps)
        # Learning still takes the old moments of the inputs, so that it sees what acting saw.
        params, optimiser, metrics = self.learn(state, batch, carry, shuffle_key)

        before, size = state.carried.update_size, jnp.float32(self.environments * self.length)
        surplus = state.carried.surplus + step * jnp.where(before > 0, before - size, 0)
        return state._replace(
            weights=Weights(params, normaliser),
            optimiser=optimiser,
            step=step + 1,
            diagnostics=metrics | {"explained_variance": explained},
            carried=Carried(runner, size, surplus),
        )

    def train(self, state: State, steps: jax.Array) -> State:
        # Not `loops.repeat`: a wait is nothing beside so long an update, and two copies could round apart.
        return jax.lax.fori_loop(0, steps, lambda _, state: self.update(state, state.step), state)

    def diagnostics(self, state: State) -> dict[str, jax.Array]:
        played = state.step * state.carried.update_size + state.carried.surplus
        return {"environment_steps": played, **super().diagnostics(state)}

    def declare_diagnostics(self) -> dict[str, Metric]:
        own = {"approximate_kl": Metric(low=0), "clip_fraction": Metric(low=0, high=1)}
        return super().declare_diagnostics() | own

    def declare_metrics(self) -> dict[str, Metric]:
        return super().declare_metrics() | {"environment_steps": Metric(low=0)}
