"""The base class of all tasks that are played in episodes."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxcomp import loops
from jaxcomp.errors import UsageError
from jaxcomp.metrics import Metric
from jaxcomp.protocol import Config, Keys, Metrics, static
from jaxcomp.support import replay
from jaxcomp.support.compiler import hasty_jit
from jaxcomp.tasks.episodic import columns, wrappers
from jaxcomp.tasks.episodic.actions import random_action
from jaxcomp.tasks.episodic.spaces import MASK, Layout, standard

# (key, memory, observation) -> (memory, action)
Agent = Callable[[jax.Array, Any, jax.Array], tuple[Any, jax.Array]]
# As an `Agent`, and then named arrays that show what it thought, such as its `value` and its `policy`.
OpenAgent = Callable[[jax.Array, Any, jax.Array], tuple[Any, jax.Array, dict[str, jax.Array]]]
MOST_EVALUATION_EPISODES = 500_000_000
SAMPLED_EPISODES, SAMPLED_STEPS, SAMPLED_VALUES = 8, 1000, 2_000_000  # the most that `behaviour` holds


class Transition(NamedTuple):
    """One step's outcome. At an episode's end `observation` is its last, never the next one's first.

    An environment's `state` after its end is only one that is safe to step on from.
    """

    observation: jax.Array
    state: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Any]


class _Progress(NamedTuple):
    """Where an evaluation episode has got to."""

    done: jax.Array
    time: Any
    observation: jax.Array
    state: Any
    memory: Any


def streams(keys: Keys) -> tuple[jax.Array, jax.Array]:
    """A run's keys for training episodes and for evaluation episodes, which so never coincide."""
    return jax.random.fold_in(keys.order, 0), jax.random.fold_in(keys.order, 1)


