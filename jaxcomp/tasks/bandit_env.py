"""The compositional bandit of Jagadish et al. as a gymnax environment, `CompositionalBandit-jaxcomp`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

from jaxcomp.errors import unknown

NAME = "CompositionalBandit-jaxcomp"
SUBTASKS = 3
PAPER_CUES = 3
REWARD_CENTRE, REWARD_SCALE = 5.0, 4.0
REWARD_SLOT, ACTION_SLOT = 0, 2  # in an observation
AMPLITUDE_PER_OFFSET = 1.4


@struct.dataclass
class BanditParams(environment.EnvParams):
    """The noise's standard deviation, and the ranges from which the functions are drawn."""

    max_steps_in_episode: int = 15
    noise: float = 0.3
    max_slope: float = 2.5
    min_intercept: float = 2.5
    max_intercept: float = 7.5
    max_amplitude: float = 7.5


def positions(arms: int) -> jax.Array:
    """The arms' places, from -1 to 1."""
    return jnp.linspace(-1.0, 1.0, arms)


def linear(key: jax.Array, arms: int, params: BanditParams) -> jax.Array:
    """The paper's equation 2."""
    slope, intercept = jax.random.uniform(key, (2,))
    span = params.max_intercept - params.min_intercept
    return positions(arms) * (2 * slope - 1) * params.max_slope + params.min_intercept + span * intercept


def periodic(key: jax.Array, arms: int, params: BanditParams) -> jax.Array:
    """The paper's equation 3. At whole arms its |sin| is 0 and 1 in turn."""
    amplitude, phase, offset = jax.random.uniform(key, (3,))
    high = (jnp.arange(arms) + (phase < 0.5)) % 2
    return amplitude * params.max_amplitude * (high + offset / AMPLITUDE_PER_OFFSET)


