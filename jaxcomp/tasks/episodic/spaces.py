"""Matches an observation, which may be any pytree, with its gymnax space, and makes it one vector."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments import spaces

from jaxcomp.tasks.episodic.wrappers import layers


def declares_space(env: Any) -> bool:
    """Whether `observation_space` is this layer's own, and not forwarded from the one inside it."""
    return hasattr(type(env), "observation_space") or "observation_space" in getattr(env, "__dict__", {})


def _layout(env: Any, params: Any) -> tuple:
    observation = jax.eval_shape(lambda key: env.reset(key, params)[0], jax.random.PRNGKey(0))
    leaves, structure = jax.tree.flatten(observation)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


def observation_space(env: Any, params: Any) -> Any:
    """The space, or None where a wrapper has reshaped the observation and left the space as it was."""
    owner = next(filter(declares_space, layers(env)), env)
    if owner is not env and _layout(env, params) != _layout(owner, owner.default_params):
        return None
    return env.observation_space(params)


def parts(space: spaces.Dict | spaces.Tuple, observation: Any) -> list[tuple[Any, Any, Any]]:
    """The name or position of each subspace, that subspace, and its part of the observation."""
    if isinstance(space, spaces.Dict):
        return [(name, subspace, _field(observation, name)) for name, subspace in space.spaces.items()]
    if not hasattr(observation, "__getitem__"):  # a dataclass, whose fields are its children
        observation = jax.tree.leaves(observation, is_leaf=lambda node: node is not observation)
    return list(zip(range(len(space.spaces)), space.spaces, observation, strict=True))


def _field(observation: Any, name: Any) -> Any:
    if not isinstance(observation, Mapping) and hasattr(observation, str(name)):
        return getattr(observation, name)
    return observation[name]


def flatten(space: Any, observation: Any) -> jax.Array:
    """Any observation as one float vector. Discrete parts become one-hots."""
    if isinstance(space, spaces.Discrete):
        return jax.nn.one_hot(observation, space.n).ravel()
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return jnp.concatenate([flatten(subspace, part) for _, subspace, part in parts(space, observation)])
    return jnp.concatenate([jnp.ravel(leaf).astype(jnp.float32) for leaf in jax.tree.leaves(observation)])
