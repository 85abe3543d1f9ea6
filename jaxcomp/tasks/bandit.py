"""The compositional bandit as a learner's task: its settings and its regret metrics."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxcomp.errors import KernelUnavailable, UsageError, unknown
from jaxcomp.metrics import Metric
from jaxcomp.protocol import Metrics, static, traced
from jaxcomp.support.overrides import require_stock
from jaxcomp.tasks.bandit_env import (
    ACTION_SLOT,
    REWARD_CENTRE,
    REWARD_SCALE,
    REWARD_SLOT,
    BanditParams,
    BanditState,
    CompositionalBandit,
    Task,
)
from jaxcomp.tasks.episodic.task import MOST_EVALUATION_EPISODES, Transition
from jaxcomp.tasks.finite.tables import Tables
from jaxcomp.tasks.finite.task import PLAY, FiniteTask

# The linear function's direction, and the arms on which the periodic function is high.
COMBINATIONS = ("falling-even", "falling-odd", "rising-even", "rising-odd")
MOST_EVALUATION_VALUES = 10**11  # 400 GB in float32


def combination(task: Task) -> jax.Array:
    """The task's place in `COMBINATIONS`."""
    linear, periodic, _ = task.means
    rising, odd = linear[-1] > linear[0], periodic[1::2].mean() > periodic[::2].mean()
    return 2 * rising + odd


