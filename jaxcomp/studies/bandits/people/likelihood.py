"""Lapse rate and stickiness, fitted for each person on top of an agent's policy, scored on held-out tasks.

A person chooses arm a with probability proportional to

    ((1 - lapse) * policy[a] + lapse / arms) * exp(stickiness * [a was chosen on the trial before])
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

FOLDS = 5
# No lapse of 0: one held-out choice that a greedy agent would not make would then cost infinity.
LAPSES = np.linspace(1, 0.025, 40, dtype=np.float32)
STICKINESS = np.linspace(-4, 6, 41, dtype=np.float32)


class Fit(NamedTuple):
    """`heldout` scores each fold with parameters from the others. The parameters here use all tasks."""

    heldout: jax.Array
    heldout_by_variant: jax.Array
    """`[variants]`: the same score, had the person been held to that variant."""
    variant: jax.Array
    lapse: jax.Array
    stickiness: jax.Array


def log_likelihood(
    policy: jax.Array, choices: jax.Array, lapse: jax.Array, stickiness: jax.Array
) -> jax.Array:
    """Of one sub-task's `choices` [trials] under `policy` [trials, arms]. Trial 1 has no stickiness."""
    chex.assert_rank([policy, choices], [2, 1])
    trials, arms = policy.shape
    chosen = (1 - lapse) * policy[jnp.arange(trials), choices] + lapse / arms
    previous = (1 - lapse) * policy[jnp.arange(1, trials), choices[:-1]] + lapse / arms
    repeats = (choices[1:] == choices[:-1]).sum()
    # One logarithm of a product, since this line runs for every point of the grid.
    log_normaliser = jnp.log((1 + jnp.expm1(stickiness) * previous).prod())
    return jnp.log(chosen).sum() + stickiness * repeats - log_normaliser


def cross_validate(scores: jax.Array) -> jax.Array:
    """The sum of each fold's score `[folds, candidates]` for the candidate that is best on the others."""
    return scores[jnp.arange(FOLDS), (scores.sum(0) - scores).argmax(1)].sum()


def fit_person(policies: jax.Array, choices: jax.Array, played: jax.Array) -> Fit:
    """`policies` is [variants, tasks, trials, arms]. The variant, such as a budget, is fitted too.

    `choices` is [tasks, trials], and `played` [tasks] is false for padding.
    """
    chex.assert_rank([policies, choices, played], [4, 2, 1])
    over_stickiness = jax.vmap(log_likelihood, (None, None, None, 0))
    over_lapses = jax.vmap(over_stickiness, (None, None, 0, None))
    over_variants = jax.vmap(over_lapses, (0, None, None, None))
    over_tasks = jax.vmap(over_variants, (1, 0, None, None))
    scores = over_tasks(policies, choices, jnp.array(LAPSES), jnp.array(STICKINESS))
    by_task = jnp.where(played[:, None], scores.reshape(len(choices), -1), 0)
    by_fold = jax.ops.segment_sum(by_task, jnp.arange(len(choices)) % FOLDS, FOLDS)
    by_variant = jax.vmap(cross_validate, 1)(by_fold.reshape(FOLDS, len(policies), -1))
    variant, lapse_index, stickiness_index = jnp.unravel_index(by_fold.sum(0).argmax(), scores.shape[1:])
    # A uniform policy is all lapse, whichever grid point rounding favours.
    lapse = jnp.where(jnp.ptp(policies[variant]) < 1e-6, 1, jnp.asarray(LAPSES)[lapse_index])
    return Fit(cross_validate(by_fold), by_variant, variant, lapse, jnp.asarray(STICKINESS)[stickiness_index])


@jax.jit
def fit(policies: jax.Array, choices: jax.Array, played: jax.Array) -> Fit:
    """`fit_person` along a leading axis of people."""
    return jax.lax.map(lambda person: fit_person(*person), (policies, choices, played))
