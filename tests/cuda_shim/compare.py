"""A kernel beside stock Flax layers, autodiff and Optax. It serves the emulator and a real card alike."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxcomp.learners import supervised_fused
from jaxcomp.models.lookup import LookupNetwork
from jaxcomp.protocol import Keys

UPDATES = 20


def reference(learner, weights, key):
    """Weights, Adam's moments and the last loss after `UPDATES` episodes."""
    annealed = round(learner.anneal_fraction * learner.steps)
    rate = optax.linear_schedule(learner.learning_rate, 0, annealed, learner.steps - annealed)
    optimiser = optax.adamw(rate, weight_decay=learner.weight_decay)

    def loss(weights, episode):
        logits = LookupNetwork(weights)(episode, teacher=learner.feedback == "teacher")
        counted = episode.targets >= 0
        if learner.stop_at_error:
            wrong = counted & (logits.argmax(axis=1) != episode.targets)
            counted &= ~wrong.any() | (jnp.arange(len(wrong)) <= wrong.argmax())
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, episode.targets.clip(0))
        return jnp.where(counted, losses, 0).sum()

    @jax.jit
    def update(weights, stale, state, index):
        episode = learner.task.sample(jax.random.fold_in(key, index), index)
        value, gradient = jax.value_and_grad(loss)(stale, episode)
        change, state = optimiser.update(gradient, state, weights)
        return optax.apply_updates(weights, change), state, value

    state = optimiser.init(weights)
    with jax.default_matmul_precision("float32"):
        for index in range(UPDATES):
            if index % learner.staleness == 0:
                stale = weights
            weights, state, value = update(weights, stale, state, index)
    return weights, state[0].mu, state[0].nu, value


def assert_matches_flax(target, learner):
    """Train a run in three launches, beside one given no steps. Returns the largest error of a weight."""
    keys = jax.random.split(jax.random.PRNGKey(1), (2, 2))
    start = jax.jit(jax.vmap(learner.init))(Keys(*keys))
    learners = jax.tree.map(lambda value: np.full(2, value), learner)
    train = jax.jit(functools.partial(supervised_fused.train, target, block=8))
    start, end = jax.device_get((start, train(learners, start, np.array([0, UPDATES]))))
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[0], b[0]), end, start)

    start, end = jax.tree.map(lambda x: x[1], (start, end))
    weights, mean, square, loss = jax.device_get(reference(learner, start.weights, start.key))
    np.testing.assert_allclose(end.loss, loss, rtol=1e-5)
    for ours, theirs in zip((*end.adam.mu, *end.adam.nu), (*mean, *square), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
    for ours, theirs, first in zip(end.weights, weights, start.weights, strict=True):
        assert np.abs(theirs - first).max() > 3e-3
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)
    return max(np.abs(ours - theirs).max() for ours, theirs in zip(end.weights, weights, strict=True))
