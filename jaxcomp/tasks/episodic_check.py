"""Tries a user's gymnax environment, and says in plain words what is wrong with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import spaces
from gymnax.environments.environment import Environment

from jaxcomp.errors import UsageError

EPISODES, STEPS = 8, 100
NOT_JITTABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
NEEDED = ("reset", "step", "default_params", "action_space", "observation_space")


class Fault(Exception):
    """The rest of a sentence that begins with the environment's name."""


@contextmanager
def calling(method: str) -> Iterator[None]:
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}".rstrip(": .")
        if isinstance(error, NOT_JITTABLE) or "Shapes must be" in cause:
            raise Fault(
                f"is not jittable: `{method}` needs the value of a traced array ({cause}). Use jnp.where "
                "or lax.cond for Python's `if`, jax.numpy for NumPy, and shapes that depend on no value."
            ) from error
        if isinstance(error, NotImplementedError):
            raise Fault(f"does not implement `{method}`, or a method that it calls. Define it.") from error
        raise Fault(f"failed in `{method}` ({cause}). Fix that method.") from error


def same_layout(kind: str, before: Any, after: Any) -> None:
    """Loops carry fixed shapes and types, so a step must return what the reset did."""
    fix = "Make `reset_env` and `step_env` return the same fields, shapes and dtypes."
    if len({jax.tree.structure(before), jax.tree.structure(after)}) > 1:
        raise Fault(f"changes the structure of its {kind} in a step. {fix}")
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        name = kind + jax.tree_util.keystr(path)
        if old.shape != new.shape:
            raise Fault(f"changes the shape of `{name}` from {old.shape} to {new.shape} in a step. {fix}")
        if old.dtype != new.dtype:
            raise Fault(f"changes the dtype of `{name}` from {old.dtype} to {new.dtype} in a step. {fix}")


def check_step(env: Any, params: Any) -> None:
    key, action = jax.random.PRNGKey(0), jnp.int32(0)
    with calling("reset"):
        observation, state = jax.eval_shape(lambda key: env.reset(key, params), key)

    def trace(method: str, size: int, expected: str) -> tuple:
        with calling(method):
            result = jax.eval_shape(lambda *args: getattr(env, method)(*args, params), key, state, action)
            if len(result) != size:
                raise Fault(f"returns {len(result)} values from `{method}`, not {size}. Return {expected}.")
        return result

    # `step` would fail on a changed shape with a message that names no field, so `step_env` goes first.
    if getattr(type(env), "step", None) is Environment.step:
        raw = trace("step_env", 5, "(observation, state, reward, terminated, info)")
        same_layout("observation", observation, raw[0])
        same_layout("state", state, raw[1])
    expected = "(observation, state, reward, terminated, truncated, info), as gymnax 1.1 does"
    after, next_state, reward, terminated, _, info = trace("step", 6, expected)
    same_layout("observation", observation, after)
    same_layout("state", state, next_state)
    if reward.size != 1 or terminated.size != 1:
        raise Fault(f"returns a reward of shape {reward.shape}. Return one number, and one flag for the end.")
    if not isinstance(info, dict) or "final_observation" not in info:
        raise Fault("has no 'final_observation' in the info of `step`. Define `step_env` and inherit `step`.")


def check_space(space: Any, values: Any, name: str = "observation") -> None:
    """`values` has two leading axes, of episodes and steps."""
    fix = "Fix the observation or `observation_space`."
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            check_space(part, values[key], f"{name}[{key!r}]")
    elif isinstance(space, spaces.Box | spaces.Discrete):
        values = np.asarray(values)
        shape = tuple(np.atleast_1d(space.shape).tolist())
        if values.shape[2:] != shape:
            raise Fault(f"gives an {name} of shape {values.shape[2:]}, but its space says {shape}. {fix}")
        low, high = (space.low, space.high) if isinstance(space, spaces.Box) else (0, space.n - 1)
        outside = ~((values >= np.asarray(low, np.float32)) & (values <= np.asarray(high, np.float32)))
        if outside.any():
            value = values[outside][0]
            raise Fault(f"gives an {name} outside its space: {value:g} is not within {low} to {high}. {fix}")


def check_play(env: Any, params: Any) -> None:
    def episode(key: jax.Array) -> tuple:
        def step(carry: tuple, key: jax.Array) -> tuple:
            action_key, env_key = jax.random.split(key)
            action = env.action_space(params).sample(action_key)
            observation, state, reward, *_ = env.step(env_key, carry[1], action, params)
            return (observation, state), (carry[0], reward)

        return jax.lax.scan(step, env.reset(key, params), jax.random.split(key, STEPS))[1]

    with calling("step"):
        observations, rewards = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.PRNGKey(0), EPISODES))
    if not np.isfinite(rewards).all():
        raise Fault("gives a reward that is not finite under random actions. Fix `step_env`.")
    with calling("observation_space"):
        check_space(env.observation_space(params), observations)


def check_environment(name: str, env: Any, bounds: bool = True) -> None:
    """Raise `UsageError` unless A2C can train on `env`. With `bounds`, also play it at random."""
    try:
        with calling("default_params"):
            if missing := [attribute for attribute in NEEDED if not hasattr(env, attribute)]:
                raise Fault(f"has no `{missing[0]}`. Subclass gymnax.environments.environment.Environment.")
            params = env.default_params
            if not 1 <= getattr(params, "max_steps_in_episode", 0) < 2**31:
                raise Fault("has no time limit. Give its parameters a positive `max_steps_in_episode`.")
        with calling("observation_space"):
            env.observation_space(params)
        with calling("action_space"):
            space = env.action_space(params)
        if not isinstance(space, spaces.Discrete):
            raise Fault(f"has {type(space).__name__} actions, not discrete ones. A2C needs spaces.Discrete.")
        check_step(env, params)
        if bounds:
            check_play(env, params)
    except Fault as fault:
        raise UsageError(f"The environment '{name}' {fault}") from fault