def change_point(left: jax.Array, right: jax.Array) -> jax.Array:
    """The paper's equation 5."""
    return jnp.where(jnp.arange(len(left)) < len(left) // 2, left, right)


Family = Callable[[jax.Array, int, BanditParams], jax.Array]
Composition = Callable[[jax.Array, jax.Array], jax.Array]

FAMILIES: dict[str, Family] = {"linear": linear, "periodic": periodic}
# Each task draws one of its rule's compositions. The cue is that composition's place in this whole table.
RULES: dict[str, tuple[Composition, ...]] = {
    "additive": (jnp.add,),
    "change-point": (change_point, lambda first, second: change_point(second, first)),
}


class Task(NamedTuple):
    """Arm means `[3, arms]` of the linear, periodic and composite sub-tasks, and the rule's cue.

    The cue is 0 for additive, 1 for a change-point with the linear part on the left, 2 for the reverse.
    """

    means: jax.Array
    cue: jax.Array


@struct.dataclass
class BanditState(environment.EnvState):
    """`time` counts trials from the episode's start. `action` is -1 before the first."""

    task: Task
    action: jax.Array
    reward: jax.Array


class CompositionalBandit(environment.Environment[BanditState, BanditParams]):
    """Two functions over the arms and then their composition; without the curriculum, only the last.

    `info["regret"]` is the best arm's mean less the chosen arm's. The last trial terminates the episode.
    """

    def __init__(
        self,
        rule: str = "additive",
        curriculum: bool = True,
        arms: int = 6,
        trials: int = 5,
        families: tuple[str, str] = ("linear", "periodic"),
    ) -> None:
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        for family in families:
            if family not in FAMILIES:
                raise unknown("function family", family, FAMILIES)
        self.rule, self.curriculum, self.arms, self.trials = rule, curriculum, arms, trials
        self.families = [FAMILIES[family] for family in families]
        self.compositions = RULES[rule]
        owners = [name for name, compositions in RULES.items() for _ in compositions]
        self.first_cue = owners.index(rule)
        # Later rules add no slots, so that a new rule leaves the networks of earlier ones as they are.
        self.cues = max(PAPER_CUES, self.first_cue + len(self.compositions))
        self.length = trials * (SUBTASKS if curriculum else 1)

    def draw(self, key: jax.Array, params: BanditParams) -> Task:
        """One task's functions. Override this to draw them from elsewhere."""
        *keys, choice_key = jax.random.split(key, 3)
        parts = [family(k, self.arms, params) for family, k in zip(self.families, keys, strict=True)]
        count = len(self.compositions)
        choice = (count * jax.random.uniform(choice_key)).astype(jnp.int32)
        return self._composed(parts, choice)

    def _composed(self, parts: Any, choice: jax.Array) -> Task:
        composite = jnp.stack([compose(*parts) for compose in self.compositions])[choice]
        return Task(jnp.stack([*parts, composite]), self.first_cue + choice)

    def subtask(self, time: Any) -> jax.Array:
        """Which row of `Task.means` trial `time` plays."""
        first = 0 if self.curriculum else SUBTASKS - 1
        return jnp.minimum(first + time // self.trials, SUBTASKS - 1)

    def observation(self, time: Any, cue: Any, action: Any, reward: Any) -> jax.Array:
        """What an agent sees before trial `time`, given the previous action (-1 for none) and raw reward.

        In order: that reward scaled, the trial within its sub-task, then one-hots of that action, the
        sub-task and the cue. The last two are zeros without the curriculum.
        """
        # Selecting by slot compiles to one small loop, where concatenating compiles to several.
        slot = jnp.arange(2 + self.arms + SUBTASKS + self.cues)
        hot = slot == ACTION_SLOT + action
        if self.curriculum:
            hot |= (slot == 2 + self.arms + self.subtask(time)) | (slot == 2 + self.arms + SUBTASKS + cue)
        scaled = jnp.where(action < 0, 0.0, (reward - REWARD_CENTRE) / REWARD_SCALE)
        progress = time % self.trials / self.trials
        return jnp.where(slot == REWARD_SLOT, scaled, jnp.where(slot == 1, progress, hot))

    def read(self, observation: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The cue, previous action and raw reward in an observation. A hidden cue reads as 0."""
        action, cue = observation[2 : 2 + self.arms], observation[-self.cues :]
        return cue.argmax(), action.argmax(), observation[0] * REWARD_SCALE + REWARD_CENTRE

    def observations(self, cue: Any, actions: jax.Array, rewards: jax.Array) -> jax.Array:
        """What an agent saw before each trial of a history `[length]`."""
        before = jnp.append(-1, actions[:-1]), jnp.append(0.0, rewards[:-1])
        return jax.vmap(self.observation, (0, None, 0, 0))(jnp.arange(len(actions)), cue, *before)

    def observe(self, key: Any, state: BanditState, action: Any, params: BanditParams) -> jax.Array:
        return self.observation(state.time, state.task.cue, state.action, state.reward)

    def get_obs(self, state: BanditState, params: Any = None, key: Any = None) -> jax.Array:
        return self.observe(key, state, None, params)

    def reset_env(self, key: jax.Array, params: BanditParams) -> tuple[jax.Array, BanditState]:
        state = BanditState(jnp.int32(0), self.draw(key, params), jnp.int32(-1), jnp.float32(0))
        return self.get_obs(state), state

    def step_env(self, key: jax.Array, state: BanditState, action: Any, params: BanditParams) -> tuple:
        return self.pull(jax.random.normal(key), state, action, params)

    def pull(self, normal: jax.Array, state: BanditState, action: Any, params: BanditParams) -> tuple:
        """`step_env`, given its one standard normal draw."""
        action, subtask = jnp.asarray(action, jnp.int32), self.subtask(state.time)
        mean = state.task.means[subtask, action]
        reward = self.pay(mean, normal, params)
        info = {"regret": state.task.means[subtask].max() - mean, "subtask": subtask}
        state = BanditState(state.time + 1, state.task, action, reward)
        return self.get_obs(state), state, reward, self.is_terminated(state, params), info

    def pay(self, mean: jax.Array, normal: jax.Array, params: BanditParams) -> jax.Array:
        """The reward of an arm with that mean."""
        return mean + params.noise * normal

    def is_terminated(self, state: BanditState, params: BanditParams) -> jax.Array:
        return jnp.asarray(state.time >= self.length)

    @property
    def default_params(self) -> BanditParams:
        return BanditParams(max_steps_in_episode=self.length)

    @property
    def name(self) -> str:
        return NAME

    @property
    def num_actions(self) -> int:
        return self.arms

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(self.arms)

    def observation_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(-jnp.inf, jnp.inf, (2 + self.arms + SUBTASKS + self.cues,), jnp.float32)


if NAME not in gymnax.registered_envs:
    gymnax.register(NAME, CompositionalBandit)
