"""The fused actor-critic kernel, against autodiff and Optax on the same draws."""

import functools
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from a2c_reference import reference
from builds import BUILDS, flags_of
from lookup_reference import assert_close, assert_same, pick, stack

from jaxcomp import FiniteTask, Tables, static
from jaxcomp.agents.a2c import A2C
from jaxcomp.agents.optimisers import B1
from jaxcomp.cores.catalogue import core_settings
from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import build, cpu
from jaxcomp.kernels.agent import gradient as batch
from jaxcomp.kernels.agent import kernel as fused
from jaxcomp.kernels.choose import kernel_for
from jaxcomp.protocol import Keys
from jaxcomp.studies.bandits.bounded import BoundedA2C
from jaxcomp.tasks.bandit import Bandit
from jaxcomp.tasks.bandit_env import CompositionalBandit
from jaxcomp.tasks.bernoulli import Bernoulli
from jaxcomp.tasks.episodic.gymnax_task import GymnaxTask
from jaxcomp.tasks.two_step import TwoStep


class Maze(FiniteTask):
    """Every table at once: it changes in time, starts anywhere, and can end early."""

    states: int = static(4)

    def draw(self, key):
        keys, n = jax.random.split(key, 5), self.states
        return Tables(
            steps=11,
            rewards=jax.random.normal(keys[0], (11, n, 19)),
            transitions=jax.nn.softmax(jax.random.normal(keys[1], (n, 19, n)).at[..., 0].add(-1)),
            observations=jax.random.normal(keys[2], (11, n, 3)),
            arrival_rewards=jax.random.normal(keys[3], (n,)),
            terminal=jnp.arange(n) == 0,
            start=jax.random.randint(keys[4], (), 1, n),
            noise=0.5,
        )

    def scale(self, reward):
        return reward / 2


WEIGHTS = {"value_weight": 0.5, "entropy_weight": 0.1}
GAINED = WEIGHTS | {"feedback": True, "discount": 0.8, "gae_lambda": 0.6, "weight_decay": 0.5}
# Each makes 100 updates, and its limit clips some of them. The maze's last batch is short.
LEARNERS = {
    "paper": A2C(task=Bandit(rule="change-point"), episodes=100, max_gradient_norm=12.0, **WEIGHTS),
    "maze": A2C(
        task=Maze(), episodes=299, batch_size=3, hidden_size=21, unroll=4, max_gradient_norm=3.0, **GAINED
    ),
    "two-step": A2C(task=TwoStep(trials=4), episodes=100, hidden_size=3, max_gradient_norm=2.0, **GAINED),
}
quick = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@functools.cache
def initial(name, seed=0):
    def start(learner, key):
        state = learner.init(Keys(*jax.random.split(key)))
        # Biases start at zero, which would hide one that is mislaid.
        jolt = jax.tree.map(lambda x: 0.1 * jnp.cos(jnp.arange(x.size)).reshape(x.shape), state.weights)
        return state._replace(weights=jax.tree.map(jnp.add, state.weights, jolt))

    return quick(start)(LEARNERS[name], jax.random.PRNGKey(seed))


@functools.cache
def expected(name):
    return reference(LEARNERS[name], initial(name))


@functools.cache
def kernel(name, build="native"):
    sizes = fused.constants(LEARNERS[name])
    return quick(fused.trainer(sizes, flags_of(build, fused.SOURCE, sizes)))


def gradient(state):
    """Of a run's first update."""
    return jax.tree.map(lambda mean: mean / (1 - B1), state.optimiser[1][0].mu)


def assert_diagnosed(state, right):
    found, right = jax.tree.map(float, (state.diagnostics, right))
    assert found == pytest.approx(right, rel=2e-3, abs=2e-4)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("paper", "native"),
        *(pytest.param("maze", *each.values, marks=each.marks) for each in BUILDS),
        pytest.param("two-step", "4-lanes", marks=pytest.mark.slow),
    ],
)
def test_the_kernel_follows_flax_and_optax(name, build):
    learner, history = LEARNERS[name], expected(name)
    clipped = np.mean([found["gradient_norm"] > learner.max_gradient_norm for found, *_ in history])
    assert len(history) == 100 and 0.1 < clipped < 0.9

    def advance(steps):
        return pick(kernel(name, build)(stack(learner), stack(initial(name)), np.array([steps])), 0)

    first, last = advance(1), advance(learner.episodes)
    assert_close(gradient(first), history[0][1], 2e-5)
    *_, weights, (adam, *_) = history[-1]
    assert_close((last.weights.params, last.optimiser[1][0]), (weights, adam), 2e-4)
    assert_diagnosed(first, history[0][0])
    assert_diagnosed(last, history[-1][0])


def test_a_gradient_too_small_to_clip_is_never_stored_and_gives_the_same_update():
    learner = LEARNERS["paper"].replace(max_gradient_norm=1e9)
    last = pick(kernel("paper")(stack(learner), stack(initial("paper")), np.array([100])), 0)
    diagnostics, _, weights, _ = reference(learner, initial("paper"))[-1]
    assert_close(last.weights.params, weights, 2e-4)
    assert_diagnosed(last, diagnostics)
    with pytest.raises(AssertionError):  # the tolerance can tell clipping from none
        assert_close(last.weights.params, expected("paper")[-1][2], 2e-4)


