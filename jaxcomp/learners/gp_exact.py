"""The posterior under the bandit's true prior, which is uniform and so not a Gaussian process.

Given the phase and the composition, arm means are linear in four numbers: slope, intercept, amplitude and
offset, each scaled here to [0, 1]. Their posterior is a Gaussian cut off at the prior's edges. It is
integrated over quasi-random points of the posterior under a Gaussian prior, weighted by the priors' ratio.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from jaxcomp.learners.gp_models import Belief, Evidence, mix
from jaxcomp.tasks.bandit_env import AMPLITUDE_PER_OFFSET, BanditParams, positions

POINTS = 512
SPREAD = 0.4  # of the Gaussian prior, which is centred on 0.5
LEAST_NOISE = 0.02
WALL = 1e4  # soft edges keep the answer finite for a history that the prior rules out


@functools.cache
def normal_points(dimensions: int, count: int) -> np.ndarray:
    """`[dimensions, count]` evenly spread standard normal points."""
    return stats.norm.ppf(stats.qmc.Sobol(dimensions, rng=0).random(count)).T.astype(np.float32)


def log_prior(points: jax.Array) -> jax.Array:
    """The offset is uniform up to the amplitude, which gives a density of 1 / amplitude."""
    _, _, amplitude, offset = points
    outside = sum(jax.nn.relu(jnp.abs(row - 0.5) - 0.5) for row in points) + jax.nn.relu(offset - amplitude)
    return -jnp.log(jnp.maximum(amplitude, 1e-3)) - WALL * outside


def component(
    share: jax.Array, phase: jax.Array, evidence: Evidence, subtask: jax.Array, params: BanditParams
) -> tuple[Belief, jax.Array]:
    """The belief given one composition and phase, and their log marginal likelihood up to a constant."""
    arms = share.shape[-1]
    place, ones, zeros = positions(arms) * params.max_slope, jnp.ones(arms), jnp.zeros(arms)
    high = (jnp.arange(arms) + phase) % 2
    # Columns: a constant, then the four numbers.
    span = params.max_intercept - params.min_intercept
    linear = jnp.stack([params.min_intercept - place, 2 * place, span * ones, zeros, zeros], 1)
    periodic = params.max_amplitude * jnp.stack([zeros, zeros, zeros, high, ones / AMPLITUDE_PER_OFFSET], 1)
    design = jnp.stack([linear, periodic, share[0, :, None] * linear + share[1, :, None] * periodic])
    centre, features = design[..., 0] + design[..., 1:].sum(-1) / 2, design[..., 1:]

    rows, residuals = features.reshape(-1, 4), (evidence.means - centre).ravel()
    precisions = evidence.counts.ravel() / jnp.maximum(params.noise, LEAST_NOISE) ** 2
    root = jnp.linalg.cholesky(jnp.eye(4) / SPREAD**2 + (rows.T * precisions) @ rows)
    spread = jax.scipy.linalg.solve_triangular(root, jnp.eye(4), lower=True).T
    shift = spread @ (spread.T @ (rows.T @ (precisions * residuals)))
    misfit = precisions @ (residuals - rows @ shift) ** 2 + shift @ shift / SPREAD**2

    normals = normal_points(4, POINTS)
    points = [shift[i] + sum(spread[i, j] * normals[j] for j in range(i, 4)) for i in range(4)]
    log_weights = log_prior(jnp.stack(points) + 0.5) + sum(row**2 for row in points) / (2 * SPREAD**2)
    weights = jax.nn.softmax(log_weights)
    mean = normals @ weights
    second = ((normals[:, None] * normals).reshape(16, -1) @ weights).reshape(4, 4)
    to_arms = features[subtask] @ spread
    belief = Belief(
        centre[subtask] + features[subtask] @ shift + to_arms @ mean,
        to_arms @ (second - jnp.outer(mean, mean)) @ to_arms.T,
    )
    return belief, jax.nn.logsumexp(log_weights) - misfit / 2 - jnp.log(jnp.diag(root)).sum()


def exact(shares: jax.Array, evidence: Evidence, subtask: jax.Array, params: BanditParams) -> Belief:
    """The belief about `subtask` from all evidence `[3, arms]`, when any of `shares` may be the rule."""
    phases = jnp.tile(jnp.arange(2), len(shares))
    each = jax.vmap(lambda share, phase: component(share, phase, evidence, subtask, params))
    return mix(*each(jnp.repeat(shares, 2, axis=0), phases))