class Bandit(FiniteTask):
    """A linear and a periodic sub-task, and then their composition.

    Metrics: `regret_1` and on, for each trial of the final sub-task, and the first of them for each
    combination, as in `regret_1_rising_even`. A trial or combination that evaluation never met is NaN.

    Its `reset` and `step` are its environment's, which users can change, and its tables come from that.
    """

    environment: ClassVar[type[CompositionalBandit]] = CompositionalBandit
    usual_discount: ClassVar[float] = 1.0
    ends_only_at_horizon: ClassVar[bool] = True
    observes_own_rewards: ClassVar[bool] = True
    inner_episodes: ClassVar[int] = 1  # type: ignore[misc]  # no setting: the sub-tasks are its episodes

    rule: str = static("additive")
    """How the last sub-task composes the first two: "additive", "change-point" or a rule of your own."""
    curriculum: bool = static(True)
    """Whether the linear and periodic sub-tasks are played before their composition."""
    arms: int = static(6, low=2, high=10_000_000)
    """The number of arms."""
    trials: int = static(5, low=1, high=20_000)
    """The number of trials in each sub-task."""
    withhold: str = static("none")
    """The combinations that only evaluation draws, as in "rising-even+falling-odd", or "none"."""
    variety: float = static(0.0, low=0, high=1)
    """The probability that training shuffles the arms of each of a task's first two functions."""
    evaluation_episodes: int = static(2000, low=1, high=MOST_EVALUATION_EPISODES)
    """How many episodes each evaluation plays."""
    noise: float = traced(BanditParams.noise, low=0)
    """The standard deviation of a reward around its arm's mean."""
    max_slope: float = traced(BanditParams.max_slope, low=0)
    """The largest slope of the linear function, up or down, over arms that lie from -1 to 1."""
    min_intercept: float = traced(BanditParams.min_intercept)
    """The lowest mean of the linear function over the arms."""
    max_intercept: float = traced(BanditParams.max_intercept)
    """The highest mean of the linear function over the arms."""
    max_amplitude: float = traced(BanditParams.max_amplitude, low=0)
    """The largest gap between the high and the low arms of the periodic function."""

    def make(self) -> tuple[CompositionalBandit, BanditParams]:
        env = self.environment(self.rule, self.curriculum, self.arms, self.trials)
        ranges = self.max_slope, self.min_intercept, self.max_intercept, self.max_amplitude
        return env, BanditParams(env.length, self.noise, *ranges)

    @property
    def _episode_steps(self) -> int:
        return int(self.make()[1].max_steps_in_episode)

    def unflatten(self, observation: jax.Array) -> jax.Array:
        return self._layout().unflatten(observation)

    @property
    def withheld_names(self) -> list[str]:
        return [] if self.withhold == "none" else self.withhold.split("+")

    def check(self) -> None:
        if self.evaluation_episodes * (self.arms + self.trials) > MOST_EVALUATION_VALUES:
            raise UsageError(
                f"evaluation_episodes * (arms + trials) can be at most {MOST_EVALUATION_VALUES:,}. "
                "Lower one of them."
            )
        self.make()
        for name in self.withheld_names:
            if name not in COMBINATIONS:
                raise unknown("combination", name, (*COMBINATIONS, "none"))
        if set(self.withheld_names) == set(COMBINATIONS):
            raise UsageError("`withhold` names every combination. Leave at least one to train on.")
        if self.withheld_names and not (self.max_slope > 0 and self.max_amplitude > 0):
            raise UsageError(
                "Flat functions have no combination to withhold. Raise max_slope and max_amplitude."
            )
        if self.min_intercept > self.max_intercept:
            raise UsageError(f"min_intercept is above max_intercept. Set it to {self.max_intercept} or less.")

    def _verify(self) -> None:
        if type(self).draw_test is not Bandit.draw_test:
            raise UsageError("This bandit draws through its `environment`, so `draw_test` has no effect.")

    def scale(self, reward: jax.Array) -> jax.Array:
        return (reward - REWARD_CENTRE) / REWARD_SCALE

    def reset(self, key: jax.Array, training: bool) -> tuple[jax.Array, BanditState]:
        env, params = self.make()
        if training and self.withheld_names:
            key = self._first_allowed(key)
        observation, state = env.reset_env(key, params)
        if training and self.variety:
            state = dataclasses.replace(state, task=self._varied(key, state.task))
        return observation, state

    def _first_allowed(self, key: jax.Array) -> jax.Array:
        """Of a chain of keys. The loop carries its verdict, since `vmap` computes a condition twice."""

        def again(loop: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            key = jax.random.split(loop[0], 8)[-1]  # beyond the keys that `draw` splits off
            return key, self._draws_withheld(key)

        return jax.lax.while_loop(lambda loop: loop[1], again, (key, self._draws_withheld(key)))[0]

    def _varied(self, key: jax.Array, task: Task) -> Task:
        """The task, after each of its first two functions has been shuffled with probability `variety`."""
        env = self.make()[0]
        choice_key, order_key = jax.random.split(jax.random.fold_in(key, 8))  # beyond those of `reset`
        shuffled = jax.random.permutation(order_key, task.means[:2], axis=1, independent=True)
        chosen = jax.random.bernoulli(choice_key, self.variety, (2, 1))
        return env._composed(jnp.where(chosen, shuffled, task.means[:2]), task.cue - env.first_cue)

    def _draws_withheld(self, key: jax.Array) -> jax.Array:
        env, params = self.make()
        withheld, task = (
            jnp.array([name in self.withheld_names for name in COMBINATIONS]),
            env.draw(key, params),
        )
        if not self.variety:
            return withheld[combination(task)]
        # A shuffle stays within the family if it leaves the function as it was, or mirrors it.
        varied = self._varied(key, task)
        before, after = task.means[:2], varied.means[:2]
        in_family = (after == before).all(axis=1) | (after == before[:, ::-1]).all(axis=1)
        return in_family.all() & withheld[combination(varied)]

    def drawn(self, state: BanditState) -> Task:
        return state.task

    def draw_noise(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key)

    def step(self, noise: jax.Array, state: BanditState, action: jax.Array) -> Transition:
        # Not gymnax's `step`, which draws a whole new task on every trial in case it is the last.
        env, params = self.make()
        observation, state, reward, terminated, info = env.pull(noise, state, action, params)
        return Transition(observation, state, reward, terminated, jnp.bool_(False), info)

    def draw(self, key: jax.Array) -> Tables:
        env, task = self.make()[0], self.reset(key, training=True)[1].task
        time = jnp.arange(env.length)
        seen = jax.vmap(lambda time: env.observation(time, task.cue, -1, 0.0))(time)
        return Tables(env.length, task.means[jax.vmap(env.subtask)(time), None], observations=seen[:, None])

    def _outcome(self, tables: Tables, time: Any, noise: Any, state: Any, action: Any) -> tuple[Any, Any]:
        env, params = self.make()
        return state, env.pay(tables.mean(time, state, action, state), noise, params)

    @property
    def feedback_slots(self) -> tuple[int, int]:
        return ACTION_SLOT, REWARD_SLOT

    def require_tables(self) -> None:
        env, params = self.make()
        require_stock(self, Bandit, (*PLAY, "scale", "draw"))
        if not isinstance(env, CompositionalBandit) or params.max_steps_in_episode != env.length:
            raise KernelUnavailable(f"{type(self).__name__}.make does not give a whole compositional bandit")
        steps = "reset_env", "pull", "is_terminated", "get_obs", "observe", "observation", "action_space"
        require_stock(env, CompositionalBandit, steps)

    def score(self, state: Any, transition: Transition) -> dict[str, jax.Array]:
        trial = jax.nn.one_hot(state.time - (self.horizon - self.trials), self.trials)
        drawn = jax.nn.one_hot(combination(state.task), len(COMBINATIONS))
        return {"regret": trial * transition.info["regret"], "combination": drawn * trial[0], "played": trial}

    def metrics(self, totals: dict[str, jax.Array]) -> Metrics:
        regret, drawn = totals["regret"], totals["combination"]
        played = totals.get("played", jnp.ones_like(regret))  # a subclass's `score` may not count them
        # 0 / 0 makes a mean over no episodes NaN. A regret of 0 would be a perfect score.
        by_trial = regret.sum(0) / played.sum(0)
        by_combination = (regret[:, :1] * drawn).sum(0) / drawn.sum(0)
        return dict(zip(self._regret_names, (*by_trial, *by_combination), strict=True))

    @property
    def _regret_names(self) -> list[str]:
        by_trial = [f"regret_{trial + 1}" for trial in range(self.trials)]
        return by_trial + [f"regret_1_{name.replace('-', '_')}" for name in COMBINATIONS]

    def declare_metrics(self) -> dict[str, Metric]:
        return dict.fromkeys(self._regret_names, Metric("lower", low=0))

    @property
    def main_metric(self) -> str:
        return "regret_1"
