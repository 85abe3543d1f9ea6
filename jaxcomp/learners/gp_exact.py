"""The posterior under the bandit's true prior, which is uniform and so not a Gaussian process.

Given the phase and the composition, arm means are linear in four numbers: slope, intercept, offset and
amplitude, each scaled here to [0, 1]. Their posterior is nearly a Gaussian cut off at the prior's edges. It
is integrated by the Geweke-Hajivassiliou-Keane method, over quasi-random points that all lie inside them.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from scipy import stats

from jaxcomp.learners.gp_models import Belief, Evidence, mix
from jaxcomp.learners.gp_solver import cholesky, solve_lower
from jaxcomp.tasks.bandit_env import AMPLITUDE_PER_OFFSET, BanditParams, positions

POINTS = 256
LEAST_NOISE = 0.05  # float32 Cholesky fails below it
OFFSET, AMPLITUDE = 2, 3


@functools.cache
def uniform_points(dimensions: int, count: int) -> np.ndarray:
    """`[dimensions, count]` evenly spread points of the unit cube."""
    return stats.qmc.Sobol(dimensions, rng=0).random(count).T.astype(np.float32)


def integrate(centre: jax.Array, spread: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Points `[4, n]` of N(centre, spread spread') inside the prior, and the log of the mass of each.

    `spread` is upper triangular, so the numbers can be drawn from the last to the first.
    """

    def draw(carry: tuple, now: tuple) -> tuple[tuple, tuple]:
        (means, previous), (index, column, uniform) = carry, now
        mean, sd, top = means[index], column[index], jnp.where(index == OFFSET, previous, 1)
        # Mirror an interval in the upper tail into the lower, where floats are precise.
        sign = jnp.where(mean < top / 2, -1, 1)
        ends = sign * jnp.stack([-mean, top - mean]) / sd
        low, high = ndtr(ends)
        point = jnp.clip(mean + sd * sign * ndtri(low + uniform * (high - low)), 0, top)
        mass = jnp.maximum(jnp.abs(high - low), 1e-30)
        return (means + jnp.outer(column, (point - mean) / sd), point), (point, jnp.log(mass))

    first = jnp.repeat(centre[:, None], POINTS, axis=1), jnp.ones(POINTS)
    steps = jnp.arange(4), spread.T, uniform_points(4, POINTS)
    points, log_masses = jax.lax.scan(draw, first, steps, reverse=True)[1]
    return points, log_masses.sum(0)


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
    periodic = params.max_amplitude * jnp.stack([zeros, zeros, zeros, ones / AMPLITUDE_PER_OFFSET, high], 1)
    design = jnp.stack([linear, periodic, share[0, :, None] * linear + share[1, :, None] * periodic])
    centre, features = design[..., 0] + design[..., 1:].sum(-1) / 2, design[..., 1:]

    # First the posterior under a prior of N(0.5, 1), in closed form.
    rows, residuals = features.reshape(-1, 4), (evidence.means - centre).ravel()
    precisions = evidence.counts.ravel() / jnp.maximum(params.noise, LEAST_NOISE) ** 2
    root = cholesky(jnp.eye(4) + (rows.T * precisions) @ rows)
    spread = solve_lower(root, jnp.eye(4)).T
    shift = spread @ (spread.T @ (rows.T @ (precisions * residuals)))
    misfit = precisions @ (residuals - rows @ shift) ** 2 + shift @ shift

    # Then exchange the priors. The offset is uniform up to the amplitude: a density of 1 / amplitude.
    points, log_weights = integrate(shift + 0.5, spread)
    log_weights += ((points - 0.5) ** 2).sum(0) / 2 - jnp.log(jnp.maximum(points[AMPLITUDE], 1e-4))
    weights = jax.nn.softmax(log_weights)
    mean = points @ weights
    apart, to_arms = points - mean[:, None], features[subtask]
    belief = Belief(
        centre[subtask] + to_arms @ (mean - 0.5), to_arms @ (apart * weights @ apart.T) @ to_arms.T
    )
    return belief, jax.nn.logsumexp(log_weights) - misfit / 2 - jnp.log(jnp.diag(root)).sum()


def exact(shares: jax.Array, evidence: Evidence, subtask: jax.Array, params: BanditParams) -> Belief:
    """The belief about `subtask` from all evidence `[3, arms]`, when any of `shares` may be the rule."""
    phases = jnp.tile(jnp.arange(2), len(shares))
    each = jax.vmap(lambda share, phase: component(share, phase, evidence, subtask, params))
    return mix(*each(jnp.repeat(shares, 2, axis=0), phases))
