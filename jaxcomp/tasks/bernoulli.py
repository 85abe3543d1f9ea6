"""Bernoulli bandits whose arms are drawn afresh for each episode (Duan et al. and Wang et al., 2016)."""

import dataclasses
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from jaxcomp.errors import UsageError
from jaxcomp.protocol import static
from jaxcomp.tasks.episodic.task import MOST_EVALUATION_EPISODES, Episodic, Transition

# In these priors one arm pays with this probability, and the other with the rest.
BETTER_ARM = {"easy": 0.9, "medium": 0.75, "hard": 0.6}


@struct.dataclass
class BernoulliState(environment.EnvState):
    probabilities: jax.Array


@dataclasses.dataclass(frozen=True)  # equal instances share their compiled methods
class BernoulliEnv(environment.Environment):
    """The observation is the share of the trials that has passed."""

    arms: int = 5
    trials: int = 100
    prior: str = "independent"

    @property
    def default_params(self) -> environment.EnvParams:
        return environment.EnvParams(max_steps_in_episode=self.trials)

    def draw(self, key: jax.Array) -> jax.Array:
        if self.prior == "independent":
            return jax.random.uniform(key, (self.arms,))
        first = jax.random.uniform(key)
        if self.prior in BETTER_ARM:
            first = jnp.where(first < 0.5, BETTER_ARM[self.prior], 1 - BETTER_ARM[self.prior])
        return jnp.array([first, 1 - first])

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, BernoulliState]:
        return jnp.zeros(1), BernoulliState(jnp.int32(0), self.draw(key))

    def pull(self, uniform: jax.Array, state: BernoulliState, arm: jax.Array) -> tuple:
        probability = state.probabilities[arm]
        state = BernoulliState(state.time + 1, state.probabilities)
        info = {"regret": state.probabilities.max() - probability}
        reward, over = jnp.float32(uniform < probability), state.time >= self.trials
        return jnp.array([state.time / self.trials]), state, reward, over, info

    def step_env(self, key: jax.Array, state: BernoulliState, action: jax.Array, params: Any) -> tuple:
        return self.pull(jax.random.uniform(key), state, action)

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.arms)

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(0, 1, (1,))


class Bernoulli(Episodic):
    """`episode_return` is an episode's total reward, and `regret` its expected loss to the best arm."""

    first_release: ClassVar[int] = 2
    ends_only_at_horizon: ClassVar[bool] = True

    arms: int = static(5, low=2, high=100_000)
    """The number of arms."""
    trials: int = static(100, low=1, high=1_000_000)
    """The number of pulls in an episode."""
    prior: Literal["independent", "uniform", "easy", "medium", "hard"] = static("independent")
    """Each arm's probability is uniform, or else two arms' add up to 1: uniform, or 0.9, 0.75 or 0.6."""
    evaluation_episodes: int = static(10_000, low=1, high=MOST_EVALUATION_EPISODES)
    """How many episodes each evaluation plays."""

    def check(self) -> None:
        if self.prior != "independent" and self.arms != 2:
            raise UsageError(f"The prior '{self.prior}' is for two arms. Set arms=2, or prior=independent.")

    def make(self) -> tuple[BernoulliEnv, Any]:
        env = BernoulliEnv(self.arms, self.trials, self.prior)
        return env, env.default_params

    @property
    def bootstraps(self) -> bool:
        return False

    def draw_noise(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key)

    def step(self, noise: jax.Array, state: BernoulliState, action: jax.Array) -> Transition:
        # Not gymnax's `step`, which draws new arms on every trial in case it is the last.
        observation, state, reward, over, info = self.make()[0].pull(noise, state, action)
        return Transition(observation, state, reward, over, jnp.bool_(False), info)

    def score(self, state: Any, transition: Transition) -> dict[str, jax.Array]:
        return {"episode_return": transition.reward, "regret": transition.info["regret"]}
