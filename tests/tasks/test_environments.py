"""Users' environments: wrappers, observation pytrees and constructors' arguments. Also limits on sizes."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from gymnax.wrappers import FlattenObservationWrapper, LegacyStepAPIWrapper, LogWrapper, StickyActionWrapper
from gymnax.wrappers.purerl import GymnaxWrapper

import jaxcomp
from jaxcomp import GymnaxTask, Keys, UsageError, static, traced
from jaxcomp.agents.a2c import A2C
from jaxcomp.tasks.bandit import Bandit
from jaxcomp.tasks.bandit_env import CompositionalBandit
from jaxcomp.tasks.episodic import wrappers

KEY = jax.random.PRNGKey(0)
LIMIT = 3
NUMBERS = itertools.count()


@struct.dataclass
class ClockParams(environment.EnvParams):
    max_steps_in_episode: int = LIMIT
    secret: float = 7.0


class Clock(environment.Environment):
    """Shows the time and a secret, and pays for action 1, until the time limit interrupts it."""

    default_params = ClockParams()

    def show(self, time, params):
        return jnp.array([time, params.secret], jnp.float32)

    def reset_env(self, key, params):
        return self.show(jnp.int32(0), params), environment.EnvState(jnp.int32(0))

    def step_env(self, key, state, action, params):
        time = state.time + 1
        return self.show(time, params), environment.EnvState(time), jnp.float32(action), jnp.bool_(False), {}

    def action_space(self, params=None):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 9, (2,))


class Changed(GymnaxWrapper):
    """Changes observations as most wrappers do, with no thought for `info` or the space."""

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def reset(self, key, params=None):
        observation, state = self._env.reset(key, params)
        return self.change(observation), state

    def step(self, key, state, action, params=None):
        observation, *rest = self._env.step(key, state, action, params)
        return self.change(observation), *rest


class Stacked(GymnaxWrapper):
    """Keeps the previous observation in a state of its own, doubles rewards, and drops `info`."""

    def reset(self, key, params=None):
        observation, state = self._env.reset(key, params)
        return jnp.stack([observation, observation]), (state, observation)

    def step(self, key, state, action, params=None):
        observation, inner, reward, terminated, truncated, _ = self._env.step(key, state[0], action, params)
        return jnp.stack([state[1], observation]), (inner, observation), 2 * reward, terminated, truncated, {}


class FromState(GymnaxWrapper):
    def reset(self, key, params=None):
        state = self._env.reset(key, params)[1]
        return 10.0 * state.time, state

    def step(self, *args):
        _, state, *rest = self._env.step(*args)
        return 10.0 * state.time, state, *rest


def hide(observation):
    return observation.at[1].set(0)


class HidingSubclass(Clock):
    def reset(self, key, params=None):
        observation, state = super().reset(key, params)
        return hide(observation), state

    def step(self, *args):
        observation, *rest = super().step(*args)
        return hide(observation), *rest


class OwnStep(Clock):
    """Resets by itself, without gymnax's `step`."""

    def step(self, key, state, action, params):
        last, state, reward, terminated, _ = self.step_env(key, state, action, params)
        truncated = state.time >= LIMIT
        state = environment.EnvState(state.time % LIMIT)
        return (
            self.show(state.time, params),
            state,
            reward,
            terminated,
            truncated,
            {"final_observation": last},
        )


class Pair(NamedTuple):
    time: jax.Array
    secret: jax.Array


@struct.dataclass
class Record:
    time: jax.Array
    secret: jax.Array


class Structured(Clock):
    def __init__(self, kind, space):
        self.kind, self.space = kind, space

    def show(self, time, params):
        return self.kind(time=time, secret=jnp.float32(params.secret))

    def observation_space(self, params):
        return self.space


TIME, SECRET = spaces.Discrete(LIMIT + 1), spaces.Box(0, 9, ())
BY_NAME, BY_PLACE = spaces.Dict({"time": TIME, "secret": SECRET}), spaces.Tuple([TIME, SECRET])
PLAIN = [[0, 7], [1, 7], [2, 7], [3, 7]]
HIDDEN = [[0, 0], [1, 0], [2, 0], [3, 0]]
ONE_HOT = np.c_[np.eye(4), np.full(4, 7)]
SEEN = {  # an environment, and what an agent must see in it, up to the observation at the time limit
    "hidden under gymnax's": (LogWrapper(FlattenObservationWrapper(Changed(Clock(), hide))), HIDDEN),
    "hidden over gymnax's": (Changed(StickyActionWrapper(LogWrapper(Clock()), 0.5), hide), HIDDEN),
    "hidden by a subclass": (HidingSubclass(), HIDDEN),
    "hidden over an own step": (Changed(OwnStep(), hide), HIDDEN),
    "own step": (OwnStep(), PLAIN),
    "legacy": (LegacyStepAPIWrapper(Clock()), PLAIN),
    "beyond the inner bounds": (Changed(Clock(), jnp.negative), -np.array(PLAIN)),
    "stacked": (Stacked(Changed(Clock(), lambda x: x[0])), [[0, 0], [0, 1], [1, 2], [2, 3]]),
    "from the state": (FromState(Clock()), [[0], [10], [20], [30]]),
    "one part of a dict": (Changed(Structured(dict, BY_NAME), lambda x: x["time"] / 2), np.c_[0:2:0.5]),
    "named tuple": (Structured(Pair, BY_NAME), ONE_HOT),
    "dataclass by place": (Structured(Record, BY_PLACE), ONE_HOT),
    "pytree in a box": (Structured(Record, spaces.Box(0, 9, (2,))), PLAIN),
}


