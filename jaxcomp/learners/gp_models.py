"""Gaussian-process beliefs about a bandit's arm means: the paper's composed kernels, and two controls."""

from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tinygp import GaussianProcess, kernels, transforms

from jaxcomp.learners.gp_solver import SmallSolver
from jaxcomp.tasks.bandit_env import BanditParams, CompositionalBandit, positions

PRIOR_DRAWS = 8192
UNSEEN = 1e8  # the noise variance that makes an arm's datum say nothing
FLOOR = 1e-5  # least noise variance, as a share of the kernel's trace: float32 Cholesky fails below it
FITTED_SCALES = (1.0, 1 / 16, 1 / 4, 4.0, 16.0)  # 1 is first, so it wins when there are no data


class Evidence(NamedTuple):
    """How often each arm was pulled and its summed reward, `[..., arms]`: all that a posterior needs."""

    counts: jax.Array
    sums: jax.Array

    @property
    def means(self) -> jax.Array:
        return self.sums / jnp.maximum(self.counts, 1)

    def of(self, subtask: Any) -> "Evidence":
        return Evidence(self.counts[subtask], self.sums[subtask])


class Belief(NamedTuple):
    """The arm means' mean `[arms]` and covariance `[arms, arms]`."""

    mean: jax.Array
    covariance: jax.Array


class Moments(NamedTuple):
    """A function's prior: its mean level, and the variances of the level, a shape's weight and the rest."""

    mean: jax.Array
    level: jax.Array
    shape: jax.Array
    rest: jax.Array


def moments(functions: jax.Array, shape: jax.Array) -> Moments:
    """Of draws `[n, arms]`, regressed on a constant and on `shape`."""
    centred = shape - shape.mean()
    weight = functions @ centred / (centred @ centred)
    level = functions.mean(1) - weight * shape.mean()
    rest = functions - level[:, None] - weight[:, None] * shape
    return Moments(level.mean(), level.var(), (weight**2).mean(), (rest**2).mean())


class Prior(NamedTuple):
    """Hyper-parameters matched to a task: for both families, and each sub-task's mean and variance."""

    linear: Moments
    periodic: Moments
    means: jax.Array
    variances: jax.Array


def match(env: CompositionalBandit, params: BanditParams) -> Prior:
    keys = jax.random.split(jax.random.PRNGKey(0), PRIOR_DRAWS)
    draws = jax.vmap(lambda key: env.draw(key, params).means)(keys)
    linear = moments(draws[:, 0], positions(env.arms))
    periodic = moments(draws[:, 1], (-1.0) ** jnp.arange(env.arms))
    return Prior(linear, periodic, draws.mean((0, 2)), draws.var((0, 2)))


def white() -> kernels.Kernel:
    return kernels.Custom(lambda first, second: jnp.where(first == second, 1.0, 0.0))


def gram(kernel: kernels.Kernel, arms: int) -> jax.Array:
    """The kernel at every pair of arms. Composing these matrices compiles far faster than kernels do."""
    return kernel(jnp.arange(arms, dtype=float), jnp.arange(arms, dtype=float))


def family_kernels(prior: Prior, arms: int) -> jax.Array:
    """`[2, arms, arms]`: the linear kernel, and the periodic one of period 2 arms."""
    linear = transforms.Transform(lambda arm: 2 * arm / (arms - 1) - 1, kernels.DotProduct())
    pairs = (prior.linear, linear), (prior.periodic, kernels.Cosine(2.0))
    return jnp.stack(
        [gram(kernels.Constant(of.level) + shape * of.shape + white() * of.rest, arms) for of, shape in pairs]
    )


def shares(env: CompositionalBandit) -> jax.Array:
    """`[compositions, 2, arms]`: how much of each function each composition takes at each arm."""
    ones, zeros = jnp.ones(env.arms), jnp.zeros(env.arms)
    return jnp.array([[compose(ones, zeros), compose(zeros, ones)] for compose in env.compositions])


def process(matrix: jax.Array, evidence: Evidence, noise: Any) -> GaussianProcess:
    """An arm's pulls count as one of their mean, so repeats cannot make the matrix singular."""
    variance = jnp.maximum(noise**2 / jnp.maximum(evidence.counts, 1), FLOOR * (1 + jnp.trace(matrix)))
    diag = jnp.where(evidence.counts > 0, variance, UNSEEN)
    kernel = kernels.Custom(lambda first, second: matrix[first, second])
    return GaussianProcess(
        kernel,
        jnp.arange(len(matrix)),
        diag=diag,
        solver=SmallSolver,
        covariance_value=matrix + jnp.diag(diag),
    )


def condition(
    parts: jax.Array, mean: Any, evidence: Evidence, noise: Any, fit: bool = False
) -> tuple[Belief, jax.Array]:
    """The posterior under the sum of kernels `[n, arms, arms]`, and the log likelihood up to a constant.

    With `fit`, each part is first scaled to maximise that marginal likelihood, over a grid.
    """
    residuals = jnp.where(evidence.counts > 0, evidence.means - mean, 0)
    matrix = parts.sum(0)
    if fit:
        matrices = jnp.tensordot(np.array(list(product(FITTED_SCALES, repeat=len(parts)))), parts, 1)
        fits = jax.lax.map(lambda each: process(each, evidence, noise).log_probability(residuals), matrices)
        matrix = matrices[jnp.argmax(fits >= fits.max() - 1e-3)]
    gp = process(matrix, evidence, noise)
    whitened, gain = gp.solver.solve_triangular(residuals), gp.solver.solve_triangular(matrix)
    return Belief(mean + whitened @ gain, matrix - gain.T @ gain), gp.log_probability(residuals)


def mix(beliefs: Belief, log_weights: jax.Array) -> Belief:
    """The mean and covariance of a mixture, whose components lie along the leading axis."""
    weights = jax.nn.softmax(log_weights)
    mean = weights @ beliefs.mean
    apart = beliefs.mean - mean
    return Belief(mean, jnp.tensordot(weights, beliefs.covariance + apart[:, None] * apart[..., None], 1))
