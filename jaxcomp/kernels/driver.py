"""What the kernels' drivers share.

Either JAX draws a block of updates, and one call trains every run on it. Or each run goes through its
learner's own `train`, and the kernel stands in for some of its methods.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

# (updates done in this call, how many each run takes now) -> the kernel's arguments after those it updates
Draw = Callable[[jax.Array, jax.Array], Sequence[jax.Array]]


def adam_rates(count: jax.Array, rate: Any, decay: Any, b1: float, b2: float, epsilon: float) -> jax.Array:
    """`[..., 3]` for the update after `count`: w -= [0] * mean / (sqrt(square) + [1]) + [2] * w."""
    mean_bias, square_bias = (1 - b ** (count + 1.0) for b in (b1, b2))  # rounded as Optax rounds them
    root = jnp.sqrt(square_bias)
    return jnp.stack([rate * root / mean_bias, epsilon * root, rate * decay], axis=-1)


def has_cores_to_itself() -> bool:
    """Under shard_map the other cores already have runs of their own."""
    return jax.sharding.get_abstract_mesh().size <= 1


def train_in_blocks(
    target: str, trees: Sequence[Any], updates: jax.Array, block: int, draw: Draw, **attributes: Any
) -> list[Any]:
    """`trees` after `updates[r]` updates of each run r. The kernel gets each as `float32[runs, size]`."""
    flatten = jax.vmap(lambda tree: ravel_pytree(tree)[0], axis_size=len(updates))
    arrays = [flatten(tree) for tree in trees]
    call = jax.ffi.ffi_call(
        target,
        [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays],
        input_output_aliases={index: index for index in range(len(arrays))},
    )

    def train_block(index: jax.Array, arrays: list[jax.Array]) -> list[jax.Array]:
        counts = jnp.clip(updates - index * block, 0, block)
        return list(call(*arrays, *draw(index * block, counts), **attributes))

    arrays = jax.lax.fori_loop(0, (updates.max() + block - 1) // block, train_block, arrays)
    return [_unflatten(array, tree) for array, tree in zip(arrays, trees, strict=True)]


def _unflatten(array: jax.Array, like: Any) -> Any:
    return jax.vmap(ravel_pytree(first_run(like))[1])(array)


@functools.cache
def subclass(cls: type, methods: tuple[Callable[..., Any], ...], kernel: Hashable) -> Any:
    """`cls` with these methods, each of which takes `kernel` before the learner."""

    def bound(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: method(kernel, *arguments)

    return type(cls.__name__, (cls,), {method.__name__: bound(method) for method in methods})


def run_by_run(function: Callable[..., Any], runs: tuple, like: Any, counts: jax.Array) -> Any:
    """`lax.map`, so that a run rounds alike in a batch of any size. `like` has the shapes of one's result.

    XLA would rearrange the arithmetic of a batch of one. A spare row and a traced length keep it from that.
    """
    runs = jax.tree.map(lambda x: jnp.concatenate([x, x[:1]]), runs)

    def fill(index: jax.Array, every: Any) -> Any:
        found = function(*jax.tree.map(lambda x: x[index], runs))
        return jax.tree.map(
            lambda rows, row: jax.lax.dynamic_update_index_in_dim(rows, row, index, 0), every, found
        )

    empty = jax.tree.map(lambda x: jax.lax.empty((len(counts), *x.shape), x.dtype), like)
    return jax.lax.fori_loop(0, (counts >= 0).sum(), fill, empty)


def first_run(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[0], tree)


def train_in_turn(cls: type, learners: Any, states: Any, steps: jax.Array) -> Any:
    """The `train` of `cls` on one run after another, since each fills a core's cache."""

    def one(learner: Any, state: Any, count: jax.Array) -> Any:
        return cls(**vars(learner)).train(state, count)

    steps = jnp.broadcast_to(steps, states.step.shape)
    return run_by_run(one, (learners, states, steps), first_run(states), steps)
