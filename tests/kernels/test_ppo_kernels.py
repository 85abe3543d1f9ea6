"""Both of PPO's kernels against XLA. Plain gradient steps show any error in a gradient at its true size."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from builds import FLAGS, flags_of
from pandas.testing import assert_frame_equal
from probes import quick, start, task, train
from random_tables import RandomTables

import jaxcomp
from jaxcomp import GymnaxTask
from jaxcomp.agents.ppo import PPO
from jaxcomp.cores.catalogue import core_settings
from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels.choose import kernel_for
from jaxcomp.kernels.driver import train_in_turn
from jaxcomp.kernels.ppo import kernel, plain, tabular
from jaxcomp.tasks.bernoulli import Bernoulli

FEATURES = "moves", "varying", "hidden", "terminal", "arrival"


def learner_of(task, **settings):
    own = {"optimiser": "sgd", "learning_rate": 0.2, "max_gradient_norm": 1.0, "value_weight": 0.5}
    return PPO(task=task, **own | {"hidden_size": 9, "head_size": 17, "environments": 6} | settings)


def finite(seed):
    random = np.random.default_rng(seed)

    def among(*choices):
        return choices[random.integers(len(choices))]

    features = [name for name in FEATURES if random.random() < 0.6] + [among("noise", "bernoulli", "")]
    sizes = {"states": among(2, 4, 9), "choices": among(2, 3, 11, 50), "length": among(3, 5)}
    drawn = RandomTables(inner_episodes=among(1, 3), features=" ".join(features), **sizes)
    learner = learner_of(
        drawn,
        core=among("slots", "gru", "lstm", "slots+gru", "lstm+slots"),
        signal=among("gaps", "rewards"),
        hidden_size=among(3, 16, 41),
        head_size=among(5, 32),
        environments=among(1, 4, 7, 16),
    )
    if not learner.has_slots:
        return learner
    settings = core_settings(learner.core)
    return learner.replace(core_settings=settings(slot_size=among(2, 7, 8, 19), reader_size=among(3, 16, 20)))


EVERYTHING = learner_of(RandomTables(inner_episodes=3, features="moves varying terminal arrival noise"))
MASKED = learner_of(task("Masked"), unroll=5)
CASES = {
    "everything": lambda: EVERYTHING,
    "masked": lambda: MASKED,
    "hidden": lambda: learner_of(RandomTables(features="moves hidden bernoulli"), core="lstm"),
    "continuous": lambda: learner_of(
        GymnaxTask(environment="Pendulum-v1", max_steps=7), core="lstm", unroll=10
    ),
    "ending": lambda: learner_of(GymnaxTask(environment="CartPole-v1"), unroll=40, epochs=1, minibatches=1),
    # On any processor these units fill their vectors, so that a slot's doubt needs one more.
    "full-slots": lambda: EVERYTHING.replace(core_settings=core_settings(EVERYTHING.core)(slot_size=16)),
    **{f"random-{seed}": functools.partial(finite, seed) for seed in range(12)},
}
QUICK = "everything", "masked"


@functools.cache
def reference(name):
    learner = CASES[name]()
    state = start(learner)
    return learner, state, train(learner, state, 4)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        *((name, "native") for name in QUICK),
        *(pytest.param(name, "native", marks=pytest.mark.slow) for name in CASES if name not in QUICK),
        *(
            pytest.param(name, build, marks=pytest.mark.slow)
            for name in (*QUICK, "hidden")
            for build in FLAGS
            if build != "native"
        ),
    ],
)
def test_a_kernel_trains_as_xla_does_however_the_run_is_cut(name, build):
    learner, first, expected = reference(name)
    driver = tabular if learner.is_tabular else plain
    cls = kernel.fused_class(learner, flags_of(build, driver.SOURCE, driver.constants(learner)))
    learners, states = jax.tree.map(lambda x: jnp.stack([x] * 3), (learner, first))
    fused = quick(functools.partial(train_in_turn, cls))
    found = fused(learners, fused(learners, states, jnp.array([4, 1, 0])), jnp.array([0, 3, 0]))

    def compare(path, before, wanted, runs):
        np.testing.assert_array_equal(runs[0], runs[1], str(path))
        np.testing.assert_array_equal(runs[2], before, str(path))
        np.testing.assert_allclose(runs[0], wanted, rtol=2e-4, atol=2e-5, err_msg=str(path))

    jax.tree.map_with_path(compare, first, expected, found)
    moved = jax.tree.map(lambda a, b: abs(a - b).max(), first.weights.params, expected.weights.params)
    assert np.median(jax.tree.leaves(moved)) > 1e-4


class OwnLoss(PPO):
    def policy_loss(self, outputs, batch):
        return super().policy_loss(outputs, batch)


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        (EVERYTHING.replace(epochs=2), "epochs=1"),
        (EVERYTHING.replace(unroll=4), "unroll=0"),
        (EVERYTHING.replace(core="slots+lru"), "gru or lstm"),
        (EVERYTHING.replace(clip_inputs=True), "clip_inputs"),
        (MASKED.replace(core="rnn"), "core=gru"),
        (MASKED.replace(head_size=0), "head_size"),
        (MASKED.replace(hidden_size=1000), "at most 256"),
        (MASKED.replace(auxiliary_loss="probes:Probe"), "auxiliary_loss"),
        (OwnLoss(task=Bernoulli()), "policy_loss"),
    ],
)
def test_a_kernel_says_what_it_lacks(learner, reason):
    with pytest.raises(KernelUnavailable, match=reason):
        kernel_for(learner, "cpu", True)


@pytest.mark.slow
@pytest.mark.parametrize("experiment", ["rl2-mdp", "t-maze"])
def test_a_sweep_takes_the_kernel_and_its_runs_do_not_depend_on_their_chunk(tmp_path, capsys, experiment):
    settings = {"total_steps": 50_000, "evaluation_episodes": 20}
    tables = [
        jaxcomp.sweep(experiment, tmp_path / str(chunk), seeds=3, settings=settings, chunk=chunk)
        for chunk in (1, 3)
    ]
    assert "with the fused kernel" in capsys.readouterr().err
    assert_frame_equal(*tables, check_exact=True)
