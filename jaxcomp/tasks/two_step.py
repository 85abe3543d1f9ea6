"""The two-step task, which tells model-based from model-free choice (Daw et al. 2011; Wang et al. 2016)."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from jaxcomp.protocol import Metrics, static, traced
from jaxcomp.tasks.episodic.task import MOST_EVALUATION_EPISODES, Episodic, Transition

OUTCOMES = "common_rewarded", "rare_rewarded", "common_unrewarded", "rare_unrewarded"


@struct.dataclass
class TwoStepParams(environment.EnvParams):
    common_probability: float = 0.75
    reward_probability: float = 0.9


@struct.dataclass
class TwoStepState(environment.EnvState):
    better: jax.Array
    """The second state that pays more often."""
    action: jax.Array
    outcome: jax.Array
    """Of the last trial, as its place in `OUTCOMES`, or -1 before the first."""


@dataclasses.dataclass(frozen=True)  # equal instances share their compiled methods
class TwoStepEnv(environment.Environment):
    """A step is a whole trial, since the second state offers no choice. The observation shows that state."""

    @property
    def default_params(self) -> TwoStepParams:
        return TwoStepParams(max_steps_in_episode=10)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, TwoStepState]:
        better = jnp.int32(jax.random.bernoulli(key))
        return jnp.zeros(2), TwoStepState(jnp.int32(0), better, jnp.int32(0), jnp.int32(-1))

    def step_env(self, key: jax.Array, state: TwoStepState, action: jax.Array, params: Any) -> tuple:
        transition, payment = jax.random.uniform(key, (2,))
        rare = transition >= params.common_probability
        second = jnp.where(rare, 1 - action, action)
        pays = jnp.where(second == state.better, params.reward_probability, 1 - params.reward_probability)
        rewarded = payment < pays
        state = TwoStepState(state.time + 1, state.better, jnp.int32(action), jnp.int32(rare + 2 * ~rewarded))
        over = state.time >= params.max_steps_in_episode
        return jax.nn.one_hot(second, 2), state, jnp.float32(rewarded), over, {"action": jnp.int32(action)}

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(2)

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(0, 1, (2,))


class TwoStep(Episodic):
    """`stay_common_rewarded` and its kin: how often the agent repeats its action after that outcome."""

    first_release: ClassVar[int] = 2
    ends_only_at_horizon: ClassVar[bool] = True

    trials: int = static(10, low=2, high=1_000_000)
    """The number of trials in an episode."""
    common_probability: float = traced(0.75, low=0, high=1)
    """The probability that an action leads to its own second state."""
    reward_probability: float = traced(0.9, low=0, high=1)
    """The probability that the better second state pays 1. The other pays with the rest."""
    evaluation_episodes: int = static(4000, low=1, high=MOST_EVALUATION_EPISODES)
    """How many episodes each evaluation plays."""

    def make(self) -> tuple[TwoStepEnv, TwoStepParams]:
        return TwoStepEnv(), TwoStepParams(self.trials, self.common_probability, self.reward_probability)

    @property
    def bootstraps(self) -> bool:
        return False

    def score(self, state: TwoStepState, transition: Transition) -> dict[str, jax.Array]:
        followed = jax.nn.one_hot(state.outcome, len(OUTCOMES))
        stayed = followed * (transition.info["action"] == state.action)
        return {"episode_return": transition.reward, "followed": followed, "stayed": stayed}

    def metrics(self, totals: dict[str, jax.Array]) -> Metrics:
        shares = totals["stayed"].sum(axis=0) / totals["followed"].sum(axis=0)
        stays = {f"stay_{outcome}": shares[index] for index, outcome in enumerate(OUTCOMES)}
        return {"episode_return": totals["episode_return"].mean(), **stays}
