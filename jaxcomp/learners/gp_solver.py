"""Cholesky factors and triangular solves for tiny matrices, in plain JAX.

jaxlib splits a large batch of LAPACK solves over its thread pool and waits for them. When a sweep keeps
every thread of that pool busy with a device, the wait never ends.
"""

import jax
import jax.numpy as jnp
from tinygp import kernels
from tinygp.noise import Noise
from tinygp.solvers import DirectSolver


def cholesky(matrix: jax.Array) -> jax.Array:
    """The lower factor of a positive definite matrix."""
    places = jnp.arange(len(matrix))

    def eliminate(rest: jax.Array, place: jax.Array) -> tuple[jax.Array, jax.Array]:
        column = jnp.where(places >= place, rest[place] / jnp.sqrt(rest[place, place]), 0)
        return rest - jnp.outer(column, column), column

    return jax.lax.scan(eliminate, matrix, places)[1].T


def solve_lower(lower: jax.Array, right: jax.Array) -> jax.Array:
    """`inverse(lower) @ right`, for a vector or a matrix."""

    def substitute(rest: jax.Array, place: jax.Array) -> tuple[jax.Array, jax.Array]:
        row = rest[place] / lower[place, place]
        return rest - jnp.outer(lower[:, place], row).reshape(rest.shape), row

    return jax.lax.scan(substitute, right, jnp.arange(len(lower)))[1]


class SmallSolver(DirectSolver):
    """tinygp's dense solver, without LAPACK."""

    def __init__(
        self, kernel: kernels.Kernel, inputs: jax.Array, noise: Noise, *, covariance: jax.Array
    ) -> None:
        self.X, self.covariance_value, self.variance_value = inputs, covariance, jnp.diag(covariance)
        self.scale_tril = cholesky(covariance)

    def solve_triangular(self, y: jax.Array, *, transpose: bool = False) -> jax.Array:
        if transpose:
            return solve_lower(self.scale_tril.T[::-1, ::-1], y[::-1])[::-1]
        return solve_lower(self.scale_tril, y)
