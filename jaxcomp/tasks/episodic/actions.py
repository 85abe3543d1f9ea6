"""A task's actions: their space, their form as an input, and which of them are legal."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import spaces

from jaxcomp.tasks.episodic.spaces import field
from jaxcomp.tasks.episodic.task import Episodic


def action_space(task: Episodic) -> Any:
    env, params = task.make()
    return env.action_space(params)


def is_discrete(space: Any) -> bool:
    return isinstance(space, spaces.Discrete)


def box_shape(space: spaces.Box) -> tuple[int, ...]:
    return (space.shape,) if isinstance(space.shape, int) else tuple(space.shape)


def action_size(space: Any) -> int:
    return int(space.n) if is_discrete(space) else math.prod(box_shape(space))


def encode(space: Any, action: jax.Array) -> jax.Array:
    """One action as a float vector of `action_size` entries."""
    return jax.nn.one_hot(action, space.n) if is_discrete(space) else jnp.ravel(action).astype(jnp.float32)


def find_mask(observation: Any, name: str) -> jax.Array | None:
    """The field of an observation that marks the legal actions, or None if it has no such field."""
    if isinstance(observation, jax.Array):
        return None
    try:
        return field(observation, name)
    except (LookupError, TypeError):
        return None