@pytest.fixture
def named(monkeypatch):
    """Gives an environment a name that a task can load."""

    def name(env):
        unique = f"environment_{next(NUMBERS)}"  # JAX keeps a compiled program for each name
        monkeypatch.setitem(globals(), unique, lambda: env)
        return f"{__name__}:{unique}"

    return name


def episode(task):
    """The observations of an episode of action 1, with the last, and its transitions."""

    def step(state, key):
        after = task.step(key, state, jnp.int32(1))
        return after.state, after

    first, state = task.reset(KEY, training=True)
    steps = jax.lax.scan(step, state, jax.random.split(KEY, task.horizon))[1]
    return jnp.vstack([first, steps.observation]), steps


@pytest.mark.parametrize("case", SEEN)
def test_the_agent_sees_what_the_outermost_step_shows(named, case):
    env, expected = SEEN[case]
    task = GymnaxTask(environment=named(env))
    task.check()
    observations, steps = jax.jit(episode)(task)
    np.testing.assert_array_equal(observations, expected)
    assert steps.truncated.tolist() == [False, False, True] and not steps.terminated.any()


def test_what_a_wrapper_hides_changes_no_gradient_even_through_the_bootstrap(named):
    class Secret(GymnaxTask):
        secret: float = traced(0.0)

    @jax.jit
    def gradient(task):
        learner = A2C(task=task, hidden_size=8)
        return learner.totals(learner.init(Keys(KEY, KEY)).weights, KEY, jnp.int32(0))[1].gradient

    task = Secret(environment=named(Changed(Clock(), hide)), bootstrap=True)
    first, second = (gradient(task.replace(secret=secret)) for secret in (1.0, 9.0))
    assert task.bootstraps and first["core"]["kernel"].any()
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.slow
def test_a_bare_environment_is_never_reset_by_a_step_nor_stepped_past_its_end(monkeypatch):
    env = Clock()
    _, state = env.reset(KEY, env.default_params)
    monkeypatch.setattr(Clock, "reset_env", None)
    times = []
    for _ in range(LIMIT + 2):
        observation, state, *_ = wrappers.step(env, KEY, state, 0, env.default_params)
        times.append(observation[0])
    assert times == [1, 2, LIMIT, LIMIT, LIMIT]


def test_a_sweep_trains_on_a_wrappers_state_and_rewards(named, tmp_path):
    (tmp_path / "stacked.toml").write_text('learner = "a2c"\ntask = "gymnax"\nseeds = 1')
    settings = {"episodes": 300, "hidden_size": 8, "learning_rate": 0.02}
    settings["environment"] = named(LogWrapper(Stacked(Changed(Clock(), hide))))
    table = jaxcomp.sweep(tmp_path / "stacked.toml", tmp_path / "out", settings=settings)
    assert table["episode_return"].item() > 5  # random actions earn 3, and the best 6


@pytest.mark.parametrize(
    ("name", "bootstraps"),
    [
        ("MetaMaze-misc", False),
        ("PointRobot-misc", False),
        ("DiscountingChain-bsuite", False),
        ("CartPole-v1", True),
    ],
)
def test_a_time_limit_that_the_agent_sees_is_the_true_end(name, bootstraps):
    assert GymnaxTask(environment=name).bootstraps is bootstraps
    assert GymnaxTask(environment=name, bootstrap=not bootstraps).bootstraps is not bootstraps


def test_what_counts_is_the_clock_that_the_outermost_wrapper_shows(named):
    assert not GymnaxTask(environment=named(Structured(Pair, BY_NAME))).bootstraps
    assert GymnaxTask(environment=named(Changed(Clock(), lambda x: x.at[0].set(x[0] % 2)))).bootstraps


def test_a_wrapper_can_make_continuous_actions_discrete(named):
    class Continuous(Clock):
        def step_env(self, key, state, action, params):
            return super().step_env(key, state, action[0], params)

        def action_space(self, params=None):
            return spaces.Box(0, 1, (1,))

    class Halved(GymnaxWrapper):
        def step(self, key, state, action, params):
            return self._env.step(key, state, action[None] / 2, params)

        def action_space(self, params=None):
            return spaces.Discrete(3)

    task = GymnaxTask(environment=named(Halved(Continuous())))
    task.check()
    assert jax.jit(episode)(task)[1].reward.tolist() == [0.5] * LIMIT


