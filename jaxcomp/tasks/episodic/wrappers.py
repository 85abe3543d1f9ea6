"""Steps a gymnax environment through its wrappers, so that an agent sees only what the outermost shows.

When an episode ends, gymnax's `step` returns the next episode's first observation, and keeps the last one
in `info["final_observation"]`. Most wrappers change the first and forget the second. So the last
observation comes from a copy of the wrappers around an environment that does not reset.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from gymnax.environments.environment import Environment
from gymnax.wrappers.purerl import GymnaxWrapper

NOT_RESET = "jaxcomp_not_reset"  # a key of `info`


def has_stock_step(env: Any) -> bool:
    """Whether `env` inherits gymnax's `step`, which makes its `final_observation` right."""
    return getattr(type(env), "step", None) is Environment.step


def inner_name(env: Any) -> str | None:
    """The attribute that holds the wrapped environment, or None if `env` is no wrapper."""
    if has_stock_step(env):
        return None
    attributes = getattr(env, "__dict__", {})
    if "_env" in attributes:
        return "_env"
    names = (name for name, value in attributes.items() if isinstance(value, Environment | GymnaxWrapper))
    return next(names, None)


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost in, and last the environment inside them."""
    name = inner_name(env)
    return [env] if name is None else [env, *layers(getattr(env, name))]


class _NoReset(Environment):
    """gymnax's `step` without the reset. As a last base class, it also serves `super().step`."""

    def step(self, key: jax.Array, state: Any, action: Any, params: Any = None) -> tuple:
        params = self.default_params if params is None else params
        step_key, _ = jax.random.split(key)
        observation, state, reward, terminated, info = self.step_env(step_key, state, action, params)
        truncated = self.is_truncated(state, params)
        flags = {"terminated": terminated, "truncated": truncated, NOT_RESET: True}
        info = {**info, **flags, "final_observation": observation}
        return observation, state, reward, terminated, truncated, info


_step_alone = jax.jit(_NoReset.step, static_argnums=0)  # as gymnax does, so that it is traced once


class _ShowLast(GymnaxWrapper):
    """For an environment whose own `step` resets it: there, only `info` has the last observation."""

    def step(self, *args: Any, **kwargs: Any) -> tuple:
        observation, *rest, info = self._env.step(*args, **kwargs)
        if NOT_RESET not in info:
            observation = info.get("final_observation", observation)
        return observation, *rest, info


@functools.cache
def _class_without_reset(kind: type) -> type:
    return type(kind.__name__, (kind, _NoReset), {})


def copy_as(env: Any, kind: type, **changes: Any) -> Any:
    # `copy.copy` recurses without end on a wrapper, which forwards what it lacks to `_env`.
    copy: Any = object.__new__(kind)
    vars(copy).update(vars(env), **changes)
    return copy


def without_reset(env: Any) -> Any:
    """A copy of `env` whose `step` returns an episode's last observation, through all the wrappers."""
    if name := inner_name(env):
        return copy_as(env, type(env), **{name: without_reset(getattr(env, name))})
    if isinstance(env, Environment):
        kind: type = type(env)
        env = copy_as(env, _class_without_reset(kind))
    return _ShowLast(env)


def six_values(result: tuple) -> tuple:
    """The result of a `step` in gymnax 1.1's form. Older ones have one flag, `done`, in place of two."""
    if len(result) != 5 or not isinstance(result[4], dict):
        return result
    observation, state, reward, done, info = result
    if not {"truncated", "final_observation"} <= info.keys():
        # Such a step has lost the episode's last observation, so no value can be bootstrapped from it.
        return observation, state, reward, done, jnp.bool_(False), {"final_observation": observation, **info}
    interrupted = jnp.logical_and(info["truncated"], jnp.logical_not(info.get("terminated", False)))
    return observation, state, reward, done & ~interrupted, done & interrupted, info


def last_observation(env: Any, info: Any, *arguments: Any) -> Any:
    """What a step shows before any reset, given the `info` and the arguments of `env.step`."""
    if has_stock_step(env) or not (isinstance(env, Environment) or inner_name(env)):
        return info["final_observation"]
    return without_reset(env).step(*arguments)[0]


def step(env: Any, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple:
    """`env.step`, but at an episode's end the observation is its last, and not the next one's first."""
    arguments, is_bare = (key, state, action, params), has_stock_step(env)
    # gymnax's own `step` pays for a reset every time, and its callers here start their own episodes.
    result = _step_alone(env, *arguments) if is_bare else env.step(*arguments)
    observation, after, reward, terminated, truncated, info = six_values(result)
    terminated, truncated = (jnp.asarray(flag, bool).reshape(()) for flag in (terminated, truncated))
    if is_bare:  # a finished copy steps on beside the others, and `step_env` need not allow for an end
        after = optax.tree.where(terminated | truncated, state, after)
    else:
        last = last_observation(env, info, *arguments)
        observation = optax.tree.where(terminated | truncated, last, observation)
    return observation, after, reward, terminated, truncated, info
