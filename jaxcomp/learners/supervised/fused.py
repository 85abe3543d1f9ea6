"""Drive a fused kernel for `Supervised`: JAX draws blocks of episodes and rates, and the kernel trains.

Every platform's kernel is built with `constants` and takes these arguments, for R runs, P parameters,
blocks of B episodes and T steps. The first five are updated in place.

    weights, mean, square  float32[R, P]     the matrices of `Weights`, flattened in order; Adam's moments
    stale                  float32[R, P]     refreshed before each episode whose index STALENESS divides;
                                             [R, 0] if STALENESS is 1
    loss                   float32[R]        of the run's last episode
    inputs, targets        int32[R, B, T]    all within range
    rates                  float32[R, B, 3]  w -= rates[0] * mean / (sqrt(square) + rates[1]) + rates[2] * w
    first_episode          int32[R]          the index of the block's first episode
    counts                 int32[R]          how many of the block's episodes to train on, from 0 to B
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import build, cpu
from jaxcomp.learners.optimisers import B1, B2, EPSILON
from jaxcomp.learners.supervised.state import TrainState
from jaxcomp.protocol import Kernel

if TYPE_CHECKING:
    from jaxcomp.learners.supervised.learner import Supervised

BLOCK = 1024
LIMITS = {"HIDDEN": 512, "SIGMOID": 512, "INPUTS": 4096, "OUTPUTS": 512, "LENGTH": 1024}


def constants(learner: Supervised) -> dict[str, float]:
    """A kernel's compile-time constants, or `KernelUnavailable` for settings that the kernels lack."""
    if learner.batch_size > 1:
        raise KernelUnavailable("the fused kernel needs batch_size=1")
    found = {
        "HIDDEN": learner.hidden_size,
        "SIGMOID": learner.sigmoid_size,
        "INPUTS": learner.task.input_size,
        "OUTPUTS": learner.task.output_size,
        "LENGTH": learner.episode_shape().inputs.shape[0],
        "STALENESS": learner.staleness,
        "TEACHER": learner.feedback == "teacher",
        "STOP_AT_ERROR": learner.stop_at_error,
        "B1": B1,
        "B2": B2,
    }
    for name, limit in LIMITS.items():
        if found[name] > limit:
            raise KernelUnavailable(f"the fused kernel's {name.lower()} size is at most {limit}")
    return found


def _block(learner: Supervised, key: jax.Array, first: jax.Array, size: int) -> tuple[jax.Array, ...]:
    indices = first + jnp.arange(size)
    inputs, targets = learner.draw(key, indices)
    rate, decay = learner.schedule(indices)
    mean_bias, square_bias = (1 - b ** (indices + 1.0) for b in (B1, B2))  # rounded as Optax rounds them
    root = jnp.sqrt(square_bias)
    return (
        # A task's mistake must not make the kernel read out of bounds.
        jnp.clip(inputs, 0, learner.task.input_size - 1),
        jnp.clip(targets, -1, learner.task.output_size - 1),
        jnp.stack([rate * root / mean_bias, EPSILON * root, rate * decay], axis=1),
    )


def train(
    target: str,
    learners: Supervised,
    states: TrainState,
    steps: jax.Array,
    block: int = BLOCK,
    **attributes: Any,
) -> TrainState:
    """Train a batch of runs with the kernel registered as `target`, `block` episodes a call."""
    steps = jnp.broadcast_to(steps, states.episode.shape).astype(jnp.int32)
    trees = states.weights, states.adam.mu, states.adam.nu, states.stale
    flatten = jax.vmap(lambda tree: ravel_pytree(tree)[0], axis_size=len(steps))
    unflatten = jax.vmap(ravel_pytree(jax.tree.map(lambda x: x[0], states.weights))[1])
    arrays = (*map(flatten, trees), states.loss)
    call = jax.ffi.ffi_call(
        target,
        [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays],
        input_output_aliases={index: index for index in range(len(arrays))},
    )

    def train_block(index: jax.Array, arrays: tuple) -> tuple:
        first, counts = states.episode + index * block, jnp.clip(steps - index * block, 0, block)
        drawn = jax.vmap(_block, (0, 0, 0, None))(learners, states.key, first, block)
        return tuple(call(*arrays, *drawn, first, counts, **attributes))

    blocks = (steps.max() + block - 1) // block
    weights, mean, square, stale, loss = jax.lax.fori_loop(0, blocks, train_block, arrays)
    return TrainState(
        weights=unflatten(weights),
        adam=optax.ScaleByAdamState(states.adam.count + steps, unflatten(mean), unflatten(square)),
        stale=None if states.stale is None else unflatten(stale),
        key=states.key,
        episode=states.episode + steps,
        loss=loss,
    )


def cpu_kernel(learner: Supervised, target: tuple[str, ...] = (cpu.NATIVE,)) -> Kernel:
    name = build.register(cpu.library(constants(learner), target), "cpu")

    def kernel(learners: Supervised, states: TrainState, steps: jax.Array) -> TrainState:
        # Under shard_map the other cores already have runs of their own.
        return train(name, learners, states, steps, threaded=jax.sharding.get_abstract_mesh().size <= 1)

    return kernel