def compiled(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function(task)` as NumPy arrays, from one program for all the cells of a traced grid."""
    # The environment's class keys the program too, so that one that a notebook defines anew is played anew.
    program = hasty_jit(lambda task, _: function(task), static_argnums=1)
    return lambda task: jax.device_get(program(task, type(wrappers.layers(task._environment()[0])[-1])))


class Episodic(Config):
    """A gymnax environment, and how an agent is scored on it.

    A subclass needs only `make`. It overrides `score` and `metrics` for metrics of its own.
    """

    usual_learner: ClassVar[str] = "ppo"
    """The learner that `jaxcomp.sweep` takes when it is given only this class."""
    usual_discount: ClassVar[float] = 0.9
    """A2C's default `discount` on this task."""
    ends_only_at_horizon: ClassVar[bool] = False
    """Whether every episode takes `horizon` steps, which saves learners from watching for an early end."""
    observes_own_rewards: ClassVar[bool] = False
    """Whether the observation is known to hold the last action and reward already."""

    evaluation_episodes: int = static(256, low=1, high=MOST_EVALUATION_EPISODES)
    """How many episodes each evaluation plays."""
    validating: bool = struct.field(
        pytree_node=False, default=False, kw_only=True, repr=False, metadata={"by_sweep": True}
    )
    """No setting: whether `evaluate` plays episodes to select on, which are drawn as in training."""

    def make(self) -> tuple[Any, Any]:
        """The environment and its parameters."""
        raise NotImplementedError(f"{type(self).__name__} needs a `make` method")

    def _environment(self) -> tuple[Any, Any]:
        """The environment that `reset` and `step` play, if `make` builds another around them."""
        return self.make()

    def _layout(self) -> Layout:
        """The environment, parameters whose spaces are the task's, and how it is observed."""
        return Layout(*self._environment())

    @property
    def horizon(self) -> int:
        """The most steps that an episode can take."""
        return int(self._environment()[1].max_steps_in_episode)

    @property
    def action_space(self) -> Any:
        """A gymnax `Discrete` or `Box`."""
        layout = self._layout()
        return standard(layout.env.action_space(layout.params))

    @property
    def actions(self) -> int:
        """The number of discrete actions."""
        return int(self.action_space.n)

    @property
    def bootstraps(self) -> bool:
        """Whether the time limit interrupts an episode that would go on, so that its future has value."""
        return True

    def scale(self, reward: jax.Array) -> jax.Array:
        """A reward as the learner should see it. Metrics use raw rewards."""
        return reward

    def flatten(self, observation: Any) -> jax.Array:
        """The environment's observation as the one vector that an agent gets."""
        return self._layout().flatten(observation)

    def unflatten(self, observation: jax.Array) -> Any:
        """The environment's observation again, from the start of a vector."""
        return self._layout().unflatten(observation)

    def legal_actions(self, observation: jax.Array) -> jax.Array | None:
        """`bool[actions]` for one observation, or None if every action is always legal."""
        return self._layout().mask(observation, MASK)

    def random_action(self, key: jax.Array, observation: jax.Array) -> jax.Array:
        """A legal action at random."""
        return random_action(self.action_space, key, self.legal_actions(observation))

    def drawn(self, state: Any) -> Any:
        """What was drawn for the task that `state` is in, and is hidden from the agent."""
        return None

    def describe(self, draw: Any) -> dict[str, jax.Array]:
        """Named arrays for `record` and `decode`, in place of those of the draw itself.

        `draw` is a finite task's tables, a `MetaTask`'s parameters, or else the environment's state.
        """
        return {}

    def beliefs(self, observations: jax.Array, actions: jax.Array, rewards: jax.Array) -> Metrics:
        """For `record` and `decode`: what an exact observer of these `[T]` steps holds before each action."""
        return {}

    def reset(self, key: jax.Array, training: bool) -> tuple[jax.Array, Any]:
        env, params = self._environment()
        observation, state = env.reset(key, params)
        return self.flatten(observation), state

    def draw_noise(self, key: jax.Array) -> jax.Array:
        """What `step` needs of its key. Learners draw this for many steps at once, which is faster."""
        return key

    def step(self, noise: jax.Array, state: Any, action: jax.Array) -> Transition:
        return self._step(self._environment()[1], noise, state, action)

    def _step(self, params: Any, key: jax.Array, state: Any, action: jax.Array) -> Transition:
        """One step of the environment under these parameters."""
        observation, state, reward, *ends = wrappers.step(self._environment()[0], key, state, action, params)
        return Transition(self.flatten(observation), state, jnp.float32(reward).reshape(()), *ends)

    def score(self, state: Any, transition: Transition) -> dict[str, jax.Array]:
        """Float arrays to be summed over an evaluation episode, for the step taken from `state`."""
        return {"episode_return": transition.reward, "episode_length": jnp.float32(1)}

    def metrics(self, totals: dict[str, jax.Array]) -> Metrics:
        """Named scalars, from the sums of `score` with a leading axis of episodes."""
        return {name: total.mean() for name, total in totals.items()}

    def declare_metrics(self) -> dict[str, Metric]:
        return {"episode_return": Metric("higher"), "episode_length": Metric(low=1)}

    @property
    def main_metric(self) -> str:
        return "episode_return"

    def _episode(self, key: jax.Array, agent: OpenAgent, memory: Any) -> tuple[_Progress, Callable[..., Any]]:
        """An evaluation episode's start, and a function that takes a step of it, perhaps a `forced` one."""
        reset_key, steps_key = jax.random.split(key)

        def step(now: _Progress, forced: Any = None) -> tuple[_Progress, Transition, dict[str, jax.Array]]:
            agent_key, env_key = jax.random.split(jax.random.fold_in(steps_key, now.time))
            memory, action, thoughts = agent(agent_key, now.memory, now.observation)
            action = action if forced is None else forced
            after = self.step(self.draw_noise(env_key), now.state, action)
            done = now.done | after.terminated | after.truncated | (now.time + 1 >= self.horizon)
            later = _Progress(done, now.time + 1, after.observation, after.state, memory)
            return later, after, {"action": action, **thoughts}

        return _Progress(jnp.bool_(False), 0, *self.reset(reset_key, training=self.validating), memory), step

    def play(self, key: jax.Array, agent: Agent, memory: Any) -> dict[str, jax.Array]:
        """The sums of `score` over one episode of an agent that starts with `memory`.

        They are NaN if it had to act on an observation that is not finite, on which training diverges too.
        """
        start, advance = self._episode(key, lambda *args: (*agent(*args), {}), memory)

        def step(now: _Progress) -> tuple[_Progress, dict[str, jax.Array]]:
            later, after, _ = advance(now)
            poison = jnp.where(jnp.isfinite(now.observation).all(), 0, jnp.nan)
            return later, jax.tree.map(lambda score: score + poison, self.score(now.state, after))

        def accumulate(carry: tuple) -> tuple:
            now, scores = step(carry[0])
            return now, optax.tree.add(carry[1], scores)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, start)[1])
        return jax.lax.while_loop(lambda carry: ~carry[0].done, accumulate, (start, zeros))[1]

    def evaluate(self, key: jax.Array, agent: Agent, memory: Any) -> Metrics:
        """The metrics of `agent(key, memory, observation) -> (memory, action)`."""
        if self.validating:
            key = jax.random.fold_in(key, jnp.uint32(2**32 - 1))  # no episode has this number
        keys = jax.random.split(key, self.evaluation_episodes)
        return self.metrics(jax.vmap(lambda key: self.play(key, agent, memory))(keys))

    def episode_key(self, key: jax.Array, number: jax.Array) -> jax.Array:
        """The key with which `evaluate` plays this episode. Further episodes follow its last."""
        evaluated = jax.random.split(key, self.evaluation_episodes)[number]
        return jnp.where(number < self.evaluation_episodes, evaluated, jax.random.fold_in(key, number))

    def transcribe(self, key: jax.Array, agent: OpenAgent, memory: Any) -> dict[str, jax.Array]:
        """The episode that `play` plays from `key`, as a learner's `transcript`."""
        start, advance = self._episode(key, agent, memory)
        length, leader = loops.transcribed(self.horizon), replay.leader()

        def follow(now: _Progress, action: jax.Array) -> tuple[_Progress, jax.Array]:
            later, _, row = advance(now, action)
            return later, row["hidden"]

        def step(now: _Progress, _: None) -> tuple[_Progress, dict[str, jax.Array]]:
            later, after, row = advance(now)
            row |= {"reward": after.reward, "played": ~now.done, **columns.of_info(after.info)}
            return later, self._situation(now.state, now.observation) | row

        if leader:
            return {**leader, "hidden": jax.lax.scan(follow, start, leader["action"])[1]}
        steps = jax.lax.scan(step, start, length=length)[1]
        beliefs = self.beliefs(steps["observation"], steps["action"], steps["reward"])
        return steps | columns.named({f"task.{name}": belief for name, belief in beliefs.items()})

    def _situation(self, state: Any, observation: jax.Array) -> dict[str, jax.Array]:
        """The task's columns of a transcript, for the step that is taken from `state`."""
        draw = self.drawn(state)
        facts = self.describe(state if draw is None else draw)
        if not isinstance(facts, dict):
            raise UsageError(f"{type(self).__name__}.describe must return a dict of arrays by name.")
        facts = columns.named(facts) or self._random_parts(state)
        return {"observation": observation} | {f"task.{name}": fact for name, fact in facts.items()}

    def _random_parts(self, state: Any) -> dict[str, jax.Array]:
        """Those arrays of the draw that differ between tasks."""

        def draw(training: bool, key: jax.Array) -> dict[str, jax.Array]:
            return columns.named(self.drawn(self.reset(key, training)[1]))

        if not (parts := columns.named(self.drawn(state))):
            return {}
        random = [columns.random_among(functools.partial(draw, training)) for training in (True, False)]
        return {name: part for name, part in parts.items() if name in set().union(*random)}

    def play_at_random(self, key: jax.Array, start: tuple, length: int, record: Callable[..., Any]) -> Any:
        """`record(state, noise, action, transition)` of each step from a `reset`, and 0 after the end."""

        def step(carry: tuple, key: jax.Array) -> tuple:
            (observation, state, running), (action_key, env_key) = carry, jax.random.split(key)
            noise, action = self.draw_noise(env_key), self.random_action(action_key, observation)
            after = self.step(noise, state, action)
            row = record(state, noise, action, after)
            carry = after.observation, after.state, running & ~after.terminated & ~after.truncated
            return carry, optax.tree.where(running, row, optax.tree.zeros_like(row))

        return jax.lax.scan(step, (*start, True), jax.random.split(key, length))[1]

    def behaviour(self) -> dict[str, jax.Array]:
        """A sample of what the task does, by which a sweep tells whether its code has changed.

        It holds the first steps of a few training and test episodes, under fixed keys and random actions.
        """
        reset_keys, step_keys = jax.random.split(jax.random.PRNGKey(0), (2, 2, SAMPLED_EPISODES))
        starts = [
            jax.vmap(functools.partial(self.reset, training=training))(keys)
            for training, keys in zip((True, False), reset_keys, strict=True)
        ]
        first, states = jax.tree.map(lambda *both: jnp.concatenate(both), *starts)
        length = min(self.horizon, SAMPLED_STEPS, SAMPLED_VALUES // max(first.size, 1) + 1)

        def record(state: Any, noise: Any, action: jax.Array, after: Transition) -> tuple:
            row = {
                name: getattr(after, name) for name in ("observation", "reward", "terminated", "truncated")
            }
            return row | {"scaled_reward": self.scale(after.reward)}, self.score(state, after)

        play = functools.partial(self.play_at_random, length=length, record=record)
        rows, scores = jax.vmap(play)(jnp.concatenate(step_keys), (first, states))
        metrics = self.metrics(jax.tree.map(lambda score: score.sum(axis=1), scores))
        rows |= {"first_observation": first, "horizon": jnp.int32(self.horizon)}
        return rows | {f"metric.{name}": value for name, value in metrics.items()}


Task = Episodic  # its public name