class InfiniteReward(Clock):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, 1 / action, params)


class Growing(Clock):
    def show(self, time, params):
        return jnp.zeros(2)

    def step_env(self, *args):
        return jnp.zeros(3), *super().step_env(*args)[1:]


class HiddenInside(Clock):
    """Wraps an environment that it does not hold, so its last observation cannot be had."""

    def step(self, *args):
        observation, *rest = OwnStep().step(*args)
        return hide(observation), *rest


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            LogWrapper(Structured(Pair, spaces.Tuple([spaces.Discrete(2), SECRET]))),
            "number outside its space",
        ),
        (LogWrapper(InfiniteReward()), "reward that is not finite"),
        (LogWrapper(Growing()), r"shape of `observation` from \(2,\) to \(3,\)"),
        (Structured(Pair, spaces.Dict({"hour": TIME})), "parts are not those of its space"),
        (HiddenInside(), "not the observation that it returns"),
    ],
    ids=["discrete", "reward", "shape", "parts", "final observation"],
)
def test_a_fault_is_found_under_any_wrapper(named, env, message):
    with pytest.raises(UsageError, match=message):
        GymnaxTask(environment=named(env)).check()


class Catch(GymnaxTask):
    environment: str = static("Catch-bsuite")
    rows: int = static(4)


def scaled_clock(factor):
    return Changed(Clock(), lambda observation: factor * observation)


def test_a_constructors_argument_is_a_setting():
    for rows in 4, 6:
        Catch(rows=rows).check()
        assert jax.eval_shape(episode, Catch(rows=rows))[0].shape[1] == rows * 5


def test_a_required_argument_and_a_parameter_are_settings_together():
    class Scaled(GymnaxTask):
        factor: int = static(2)
        secret: float = traced(4.0)

    task = Scaled(environment=f"{__name__}:scaled_clock")
    task.check()
    assert jax.jit(episode)(task)[0].tolist() == [[0, 8], [2, 8], [4, 8], [6, 8]]


def test_an_environment_first_made_in_a_trace_serves_later_ones():
    class Sea(GymnaxTask):
        size: int = static(3)

    task = Sea(environment="DeepSea-bsuite")  # its constructor draws an array
    assert jax.eval_shape(episode, task)[0].shape == (4, 9)
    assert jax.jit(episode)(task)[1].terminated.tolist() == [False, False, True]


def test_bad_arguments_are_explained():
    class Traced(Catch):
        columns: int = traced(3)

    class Misspelt(Catch):
        colums: int = static(3)

    with pytest.raises(UsageError, match=r"cannot be traced\. Declare Traced\.columns with `static`"):
        Traced().check()
    with pytest.raises(UsageError, match="Did you mean 'columns'"):
        Misspelt().check()
    with pytest.raises(UsageError, match=r"with no arguments .*'factor'.* static settings"):
        GymnaxTask(environment=f"{__name__}:scaled_clock").check()


def first_arm_metrics(task):
    return jax.jit(lambda: task.evaluate(KEY, lambda key, memory, observation: (memory, 0), 0))()


def test_a_combination_that_was_never_drawn_has_no_regret():
    metrics = first_arm_metrics(Bandit(evaluation_episodes=1))
    combinations = np.array([value for name, value in metrics.items() if name.startswith("regret_1_")])
    assert combinations[~np.isnan(combinations)].tolist() == [metrics["regret_1"]]


def test_a_trial_that_was_never_played_has_no_regret():
    class Impatient(CompositionalBandit):
        def is_terminated(self, state, params):
            return state.time >= self.length - 1

    class Short(Bandit):
        environment = Impatient

    metrics = first_arm_metrics(Short(evaluation_episodes=20))
    assert metrics["regret_4"] > 0 and np.isnan(metrics["regret_5"])


@pytest.mark.parametrize("experiment", ["bandit-meta-rl", "bandit-bounded"])
@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"hidden_size": 24_000}, "up to 23,000"),
        ({"evaluation_episodes": 10**9}, "up to 500,000,000"),
        ({"trials": 100_000}, "up to 20,000"),
        ({"arms": 10**9}, "up to 10,000,000"),
        ({"batch_size": 10**9}, "up to 100,000,000"),
        ({"arms": 10**6, "evaluation_episodes": 10**6}, "at most 100,000,000,000"),
        ({"batch_size": 10**8, "hidden_size": 1000}, "at most 100,000,000,000"),
        ({"episodes": 2**31 - 1, "batch_size": 2}, "at most 2,147,483,648"),
    ],
    ids=str,
)
def test_a_size_past_its_limit_is_refused_before_tracing(experiment, settings, limit, monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "eval_shape", lambda *_: pytest.fail("The learner was traced."))
    with pytest.raises(UsageError, match=limit):
        jaxcomp.sweep(experiment, tmp_path / "out", settings=settings)