def test_a_gradient_too_large_to_square_is_still_clipped_to_the_limit():
    learner = LEARNERS["paper"].replace(value_weight=1e25)
    first = pick(kernel("paper")(stack(learner), stack(initial("paper")), np.array([1])), 0)
    assert optax.tree.norm(gradient(first)) == pytest.approx(learner.max_gradient_norm, rel=1e-4)


def test_the_xla_path_follows_them_too():
    learner, (diagnostics, _, weights, _) = LEARNERS["maze"], expected("maze")[-1]
    found = quick(A2C.train)(learner, initial("maze"), learner.episodes)
    assert_close(found.weights.params, weights, 2e-4)
    assert_diagnosed(found, diagnostics)


def test_the_bits_do_not_depend_on_cuts_or_neighbours():
    learner, states = LEARNERS["paper"].replace(episodes=2000), [initial("paper", seed) for seed in range(3)]
    train = jax.jit(fused.build(learner, "cpu", True), compiler_options={"xla_backend_optimization_level": 3})
    learners = stack(learner, learner.replace(learning_rate=0.01), learner)
    together = train(learners, stack(*states), np.array([1300, 50, 0]))
    alone = stack(states[0])
    for steps in 1, 7, 0, 1100, 192:
        alone = train(stack(learner), alone, np.array([steps]))
    assert_same(pick(together, 0), pick(alone, 0))
    assert_same(pick(together, 2), states[2])


def test_the_kernels_totals_are_those_of_xla():
    learner, state = LEARNERS["maze"], initial("maze")
    name = build.register(cpu.library(batch.SOURCE, fused.constants(learner)), "cpu")
    arguments = learner, state.weights, state.training_key, jnp.int32(297)  # the short last batch
    (_, found), (_, right) = (
        quick(x)(*arguments) for x in (functools.partial(batch.totals, name), A2C.totals)
    )
    assert_close(found[1:], right[1:], 2e-5)


@pytest.mark.slow
def test_the_bounded_agent_follows_xla_on_the_kernel_whatever_its_cuts_and_neighbours():
    learner = BoundedA2C(**vars(LEARNERS["maze"]), budget=30.0).replace(episodes=59)  # a short last batch
    first = quick(BoundedA2C.init)(learner, Keys(*jax.random.split(jax.random.PRNGKey(0))))
    right = quick(BoundedA2C.train)(learner, first, 59)
    train = jax.jit(kernel_for(learner, "cpu", True), compiler_options={"xla_backend_optimization_level": 3})
    pair = stack(learner, learner.replace(budget=300.0))
    whole = train(pair, stack(first, first), np.array([59, 59]))
    assert_close((pick(whole, 0).weights, whole.carried[0]), (right.weights, right.carried), 2e-4)
    assert_diagnosed(pick(whole, 0), right.diagnostics)
    cut = train(stack(learner), train(stack(learner), stack(first), np.array([20])), np.array([39]))
    assert_same(pick(cut, 0), pick(whole, 0))


@pytest.mark.parametrize(("name", "lanes"), [("paper", 8), ("maze", 16)])
@pytest.mark.slow
def test_the_sanitizers_find_nothing(name, lanes, tmp_path):
    flags = "-std=c++2a", "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wno-psabi"
    sizes = build.defines({**fused.constants(LEARNERS[name]), "LANES": lanes})
    source, program = Path(__file__).with_name("drive_a2c.cc"), tmp_path / "drive"
    subprocess.run(["c++", *flags, *sizes, f"-I{build.SOURCES}", source, "-o", program], check=True)
    done = subprocess.run([program], capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.stdout, done.stderr) == ("trained\n", "")


class Sticky(Bernoulli):
    def step(self, noise, state, action):
        return super().step(noise, state, action // 2)


class Blind(CompositionalBandit):
    def observation(self, time, cue, action, reward):
        return super().observation(time, cue, action, 0.0)


class BlindBandit(Bandit):
    environment = Blind


class Bold(A2C):
    def loss(self, *arguments):
        return jax.tree.map(jnp.negative, super().loss(*arguments))


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        (A2C(task=GymnaxTask(environment="CartPole-v1")), "needs a FiniteTask"),
        (A2C(task=Sticky()), "Sticky overrides `step`"),
        (A2C(task=BlindBandit()), "Blind overrides `observation`"),
        (Bold(task=Bandit()), "Bold overrides `loss`"),
        (A2C(task=Bandit(), core="gru"), "core=lstm"),
        (BoundedA2C(task=Bandit(), core="gru"), "core=lstm"),
        (A2C(task=Bandit(), core_settings=core_settings("lstm")(layers=2)), "core.layers=1"),
        (A2C(task=Bandit(), normalise=True), "normalise=false"),
        (A2C(task=Bandit(), auxiliary_loss="mine:loss"), "auxiliary_loss=none"),
        (A2C(task=Bandit(), optimiser="sgd"), "optimiser=adam"),
        (A2C(task=Bandit(), hidden_size=600), "at most 512"),
        (A2C(task=Bandit(), batch_size=10**6), "draws for one update"),
        (A2C(task=Bandit(), batch_size=8, hidden_size=256), "faster"),
        (A2C(task=Maze(states=50)), "too many states"),
    ],
)
def test_auto_says_why_it_takes_no_kernel(learner, reason):
    with pytest.raises(KernelUnavailable, match=reason):
        kernel_for(learner, "cpu", False)
