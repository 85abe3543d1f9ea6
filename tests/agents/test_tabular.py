"""Slots, gaps and the network for finite tasks."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from probes import quick, scores, start, trained
from random_tables import RandomTables

from jaxcomp import GymnaxTask, UsageError
from jaxcomp.agents import losses
from jaxcomp.agents.a2c import A2C
from jaxcomp.agents.ppo import PPO
from jaxcomp.agents.tabular import gaps
from jaxcomp.agents.tabular.memory import Place
from jaxcomp.tasks.bandit import Bandit
from jaxcomp.tasks.bernoulli import Bernoulli
from jaxcomp.tasks.finite.task import Noise
from jaxcomp.tasks.suite.mdp import MDP

KEY = jax.random.PRNGKey(0)


def small(task, **settings):
    return PPO(task=task, **{"hidden_size": 4, "head_size": 4, "environments": 4} | settings)


def opinionated(learner):
    """Weights under which the policy and the critic depend on all that they see."""
    weights = start(learner).weights
    flat, unravel = ravel_pytree(weights.params)
    params = unravel(flat + 0.3 * np.random.default_rng(0).standard_normal(flat.shape, np.float32))
    return weights._replace(params=params, normaliser=None)


@pytest.mark.parametrize(
    ("features", "length", "episodes", "discount"),
    [
        ("moves varying arrival terminal", 3, 1, 0.8),
        pytest.param("moves varying arrival", 3, 2, 1.0, marks=pytest.mark.slow),
    ],
)
def test_gaps_give_the_exact_gradient_of_the_expected_paid_return(features, length, episodes, discount):
    """Noise forces every course of one task, and each counts by its probability."""
    task = RandomTables(states=2, length=length, inner_episodes=episodes, features=features)
    learner = small(task, core="slots", discount=discount, gae_lambda=1.0)
    weights, collector = opinionated(learner), learner.collector
    courses = np.array(list(itertools.product(range(2), repeat=2 * task.horizon)))
    actions, successors = courses.T.reshape(2, task.horizon, -1)
    noise = 1e4 * jnp.eye(2)[actions], Noise(*[jnp.float32(successors) * (1 - 1e-6)] * 3)
    time = np.arange(task.horizon)[:, None]

    @quick
    def gradients(params):
        actor = learner.actor(weights._replace(params=params))
        first = collector.start(actor, jnp.tile(KEY, (len(courses), 1)))
        _, segment, _ = collector.play(actor, first, jnp.ones(len(courses), bool), noise)
        played = actor.outputs(segment.hidden, segment.batch.observation)
        batch, moves = collector.finished(actor, segment, played), first.env.tables.transitions[0]
        state = batch.observation[..., 1:3].argmax(-1)
        chance = jnp.broadcast_to(moves, (length, 2, 2, 2))[time % length, state, actions, successors]

        def weighted(params):
            outputs = learner.replay(learner.actor(weights._replace(params=params)), batch, first.carry)
            each = jnp.exp(outputs.policy.log_probability(actions)) * chance
            probability = jnp.where(batch.mask, each, 1 / 4).prod(axis=0)
            loss, _ = gaps.policy_loss(losses.policy_gradient, outputs, batch)
            paid, surrogate = (
                (discount**time * x).sum(axis=0, where=batch.mask) for x in (batch.reward, -loss)
            )
            return jnp.array(
                [probability @ paid, jax.lax.stop_gradient(probability) @ surrogate]
            ), probability

        found, probability = jax.jacrev(weighted, has_aux=True)(params)
        return jax.vmap(lambda tree: ravel_pytree(tree)[0])(found), probability.sum()

    (exact, from_gaps), total = gradients(weights.params)
    assert total == pytest.approx(1, abs=1e-5) and abs(exact).max() > 0.01
    np.testing.assert_allclose(from_gaps, exact, atol=1e-4 * abs(exact).max())


@pytest.mark.parametrize("features", ["moves hidden noise", pytest.param("moves", marks=pytest.mark.slow)])
def test_in_training_the_policy_follows_from_observations_and_paid_rewards_alone(features):
    learner = small(RandomTables(inner_episodes=2, features=features))
    assert (learner.signal, learner.core) == ("gaps", "slots+gru")

    @quick
    def both(weights):
        actor = learner.actor(weights)
        _, batch, carry = learner.collect(actor, None, KEY)
        blind = batch._replace(gaps=None, draw=None, info=None, advantage=None, target=None)
        alone = jax.vmap(actor, 1, 1)(batch.observation)[0]
        return batch, alone, learner.replay(actor, blind, carry).policy.logits

    batch, alone, replayed = both(opinionated(learner))
    np.testing.assert_array_equal(batch.observation[1:, :, -2], batch.reward[:-1])
    np.testing.assert_allclose(replayed, alone, atol=1e-5)
    taken = np.take_along_axis(jax.nn.log_softmax(alone), batch.action[..., None], -1)[..., 0]
    np.testing.assert_allclose(batch.log_probability, taken, atol=1e-5)
    assert taken.std() > 0.01
    # A hidden state must not choose the slots or the heads.
    assert learner.task.seen_states == (1 if "hidden" in features else 3)


def test_slots_treat_all_arms_alike_and_rewrite_only_the_one_played():
    learner = small(Bernoulli(arms=3, trials=4), core="slots")
    order, pulls, rewards = np.array([2, 0, 1]), np.array([0, 0, 1]), np.array([1.0, 0, 1])

    def observations(arms):
        rows = np.column_stack([np.arange(1, 4) / 4, np.eye(3)[arms], rewards, np.zeros(3)])
        return jnp.float32(np.vstack([[0, 0, 0, 0, 0, 1], rows]))

    @quick
    def play(weights, observations):
        actor = learner.actor(weights)
        carry, outputs = jax.lax.scan(actor.step, actor.blank(), observations)
        return carry.slots.slots[0], outputs.policy.logits

    weights = opinionated(learner)
    (slots, logits), (_, renamed) = (play(weights, observations(arms)) for arms in (pulls, order[pulls]))
    np.testing.assert_allclose(renamed[:, order], logits, atol=1e-5)
    assert list(slots[:, -1]) == [2, 1, 0] and not slots[2].any() and np.ptp(logits[-1]) > 0.01


def test_a_task_that_hides_the_time_gives_the_agent_no_clock():
    @quick
    def logits(learner, weights):
        actor = learner.actor(weights)
        carry, seen = actor.blank(), jnp.array([1.0, 2, 1, 0, 0.5, 0])
        early, late = (carry._replace(place=Place(*jnp.array([time, time, 0]))) for time in (0, 5))
        return [actor.step(each, seen)[1].policy.logits for each in (early, late)]

    learner = small(RandomTables(length=9, features="hidden"))
    np.testing.assert_array_equal(*logits(learner, opinionated(learner)))


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (GymnaxTask(environment="CartPole-v1"), {"core": "slots"}, "need a FiniteTask"),
        (Bernoulli(), {"core": "slots+gru", "feedback": False}, "feedback"),
        (GymnaxTask(environment="CartPole-v1"), {"signal": "gaps"}, "signal=rewards"),
        (Bandit(), {"signal": "gaps"}, "signal=rewards"),
    ],
)
def test_what_needs_tables_is_refused_without_them(task, settings, message):
    with pytest.raises(UsageError, match=message):
        (learner := small(task, **settings)).check()
        learner.check_training()


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        PPO(task=MDP(), core="slots", total_steps=500_000),
        PPO(task=MDP(), core="slots", signal="rewards", total_steps=1_500_000),
        PPO(task=MDP(), core="slots", unroll=50, total_steps=1_000_000),
        A2C(task=MDP(), core="slots", signal="gaps", episodes=16_000, batch_size=16, learning_rate=0.01),
    ],
    ids=["gaps", "rewards", "segments", "a2c"],
)
def test_slots_learn_to_explore_an_mdp(learner):
    assert scores(learner, trained(learner))["episode_return"] > 150
