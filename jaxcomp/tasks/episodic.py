"""Tasks that are played in episodes: the base class, and any gymnax environment as one."""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments import spaces

from jaxcomp.errors import UsageError, unknown
from jaxcomp.protocol import Config, Keys, Metrics, static, traced
from jaxcomp.tasks import bandit_env  # noqa: F401 (registers the bandit with gymnax)
from jaxcomp.tasks.episodic_check import check_environment

# (key, memory, observation) -> (memory, action)
Agent = Callable[[jax.Array, Any, jax.Array], tuple[Any, jax.Array]]
# These never terminate: their time limit is the end of the meta-episode.
META_TASKS = "BernoulliBandit-misc", "GaussianBandit-misc"


class Transition(NamedTuple):
    """One step's outcome. At an episode's end `observation` is its last, never the next one's first."""

    observation: jax.Array
    state: Any
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: dict[str, Any]


def streams(keys: Keys) -> tuple[jax.Array, jax.Array]:
    """A run's keys for training episodes and for evaluation episodes, which so never coincide."""
    return jax.random.fold_in(keys.order, 0), jax.random.fold_in(keys.order, 1)


def flatten(space: Any, observation: Any) -> jax.Array:
    """Any observation as one float vector. Discrete parts become one-hots."""
    if isinstance(space, spaces.Discrete):
        return jax.nn.one_hot(observation, space.n).ravel()
    if isinstance(space, spaces.Dict):
        return jnp.concatenate([flatten(part, observation[name]) for name, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return jnp.concatenate([flatten(*pair) for pair in zip(space.spaces, observation, strict=True)])
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(observation)])


class Episodic(Config):
    """A gymnax environment with discrete actions, and how an agent is scored on it.

    A subclass needs only `make`. It overrides `score` and `metrics` for metrics of its own.
    """

    evaluation_episodes: int = static(256, low=1)
    discount: float = traced(0.9, low=0, high=1)

    def make(self) -> tuple[Any, Any]:
        """The environment and its parameters."""
        raise NotImplementedError(f"{type(self).__name__} needs a `make` method")

    @property
    def horizon(self) -> int:
        """The most steps that an episode can take."""
        return int(self.make()[1].max_steps_in_episode)

    @property
    def actions(self) -> int:
        env, params = self.make()
        return int(env.action_space(params).n)

    @property
    def bootstraps(self) -> bool:
        """Whether the time limit interrupts an episode that would go on, so that its future has value."""
        return True

    def scale(self, reward: jax.Array) -> jax.Array:
        """A reward as the learner should see it. Metrics use raw rewards."""
        return reward

    def reset(self, key: jax.Array, training: bool) -> tuple[jax.Array, Any]:
        env, params = self.make()
        observation, state = env.reset(key, params)
        return flatten(env.observation_space(params), observation), state

    def chance(self, key: jax.Array) -> jax.Array:
        """What `step` needs of its key. Learners draw this for many steps at once, which is faster."""
        return key

    def step(self, chance: jax.Array, state: Any, action: jax.Array) -> Transition:
        env, params = self.make()
        _, state, reward, terminated, truncated, info = env.step(chance, state, action, params)
        observation = flatten(env.observation_space(params), info["final_observation"])
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        terminated, truncated = (jnp.asarray(flag, bool).reshape(()) for flag in (terminated, truncated))
        return Transition(observation, state, reward, terminated, truncated, info)

    def score(self, state: Any, transition: Transition) -> dict[str, jax.Array]:
        """Float arrays to be summed over an evaluation episode, for the step taken from `state`."""
        return {"episode_return": transition.reward, "episode_length": jnp.float32(1)}

    def metrics(self, totals: dict[str, jax.Array]) -> Metrics:
        """Named scalars, from the sums of `score` with a leading axis of episodes."""
        return {name: total.mean() for name, total in totals.items()}

    def play(self, key: jax.Array, agent: Agent, memory: Any) -> dict[str, jax.Array]:
        """The sums of `score` over one episode of an agent that starts with `memory`."""
        reset_key, steps_key = jax.random.split(key)

        def step(time: Any, observation: jax.Array, state: Any, memory: Any) -> tuple:
            agent_key, env_key = jax.random.split(jax.random.fold_in(steps_key, time))
            memory, action = agent(agent_key, memory, observation)
            after = self.step(self.chance(env_key), state, action)
            over = after.terminated | after.truncated | (time + 1 >= self.horizon)
            return over, (time + 1, after.observation, after.state, memory), self.score(state, after)

        def body(carry: tuple) -> tuple:
            over, cursor, score = step(*carry[1])
            return over, cursor, jax.tree.map(jnp.add, carry[2], score)

        cursor = (0, *self.reset(reset_key, training=False), memory)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, *cursor)[2])
        return jax.lax.while_loop(lambda carry: ~carry[0], body, (jnp.bool_(False), cursor, zeros))[2]

    def evaluate(self, key: jax.Array, agent: Agent, memory: Any) -> Metrics:
        keys = jax.random.split(key, self.evaluation_episodes)
        return self.metrics(jax.vmap(lambda key: self.play(key, agent, memory))(keys))


@functools.cache
def _instance(maker: Any) -> Any:
    """One for each name or class, since gymnax compiles anew for each instance."""
    return gymnax.make(maker)[0] if isinstance(maker, str) else maker()


def load(name: str) -> Any:
    if name in gymnax.registered_envs:
        return _instance(name)
    if ":" not in name:
        error = unknown("environment", name, gymnax.registered_envs)
        raise UsageError(f"{error} Name one of your own as 'module:Class'.")
    try:
        return _instance(pkgutil.resolve_name(name))
    except Exception as error:
        raise UsageError(
            f"Cannot make the environment '{name}' ({type(error).__name__}: {error}). Its module must be "
            "beside the experiment file or installed, and its class callable with no arguments."
        ) from error


class GymnaxTask(Episodic):
    """An environment by its gymnax name, or as "module:Class", with its default parameters.

    `max_steps` replaces its time limit, unless 0. Turn `bootstrap` off where that limit is the true end.
    Each setting that a subclass adds replaces the environment's parameter of that name.
    """

    environment: str = static("")
    max_steps: int = static(0, low=0)
    bootstrap: bool = static(True)

    def make(self) -> tuple[Any, Any]:
        env = load(self.environment)
        changes = self._parameters() | ({"max_steps_in_episode": self.max_steps} if self.max_steps else {})
        return env, env.default_params.replace(**changes) if changes else env.default_params

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _fields(self) - _fields(GymnaxTask)}

    @property
    def bootstraps(self) -> bool:
        return self.bootstrap and self.environment not in META_TASKS

    def check(self) -> None:
        if not self.environment:
            raise UsageError("The task 'gymnax' needs the setting `environment`, such as \"CartPole-v1\".")
        env = load(self.environment)
        _check(self.environment, env.__class__)
        for name in self._parameters():
            if name not in (known := _fields(env.default_params)):
                raise unknown(f"parameter of {self.environment}", name, known)


def _fields(dataclass: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(dataclass)}


@functools.cache  # every cell of a grid asks
def _check(name: str, kind: type) -> None:
    # Some of gymnax's own environments, MemoryChain among them, leave the bounds that they declare.
    check_environment(name, load(name), bounds=not kind.__module__.startswith("gymnax."))
